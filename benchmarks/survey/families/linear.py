from benchmarks.survey.cases import Case, cross_entropy, namesakes, numbers, rmse, two_classes

CASES = [
    Case("Ridge", namesakes("Ridge"), numbers, (2000, 200_000), rmse),
    Case(
        "LogisticRegression",
        namesakes("LogisticRegression"),
        two_classes,
        (2000, 200_000),
        cross_entropy,
    ),
]
