import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import cross_val_score

from tercet import EvolutionarySearchCV, ParameterError, RandomizedSearchCV, Ridge
from tercet.optimizers import Adam, EvolutionStrategy, GeneticAlgorithm

X = np.random.default_rng(0).normal(size=(40, 3))
y = X @ [1, 2, 0] + np.random.default_rng(1).normal(size=40)
both = pytest.mark.parametrize("optimizer", [EvolutionStrategy(), GeneticAlgorithm()], ids=type)


class Peak(BaseEstimator):
    def __init__(self, rate=1.0, share=0.5, depth=1, kind="a"):
        self.rate, self.share, self.depth, self.kind = rate, share, depth, kind

    def fit(self, X, y):
        if self.kind == "broken":
            raise ValueError("no such kind")
        return self

    def score(self, X, y):
        distances = [np.log10(self.rate) + 3, 8 * (self.share - 0.8), (self.depth - 20) / 4]
        return -np.square(distances).sum() - (self.kind != "b")


RANGES = {
    "rate": stats.loguniform(1e-6, 100),
    "share": stats.uniform(),
    "depth": stats.randint(1, 33),
    "kind": ["a", "b", "c"],
}


@both
def test_it_beats_random_search_at_equal_cost(optimizer):
    options = [{"n_iter": 100, "cv": 2, "random_state": seed} for seed in range(5)]
    own = [
        EvolutionarySearchCV(Peak(), RANGES, optimizer=optimizer, **o).fit(X, y) for o in options
    ]
    other = [RandomizedSearchCV(Peak(), RANGES, **o).fit(X, y) for o in options]
    assert sum(s.best_score_ for s in own) > 0.75 * sum(s.best_score_ for s in other)
    assert {len(search.cv_results_["params"]) for search in own} == {100}
    assert type(own[0].best_params_["depth"]) is int


@both
def test_few_settings_are_each_scored_once_as_scikit_learn_scores_them(optimizer):
    grid = {"alpha": [0.1, 10.0, 1000.0], "fit_intercept": [True, False]}
    scoring = ["neg_mean_absolute_error", "r2"]
    search = EvolutionarySearchCV(Ridge(), grid, optimizer=optimizer, scoring=scoring, refit="r2")
    results = search.fit(X, y).cv_results_
    expected = [cross_val_score(Ridge(**own), X, y).mean() for own in results["params"]]
    assert_allclose(results["mean_test_r2"], expected)
    assert len(set(map(str, results["params"]))) == len(expected) >= 4
    assert search.best_score_ == pytest.approx(max(expected))


def test_failed_fits_lose():
    search = EvolutionarySearchCV(Peak(), RANGES | {"kind": ["broken", "b"]}, cv=2)
    with pytest.warns(FitFailedWarning, match="no such kind"):
        assert search.fit(X, y).best_params_["kind"] == "b"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_distributions": RANGES, "optimizer": Adam()}, "Use EvolutionStrategy"),
        ({"param_distributions": [RANGES]}, "must be a dict"),
        ({"param_distributions": {"rate": 3}}, "'rate' needs a SciPy distribution"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ParameterError, match=message):
        EvolutionarySearchCV(Peak(), **options).fit(X, y)
