"""Folds and metadata, as the estimators that refit others use them."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import calibration, model_selection, multioutput
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, check_cv, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tercet
from tercet.learners.refitting import folds_of

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(120, 3))
Y = (X[:, 0] + GENERATOR.normal(size=120) > 0).astype(int)
WEIGHTS, GROUPS = GENERATOR.exponential(size=120), GENERATOR.integers(9, size=120)


@pytest.mark.parametrize("are_classes", [False, True])
def test_counted_folds_are_scikit_learns(are_classes):
    for seed in range(20):
        generator = np.random.default_rng(seed)
        y = generator.choice([5, 0, 2], generator.integers(60, 90))
        count = int(generator.integers(2, 8))
        theirs = check_cv(count, y, classifier=are_classes).split(y, y)
        for ours, fold in zip(folds_of(count, y, y, are_classes), theirs, strict=True):
            assert_array_equal(np.concatenate(ours), np.concatenate(fold))


@pytest.fixture
def member():
    """A pipeline whose last step alone wants the weights, under a name of its own."""
    with sklearn.config_context(enable_metadata_routing=True):
        yield make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            tercet.GaussianNB().set_fit_request(sample_weight="trust"),
        )


def test_a_search_inside_a_cross_validation_routes_as_scikit_learns_does(member):
    scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=True)
    params = {"trust": WEIGHTS, "sample_weight": WEIGHTS[::-1], "groups": GROUPS}
    options = {"scoring": scorer, "cv": GroupKFold(3)}
    grid = {"gaussiannb__var_smoothing": [0.01, 1]}
    ours, theirs = (
        cross_validate(
            home.GridSearchCV(member, grid, **options),
            X,
            Y,
            params=params,
            return_estimator=True,
            **options,
        )
        for home in (tercet, model_selection)
    )
    assert_allclose(ours["test_score"], theirs["test_score"])
    assert_allclose(
        *(each["estimator"][0].cv_results_["mean_test_score"] for each in (ours, theirs))
    )
    assert_allclose(
        *(
            home.learning_curve(member, X, Y, train_sizes=[0.5, 1], params=params, **options)[2]
            for home in (tercet, model_selection)
        )
    )


def test_ensembles_route_as_scikit_learns_do(member):
    stack = tercet.StackingClassifier([("one", member)]).fit(X, Y, trust=WEIGHTS)
    assert_allclose(
        stack.transform(X),
        tercet.GaussianNB().fit(X, Y, WEIGHTS).predict_proba(X)[:, 1:],
        atol=1e-6,
    )
    for theirs, y, params in [
        (calibration.CalibratedClassifierCV, Y, {"groups": GROUPS}),
        (multioutput.ClassifierChain, np.c_[Y, X[:, 1] > 0], {}),
    ]:
        options = {"cv": GroupKFold(3)} if params else {}
        found = (
            kind(member, **options).fit(X, y, trust=WEIGHTS, **params).predict_proba(X)
            for kind in (getattr(tercet, theirs.__name__), theirs)
        )
        assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "GridSearchCV",
        "StackingClassifier",
        "ClassifierChain",
        "CalibratedClassifierCV",
        "BaggingClassifier",
        "AdaBoostClassifier",
    ],
)
def test_weights_that_no_part_asked_for_are_an_error(name, member):
    scorer = get_scorer("accuracy").set_score_request(sample_weight=True)
    options = {"scoring": scorer, "params": {"sample_weight": WEIGHTS}, "error_score": "raise"}
    with pytest.raises(UnsetMetadataPassedError):
        cross_validate(getattr(tercet, name)(), X, Y, **options)


def test_without_routing_other_metadata_is_refused_and_lost_weights_are_named():
    with pytest.raises(tercet.ParameterError, match="'trust' only under"):
        tercet.ClassifierChain().fit(X, Y, trust=WEIGHTS)
    pipeline = make_pipeline(StandardScaler(), tercet.GaussianNB())
    with pytest.warns(UserWarning, match="only the calibrators"):
        tercet.CalibratedClassifierCV(pipeline).fit(X, Y, WEIGHTS)
