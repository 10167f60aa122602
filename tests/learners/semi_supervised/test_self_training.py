import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import semi_supervised
from sklearn.datasets import make_blobs
from sklearn.naive_bayes import GaussianNB

from tercet import SVC, ParameterError, RandomForestClassifier, SelfTrainingClassifier
from tercet.core.deadline import deadline

X, Y = make_blobs(300, 3, cluster_std=3, random_state=0)
GIVEN = np.where(np.arange(300) < 30, Y, -1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"threshold": 0.99, "max_iter": None},
        {"threshold": 0.0},
        {"max_iter": 0},
        {"criterion": "k_best", "k_best": 25},
    ],
    ids=str,
)
def test_agrees_with_scikit_learn(settings):
    ours = SelfTrainingClassifier(GaussianNB(var_smoothing=0.1), **settings).fit(X, GIVEN)
    theirs = semi_supervised.SelfTrainingClassifier(ours.estimator, **settings).fit(X, GIVEN)
    for name in "transduction_", "labeled_iter_", "n_iter_", "termination_condition_":
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_takes_a_table_with_text_and_gaps():
    frame = pl.DataFrame({"size": X[:, 0], "kind": np.array(["p", "q", "r"])[Y]})
    labels = np.array(["ant", "bee", "cat", None])
    model = SelfTrainingClassifier(RandomForestClassifier(20, random_state=0), threshold=0.6)
    model.fit(frame, pl.Series(labels[GIVEN].tolist()))
    assert np.mean(model.predict(frame.select("kind", "size")) == labels[Y]) > 0.95
    assert_array_equal(model.labeled_iter_ < 0, [label is None for label in model.transduction_])


def test_a_deadline_leaves_a_fitted_model():
    with deadline(0):
        model = SelfTrainingClassifier(GaussianNB()).fit(X, GIVEN)
    assert model.termination_condition_ == "deadline"
    assert model.score(X, Y) > 0.7


def test_an_estimator_with_no_probabilities_is_refused():
    with pytest.raises(ParameterError, match="predict_proba"):
        SelfTrainingClassifier(SVC()).fit(X, GIVEN)


def test_verbose_tells_of_each_round(capsys):
    SelfTrainingClassifier(criterion="k_best", max_iter=2, verbose=True).fit(X, GIVEN)
    assert capsys.readouterr().out.splitlines()[1] == "In iteration 2, 10 rows got a label."
