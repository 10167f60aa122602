"""What members cost in a model: bytes in its file, and time for one row.

The time is worked out from their size and never measured, so that a run is repeatable.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tercet.model.blend import Member
from tercet.representations.trees import TreeEnsemble
from tercet.tables.schema import Schema

_MOST_BYTES = 48_000_000
_CALL_SECONDS, _CELL_SECONDS, NODE_SECONDS = 3e-5, 2e-6, 2.6e-8


class Footprint(NamedTuple):
    n_bytes: float
    row_seconds: float

    def excess(self, limits: "Footprint") -> float:
        """Return the larger of the two as a share of its limit."""
        return max(self.n_bytes / limits.n_bytes, self.row_seconds / limits.row_seconds)


def limits_for(max_latency: float, schema: Schema, n_targets: int = 1) -> Footprint:
    """Return what each target's members may cost, once the row itself has been read.

    They may always take as long as its cells do, or a wide table would leave no time for any.
    """
    cells_seconds = _CELL_SECONDS * len(schema.columns)
    row_seconds = max(0.9 * max_latency / 1000 - _CALL_SECONDS - cells_seconds, cells_seconds)
    n_bytes = _MOST_BYTES - sum(len(level) + 4 for c in schema.columns for level in c.levels)
    return Footprint(max(n_bytes, 1e7) / n_targets, row_seconds / n_targets)


def answer_seconds(members: Iterable[Member], schema: Schema) -> float:
    """Estimate the whole time for one raw row."""
    return _CALL_SECONDS + _CELL_SECONDS * len(schema.columns) + footprint_of(members).row_seconds


def footprint_of(members: Iterable[Member]) -> Footprint:
    members = list(members)
    encodings = {member.encoding for member in members}
    parts = [*encodings, *(member.representation for member in members)]
    seconds = sum(6e-6 + 4e-8 * len(encoding.steps) for encoding in encodings)
    seconds += sum(map(lone_row_seconds, members))
    return Footprint(sum(map(_bytes_in, parts)), seconds)


def lone_row_seconds(member: Member) -> float:
    """Alone, a row finds little of a blend in the caches, so it waits on memory."""
    part = member.representation
    if isinstance(part, TreeEnsemble):
        return 2e-5 + NODE_SECONDS * part.n_trees * _depth(part)
    return 1.5e-5 + 1.2e-10 * _bytes_in(part)


def batch_row_seconds(member: Member) -> float:
    part = member.representation
    if isinstance(part, TreeEnsemble):
        return 1e-9 * part.n_trees * _depth(part) * (1 if _depth(part) < 6.1 else 3)
    return 1e-10 * part.n_parameters


def _depth(trees: TreeEnsemble) -> float:
    return math.log2(len(trees.feature) / max(trees.n_trees, 1) + 2)


def _bytes_in(part: Any) -> int:
    if isinstance(part, np.ndarray):
        return part.nbytes
    if dataclasses.is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in dataclasses.fields(part))
    return sum(map(_bytes_in, part)) if isinstance(part, tuple | list) else 0
