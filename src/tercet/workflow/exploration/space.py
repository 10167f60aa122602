"""A table's rows as points, with every column on one scale."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.core.errors import DataError
from tercet.tables.encoding import Encoding, EncodingBuilder, Step
from tercet.tables.features import compression, standardization
from tercet.tables.schema import Values

MOST_COORDINATES = 2000
_MOST_LEVELS = 16
_LEAST_LEVEL_SHARE = 0.005
_WILDEST_SHARE = 0.002  # at each end of a column: these do not set its scale
_FARTHEST = 1000.0  # in standard deviations


@dataclass(frozen=True, eq=False)
class Space:
    """`steps` is the usual gap between two of each coordinate's values, or 0 if it has none."""

    encoding: Encoding
    steps: Vector
    starts: Indices  # where each column's coordinates start

    def longest_jump(self, direction: Vector) -> float:
        moves = direction * self.steps
        up, down = (np.maximum.reduceat(np.maximum(m, 0), self.starts) for m in (moves, -moves))
        return float(np.max(up + down))


def space_of(values: Values) -> Space:
    """Standardize numbers and dates, with long tails compressed, and flag each common level."""
    builder, starts = EncodingBuilder(len(values.schema.columns)), []
    for at, column in enumerate(values.schema.columns):
        cells = values.matrix[:, at]
        starts.append(len(builder.outputs))
        if column.kind == "category":
            builder.outputs += [builder.add(Step.EQUALS, at, [n]) for n in common_levels(cells)]
        else:
            builder.outputs.append(_add_number(builder, at, cells[np.isfinite(cells)]))
    if len(builder.outputs) > MOST_COORDINATES:
        raise DataError(
            f"The columns and their common levels number {len(builder.outputs):,}, and explore "
            f"takes {MOST_COORDINATES:,} at most. Leave some out with --ignore."
        )
    encoding = builder.build()
    steps = np.array([_step(coordinate) for coordinate in encoding(values.matrix).T])
    is_flag = [values.schema.columns[at].kind == "category" for at in encoding.origins]
    return Space(encoding, np.where(is_flag, 1.0, steps), np.array(starts))


def common_levels(cells: Vector) -> Indices:
    """Choose the levels to flag. The rest look like one level, so must not far outnumber them."""
    counts = np.bincount(cells[cells >= 0].astype(np.int64))
    levels = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    rest = counts.sum() - np.cumsum(counts[levels])
    is_common = counts[levels] >= np.maximum(_LEAST_LEVEL_SHARE * counts.sum(), rest / 10)
    return levels[: np.flatnonzero(is_common).max(initial=-1) + 1]


def _add_number(builder: EncodingBuilder, slot: int, known: Vector) -> int:
    if bend := compression(known):
        # Any stronger, and the compression itself would give a bell two humps.
        middle, factor = bend[0], bend[1] / 3
        slot = builder.add(Step.COMPRESS, slot, [middle, factor])
        known = np.arcsinh((known - middle) * factor)
    if (n_wild := int(np.ceil(_WILDEST_SHARE * len(known)))) < len(known) / 2:
        low, high = np.sort(known)[[n_wild, -1 - n_wild]]
        known = np.clip(known, low, high) if low < high else known
    *_, center, factor = standardization(known, np.ones(len(known)))
    reach = _FARTHEST / (factor or 1)
    return builder.add(
        Step.STANDARDIZE, slot, [center, center - reach, center + reach, center, factor]
    )


def _step(coordinate: Vector) -> float:
    numbers, counts = np.unique(coordinate[coordinate != 0], return_counts=True)  # 0 is a gap
    common = numbers if len(numbers) <= 3 else numbers[counts >= max(3, len(coordinate) / 100)]
    return float(np.median(np.diff(common))) if len(common) > 1 else 0.0
