"""What fits another estimator many times needs: folds, their rows, metadata and threads."""

import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import sklearn
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from tercet.core.arrays import Array, Indices
from tercet.core.errors import ParameterError, listing
from tercet.core.pool import parallel_map, single_threaded_blas
from tercet.learners.base import Estimator, as_data_errors

Item = TypeVar("Item")
Result = TypeVar("Result")
Fold: TypeAlias = tuple[Indices, Indices]
Params: TypeAlias = dict[str, Any]

FEW_ROWS = 4000
# Fits as short as this hold the GIL for most of their time, and two threads would only queue.
MOSTLY_PYTHON_SECONDS = 2.5e-3


def folds_of(cv: Any, X: Any, y: Any, are_classes: bool, **params: Any) -> list[Fold]:
    """Return the training and the held-out rows of each fold of scikit-learn's `cv`."""
    n_rows, n_folds = length_of(X) or 0, 5 if cv is None else cv
    if type(n_folds) is int and not params and 2 <= n_folds <= n_rows:
        owners = _stratified(y, n_folds) if are_classes else _consecutive(n_rows, n_folds)
        if owners is not None:
            return [
                (np.flatnonzero(owners != at), np.flatnonzero(owners == at))
                for at in range(n_folds)
            ]
    with as_data_errors():
        folds = list(check_cv(cv, y, classifier=are_classes).split(X, y, **params))
    if not folds:
        raise ParameterError("cv gives no folds. A generator can be used only once.")
    rows = np.arange(n_rows)
    return [(rows[train], rows[test]) for train, test in folds]


def _consecutive(n_rows: int, n_folds: int) -> Indices:
    return np.arange(n_folds).repeat((n_rows + np.arange(n_folds)[::-1]) // n_folds)


def _stratified(y: Any, n_folds: int) -> Indices | None:
    """Deal plain labels out as `StratifiedKFold` does, whose checks outlast many small fits."""
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biu"):
        return None
    if not 0 <= y.min() <= y.max() < 16:
        return None
    members = [np.flatnonzero(y == label) for label in range(int(y.max()) + 1)]
    owners, n_dealt = np.empty(len(y), np.int64), 0
    for rows in sorted(filter(len, members), key=lambda rows: rows[0]):
        if len(rows) < n_folds:
            return None
        counts = (len(rows) + (n_dealt - 1 - np.arange(n_folds)) % n_folds) // n_folds
        owners[rows], n_dealt = np.arange(n_folds).repeat(counts), n_dealt + len(rows)
    return owners


def is_ours(learner: Any) -> bool:
    """A user's subclass is not, as it may fit or predict in its own way."""
    return isinstance(learner, Estimator) and type(learner).__module__.startswith("tercet.")


def length_of(value: Any) -> int | None:
    if shape := getattr(value, "shape", None):
        return int(shape[0])
    return len(value) if isinstance(value, list | tuple) else None


def take(values: Any, rows: Array) -> Any:
    if type(values) is np.ndarray:
        return values.take(rows, axis=0) if values.flags.c_contiguous else values[rows]
    return None if values is None else _safe_indexing(values, rows)


def cut_to(params: Mapping[str, Any], rows: Array, n_rows: int) -> Params:
    """Keep only these rows of each parameter that has an entry for each row."""
    return {
        name: take(indexable(value)[0], rows) if length_of(value) == n_rows else value
        for name, value in params.items()
    }


def is_routing() -> bool:
    return bool(sklearn.get_config()["enable_metadata_routing"])


def given(**params: Any) -> Params:
    return {name: value for name, value in params.items() if value is not None}


def refuse_unrouted(owner: Any, params: Params) -> None:
    if params:
        raise ParameterError(
            f"{type(owner).__name__} passes on {listing(params)} only under scikit-learn's "
            "set_config(enable_metadata_routing=True)."
        )


class Routed(NamedTuple):
    """The metadata for each estimator's `fit`, for the splitter, and for each scorer."""

    fits: dict[str, Params]
    split: Params
    scores: dict[str, Params]


class Routes(NamedTuple):
    """The parts that may ask for metadata under scikit-learn's routing."""

    owner: str
    estimators: Mapping[str, Any]
    cv: Any
    scorers: Mapping[str, Any] = {}
    method: str = "fit"

    def router(self) -> MetadataRouter:
        router = MetadataRouter(owner=self.owner)
        for name, estimator in self.estimators.items():
            router.add(**{name: estimator}, method_mapping=_calls(fit=self.method))
        for name, scorer in self.scorers.items():
            router.add(
                **{f"scorer {name}": scorer}, method_mapping=_calls(fit="score", score="score")
            )
        return router.add(splitter=self.cv, method_mapping=_calls(fit="split"))

    def follow(self, params: Params, caller: str = "fit", router: Any = None) -> Routed:
        """Give each part what it asked for. It is an error if one has not said, or none asks."""
        found = process_routing(self.router() if router is None else router, caller, **params)
        return Routed(
            {name: dict(found[name].get(self.method, {})) for name in self.estimators},
            dict(found["splitter"].get("split", {})),
            {name: dict(found[f"scorer {name}"]["score"]) for name in self.scorers},
        )


def _calls(**callees: str) -> MethodMapping:
    mapping = MethodMapping()
    for caller, callee in callees.items():
        mapping.add(caller=caller, callee=callee)
    return mapping


def on_pool(
    function: Callable[[Item], Result], items: Sequence[Item], nanoseconds: float = math.inf
) -> list[Result]:
    """Map over the pool a function that may run estimators of any origin."""
    config = sklearn.get_config()  # each thread has its own

    def configured(item: Item) -> Result:
        if sklearn.get_config() == config:
            return function(item)
        with sklearn.config_context(**config):
            return function(item)

    # Foreign estimators set warning filters as they run, which threads can leave behind.
    with single_threaded_blas(), warnings.catch_warnings():
        return parallel_map(configured, items, nanoseconds)


def paced(
    function: Callable[[Item], Result], items: Sequence[Item], n_rows: int, n_fits: int = 1
) -> list[Result]:
    """Map over the pool, or on this thread if the first item's `n_fits` are very quick."""
    if n_rows >= FEW_ROWS:
        return on_pool(function, items)
    start = time.perf_counter()
    first = on_pool(function, items[:1])
    is_quick = time.perf_counter() - start < n_fits * MOSTLY_PYTHON_SECONDS
    return first + on_pool(function, items[1:], 0 if is_quick else math.inf)
