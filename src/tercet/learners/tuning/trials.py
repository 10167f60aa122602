"""Fitting and scoring settings of one estimator on folds of one data set."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, counted
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, single_threaded_blas, thread_count, threads
from tercet.learners.base import as_data_errors
from tercet.learners.tuning.plan import Batch, Candidate, Group, Settings, batches_of
from tercet.learners.tuning.scoring import Part, Scores, Scoring
from tercet.tables.schema import Values

Item = TypeVar("Item")
Result = TypeVar("Result")
Fold = tuple[Indices, Indices]

_FEW_ROWS = 2000
# Fits as short as this hold the GIL for most of their time, and two threads would only queue.
_MOSTLY_PYTHON_SECONDS = 1.5e-3


class Outcome(NamedTuple):
    """One setting on one fold. A fit that failed has its error in place of any scores."""

    test: Scores
    train: Scores
    fit_seconds: float = 0.0
    score_seconds: float = 0.0

    @classmethod
    def of_failure(cls, error: Exception) -> "Outcome":
        return cls({"fit": error}, {})


class _Rows(NamedTuple):
    """What `fit` is given, and the rows to score. After `fit_transform`, X is not `train.X`."""

    X: Any
    y: Any
    params: dict[str, Any]
    train: Part
    test: Part


class Trials:
    """`params` go to `fit`, cut to the fold if they have an entry for each row."""

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        scoring: Scoring,
        params: Mapping[str, Any] | None = None,
        error_score: float | str = np.nan,
        scores_training: bool = True,
        score_weights: Any = None,
    ) -> None:
        if error_score != "raise" and error_score == error_score:
            check_number("error_score, if not 'raise' or NaN,", error_score, "[-inf, inf]")
        self.estimator, self._scoring, self._params = estimator, scoring, dict(params or {})
        self._error_score, self._scores_training = error_score, scores_training
        with as_data_errors():
            self.X, self.y, self._weights = indexable(X, y, score_weights)
        self.n_rows: int = _length(self.X) or 0

    def folds(self, cv: Any, groups: Any) -> list[Fold]:
        with as_data_errors():
            splitter = check_cv(cv, self.y, classifier=is_classifier(self.estimator))
            folds = list(splitter.split(self.X, self.y, groups))
        if not folds:
            raise ParameterError("cv gives no folds. A generator can be used only once.")
        rows = np.arange(self.n_rows)
        return [(rows[train], rows[test]) for train, test in folds]

    def run(
        self, settings: Sequence[Settings], folds: Sequence[Fold], n_jobs: int | None
    ) -> list[Outcome]:
        """Return the first setting's outcome on each fold, then the second's, and so on."""
        batches = batches_of(self.estimator, settings, self._scoring.reads_only_predictions)
        jobs = [(batch, at) for batch in batches for at in range(len(folds))]
        outcomes: dict[tuple[int, int], Outcome] = {}

        nanoseconds = math.inf

        def run_job(job: tuple[Batch, int]) -> None:
            batch, at = job
            for position, outcome in self._run_batch(batch, folds[at], nanoseconds):
                outcomes[position, at] = outcome

        with threads(n_jobs):
            is_ours = all(batch[0][0].is_ours for batch in batches)
            # Our fits can use every thread, so one job alone costs little, and it shows their pace.
            if is_ours and (len(jobs) % thread_count() == 1 or self.n_rows < _FEW_ROWS):
                on_pool(run_job, [jobs.pop(0)])
                seconds = [each.fit_seconds + each.score_seconds for each in outcomes.values()]
                if len(batches) == 1 and max(seconds) < _MOSTLY_PYTHON_SECONDS:
                    nanoseconds = 0
            on_pool(run_job, jobs, nanoseconds)
        return [outcomes[key] for key in sorted(outcomes)]

    def run_in_steps(self, sizes: Indices, fold: Fold) -> list[Outcome]:
        """Teach one model more and more of the training rows, by `partial_fit`."""
        model, (train, test), outcomes = clone(self.estimator), fold, []
        extra = {"classes": np.unique(self.y)} if is_classifier(model) else {}
        is_pairwise = get_tags(model).input_tags.pairwise
        for start, end in zip([0, *sizes], sizes, strict=False):
            new = self._rows((train[start:end], test[:0]), is_pairwise)
            seen = self._rows((train[:end], test), is_pairwise)
            rows = seen._replace(X=new.X, y=new.y, params=new.params | extra)
            outcomes.append(self._alone(model, model.partial_fit, rows, is_ours=False))
        return outcomes

    def tables(self, outcomes: Sequence[Outcome], n_folds: int) -> dict[str, Matrix]:
        """Return "fit_time", "score_time", "test_NAME" and "train_NAME" as (settings, folds)."""
        sound = (name for each in outcomes for name, score in each.test.items() if _is_sound(score))
        names = dict.fromkeys(
            [*(self._scoring.scorers if self._scoring.is_several else ()), *sound]
        )
        failures = [errors[0] for each in outcomes if (errors := _errors(each))]
        if not any(_is_sound(score) for each in outcomes for score in each.test.values()):
            raise failures[0]
        if failures:
            warnings.warn(
                f"{counted(len(failures), 'fit')} of {len(outcomes)} failed or could not be "
                f"scored, and got {self._error_score}. The first: {failures[0]}",
                FitFailedWarning,
                stacklevel=3,
            )
        tables = {
            "fit_time": np.array([each.fit_seconds for each in outcomes]),
            "score_time": np.array([each.score_seconds for each in outcomes]),
        }
        for name in names:
            for side in ("test", "train")[: 1 + self._scores_training]:
                tables[f"{side}_{name}"] = self.table(outcomes, side, name)
        return {name: table.reshape(-1, n_folds) for name, table in tables.items()}

    def table(self, outcomes: Sequence[Outcome], side: str, name: str) -> Vector:
        scores = (getattr(each, side).get(name) for each in outcomes)
        return np.array([each if _is_sound(each) else self._error_score for each in scores], float)

    def _run_batch(
        self, batch: Batch, fold: Fold, nanoseconds: float
    ) -> Iterator[tuple[int, Outcome]]:
        first, candidates = batch[0][0], [each for group in batch for each in group]
        rows, start = self._rows(fold, first.is_pairwise), time.perf_counter()
        try:
            rows = rows if first.steps is None else self._transformed(first, rows)
        except Exception as error:
            failure = self._checked(Outcome.of_failure(error))
            yield from ((each.position, failure) for each in candidates)
            return
        share = (time.perf_counter() - start) / len(candidates)
        found = parallel_map(lambda group: self._run_group(group, rows), batch, nanoseconds)
        for group, outcomes in zip(batch, found, strict=True):
            for each, outcome in zip(group, outcomes, strict=True):
                yield each.position, outcome._replace(fit_seconds=outcome.fit_seconds + share)

    def _transformed(self, candidate: Candidate, rows: _Rows) -> _Rows:
        """Fit a pipeline's earlier steps, and leave the last step's parameters to it."""
        steps, prefix = clone(candidate.steps), candidate.step_prefix
        params = {key: value for key, value in rows.params.items() if not key.startswith(prefix)}
        last = {key.removeprefix(prefix): rows.params[key] for key in rows.params.keys() - params}
        rows = rows._replace(X=steps.fit_transform(rows.X, rows.y, **params), params=last)
        return self._converted(rows, steps.transform)

    def _converted(self, rows: _Rows, convert: Callable[[Any], Any]) -> _Rows:
        """Convert the rows to score once, and not for each model."""
        if self._scores_training:
            rows = rows._replace(train=rows.train._replace(X=convert(rows.train.X)))
        return rows._replace(test=rows.test._replace(X=convert(rows.test.X)))

    def _run_group(self, group: Group, rows: _Rows) -> list[Outcome]:
        if len(group) > 1 and rows.params.keys() <= {"sample_weight"}:
            try:
                return self._together(group, rows)
            except ValueError:  # separate fits find out which settings are at fault
                pass
        models = (clone(each.learner) for each in group)
        return [self._alone(model, model.fit, rows, group[0].is_ours) for model in models]

    def _together(self, group: Group, rows: _Rows) -> list[Outcome]:
        assert group[0].sharing
        models, weights = [each.learner for each in group], rows.params.get("sample_weight")
        start, read = time.perf_counter(), None
        outcomes: dict[int, Outcome] = {}
        for at, model in group[0].sharing.fit_all(models, rows.X, rows.y, weights):
            read = read or self._converted(rows, partial(_as_values, model))
            outcomes[at] = self._scored(model, read, 0.0, is_ours=True)
        seconds = (
            time.perf_counter() - start - sum(each.score_seconds for each in outcomes.values())
        )
        return [outcomes[at]._replace(fit_seconds=seconds / len(group)) for at in range(len(group))]

    def _alone(self, model: Any, fit: Any, rows: _Rows, is_ours: bool) -> Outcome:
        start = time.perf_counter()
        try:
            fit(*(rows.X,) if rows.y is None else (rows.X, rows.y), **rows.params)
        except Exception as error:
            return self._checked(Outcome.of_failure(error))
        return self._scored(model, rows, time.perf_counter() - start, is_ours)

    def _scored(self, model: Any, rows: _Rows, fit_seconds: float, is_ours: bool) -> Outcome:
        start = time.perf_counter()
        test = self._scoring(model, rows.test, is_ours)
        seconds = time.perf_counter() - start
        train = self._scoring(model, rows.train, is_ours) if self._scores_training else {}
        return self._checked(Outcome(test, train, fit_seconds, seconds))

    def _checked(self, outcome: Outcome) -> Outcome:
        if self._error_score == "raise" and (errors := _errors(outcome)):
            raise errors[0]
        return outcome

    def _rows(self, fold: Fold, is_pairwise: bool) -> _Rows:
        if is_pairwise and np.shape(self.X)[1:] != (self.n_rows,):
            raise DataError(f"A precomputed matrix must be square, got shape {np.shape(self.X)}.")

        def part(rows: Indices) -> Part:
            X, y, weights = (_take(each, rows) for each in (self.X, self.y, self._weights))
            return Part(_safe_indexing(X, fold[0], axis=1) if is_pairwise else X, y, weights)

        params = {
            name: _take(indexable(value)[0], fold[0]) if _length(value) == self.n_rows else value
            for name, value in self._params.items()
        }
        train, test = map(part, fold)
        return _Rows(train.X, train.y, params, train, test)


def on_pool(
    function: Callable[[Item], Result], items: Sequence[Item], nanoseconds: float = math.inf
) -> list[Result]:
    """Map over the pool a function that may run estimators of any origin."""
    config = sklearn.get_config()  # each thread has its own

    def configured(item: Item) -> Result:
        with sklearn.config_context(**config):
            return function(item)

    # Foreign estimators set warning filters as they run, which threads can leave behind.
    with single_threaded_blas(), warnings.catch_warnings():
        return parallel_map(configured, items, nanoseconds)


def _as_values(model: Any, X: Any) -> Values:
    return Values(model.schema_, model._rows(X))


def _length(value: Any) -> int | None:
    if shape := getattr(value, "shape", None):
        return int(shape[0])
    if isinstance(value, list | tuple):
        return len(value)
    return None


def _take(values: Any, rows: Indices) -> Any:
    if type(values) is np.ndarray:
        return values.take(rows, axis=0) if values.flags.c_contiguous else values[rows]
    return None if values is None else _safe_indexing(values, rows)


def _is_sound(score: float | Exception | None) -> bool:
    return isinstance(score, float)


def _errors(outcome: Outcome) -> list[Exception]:
    scores = (*outcome.test.values(), *outcome.train.values())
    return [score for score in scores if isinstance(score, Exception)]
