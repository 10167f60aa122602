"""Training rows in blocks: one for a table in memory, or one for each part of a Dask collection."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.sharded import Local, Sharded, is_dask
from tercet.learners.base import checked_weights
from tercet.learners.labels import distinct_labels
from tercet.tables.features import Target
from tercet.tables.schema import Schema, Values

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Block:
    """Checked rows. `first_row` counts those before them. With no target, `target.y` is 0."""

    values: Values
    target: Target
    first_row: int = 0


@dataclass(frozen=True, eq=False)
class Blocks:
    """No block is empty, but all of one's weights may be 0, and it may lack any class."""

    shards: Sharded[Block]
    schema: Schema
    sizes: Sequence[int]
    n_classes: int = 0

    @classmethod
    def of(cls, values: Values, target: Target) -> "Blocks":
        size = values.matrix.shape[0]
        return cls(Local([Block(values, target)]), values.schema, [size], target.n_classes)

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1


def is_sharded(X: Any) -> bool:
    return isinstance(X, Blocks) or is_dask(X)


def refuse_shards(X: Any, user: str, advice: str = "Pass the rows as an array in memory.") -> None:
    if is_sharded(X):
        raise ParameterError(
            f"{user} needs all the rows in one process, so it cannot fit shards. {advice}"
        )


def learn_blocks(
    estimator: Any, X: Any, y: Any, sample_weight: Any, categorical: Sequence[int | str] = ()
) -> Blocks:
    """Record the columns and the classes in the estimator, and return the checked rows."""
    if not is_sharded(X):
        values = estimator._learn_columns(X, categorical)
        return Blocks.of(values, estimator._learn_target(y, sample_weight, values.matrix.shape[0]))
    if isinstance(X, Blocks):  # made by Tercet, with its targets and weights in it
        estimator._learn_columns(Values(X.schema, np.zeros((1, len(X.schema.columns)))))
        if X.n_classes:
            estimator.classes_ = np.arange(X.n_classes)
        return X
    raw, sizes = _shards_with_rows(X, y, sample_weight)
    surveys = raw.map(_survey, estimator, categorical)
    columns, labels, counts = zip(*surveys, strict=True)
    vars(estimator).pop("feature_names_in_", None)
    vars(estimator).update(columns[0], schema_=Schema.merged([each["schema_"] for each in columns]))
    all_counts = np.concatenate(counts)
    if not all_counts.any():
        raise DataError("Sample weights must contain at least one non-zero number.")
    factors = None
    if hasattr(estimator, "_learn_classes"):
        classes, positions = distinct_labels(np.concatenate(labels))
        factors = estimator._learn_classes(classes, np.bincount(positions, all_counts))
    return _checked_blocks(estimator, raw, sizes, factors)


def known_blocks(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Blocks:
    """Check rows, such as validation rows, against the columns and classes that were learned."""
    if isinstance(X, Blocks):
        return X
    if not is_dask(X):
        values = estimator._values(X)
        return Blocks.of(values, estimator._known_target(y, sample_weight, values.matrix.shape[0]))
    return _checked_blocks(estimator, *_shards_with_rows(X, y, sample_weight), None)


def _shards_with_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Sharded[Any], list[int]]:
    from tercet.cluster.collections import shards_of

    raw = shards_of(X, y=y, sample_weight=sample_weight)
    sizes = raw.map(_n_rows)
    if not any(sizes):
        raise DataError("X has no rows.")
    return raw.select([at for at, size in enumerate(sizes) if size]), list(filter(None, sizes))


def _n_rows(shard: tuple[Any, ...]) -> int:
    return int(shard[0].shape[0])


def _survey(
    shard: tuple[Any, ...], estimator: Any, categorical: Sequence[int | str]
) -> tuple[dict[str, Any], Array, Array]:
    """Return a shard's columns, its classes, and their total weights. Numbers are one class."""
    (X, y, sample_weight), own = shard, copy.copy(estimator)
    own._learn_columns(X, categorical)
    names = vars(own).keys() & {"schema_", "n_features_in_", "feature_names_in_"}
    n_rows, has_classes = X.shape[0], hasattr(own, "_learn_classes")
    labels = own._column(y, n_rows) if has_classes else np.zeros(n_rows, np.bool_)
    classes, positions = distinct_labels(labels)
    counts = np.bincount(positions, checked_weights(sample_weight, n_rows, is_part=True))
    return {name: vars(own)[name] for name in names}, classes, counts


def _checked_blocks(
    estimator: Any, raw: Sharded[Any], sizes: list[int], factors: Vector | None
) -> Blocks:
    firsts = [0, *itertools.accumulate(sizes[:-1])]
    shards = raw.derive(_block, copy.copy(estimator), factors, each=firsts)
    return Blocks(shards, estimator.schema_, sizes, len(getattr(estimator, "classes_", ())))


def _block(shard: tuple[Any, ...], first_row: int, estimator: Any, factors: Vector | None) -> Block:
    X, y, sample_weight = shard
    weights = checked_weights(sample_weight, X.shape[0], is_part=True)
    target = replace(estimator._known_target(y, None, X.shape[0]), weights=weights)
    return Block(estimator._values(X), weighed_by_class(target, factors), first_row)


def weighed_by_class(target: Target, factors: Vector | None) -> Target:
    if factors is None:
        return target
    own = factors[target.y.astype(np.int64)]
    return replace(target, weights=own if target.weights is None else own * target.weights)


def blockwise(method: Method) -> Method:
    """Let a method that answers each row take a Dask collection, and return a lazy Dask array."""

    @functools.wraps(method)
    def answer(self: Any, X: Any, *more: Any, **options: Any) -> Any:
        if type(X) is np.ndarray or not is_dask(X):
            return method(self, X, *more, **options)
        from tercet.cluster.collections import by_shard

        if "schema_" not in vars(self):
            return method(self, X, *more, **options)  # which says that there was no fit
        dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
        blank = Values(self.schema_, np.zeros((1, self.n_features_in_), dtype))
        example = np.asarray(method(self, blank, *more, **options))
        call = functools.partial(_call, method.__name__, more, options)
        return by_shard(call, copy.copy(self), X, example)  # a later fit must not change the result

    return cast(Method, answer)


def _call(name: str, more: tuple[Any, ...], options: dict[str, Any], model: Any, rows: Any) -> Any:
    return getattr(model, name)(rows, *more, **options)
