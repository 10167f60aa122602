import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.datasets
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_friedman1
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import tercet
from tercet import AdaBoostClassifier, BaggingClassifier, ParameterError, StackingClassifier


def labelled(n_classes, n_rows=400):
    X, y = make_classification(
        n_rows, 6, n_informative=4, n_classes=n_classes, flip_y=0.1, random_state=0
    )
    return X.astype(np.float32), np.array(["no", "yes", "maybe"])[y]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("learning_rate", [1.0, 0.3])
def test_adaboost_is_scikit_learns(n_classes, learning_rate):
    X, y = labelled(n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    ours, theirs = (
        home.AdaBoostClassifier(n_estimators=20, learning_rate=learning_rate).fit(X, y, weights)
        for home in (tercet, sklearn.ensemble)
    )
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-12)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert_allclose(list(ours.staged_score(X, y)), list(theirs.staged_score(X, y)))


def test_adaboost_stops_at_a_perfect_member_and_needs_weights():
    assert len(AdaBoostClassifier().fit([[0], [1]], [0, 1]).estimators_) == 1
    with pytest.raises(ParameterError, match="does not take sample_weight"):
        AdaBoostClassifier(KNeighborsClassifier()).fit(*labelled(2))


@pytest.mark.parametrize(
    "member", [None, GaussianNB(), KNeighborsClassifier(), RidgeClassifier()], ids=str
)
def test_bagging_scores_as_scikit_learns_does(member):
    X, y = labelled(3, 1200)
    ours, theirs = (
        home.BaggingClassifier(member, 40, max_features=5, oob_score=True, random_state=0).fit(
            X[:600], y[:600]
        )
        for home in (tercet, sklearn.ensemble)
    )
    assert ours.score(X[600:], y[600:]) == pytest.approx(theirs.score(X[600:], y[600:]), abs=0.03)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.04)


def test_bagging_is_the_mean_of_its_members_on_their_columns():
    X, y = make_friedman1(200, random_state=0)
    bag = tercet.BaggingRegressor(Ridge(), 3, max_features=0.5, max_samples=50, bootstrap=False)
    bag.set_params(warm_start=True).fit(scipy.sparse.csr_array(X), y)
    bag.set_params(n_estimators=5).fit(X, y)
    pairs = zip(bag.estimators_, bag.estimators_features_, strict=True)
    predictions = [member.predict(X[:, columns]) for member, columns in pairs]
    assert len(predictions) == 5
    assert_allclose(bag.predict(X), np.mean(predictions, axis=0))


def test_bagging_copes_with_samples_that_lack_a_class():
    X, y = np.arange(30.0)[:, None], np.array([0] * 28 + [1, 2])
    bag = BaggingClassifier(LogisticRegression(), 30, random_state=0).fit(X, y)
    assert_allclose(bag.predict_proba(X).sum(axis=1), 1)
    assert min(len(member.classes_) for member in bag.estimators_) == 2


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("passthrough", [False, True])
def test_stacked_classifiers_are_scikit_learns(n_classes, passthrough):
    X, y = labelled(n_classes)
    X = X.astype(float)
    members = [("bayes", GaussianNB()), ("gone", "drop"), ("ridge", RidgeClassifier())]
    ours, theirs = (
        home.StackingClassifier(
            members, LogisticRegression(tol=1e-10), passthrough=passthrough
        ).fit(X, y)
        for home in (tercet, sklearn.ensemble)
    )
    assert_allclose(ours.transform(X), theirs.transform(X))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


def test_stacking_gives_no_credit_to_a_member_that_memorizes():
    X, y = make_friedman1(300, noise=3, random_state=0)
    members = [("memory", KNeighborsRegressor(1)), ("line", tercet.LinearRegression())]
    ours, theirs = (
        home.StackingRegressor(members).fit(X, y) for home in (tercet, sklearn.ensemble)
    )
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert ours.final_estimator_.coef_[0] < 0.3
    ours.set_params(memory__n_neighbors=9, line="drop").fit(X, y)
    assert [member.n_neighbors for member in ours.estimators_] == [9]


def test_members_get_frames_with_text_by_column_name(tmp_path):
    frame = pd.DataFrame({"noise": np.arange(90.0) % 7, "colour": ["red", "green", "blue"] * 30})
    y = frame["colour"] == "green"
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["colour"])), GaussianNB())
    members = [("pipeline", pipeline), ("tree", tercet.DecisionTreeClassifier())]
    stack = StackingClassifier(members[1:], tercet.DecisionTreeClassifier(), passthrough=True)
    for ensemble in (
        BaggingClassifier(pipeline),
        AdaBoostClassifier(),
        StackingClassifier(members),
        stack,
    ):
        assert ensemble.fit(frame, y).score(frame[["colour", "noise"]], y) == 1
    tercet.save(stack, tmp_path / "stack.tercet")
    assert tercet.load(tmp_path / "stack.tercet").score(frame, y) == 1


@pytest.mark.parametrize("members", [[], [GaussianNB()], [("a", GaussianNB())] * 2, [("a", "b")]])
def test_bad_members_are_refused(members):
    with pytest.raises(ParameterError, match="estimators"):
        StackingClassifier(members).fit(*labelled(2))


def test_columns_of_a_frame_can_be_drawn_with_replacement():
    X, y = make_friedman1(100, random_state=0)
    bag = tercet.BaggingRegressor(tercet.Ridge(), bootstrap_features=True, random_state=0)
    frame = pd.DataFrame(X).add_prefix("x")
    assert_allclose(bag.fit(frame, y).predict(frame), bag.fit(X, y).predict(X))


class Subclass(tercet.DecisionTreeClassifier):
    """Takes the general path: a fit and a prediction for each member."""


@pytest.mark.parametrize(
    "make",
    [
        tercet.AdaBoostClassifier,
        tercet.BaggingClassifier,
        lambda *members, **options: tercet.BaggingClassifier(*members, max_features=3, **options),
    ],
)
def test_trees_that_are_grown_and_walked_together_are_those_of_the_general_path(make):
    rows, y = sklearn.datasets.make_classification(
        300, 6, n_informative=4, n_classes=3, random_state=0
    )
    quick, general = (
        make(kind(max_depth=2), random_state=0).fit(rows, y)
        for kind in (tercet.DecisionTreeClassifier, Subclass)
    )
    assert_allclose(quick.predict_proba(rows), general.predict_proba(rows), atol=1e-12)
    for model in (quick, general):
        model.estimators_.pop()
        getattr(model, "estimators_features_", [0]).pop()
    assert_allclose(quick.predict_proba(rows), general.predict_proba(rows), atol=1e-12)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_a_bags_member_is_the_fit_to_its_rows_and_columns(bootstrap):
    rows, y = sklearn.datasets.make_regression(80, 5, n_targets=2, noise=9, random_state=0)
    bag = tercet.BaggingRegressor(
        tercet.LinearRegression(), 3, max_samples=0.5, max_features=3, bootstrap=bootstrap
    ).fit(rows, y)
    alone = [
        tercet.LinearRegression().fit(rows[own][:, columns], y[own]).predict(rows[:, columns])
        for own, columns in zip(bag.estimators_samples_, bag.estimators_features_, strict=True)
    ]
    assert_allclose(bag.predict(rows), np.mean(alone, axis=0))


def test_a_stack_for_several_labels_is_scikit_learns():
    rows, y = sklearn.datasets.make_multilabel_classification(90, 6, n_classes=3, random_state=0)
    tree = tercet.DecisionTreeClassifier(max_depth=2, random_state=0)
    ours, theirs = (
        home.StackingClassifier([("tree", tree), ("none", "drop")], tree).fit(rows, y)
        for home in (tercet, sklearn.ensemble)
    )
    assert_allclose(ours.transform(rows), theirs.transform(rows))
    assert_allclose(ours.predict(rows), theirs.predict(rows))
    assert ours.named_estimators_["none"] == "drop"
