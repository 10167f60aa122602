"""Dask arrays and frames as shards of rows, and results as Dask arrays."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array
import numpy as np
from distributed import Client

from tercet.cluster.connection import expect_same_tercet
from tercet.cluster.shards import OnOneThread, OnWorkers
from tercet.core.errors import DataError
from tercet.core.sharded import Local, Sharded, is_dask


def shards_of(X: Any, **columns: Any) -> Sharded[tuple[Any, ...]]:
    """Return shards of X, each with its rows of the columns, which may be None or in memory."""
    pieces = _pieces(X)
    others = [_aligned(name, column, X, len(pieces)) for name, column in columns.items()]
    shards = [dask.delayed(tuple)(list(own)) for own in zip(pieces, *others, strict=True)]
    try:
        client = Client.current()
    except ValueError:
        return Local(dask.compute(*shards))
    expect_same_tercet(client)
    return OnWorkers(client, client.compute(shards))


def _pieces(rows: Any) -> list[Any]:
    if not isinstance(rows, dask.array.Array):
        return list(rows.to_delayed())
    return list(_whole_rows(rows).to_delayed().ravel())


def _whole_rows(rows: Any) -> Any:
    return rows.rechunk({1: -1}) if rows.ndim == 2 and rows.numblocks[1] > 1 else rows


def _aligned(name: str, column: Any, X: Any, n_shards: int) -> list[Any]:
    """Cut a column as X is cut. Where neither knows its lengths, they must be cut alike."""
    if column is None or np.isscalar(column):
        return [column] * n_shards
    column = column if is_dask(column) else dask.array.from_array(np.asarray(column), chunks=-1)
    if isinstance(column, dask.array.Array) and not np.isnan(column.shape[0]):
        lengths = _lengths(X)
        if sum(lengths) != len(column):
            raise DataError(f"X has {sum(lengths):,} rows, but {name} has {len(column):,}.")
        column = column.rechunk({0: lengths})
    if len(pieces := _pieces(column)) != n_shards:
        raise DataError(f"X is in {n_shards} parts, but {name} in {len(pieces)}. Cut them alike.")
    return pieces


def _lengths(rows: Any) -> tuple[int, ...]:
    if isinstance(rows, dask.array.Array) and not np.isnan(rows.shape[0]):
        return tuple(rows.chunks[0])
    return tuple(dask.compute(*map(dask.delayed(len), _pieces(rows))))


def by_shard(method: Callable[..., Any], model: Any, X: Any, example: Any) -> Any:
    """Return a lazy array of `method(model, shard)`. Its rows are like those of `example`."""
    is_array, tail = isinstance(X, dask.array.Array), example.shape[1:]
    pieces, model = _pieces(X), dask.delayed(model, traverse=False)
    lengths = X.chunks[0] if is_array else [np.nan] * len(pieces)
    answer = dask.delayed(OnOneThread(_answer), name="answer")
    parts = [
        dask.array.from_delayed(
            answer(method, model, piece, example[:0]), (length, *tail), example.dtype
        )
        for piece, length in zip(pieces, lengths, strict=True)
    ]
    return dask.array.concatenate(parts, allow_unknown_chunksizes=True)


def _answer(method: Callable[..., Any], model: Any, rows: Any, nothing: Any) -> Any:
    return np.asarray(method(model, rows)) if rows.shape[0] else nothing
