"""The search in which each generation of settings learns from the scores of the last."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.learners.refitting import Fold
from tercet.learners.tuning.base import SEARCH_PARAMETERS, Search, merits
from tercet.learners.tuning.plan import Settings
from tercet.learners.tuning.trials import Outcome, Trials
from tercet.optimizers import EvolutionStrategy, GeneticAlgorithm, Reals
from tercet.optimizers.black_box import BlackBox

# A search among few choices may only repeat itself. It ends after this many draws for each trial.
_MOST_DRAWS = 30
_SURVEY_PART = 3
# The ends of a distribution may be infinite.
_EDGE = 1e-6


class EvolutionarySearchCV(Search):
    __doc__ = f"""Cross-validates settings that a black-box optimizer proposes, and keeps the best.

    >>> from scipy.stats import loguniform
    >>> from tercet import Ridge
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> search = EvolutionarySearchCV(Ridge(), {{"alpha": loguniform(1e-3, 1e3)}}, random_state=0)
    >>> bool(search.fit(X, X[:, 0]).best_params_["alpha"] < 0.01)
    True

    Parameters
    ----------
    param_distributions : A dict of each parameter's SciPy distribution, whose quantiles are
        searched, or of its values, with similar ones next to each other.
    optimizer : `EvolutionStrategy()`, the default, or `GeneticAlgorithm()`.
    n_iter : The most settings to try. A third are drawn at random, and the optimizer starts from
        the best of those. No setting is tried twice.
    random_state : The seed. None leaves it to the optimizer.
{SEARCH_PARAMETERS}

    `scoring` may also be a list or dict of several measures, of which `refit` then names one.
    """

    def __init__(
        self,
        estimator: Any = None,
        param_distributions: Any = None,
        *,
        optimizer: BlackBox | None = None,
        n_iter: int = 60,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.optimizer = optimizer
        self.n_iter = n_iter
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.random_state = random_state
        self.error_score = error_score
        self.return_train_score = return_train_score

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"cross-validated score": [EvolutionStrategy.__name__, GeneticAlgorithm.__name__]}

    def _explore(
        self, trials: Trials, folds: list[Fold]
    ) -> tuple[list[Settings], dict[str, Matrix]]:
        ranges = _Ranges(self.param_distributions)
        optimizer = self._optimizer(ranges)
        most = int(min(self.n_iter, ranges.n_settings))
        costs, outcomes = dict[tuple[Any, ...], float](), list[Outcome]()

        def costs_of(candidates: Array) -> list[float]:
            keys = list(map(ranges.key, candidates))
            if new := [key for key in dict.fromkeys(keys) if key not in costs][: most - len(costs)]:
                found = trials.run(list(map(ranges.settings, new)), folds, self.n_jobs)
                scores = trials.table(found, "test", self._guiding_measure(found))
                costs.update(zip(new, -merits(scores.reshape(len(new), -1)), strict=True))
                outcomes.extend(found)
            return [costs.get(key, np.inf) for key in keys]

        # Much of a wide range is a plateau, which a small population would never leave.
        generator = np.random.default_rng(optimizer.random_state)
        survey = ranges.genome.sample(self.n_iter // _SURVEY_PART + 1, generator, None)
        search = optimizer.start(ranges.genome, survey[np.argmin(costs_of(survey))])
        while not search.stop and len(costs) < most:
            search.tell(costs_of(search.ask()))
        return list(map(ranges.settings, costs)), trials.tables(outcomes, len(folds))

    def _guiding_measure(self, outcomes: list[Outcome]) -> str:
        names = [name for outcome in outcomes for name in outcome.test if name != "fit"]
        return str(self.refit if self.refit in names else next(iter(names), "score"))

    def _optimizer(self, ranges: "_Ranges") -> BlackBox:
        check_number("n_iter", self.n_iter, "[1, inf)", whole=True)
        optimizer = EvolutionStrategy() if self.optimizer is None else self.optimizer
        if not isinstance(optimizer, BlackBox):
            raise ParameterError(
                f"EvolutionarySearchCV cannot use {optimizer!r}. "
                "Use EvolutionStrategy() or GeneticAlgorithm()."
            )
        if self.random_state is not None:
            optimizer = replace(optimizer, random_state=self._seed())
        if isinstance(optimizer, EvolutionStrategy):
            optimizer = optimizer.with_defaults(step_size=ranges.genome.scales / 2)
        size = max(6, int(self.n_iter**0.5))
        return optimizer.with_defaults(
            population_size=size, max_evaluations=_MOST_DRAWS * self.n_iter
        )


class _Ranges:
    """A gene for each parameter: a quantile of its distribution, or a position in its list."""

    def __init__(self, ranges: Any) -> None:
        if not isinstance(ranges, Mapping) or not ranges:
            raise ParameterError(
                f"param_distributions must be a dict with at least one parameter, got {ranges!r}."
            )
        self._ranges = {name: _checked(name, values) for name, values in ranges.items()}
        counts = np.array(
            [len(own) if isinstance(own, list) else 0 for own in self._ranges.values()]
        )
        self._are_listed = counts > 0
        high = np.where(self._are_listed, counts - 1, 1 - _EDGE)
        self.genome = Reals(_EDGE * ~self._are_listed, high, whole=self._are_listed)
        self.n_settings = np.prod(counts.tolist(), dtype=object) or np.inf

    def key(self, genes: Array) -> tuple[Any, ...]:
        """Return what tells a setting from others: list positions, and the other values."""
        return tuple(
            int(gene) if isinstance(own, list) else _quantile(own, gene)
            for gene, own in zip(genes, self._ranges.values(), strict=True)
        )

    def settings(self, key: tuple[Any, ...]) -> Settings:
        return {
            name: own[part] if isinstance(own, list) else part
            for part, (name, own) in zip(key, self._ranges.items(), strict=True)
        }


def _checked(name: str, values: Any) -> Any:
    if hasattr(values, "ppf"):
        return values
    if isinstance(values, str) or not np.iterable(values) or not (listed := list(values)):
        raise ParameterError(
            f"{name!r} needs a SciPy distribution or a list of values, got {values!r}."
        )
    return listed


def _quantile(distribution: Any, share: float) -> float:
    value = float(distribution.ppf(share))
    return int(value) if hasattr(getattr(distribution, "dist", distribution), "pmf") else value
