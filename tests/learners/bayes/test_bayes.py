import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import discriminant_analysis, naive_bayes
from sklearn.base import clone
from sklearn.covariance import OAS
from sklearn.datasets import load_digits, load_wine
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity
from sklearn.utils.discovery import all_estimators

import tercet
from tercet import (
    BayesClassifier,
    BernoulliNB,
    CategoricalNB,
    DataError,
    GaussianNB,
    LinearDiscriminantAnalysis,
    MultinomialNB,
    ParameterError,
    QuadraticDiscriminantAnalysis,
)
from tercet.objectives import CostMatrix
from tercet.representations.gaussians import Gaussians
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.posterior import Categoricals

WINE, GRAPE = load_wine(return_X_y=True)
PIXELS, DIGIT = load_digits(return_X_y=True)
NAIVE = [
    ("GaussianNB", {}),
    ("GaussianNB", {"var_smoothing": 0.01, "priors": np.arange(1, 11) / 55}),
    ("MultinomialNB", {}),
    ("MultinomialNB", {"alpha": np.linspace(0.1, 2, 64), "fit_prior": False}),
    ("BernoulliNB", {"binarize": 7.0, "alpha": 0.3}),
    ("BernoulliNB", {"class_prior": np.arange(1, 11) / 55}),
    ("CategoricalNB", {}),
    ("CategoricalNB", {"min_categories": 20, "alpha": 0.1}),
]


def assert_same_attributes(ours, theirs, signless=()):
    for name, expected in vars(theirs).items():
        if name.endswith("_") and not name.startswith("_"):
            found = getattr(ours, name)
            pairs = (
                zip(found, expected, strict=True)
                if isinstance(expected, list)
                else [(found, expected)]
            )
            for mine, other in pairs:
                mine, other = (np.abs(mine), np.abs(other)) if name in signless else (mine, other)
                assert_allclose(mine, other, rtol=1e-5, atol=1e-7, err_msg=name)


@pytest.mark.parametrize(("name", "settings"), NAIVE)
def test_naive_bayes_is_that_of_scikit_learn(name, settings):
    ours, theirs = (getattr(m, name)(**settings).fit(PIXELS, DIGIT) for m in (tercet, naive_bayes))
    assert_same_attributes(ours, theirs)
    for method in ("predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba"):
        expected = getattr(theirs, method)(PIXELS)
        assert_allclose(getattr(ours, method)(PIXELS), expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("name", "settings"), NAIVE)
def test_parts_add_up_to_the_whole(name, settings):
    weights = np.arange(len(DIGIT)) % 4 + 0.5
    whole = getattr(tercet, name)(**settings).fit(PIXELS, DIGIT, weights)
    parts = getattr(tercet, name)(**settings)
    for rows in np.split(np.arange(len(DIGIT)), [1, 5, 900]):
        parts.partial_fit(PIXELS[rows], DIGIT[rows], range(10), weights[rows])
    assert_allclose(parts.predict_joint_log_proba(PIXELS), whole.predict_joint_log_proba(PIXELS))
    with pytest.raises(DataError, match="10"):
        parts.partial_fit(PIXELS[:1], [10])


@pytest.mark.parametrize("model", [MultinomialNB(), BernoulliNB(binarize=7.0)], ids=repr)
@pytest.mark.parametrize("y", [DIGIT, DIGIT > 4], ids=["ten", "two"])
def test_sparse_rows_score_as_dense_ones_even_with_repeated_entries(model, y):
    halves = scipy.sparse.csr_array(PIXELS / 2)
    entries = halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr
    sparse = scipy.sparse.csr_array(entries, PIXELS.shape)
    expected = model.fit(PIXELS, y).predict_proba(PIXELS)
    assert_allclose(model.fit(sparse, y).predict_proba(sparse), expected, atol=1e-10)
    assert sparse.nnz == 2 * halves.nnz


@pytest.mark.parametrize("kind", [MultinomialNB, BernoulliNB, CategoricalNB])
def test_no_smoothing_gives_no_nan(kind):
    model = kind(alpha=0).fit([[1, 0, 0], [0, 1, 0]], [0, 1])
    assert_allclose(model.predict_proba([[1, 0, 0], [1, 1, 1]]), [[1, 0], [0.5, 0.5]], atol=1e-9)


def test_a_huge_column_does_not_drown_the_others():
    seconds = np.random.default_rng(0).uniform(0, 1e9, len(GRAPE))
    rows = np.c_[WINE, seconds]
    assert GaussianNB().fit(rows, GRAPE).score(rows, GRAPE) > 0.97
    assert naive_bayes.GaussianNB().fit(rows, GRAPE).score(rows, GRAPE) < 0.5


@pytest.mark.parametrize("y", [GRAPE, GRAPE == 1], ids=["three", "two"])
@pytest.mark.parametrize(
    "settings",
    [
        {"store_covariance": True},
        {"n_components": 1, "uneven": True},
        {"solver": "lsqr", "uneven": True},
        {"solver": "lsqr", "shrinkage": "auto"},
        {"solver": "lsqr", "covariance_estimator": OAS()},
        {"solver": "eigen"},
        {"solver": "eigen", "shrinkage": 0.2},
        {"solver": "eigen", "shrinkage": "auto", "uneven": True},
    ],
)
def test_linear_discriminants_are_those_of_scikit_learn(y, settings):
    settings = dict(settings)
    if settings.pop("uneven", False):
        settings["priors"] = [0.1, 0.9] if y.dtype == bool else [0.1, 0.6, 0.3]
    ours = LinearDiscriminantAnalysis(**settings).fit(WINE, y)
    theirs = discriminant_analysis.LinearDiscriminantAnalysis(**settings).fit(WINE, y)
    vars(theirs).pop("scalings_", None) if ours.solver == "eigen" else None
    assert_same_attributes(ours, theirs, signless=["scalings_"])
    assert_allclose(ours.predict_proba(WINE), theirs.predict_proba(WINE), atol=1e-8)
    assert_allclose(ours.decision_function(WINE), theirs.decision_function(WINE), atol=1e-6)
    if ours.solver != "lsqr":
        expected = theirs.fit(WINE, y).transform(WINE)
        assert_allclose(np.abs(ours.transform(WINE)), np.abs(expected), atol=1e-6)
    assert isinstance(ours.representation_, Hyperplane)


@pytest.mark.parametrize("n_rows", [40, 70, 1797])
def test_singular_linear_discriminants_are_those_of_scikit_learn(n_rows):
    rows = np.c_[PIXELS, PIXELS[:, 20] - PIXELS[:, 30]]
    ours, theirs = (
        module.LinearDiscriminantAnalysis().fit(rows[:n_rows], DIGIT[:n_rows])
        for module in (tercet, discriminant_analysis)
    )
    assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize("y", [GRAPE, GRAPE == 1], ids=["three", "two"])
@pytest.mark.parametrize(
    "settings",
    [
        {"store_covariance": True},
        {"reg_param": 0.3},
        {"solver": "eigen", "shrinkage": "auto"},
        {"solver": "eigen", "shrinkage": 0.01, "store_covariance": True},
    ],
)
def test_quadratic_discriminants_are_those_of_scikit_learn(y, settings):
    ours = QuadraticDiscriminantAnalysis(**settings).fit(WINE, y)
    theirs = discriminant_analysis.QuadraticDiscriminantAnalysis(**settings).fit(WINE, y)
    assert_same_attributes(ours, theirs, signless=["rotations_"])
    assert_allclose(ours.decision_function(WINE), theirs.decision_function(WINE), atol=1e-7)


def test_a_repeated_column_changes_no_quadratic_decision():
    expected = QuadraticDiscriminantAnalysis().fit(WINE, GRAPE).predict_proba(WINE)
    rows = np.c_[WINE, WINE[:, 0] - 2 * WINE[:, 1], np.ones(len(WINE))]
    with pytest.warns(UserWarning, match="collinear"):
        model = QuadraticDiscriminantAnalysis().fit(rows, GRAPE)
    assert_allclose(model.predict_proba(rows), expected, atol=1e-6)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 18])
def test_gaussians_give_the_normal_density(width):
    generator = np.random.default_rng(width)
    means, roots = generator.normal(size=(3, width)), generator.normal(size=(3, width, 2 * width))
    covariances, rows = roots @ roots.transpose(0, 2, 1), generator.normal(size=(37, width))
    for given in covariances, covariances.diagonal(0, 1, 2):
        expected = [
            multivariate_normal(*pair).logpdf(rows) for pair in zip(means, given, strict=True)
        ]
        assert_allclose(Gaussians.of(means, given).scores(rows).T, expected)


def test_malformed_representations_are_refused():
    with pytest.raises(ValueError, match="whiteners"):
        Gaussians(np.zeros((2, 3)), np.ones((2, 3, 2)))
    with pytest.raises(ValueError, match="starts"):
        Categoricals(np.zeros((4, 2)), np.array([0, 5]))


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (GaussianNB(), WINE, GRAPE),
        (LinearDiscriminantAnalysis(), WINE, GRAPE),
        (QuadraticDiscriminantAnalysis(), WINE, GRAPE),
        (MultinomialNB(), PIXELS[:, 26:30] // 4, DIGIT % 3),
        (BernoulliNB(binarize=7.5), PIXELS[:, 26:30], DIGIT % 3),
        (CategoricalNB(), PIXELS[:, 26:30] // 4, DIGIT % 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_fit_to_samples_recovers_the_model(model, X, y):
    expected = model.fit(X, y).predict_proba(X)
    rows, labels = model.sample(100_000, random_state=0)
    assert_array_equal(model.sample(5, label=2)[1], 2)
    assert_allclose(model.fit(rows, labels).predict_proba(X), expected, atol=0.06)


@pytest.mark.parametrize("kind", [GaussianNB, MultinomialNB, LinearDiscriminantAnalysis])
def test_costs_move_the_decisions_and_not_the_probabilities(kind, tmp_path):
    rows, y = WINE[:, 1:4], np.array(["no", "yes"])[(GRAPE == 2) * 1]
    chances = kind().fit(rows, y).predict_proba(rows)
    for costs in [[0, 1], [4, 0]], CostMatrix([[0, 1], [4, 0]]):
        tercet.save(kind(costs=costs).fit(rows, y), tmp_path / "model.tercet")
        model = tercet.load(tmp_path / "model.tercet")
        assert_array_equal(model.predict_proba(rows), chances)
        assert_array_equal(model.predict(rows) == "yes", chances[:, 1] > 0.2)


def test_a_class_with_no_prior_is_never_predicted():
    model = GaussianNB(priors=[1, 0]).fit(WINE, GRAPE == 1)
    assert_array_equal(model.predict_proba(WINE)[:, 0], 1)
    assert not np.isnan(model.predict_log_proba(WINE)).any()


def test_one_gaussian_as_the_density_is_quadratic_discriminant_analysis():
    model = BayesClassifier(GaussianMixture(reg_covar=0, random_state=0)).fit(WINE, GRAPE)
    expected = QuadraticDiscriminantAnalysis().fit(WINE, GRAPE).predict_proba(WINE)
    assert_allclose(model.predict_proba(WINE), expected, atol=1e-8)
    rows, labels = model.sample(3000, random_state=0)
    assert model.score(rows, labels) > 0.98
    assert not np.array_equal(model.sample(1, label=0)[0], model.sample(1, label=0)[0])


def test_beyond_every_density_the_priors_stand():
    model = BayesClassifier(KernelDensity(kernel="tophat"))
    model.fit([[0.0], [0.5], [9.0]], list("aab"), sample_weight=[1, 2, 1])
    assert_allclose(model.predict_proba([[9.5], [100.0]]), [[0, 1], [0.75, 0.25]])
    assert np.all(np.abs(model.sample(20, label="b", random_state=0)[0] - 9) < 1)


def test_the_baseline_is_the_class_distribution():
    model = BayesClassifier().fit(WINE, GRAPE)
    assert_allclose(model.predict_proba(WINE[:1])[0], np.bincount(GRAPE) / len(GRAPE))
    assert_array_equal(model.predict(WINE), 1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GaussianNB(priors=[0.5, 0.5]), "Number of priors"),
        (GaussianNB(costs=[[0, 1], [1, 0]]), "cost matrix"),
        (MultinomialNB(alpha=-1), "alpha"),
        (LinearDiscriminantAnalysis(n_components=3), "n_components"),
        (LinearDiscriminantAnalysis(shrinkage=2), "shrinkage"),
        (BayesClassifier(GaussianNB()), "score_samples"),
    ],
)
def test_bad_parameters_are_refused(model, message):
    with pytest.raises(ParameterError, match=message):
        model.fit(WINE, GRAPE)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_a_negative_count_is_refused_although_its_total_is_positive(form):
    with pytest.raises(DataError, match="Negative"):
        MultinomialNB().fit(form([[5.0], [-1.0], [2.0]]), [0, 0, 1])


@pytest.mark.parametrize("kind", [MultinomialNB, BernoulliNB, CategoricalNB])
def test_constant_columns_and_three_rows_give_probabilities(kind):
    rows = np.array([[0, 3, 1], [0, 3, 0], [0, 3, 1]])
    assert_allclose(kind().fit(rows, [0, 1, 0]).predict_proba(rows).sum(axis=1), 1)


def test_codes_that_are_identifiers_are_refused():
    with pytest.raises(DataError, match="OrdinalEncoder"):
        CategoricalNB().fit([[0], [1e12]], [0, 1])


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("GaussianNB", "class_prior_"),
        ("GaussianNB", "theta_"),
        ("GaussianNB", "var_"),
        ("MultinomialNB", "class_log_prior_"),
        ("MultinomialNB", "feature_log_prob_"),
        ("BernoulliNB", "feature_log_prob_"),
        ("CategoricalNB", "feature_log_prob_"),
        ("LinearDiscriminantAnalysis", "coef_"),
        ("LinearDiscriminantAnalysis", "intercept_"),
    ],
)
def test_an_assigned_attribute_takes_effect_as_in_scikit_learn(name, attribute):
    generator = np.random.default_rng(0)
    X, y = generator.integers(0, 3, (90, 4)), generator.integers(0, 3, 90)
    ours, theirs = getattr(tercet, name)(), dict(all_estimators())[name]()
    other = getattr(clone(theirs).fit(X[:40], y[:40]), attribute)
    for model in (ours, theirs):
        setattr(model.fit(X, y), attribute, other)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    with pytest.raises(DataError, match="shape"):
        setattr(ours, attribute, other[:2])


def test_one_row_of_each_class_is_too_few_for_a_covariance():
    with pytest.raises(DataError, match="1 sample"):
        tercet.LinearDiscriminantAnalysis().fit([[0, 1], [1, 0]], ["a", "b"])


@pytest.mark.parametrize("n_columns", [3, 50])
@pytest.mark.parametrize("gap", [np.nan, np.inf])
def test_lda_finds_a_gap_without_a_pass_of_its_own(n_columns, gap):
    X, y = np.random.default_rng(0).normal(size=(20, n_columns)), np.arange(20) % 3
    model = tercet.LinearDiscriminantAnalysis().fit(X, y)
    X[7, 1] = gap
    for use in (model.predict, model.transform, lambda X: model.fit(X, y)):
        with pytest.raises(DataError, match=r"NaN|infinity"):
            use(X)
