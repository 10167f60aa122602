import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import calibration
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GroupKFold
from sklearn.naive_bayes import GaussianNB

import tercet
from tercet import CalibratedClassifierCV
from tercet.learners.calibration.fitting import METHODS, fit_calibrator
from tercet.representations.calibration import Calibrated
from tercet.tables.features import Target


def problem(n_classes):
    X, y = make_classification(600, 8, n_informative=5, n_classes=n_classes, random_state=0)
    return X, y, np.random.default_rng(0).uniform(0.2, 3, len(y))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("ensemble", [True, False])
@pytest.mark.parametrize("inner", [RidgeClassifier(), GaussianNB()], ids=["margins", "shares"])
def test_agrees_with_scikit_learn(method, n_classes, ensemble, inner):
    X, y, weights = problem(n_classes)
    ours, theirs = (
        kind(inner, method=method, ensemble=ensemble).fit(X, y, weights).predict_proba(X + 0.1)
        for kind in (CalibratedClassifierCV, calibration.CalibratedClassifierCV)
    )
    assert_allclose(ours, theirs, atol=1e-5)


def test_a_frozen_classifier_is_only_calibrated():
    X, y, _ = problem(3)
    frozen = FrozenEstimator(RidgeClassifier().fit(X[:300], y[:300]))
    ours, theirs = (
        kind(frozen).fit(X[300:], y[300:]).predict_proba(X)
        for kind in (CalibratedClassifierCV, calibration.CalibratedClassifierCV)
    )
    assert_allclose(ours, theirs, atol=1e-5)


def test_groups_reach_the_splitter():
    X, y, _ = problem(2)
    model = CalibratedClassifierCV(GaussianNB(), cv=GroupKFold(3))
    model.fit(X, y, groups=np.repeat([0, 1, 2], [100, 200, 300]))
    assert sorted(each.class_count_.sum() for each in model.estimators_) == [300, 400, 500]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_recovers_the_true_probabilities_at_any_scale(method, scale):
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (20_000, 1))
    truth = 1 / (1 + np.exp(-logits[:, 0]))
    y = (generator.random(len(truth)) < truth).astype(float)
    found = fit_calibrator(method, logits * scale, Target(y, 2))(logits * scale)
    assert np.abs(found[:, 1] - truth).mean() < 0.015


@pytest.mark.parametrize("method", METHODS)
def test_weights_are_copies(method):
    generator = np.random.default_rng(0)
    y, copies = generator.integers(0, 3, 200), generator.integers(0, 4, 200)
    scores = generator.normal(size=(200, 3)) + np.eye(3)[y]
    weighted = fit_calibrator(method, scores, Target(y * 1.0, 3, copies * 1.0))
    repeated = fit_calibrator(method, scores.repeat(copies, 0), Target(y.repeat(copies) * 1.0, 3))
    assert_allclose(weighted(scores), repeated(scores), atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scores", [[0, 0, 0, 0], [-1, -1, 1, 1], [1, 1, -1, -1]], ids=str)
def test_useless_and_perfect_scores_give_probabilities(method, scores):
    scores = np.array(scores, float)[:, None]
    found = fit_calibrator(method, scores, Target(np.array([0.0, 0, 1, 1]), 2))(scores * 1e6)
    assert found.min() >= 0
    assert_allclose(found.sum(axis=1), 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_calibrated_representation_is_saved(method, tmp_path):
    X, y, _ = problem(3)
    trees = tercet.BoostedTreesClassifier(5).fit(X, y).representation_
    calibrator = fit_calibrator(method, trees.scores(X), Target(y * 1.0, 3))
    tercet.save(Calibrated(trees, calibrator), tmp_path / "model")
    assert_allclose(tercet.load(tmp_path / "model").scores(X), calibrator(trees.scores(X)))


def test_bad_input_is_named():
    X, y, _ = problem(2)
    with pytest.raises(tercet.ParameterError, match="Did you mean 'isotonic'"):
        CalibratedClassifierCV(GaussianNB(), method="isotonik").fit(X, y)
    y[:2] = 7
    with pytest.raises(tercet.DataError, match="class 7 has 2"):
        CalibratedClassifierCV(GaussianNB()).fit(X, y)
