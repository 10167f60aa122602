"""`tercet.train` against scikit-learn pipelines on imbalanced, text and multilabel tables."""

import warnings

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tercet
from benchmarks.harness import DATA, chosen, print_header, print_row
from tercet import metrics

CASES = {
    "Mammography": ("tabular/mammography.csv", slice(6, 7)),
    "SMS spam": ("tabular/sms_spam.tsv", slice(1)),
    "Emotions": ("multilabel/emotions.csv", slice(6)),
    "Yeast": ("multilabel/yeast.csv.gz", slice(-14, None)),
}


def pipelines(is_text):
    logistic = MultiOutputClassifier(LogisticRegressionCV(cv=3, scoring="neg_log_loss"))
    if is_text:
        return {"TF-IDF, logistic": make_pipeline(TfidfVectorizer(sublinear_tf=True), logistic)}
    forest = MultiOutputClassifier(RandomForestClassifier(200, min_samples_leaf=2, random_state=0))
    return {"Scaler, logistic": make_pipeline(StandardScaler(), logistic), "Forest": forest}


def show(case, name, truth, chances):
    truth, chances = truth.ravel(), chances.ravel()
    measures = metrics.log_loss, metrics.average_precision_score
    scores = [measure(truth, chances) for measure in measures]
    scores += [
        measure(truth, chances > 0.5) for measure in (metrics.f1_score, metrics.hamming_loss)
    ]
    print_row(case, name, *(f"{score:.4f}" for score in scores))


def main():
    warnings.simplefilter("ignore")
    print_header("Table", "Model", "Log loss", "Average precision", "F1", "Error rate")
    for case in chosen(CASES):
        table = tercet.read_table(DATA / CASES[case][0]).unique(maintain_order=True)
        table, targets = (
            table.sample(fraction=1, shuffle=True, seed=0),
            table.columns[CASES[case][1]],
        )
        cut, X = len(table) * 7 // 10, table.drop(targets).to_numpy()
        Y = np.column_stack([table[name] == table[name].max() for name in targets])
        chances = tercet.train(table[:cut], targets).predict_proba(table[cut:])
        show(case, "Tercet", Y[cut:], chances[:, -len(targets) :])
        X = X[:, 0] if X.shape[1] == 1 else X
        for name, pipeline in pipelines(is_text=X.ndim == 1).items():
            each = pipeline.fit(X[:cut], Y[:cut]).predict_proba(X[cut:])
            show(case, name, Y[cut:], np.column_stack([chances[:, 1] for chances in each]))


if __name__ == "__main__":
    main()
