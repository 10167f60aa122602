"""How a learner's error depends on its rows, on a parameter, and on the luck of the sample."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state, indexable

from tercet.core.arrays import Array, Indices, Matrix
from tercet.core.errors import DataError, ParameterError
from tercet.core.pool import threads
from tercet.learners.refitting import Routed, Routes, given, is_ours, is_routing, on_pool, take
from tercet.learners.tuning.scoring import Scoring
from tercet.learners.tuning.trials import Trials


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
    the seconds to fit and to score too. `pre_dispatch` has no effect.

    >>> from tercet import Ridge
    >>> X = np.arange(50.0).reshape(-1, 1)
    >>> sizes, training, held_out = learning_curve(Ridge(), X, 2 * X[:, 0], train_sizes=[0.5, 1])
    >>> sizes.tolist(), held_out.shape
    ([20, 40], (2, 5))
    """
    method = "partial_fit" if exploit_incremental_learning else "fit"
    routes = Routes("learning_curve", {"estimator": estimator}, cv, method=method)
    trials = _trials(estimator, X, y, scoring, routes, groups, params, error_score, True, verbose)
    folds = trials.folds(cv)
    sizes = _row_counts(np.asarray(train_sizes), len(folds[0][0]))
    if shuffle:
        random = check_random_state(random_state)
        folds = [(random.permutation(train), test) for train, test in folds]
    if exploit_incremental_learning:
        if not hasattr(estimator, "partial_fit"):
            raise ParameterError("exploit_incremental_learning needs a learner with partial_fit.")
        with threads(n_jobs):
            runs = on_pool(lambda fold: trials.run_in_steps(sizes, fold), folds)
        outcomes = [run[step] for step in range(len(sizes)) for run in runs]
    else:
        # The longest fits start first, so that no thread is left alone with one at the end.
        jobs = [(train[:size], test) for size in sizes for train, test in folds][::-1]
        outcomes = trials.run([{}], jobs, n_jobs)[::-1]
    tables = trials.tables(outcomes, len(folds))
    names = "train_score", "test_score", "fit_time", "score_time"
    return sizes, *(tables[name] for name in names[: 4 if return_times else 2])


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
    routes = Routes("validation_curve", {"estimator": estimator}, cv)
    trials = _trials(estimator, X, y, scoring, routes, groups, params, error_score, True, verbose)
    folds = trials.folds(cv)
    if not (settings := [{param_name: value} for value in param_range]):
        raise ParameterError("param_range is empty.")
    tables = trials.tables(trials.run(settings, folds, n_jobs), len(folds))
    return tables["train_score"], tables["test_score"]


def _trials(
    estimator: Any,
    X: Any,
    y: Any,
    scoring: Any,
    routes: Routes,
    groups: Any,
    params: Any,
    *options: Any,
) -> Trials:
    measures = Scoring(estimator, scoring)
    if measures.is_several:
        raise ParameterError(f"A curve takes one measure as scoring, got {scoring!r}.")
    params, split = dict(params or {}), given(groups=groups)
    if is_routing():
        metadata = routes._replace(scorers=measures.scorers).follow(params | split)
    else:
        metadata = Routed({"estimator": params}, split, {})
    return Trials(estimator, X, y, measures, metadata, *options)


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
        X_test, y_test = take(X, test), take(y, test)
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
        if refit:
            own_seed = seed if unseeded else clone(estimator)._seed()
            model = refit(np.bincount(rows, minlength=len(y)).astype(np.float64), own_seed)
        else:
            model = clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
            model.fit(take(X, rows), take(y, rows))
        return np.asarray(model.predict(X_test)).reshape(truth.shape)

    seeds = random.randint(2**31 - 1, size=n_rounds).tolist()
    with threads(n_jobs):
        refit = _refitter(estimator, X, y)
        predictions = np.stack(on_pool(predict, seeds))
    if not is_classifier(estimator):
        error = float(np.mean((predictions - truth) ** 2))
        # With n - 1, the mean of a finite number of rounds adds nothing to the expected bias.
        variance = float(predictions.var(axis=0, ddof=1).mean())
        return Decomposition(error, error - variance, variance, variance)
    labels = np.unique(predictions)
    main = labels[np.argmax([(predictions == label).sum(axis=0) for label in labels], axis=0)]
    error, bias = float(np.mean(predictions != truth)), float(np.mean(main != truth))
    return Decomposition(error, bias, float(np.mean(predictions != main)), error - bias)


def _refitter(estimator: Any, X: Any, y: Any) -> Any:
    """A tree that does not count rows can take their copies as weights, and rank them only once."""
    if not (is_ours(estimator) and hasattr(estimator, "_refitter") and np.ndim(y) == 1):
        return None
    counts_rows = (estimator.min_samples_leaf, estimator.min_samples_split) != (1, 2)
    return None if counts_rows else estimator._refitter(X, y)


def _row_counts(sizes: Array, most: int) -> Indices:
    are_shares = sizes.dtype.kind == "f"
    if not sizes.size or sizes.min() <= 0 or sizes.max() > (1 if are_shares else most):
        raise ParameterError(
            f"train_sizes must be shares in (0, 1], or whole numbers from 1 to {most:,}, the rows "
            f"of a training fold. Got {sizes.tolist()}."
        )
    counts = np.clip(sizes * most, 1, most) if are_shares else sizes
    distinct = np.unique(counts.astype(np.int64))
    if len(distinct) < sizes.size:
        message = f"train_sizes gives only {len(distinct)} different numbers of rows."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return distinct
