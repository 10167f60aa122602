"""How a learner's error depends on its rows, on a parameter, and on the luck of the sample."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable

from tercet.core.arrays import Array, Indices, Matrix
from tercet.core.errors import DataError, ParameterError, counted
from tercet.core.pool import parallel_map, single_threaded_blas, threads

Item = TypeVar("Item")
Result = TypeVar("Result")


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    train_sizes: ArrayLike = (0.1, 0.325, 0.55, 0.775, 1.0),
    cv: Any = None,
    scoring: Any = None,
    exploit_incremental_learning: bool = False,
    n_jobs: int | None = None,
    pre_dispatch: Any = "all",
    verbose: int = 0,
    shuffle: bool = False,
    random_state: Any = None,
    error_score: float | str = np.nan,
    return_times: bool = False,
    params: Mapping[str, Any] | None = None,
) -> tuple[Array, ...]:
    """Cross-validate on the first rows of each training fold, as scikit-learn's function does.

    Return the sizes, and the training and held-out scores as (sizes, folds); with `return_times`,
    the seconds to fit and to score too. `pre_dispatch` and `verbose` have no effect.

    >>> from tercet import Ridge
    >>> X = np.arange(50.0).reshape(-1, 1)
    >>> sizes, training, held_out = learning_curve(Ridge(), X, 2 * X[:, 0], train_sizes=[0.5, 1])
    >>> sizes.tolist(), held_out.shape
    ([20, 40], (2, 5))
    """
    trial = _Trial(estimator, X, y, scoring, error_score, params)
    folds = trial.folds(cv, groups)
    sizes = _row_counts(np.asarray(train_sizes), len(folds[0][0]))
    if shuffle:
        random = check_random_state(random_state)
        folds = [(random.permutation(train), test) for train, test in folds]
    if exploit_incremental_learning:
        if not hasattr(estimator, "partial_fit"):
            raise ParameterError("exploit_incremental_learning needs a learner with partial_fit.")
        runs = _on_pool(lambda fold: trial.run_in_steps(sizes, *fold), folds, n_jobs)
        outcomes = [run[step] for step in range(len(sizes)) for run in runs]
    else:
        # The longest fits start first, so that no thread is left alone with one at the end.
        jobs = [(train[:size], test) for size in sizes for train, test in folds][::-1]
        outcomes = _on_pool(lambda job: trial.run({}, *job), jobs, n_jobs)[::-1]
    return sizes, *_tables(outcomes, len(folds), error_score)[: 4 if return_times else 2]


def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Iterable[Any],
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: Any = "all",
    verbose: int = 0,
    error_score: float | str = np.nan,
    params: Mapping[str, Any] | None = None,
) -> tuple[Matrix, Matrix]:
    """Cross-validate each value of one parameter, as scikit-learn's function does.

    Return the training and held-out scores as (values, folds).
    """
    trial = _Trial(estimator, X, y, scoring, error_score, params)
    folds = trial.folds(cv, groups)
    jobs = [({param_name: value}, *fold) for value in param_range for fold in folds]
    if not jobs:
        raise ParameterError("param_range is empty.")
    outcomes = _on_pool(lambda job: trial.run(*job), jobs, n_jobs)
    training, held_out, *_ = _tables(outcomes, len(folds), error_score)
    return training, held_out


@dataclass(frozen=True)
class Decomposition:
    """error = bias + net_variance, each a mean over the test rows.

    `bias` is the loss of the main prediction (the mean, or the commonest label). It includes the
    noise in the test targets. `variance` is the loss of one fit against the main prediction. For
    classes, variance lowers the error where the main prediction is wrong, so the net is smaller.
    """

    error: float
    bias: float
    variance: float
    net_variance: float


def bias_variance(
    estimator: Any,
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    n_rounds: int = 50,
    train_size: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Decomposition:
    """Split the squared error, or a classifier's error rate, into bias and variance.

    Each round fits a bootstrap sample of the rows, or `train_size` of them without replacement.
    Without test rows, a random third is held out. Domingos (2000).

    >>> from tercet import Ridge
    >>> X = np.linspace(-1, 1, 300).reshape(-1, 1)
    >>> parts = bias_variance(Ridge(), X, X[:, 0] ** 2)  # a line cannot bend
    >>> parts.bias > 20 * parts.variance
    True
    """
    if (X_test is None) != (y_test is None):
        raise ParameterError("Give both X_test and y_test, or neither.")
    if n_rounds < 2:
        raise ParameterError(f"n_rounds must be at least 2, got {n_rounds!r}.")
    X, y = indexable(X, y)
    random, pool = check_random_state(random_state), np.arange(len(y))
    if X_test is None:
        test, pool = np.split(random.permutation(pool), [len(pool) // 3])
        X_test, y_test = _safe_indexing(X, test), _safe_indexing(y, test)
    truth = np.asarray(indexable(X_test, y_test)[1])
    if not len(truth) or len(pool) < 2:
        raise DataError("There are too few rows to both train and test.")
    if train_size is not None and not 0 < train_size < len(pool):
        raise ParameterError(f"train_size must be from 1 to {len(pool) - 1:,}, got {train_size!r}.")
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]

    def predict(seed: int) -> Array:
        rows = np.random.default_rng(seed).choice(pool, train_size or len(pool), not train_size)
        model = clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
        model.fit(_safe_indexing(X, rows), _safe_indexing(y, rows))
        return np.asarray(model.predict(X_test)).reshape(truth.shape)

    seeds = random.randint(2**31 - 1, size=n_rounds).tolist()
    predictions = np.stack(_on_pool(predict, seeds, n_jobs))
    if not is_classifier(estimator):
        error = float(np.mean((predictions - truth) ** 2))
        # With n - 1, the mean of a finite number of rounds adds nothing to the expected bias.
        variance = float(predictions.var(axis=0, ddof=1).mean())
        return Decomposition(error, error - variance, variance, variance)
    labels = np.unique(predictions)
    main = labels[np.argmax([(predictions == label).sum(axis=0) for label in labels], axis=0)]
    error, bias = float(np.mean(predictions != truth)), float(np.mean(main != truth))
    return Decomposition(error, bias, float(np.mean(predictions != main)), error - bias)


# The training score, the held-out score, and the seconds to fit and to score; or what went wrong.
_Outcome = tuple[float, float, float, float] | Exception


class _Trial:
    """Fits and scores copies of one estimator on rows of one data set."""

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        scoring: Any,
        error_score: float | str,
        params: Mapping[str, Any] | None,
    ) -> None:
        self.estimator, self.params = estimator, params or {}
        self.X, self.y = indexable(X, y)
        self.scorer, self.raises = check_scoring(estimator, scoring), error_score == "raise"
        self.n_rows = X.shape[0] if hasattr(X, "shape") else len(X)

    def folds(self, cv: Any, groups: Any) -> list[tuple[Indices, Indices]]:
        splitter = check_cv(cv, self.y, classifier=is_classifier(self.estimator))
        return list(splitter.split(self.X, self.y, groups))

    def run(self, settings: dict[str, Any], train: Indices, test: Indices) -> _Outcome:
        model = clone(self.estimator).set_params(**clone(settings, safe=False))
        return self._timed(model, model.fit, train, train, test)

    def run_in_steps(self, sizes: Indices, train: Indices, test: Indices) -> list[_Outcome]:
        model = clone(self.estimator)
        extra = {"classes": np.unique(self.y)} if is_classifier(model) else {}
        return [
            self._timed(model, model.partial_fit, train[start:end], train[:end], test, **extra)
            for start, end in zip([0, *sizes], sizes, strict=False)
        ]

    def _timed(
        self, model: Any, fit: Any, new: Indices, train: Indices, test: Indices, **extra: Any
    ) -> _Outcome:
        for name, value in self.params.items():
            is_per_row = np.shape(value)[:1] == (self.n_rows,)
            extra[name] = _safe_indexing(value, new) if is_per_row else value
        try:
            start = time.perf_counter()
            fit(*self._part(new, train), **extra)
            fitted = time.perf_counter()
            held_out = self.scorer(model, *self._part(test, train))
            scored = time.perf_counter()
            training = self.scorer(model, *self._part(train, train))
        except Exception as error:
            if self.raises:
                raise
            return error
        return training, held_out, fitted - start, scored - fitted

    def _part(self, rows: Indices, train: Indices) -> tuple[Any, Any]:
        X = _safe_indexing(self.X, rows)
        if get_tags(self.estimator).input_tags.pairwise:  # a kernel matrix has a column per row
            X = _safe_indexing(X, train, axis=1)
        return X, None if self.y is None else _safe_indexing(self.y, rows)


def _on_pool(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    # Foreign estimators set warning filters as they run, which threads can leave behind.
    with threads(n_jobs), single_threaded_blas(), warnings.catch_warnings():
        return parallel_map(function, items)


def _tables(outcomes: list[_Outcome], n_folds: int, error_score: float | str) -> list[Matrix]:
    failures = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    if len(failures) == len(outcomes):
        raise failures[0]
    if failures:
        warnings.warn(
            f"{counted(len(failures), 'fit')} of {len(outcomes)} failed, and scored "
            f"{error_score}. The first: {failures[0]}",
            FitFailedWarning,
            stacklevel=3,
        )
    failed = (error_score, error_score, 0, 0)
    rows = [failed if isinstance(outcome, Exception) else outcome for outcome in outcomes]
    return list(np.array(rows, np.float64).T.reshape(4, -1, n_folds))


def _row_counts(sizes: Array, most: int) -> Indices:
    are_shares = sizes.dtype.kind == "f"
    if not sizes.size or sizes.min() <= 0 or sizes.max() > (1 if are_shares else most):
        raise ParameterError(
            f"train_sizes must be shares in (0, 1], or whole numbers from 1 to {most:,}, the rows "
            f"of a training fold. Got {sizes.tolist()}."
        )
    counts = np.clip(sizes * most, 1, most) if are_shares else sizes
    return np.unique(counts.astype(np.int64))
