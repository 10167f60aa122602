from benchmarks.booster import makers
from benchmarks.survey.cases import Case, cross_entropy, numbers, rmse, two_classes

CASES = [
    Case("BoostedTreesClassifier", makers(True), two_classes, (2000, 50_000), cross_entropy),
    Case("BoostedTreesRegressor", makers(False), numbers, (2000, 50_000), rmse),
]
