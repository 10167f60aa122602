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


class Footprint(NamedTuple):
    n_bytes: float
    row_seconds: float

    def excess(self, limits: "Footprint") -> float:
        """Return the larger of the two as a share of its limit."""
        return max(self.n_bytes / limits.n_bytes, self.row_seconds / limits.row_seconds)


def limits_for(max_latency: float, schema: Schema, n_targets: int = 1) -> Footprint:
    """Return what each target's members may cost, once the row itself has been read."""
    row_seconds = max_latency / 1000 - 5e-5 - 1e-6 * len(schema.columns)
    n_bytes = _MOST_BYTES - sum(len(level) + 4 for c in schema.columns for level in c.levels)
    return Footprint(max(n_bytes, 1e7) / n_targets, max(row_seconds, 1e-9) / n_targets)


def footprint_of(members: Iterable[Member]) -> Footprint:
    members = list(members)
    encodings = {member.encoding for member in members}
    parts = [*encodings, *(member.representation for member in members)]
    seconds = sum(6e-6 + 1e-8 * len(encoding.steps) for encoding in encodings)
    # Alone, a row finds less of the model in the caches than a row in a batch does.
    seconds += sum(1.5e-5 + 3 * batch_row_seconds(member) for member in members)
    return Footprint(sum(map(_bytes_in, parts)), seconds)


def batch_row_seconds(member: Member) -> float:
    part = member.representation
    if isinstance(part, TreeEnsemble):
        depth = math.log2(len(part.feature) / max(part.n_trees, 1) + 2)
        return 1e-9 * part.n_trees * depth * (1 if depth < 6.1 else 3)
    return 1e-10 * part.n_parameters


def _bytes_in(part: Any) -> int:
    if isinstance(part, np.ndarray):
        return part.nbytes
    if dataclasses.is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in dataclasses.fields(part))
    return sum(map(_bytes_in, part)) if isinstance(part, tuple | list) else 0
