"""The searches that try each of their settings on all the rows."""

from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid, ParameterSampler

from tercet.core.arrays import Matrix
from tercet.core.parameters import check_number
from tercet.learners.refitting import Fold
from tercet.learners.tuning.base import SEARCH_PARAMETERS, Search, listed
from tercet.learners.tuning.plan import Settings
from tercet.learners.tuning.trials import Trials

_SEVERAL = """
    `scoring` may also be a list or dict of several measures, of which `refit` then names one.
    `pre_dispatch` has no effect.
    """


class _OneRound(Search):
    def _settings(self) -> list[Settings]:
        raise NotImplementedError

    def _explore(
        self, trials: Trials, folds: list[Fold]
    ) -> tuple[list[Settings], dict[str, Matrix]]:
        settings = self._settings()
        return settings, trials.tables(trials.run(settings, folds, self.n_jobs), len(folds))


def every_setting(grid: Any) -> list[Settings]:
    return listed(lambda: ParameterGrid({} if grid is None else grid))


def drawn_settings(distributions: Any, count: int, random_state: Any) -> list[Settings]:
    if distributions is None:
        return [{}]
    return listed(lambda: ParameterSampler(distributions, count, random_state=random_state))


class GridSearchCV(_OneRound):
    __doc__ = f"""Cross-validates every combination of the given values, and keeps the best.

    >>> from tercet import KNeighborsClassifier
    >>> X, y = np.arange(40.0)[:, None], np.arange(40) // 10 % 2
    >>> GridSearchCV(KNeighborsClassifier(), {{"n_neighbors": [31, 1]}}).fit(X, y).best_params_
    {{'n_neighbors': 1}}

    Parameters
    ----------
    param_grid : A dict of each parameter's values, or a list of such dicts.
{SEARCH_PARAMETERS}
{_SEVERAL}"""

    def __init__(
        self,
        estimator: Any = None,
        param_grid: Any = None,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score
        self.return_train_score = return_train_score

    def _settings(self) -> list[Settings]:
        return every_setting(self.param_grid)


class RandomizedSearchCV(_OneRound):
    __doc__ = f"""Cross-validates settings drawn at random. Bergstra and Bengio (2012).

    >>> from scipy.stats import loguniform
    >>> from tercet import Ridge
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> search = RandomizedSearchCV(Ridge(), {{"alpha": loguniform(1e-3, 1e3)}}, random_state=0)
    >>> float(search.fit(X, X[:, 0]).best_score_.round(3))
    1.0

    Parameters
    ----------
    param_distributions : A dict of each parameter's values or SciPy distribution, or a list of
        such dicts.
    n_iter, random_state : The number of settings, and the seed that draws them.
{SEARCH_PARAMETERS}
{_SEVERAL}"""

    def __init__(
        self,
        estimator: Any = None,
        param_distributions: Any = None,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.n_iter = n_iter
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.random_state = random_state
        self.error_score = error_score
        self.return_train_score = return_train_score

    def _settings(self) -> list[Settings]:
        check_number("n_iter", self.n_iter, "[1, inf)", whole=True)
        return drawn_settings(self.param_distributions, self.n_iter, self.random_state)
