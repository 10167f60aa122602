"""A folder, a file or a frame as shards that are read where they are used."""

import os
import pickle
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Indices
from tercet.core.sharded import Local, Part, Sharded, is_dask
from tercet.tables import pieces
from tercet.tables.folder_reading import PieceReader
from tercet.tables.folders import files_in
from tercet.tables.notes import Tally, merged
from tercet.tables.options import ReadOptions
from tercet.tables.pieces import Piece
from tercet.tables.reading import Reader, Table

_MOST_NOTES = 50


@dataclass(frozen=True, eq=False)
class Source:
    """Each shard is a `Piece` or a frame."""

    name: str
    shards: Sharded[Any]
    notes: list[str]
    client: Any

    def with_each(self, items: Sequence[Any]) -> Sharded[tuple[Any, Any]]:
        return self.shards.beside(placed(items, self.client))


@dataclass(frozen=True, eq=False)
class Shard:
    """Typed rows, and the number of those in the shards before."""

    table: Table
    first_row: int

    @property
    def numbers(self) -> Indices:
        return self.first_row + 1 + np.arange(self.table.frame.height)


def open_source(table: Any, options: ReadOptions, client: Any) -> Source:
    """With no Dask client, the shards are read in this process, a few at a time."""
    if is_dask(table) and hasattr(table, "columns"):
        return Source("the frame", _partitions(table, client), [], client)
    if not isinstance(table, str | os.PathLike):
        return Source(Reader(table).name, placed([table], client), [], client)
    notes: list[str] = []
    files = placed(files_in(table, notes), client)
    cut = files.map(pieces.pieces_of, options.separator, pieces.PIECE_CELLS, pieces.PIECE_BYTES)
    shards = placed([piece for own in cut for piece in own], client)
    return Source(os.fspath(table), shards, notes, client)


def placed(items: Sequence[Any], client: Any) -> Sharded[Any]:
    if client is None:
        return Local(items)
    from tercet.cluster.shards import OnWorkers

    return OnWorkers(client, items)


def with_shared(shards: Sharded[Part], large: Any, client: Any) -> Sharded[tuple[Part, Any]]:
    """Pair every shard with one value, such as a model, that each worker is sent once."""
    if client is not None:
        # As a task it can be made again if its workers die, which scattered data cannot.
        with warnings.catch_warnings(action="ignore"):  # of a large graph
            large = client.submit(pickle.loads, pickle.dumps(large), pure=False)
    return shards.beside(placed([large] * len(shards), client))


def _partitions(frame: Any, client: Any) -> Sharded[Any]:
    partitions = list(frame.to_delayed())
    if client is None:
        return Local(partitions).view(_computed)
    return placed(client.compute(partitions), client)


def _computed(partition: Any) -> Any:
    return partition.compute()


def reader_of(shard: Any, options: ReadOptions, encoding: str | None = None) -> Reader:
    is_piece = isinstance(shard, Piece)
    return PieceReader(shard, options, encoding) if is_piece else Reader(shard, options)


class Notes:
    """Notes whose counts add up over the shards, and which say where a row's number belongs."""

    def __init__(self, notes: Iterable[str] = (), file: str | None = None) -> None:
        own = [_in_file(note, file) if file else note for note in notes]
        self.items = merged(own)[:_MOST_NOTES]

    def __add__(self, other: "Notes") -> "Notes":
        return Notes(self.items + other.items)

    # A Tally pickles as its text alone. Dask carries its wording, a function, by value.
    def __getstate__(self) -> dict[str, Any]:
        return {"items": [vars(note) if isinstance(note, Tally) else note for note in self.items]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.items = [Tally(**note) if isinstance(note, dict) else note for note in state["items"]]

    def texts(self) -> list[str]:
        return list(map(str, self.items))


def _in_file(note: str, file: str) -> str:
    if not re.search(r"\b(?:row|line)s?\b", note):
        return note
    if isinstance(note, Tally):
        wording, where = note.wording, f"The first is in {file}."
        return Tally(note.topic, note.amount, lambda total: f"{wording(total)} {where}")
    return Tally(note, 1, lambda count: f"{note} See {file}{' and others' * (count > 1)}.")
