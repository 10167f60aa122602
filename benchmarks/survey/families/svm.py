from benchmarks.survey.cases import Case, error_rate, namesakes, numbers, rmse, two_classes

CASES = [
    Case("SVC", namesakes("SVC"), two_classes, (1000, 2500), error_rate),
    Case("SVR", namesakes("SVR"), numbers, (800, 2000), rmse),
]
