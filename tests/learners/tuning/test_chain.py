import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model, multioutput
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tercet
from tercet import ClassifierChain, ParameterError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4))
Y = (X[:, :3] + X[:, 3:] + RANDOM.normal(size=(200, 1)) > 0).astype(int)


@pytest.mark.parametrize("rows", [X, sparse.csr_matrix(X), pd.DataFrame(X)], ids=type)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": [2, 0, 1], "chain_method": "predict_proba"},
        {"order": "random", "random_state": 3, "cv": 3},
        {"cv": 2, "chain_method": ["decision_function", "predict"]},
        {"cv": 2, "chain_method": "predict_log_proba"},
    ],
    ids=str,
)
def test_it_is_scikit_learns(rows, options):
    link = linear_model.LogisticRegression(tol=1e-10)
    found = ClassifierChain(link, **options).fit(rows, Y)
    expected = multioutput.ClassifierChain(link, **options).fit(rows, Y)
    np.testing.assert_array_equal(found.order_, expected.order_)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        answers = (getattr(each, method)(rows) for each in (found, expected))
        np.testing.assert_allclose(*answers, atol=1e-6)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_links_get_a_frame_with_its_text_and_gaps(library, tmp_path):
    kinds = np.where(Y[:, 0], "on", "off").tolist()
    frame = library.DataFrame({"label 0": kinds, "size": np.where(X[:, 0] > 1, np.nan, X[:, 0])})
    labels = np.array(["no", "yes"])[np.c_[Y[:, 0], 1 - Y[:, 0]]]
    chain = ClassifierChain(tercet.DecisionTreeClassifier(), cv=2).fit(frame, labels)
    tercet.save(chain, tmp_path / "chain.tercet")
    loaded = tercet.load(tmp_path / "chain.tercet")
    np.testing.assert_array_equal(loaded.predict(frame[["size", "label 0"]]), labels)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("options", [{}, {"cv": 2, "chain_method": "decision_function"}], ids=str)
def test_labels_may_be_constant_or_rare(options):
    labels = np.c_[np.zeros(len(X)), np.ones(len(X)), np.arange(len(X)) == 0, Y[:, 0]]
    chain = ClassifierChain(**options).fit(X, labels)
    assert chain.predict_proba(X)[:, :2].tolist() == [[0, 1]] * len(X)
    assert chain.score(X, labels) > 0.75


def test_weights_are_copies_for_every_label():
    copies, chain = RANDOM.integers(0, 3, len(X)), ClassifierChain(tercet.GaussianNB())
    expected = chain.fit(X.repeat(copies, axis=0), Y.repeat(copies, axis=0)).predict_proba(X)
    np.testing.assert_allclose(chain.fit(X, Y, copies).predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"order": [0, 1]}, {"order": "best"}, {"chain_method": "fit"}, {"cv": [([0, 1], [2])]}],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        ClassifierChain(**options).fit(X, Y)


def test_it_gets_more_whole_rows_right_than_separate_classifiers(real_data):
    frame = pd.read_csv(real_data / "multilabel" / "yeast.csv.gz")
    rows, labels = frame.iloc[:, :-14].to_numpy(), frame.iloc[:, -14:].to_numpy().astype(int)
    link = tercet.LogisticRegression(C=0.01)
    chained, apart = (
        make_pipeline(StandardScaler(), kind(link))
        .fit(rows[:1500], labels[:1500])
        .score(rows[1500:], labels[1500:])
        for kind in (ClassifierChain, multioutput.MultiOutputClassifier)
    )
    assert chained > apart


def test_a_batch_that_goes_in_blocks_keeps_its_order():
    rows = np.random.default_rng(0).normal(size=(2500, 128))
    chain = tercet.ClassifierChain(order=[1, 0]).fit(rows[:300], rows[:300, :2] > 0)
    parts = [chain.predict_proba(part) for part in np.split(rows, 5)]
    np.testing.assert_allclose(chain.predict_proba(rows), np.vstack(parts))
