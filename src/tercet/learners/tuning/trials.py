"""Fitting and scoring settings of one estimator on folds of one data set."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import DataError, counted, listing
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, thread_count, threads
from tercet.learners.base import as_data_errors
from tercet.learners.refitting import (
    FEW_ROWS,
    MOSTLY_PYTHON_SECONDS,
    Fold,
    Routed,
    cut_to,
    folds_of,
    is_routing,
    length_of,
    on_pool,
    take,
)
from tercet.learners.tuning.plan import Batch, Candidate, Group, Settings, batches_of
from tercet.learners.tuning.scoring import Part, Scores, Scoring
from tercet.tables.schema import Values


class Outcome(NamedTuple):
    """One setting on one fold. A fit that failed has its error in place of any scores."""

    test: Scores
    train: Scores
    fit_seconds: float = 0.0
    score_seconds: float = 0.0

    @classmethod
    def of_failure(cls, error: Exception) -> "Outcome":
        return cls({"fit": error}, {})

    def __str__(self) -> str:
        if errors := _errors(self):
            return f"failed: {errors[0]}"
        scores = (
            f"{name}=(train={self.train[name]:.3f}, test={score:.3f})"
            if self.train
            else f"{name}={score:.3f}"
            for name, score in self.test.items()
        )
        return f"{', '.join(scores)} in {self.fit_seconds + self.score_seconds:.3f} s"


class _Rows(NamedTuple):
    """What `fit` is given, and the rows to score. After `fit_transform`, X is not `train.X`."""

    X: Any
    y: Any
    params: dict[str, Any]
    train: Part
    test: Part


class Trials:
    """Metadata is cut to the fold if it has an entry for each row."""

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        scoring: Scoring,
        metadata: Routed | None = None,
        error_score: float | str = np.nan,
        scores_training: bool = True,
        verbose: int = 0,
    ) -> None:
        if error_score != "raise" and error_score == error_score:
            check_number("error_score, if not 'raise' or NaN,", error_score, "[-inf, inf]")
        self.estimator, self._scoring, self._verbose = estimator, scoring, verbose
        self._metadata = metadata or Routed({}, {}, {})
        self._params = self._metadata.fits.get("estimator", {})
        self._error_score, self._scores_training = error_score, scores_training
        with as_data_errors():
            self.X, self.y = indexable(X, y)
        self.n_rows = length_of(self.X) or 0

    def folds(self, cv: Any) -> list[Fold]:
        return folds_of(cv, self.X, self.y, is_classifier(self.estimator), **self._metadata.split)

    def run(
        self, settings: Sequence[Settings], folds: Sequence[Fold], n_jobs: int | None
    ) -> list[Outcome]:
        """Return the first setting's outcome on each fold, then the second's, and so on."""
        # Only the whole pipeline knows which of its steps asked for routed metadata.
        is_opaque = isinstance(self.estimator, Pipeline) and bool(self._params) and is_routing()
        may_share = self._scoring.reads_only_predictions and not is_opaque
        batches = batches_of(self.estimator, settings, may_share)
        jobs = [(batch, at) for batch in batches for at in range(len(folds))]
        outcomes, nanoseconds = dict[tuple[int, int], Outcome](), math.inf
        if self._verbose:
            print(f"Trying {counted(len(settings), 'setting')} on {counted(len(folds), 'fold')}.")

        def run_job(job: tuple[Batch, int]) -> None:
            batch, at = job
            for position, outcome in self._run_batch(batch, folds[at], nanoseconds):
                outcomes[position, at] = outcome
                if self._verbose > 1:
                    print(f"Fold {at + 1}, {settings[position]}: {outcome}\n", end="", flush=True)

        with threads(n_jobs):
            is_ours = all(batch[0][0].is_ours for batch in batches)
            # Our fits can use every thread, so one job alone costs little, and it shows their pace.
            if is_ours and (len(jobs) % thread_count() == 1 or self.n_rows < FEW_ROWS):
                on_pool(run_job, [jobs.pop(0)])
                seconds = [each.fit_seconds + each.score_seconds for each in outcomes.values()]
                if len(batches) == 1 and max(seconds) < MOSTLY_PYTHON_SECONDS:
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
        undefined = [name for name, table in tables.items() if np.isnan(table).any()]
        if undefined and not failures:
            warnings.warn(f"Some of the scores in {listing(undefined)} are NaN.", stacklevel=3)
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
            X, scorers = take(self.X, rows), self._metadata.scores
            asked = {name: cut_to(own, rows, self.n_rows) for name, own in scorers.items()}
            X = _safe_indexing(X, fold[0], axis=1) if is_pairwise else X
            return Part(X, take(self.y, rows), asked)

        params = cut_to(self._params, fold[0], self.n_rows)
        train, test = map(part, fold)
        return _Rows(train.X, train.y, params, train, test)


def _as_values(model: Any, X: Any) -> Values:
    return Values(model.schema_, model._rows(X))


def _is_sound(score: float | Exception | None) -> bool:
    return isinstance(score, float)


def _errors(outcome: Outcome) -> list[Exception]:
    scores = (*outcome.test.values(), *outcome.train.values())
    return [score for score in scores if isinstance(score, Exception)]
