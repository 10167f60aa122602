"""Successive halving: many settings on a small budget, and the best of them on a larger one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from tercet.core.arrays import Indices, Matrix
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.core.parameters import check_number
from tercet.learners.labels import distinct_labels
from tercet.learners.refitting import Fold
from tercet.learners.tuning.base import SEARCH_PARAMETERS, Search, merits
from tercet.learners.tuning.plan import Settings
from tercet.learners.tuning.searches import drawn_settings, every_setting
from tercet.learners.tuning.trials import Outcome, Trials

_HALVING = f"""\
    factor : Each round keeps 1 / factor of the settings, and gives them factor times the budget.
    resource : What the budget counts: "n_samples", or a parameter such as "n_estimators".
    max_resources : The largest budget. "auto" is all the rows.
    min_resources : The first budget: a number, "smallest", or "exhaust" for the one with which the
        last round has nearly the largest.
    aggressive_elimination : Repeat the first budget until few enough settings are left.
    random_state : The seed of the samples of rows, and of any drawn settings.
{SEARCH_PARAMETERS}

    Attributes
    ----------
    n_resources_, n_candidates_ : The budget and the number of settings in each round.
    """


class _Halving(Search):
    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _settings(self) -> list[Settings]:
        raise NotImplementedError

    def _explore(
        self, trials: Trials, folds: list[Fold]
    ) -> tuple[list[Settings], dict[str, Matrix]]:
        labels = self._labels(trials)
        self._set_limits(trials, len(folds) * (labels.max(initial=0) + 1))
        settings = self._settings()
        if any(self.resource in own for own in settings):
            raise ParameterError(f"{self.resource!r} cannot be both searched and the resource.")
        self.n_resources_, self.n_candidates_ = self._budgets(len(settings)), []
        tried: list[Settings] = []
        outcomes: list[Outcome] = []
        by_rows = self.resource == "n_samples"
        samplers = self._samplers(folds, labels) if by_rows else []
        for budget in self.n_resources_:
            samples, share = folds, budget / trials.n_rows
            if by_rows:
                samples = [(train(share), test(share)) for train, test in samplers]
            else:
                settings = [{**own, self.resource: budget} for own in settings]
            found = trials.run(settings, samples, self.n_jobs)
            tried, outcomes = tried + settings, outcomes + found
            self.n_candidates_.append(len(settings))
            scores = trials.table(found, "test", "score").reshape(len(settings), -1)
            # The best come last. Of those that tie, the earlier are kept.
            order = np.argsort(-merits(scores), kind="stable")
            settings = [settings[at] for at in order[: math.ceil(len(order) / self.factor)][::-1]]
        self.n_remaining_candidates_ = len(settings)
        tables = trials.tables(outcomes, len(folds))
        if "test_score" not in tables:
            raise ParameterError(f"{type(self).__name__} takes only one measure as scoring.")
        return tried, tables

    def _set_limits(self, trials: Trials, n_cells: int) -> None:
        if not (callable(self.scoring) or isinstance(self.scoring, str | None)):
            raise ParameterError(f"{type(self).__name__} takes only one measure as scoring.")
        check_number("factor", self.factor, "(1, inf)")
        known, by_rows = ["n_samples", *trials.estimator.get_params()], self.resource == "n_samples"
        if self.resource not in known:
            hint = suggestion(str(self.resource), known)
            raise ParameterError(f"There is no resource {self.resource!r}. {hint}")
        most = trials.n_rows if by_rows and self.max_resources == "auto" else self.max_resources
        allowed = f"[1, {trials.n_rows}]" if by_rows else "[1, inf)"
        check_number(f"max_resources, for {self.resource},", most, allowed, whole=True)
        least = self.min_resources
        if least in ("smallest", "exhaust"):
            least = 2 * int(n_cells) if by_rows else 1  # two rows for each class and fold
        check_number("min_resources, if not a word,", least, "[1, inf)", whole=True)
        if least > most:
            raise DataError(
                f"The first round needs {self.resource}={least}, but {most} is the most."
            )
        self.min_resources_, self.max_resources_ = least, most

    def _budgets(self, n_settings: int) -> list[int]:
        factor, most = self.factor, self.max_resources_
        required = _n_powers(factor, n_settings)
        if self.min_resources == "exhaust":
            self.min_resources_ = max(self.min_resources_, most // factor ** (required - 1))
        possible = _n_powers(factor, most // self.min_resources_)
        self.n_required_iterations_, self.n_possible_iterations_ = required, possible
        self.n_iterations_ = required if self.aggressive_elimination else min(required, possible)
        first = possible - required if self.aggressive_elimination else 0
        powers = range(first, first + self.n_iterations_)
        return [min(int(factor ** max(power, 0) * self.min_resources_), most) for power in powers]

    def _labels(self, trials: Trials) -> Indices:
        """Return each row's class position, or 0 if there is not one column of classes."""
        y = np.asarray(trials.y)
        if is_classifier(trials.estimator) and y.shape in ((trials.n_rows,), (trials.n_rows, 1)):
            return distinct_labels(y.ravel())[1]
        return np.zeros(trials.n_rows, np.int64)

    def _samplers(
        self, folds: list[Fold], labels: Indices
    ) -> list[list[Callable[[float], Indices]]]:
        """Each draws a share of a fold's side, and one more of each class that the draw missed."""
        sizes = {len(rows) for fold in folds for rows in fold}
        orders = {n: check_random_state(self.random_state).permutation(n) for n in sorted(sizes)}

        def sampler(rows: Indices) -> Callable[[float], Indices]:
            rows, firsts = rows[orders[len(rows)]], np.full(labels.max() + 1, len(rows))
            np.minimum.at(firsts, labels[rows], np.arange(len(rows)))

            def sample(share: float) -> Indices:
                count = int(share * len(rows))
                missed = np.sort(firsts[(count <= firsts) & (firsts < len(rows))])
                return np.append(rows[:count], rows[missed])

            return sample

        return [list(map(sampler, fold)) for fold in folds]

    def _more_results(self) -> dict[str, Any]:
        rounds = np.arange(self.n_iterations_).repeat(self.n_candidates_)
        return {"iter": rounds, "n_resources": np.array(self.n_resources_)[rounds]}

    def _n_finalists(self) -> int:
        return self.n_candidates_[-1]


def _n_powers(base: float, most: float) -> int:
    """Count the powers 1, base, base^2 ... up to `most`. log(243, 3) rounds to just under 5."""
    return 1 + math.floor(math.log(most, base) + 1e-12)


class HalvingGridSearchCV(_Halving):
    __doc__ = f"""Races every combination of the given values. Jamieson and Talwalkar (2016).

    >>> from tercet import Ridge
    >>> X = np.random.default_rng(0).normal(size=(900, 2))
    >>> search = HalvingGridSearchCV(Ridge(), {{"alpha": range(1, 10)}}).fit(X, X[:, 0])
    >>> search.n_candidates_, search.n_resources_, search.best_params_
    ([9, 3, 1], [100, 300, 900], {{'alpha': 1}})

    Parameters
    ----------
    param_grid : A dict of each parameter's values, or a list of such dicts.
{_HALVING}"""

    def __init__(
        self,
        estimator: Any = None,
        param_grid: Any = None,
        *,
        factor: float = 3,
        resource: str = "n_samples",
        max_resources: int | str = "auto",
        min_resources: int | str = "exhaust",
        aggressive_elimination: bool = False,
        cv: Any = 5,
        scoring: Any = None,
        refit: Any = True,
        error_score: float | str = np.nan,
        return_train_score: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def _settings(self) -> list[Settings]:
        return every_setting(self.param_grid)


class HalvingRandomSearchCV(_Halving):
    __doc__ = f"""Races settings drawn at random. Jamieson and Talwalkar (2016).

    >>> from scipy.stats import uniform
    >>> from tercet import Ridge
    >>> X = np.random.default_rng(0).normal(size=(90, 2))
    >>> HalvingRandomSearchCV(Ridge(), {{"alpha": uniform()}}).fit(X, X[:, 0]).n_candidates_
    [9, 3, 1]

    Parameters
    ----------
    param_distributions : A dict of each parameter's values or SciPy distribution, or a list of
        such dicts.
    n_candidates : The number of settings, or "exhaust" for max_resources / min_resources.
{_HALVING}"""

    def __init__(
        self,
        estimator: Any = None,
        param_distributions: Any = None,
        *,
        n_candidates: int | str = "exhaust",
        factor: float = 3,
        resource: str = "n_samples",
        max_resources: int | str = "auto",
        min_resources: int | str = "smallest",
        aggressive_elimination: bool = False,
        cv: Any = 5,
        scoring: Any = None,
        refit: Any = True,
        error_score: float | str = np.nan,
        return_train_score: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def _settings(self) -> list[Settings]:
        count = self.n_candidates
        if count == self.min_resources == "exhaust":
            raise ParameterError("n_candidates and min_resources cannot both be 'exhaust'.")
        count = self.max_resources_ // self.min_resources_ if count == "exhaust" else count
        check_number("n_candidates, if not 'exhaust',", count, "[1, inf)", whole=True)
        return drawn_settings(self.param_distributions, count, self.random_state)
