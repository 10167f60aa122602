"""The rule that deals each row to training, validation or the test, found from a sample."""

from dataclasses import replace

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, ParameterError, listing
from tercet.tables.splits import Splitter
from tercet.workflow.row_checks import row_hashes
from tercet.workflow.sharded.rows import PART_NAMES, TRAIN, Labeller, Rows

# Validation and the test each take a tenth of the rows. Of very many they take less.
_HELD_SHARE, _LEAST_HELD_SHARE, _ENOUGH_HELD_ROWS = 0.1, 0.01, 1_000_000


def given_parts(name: str, levels: pl.DataFrame | None, n_gaps: int, has_test: bool) -> set[str]:
    """Check a split column, and return the parts that it names."""
    if n_gaps:
        raise DataError(f"--split-column {name!r} is empty in {n_gaps:,} rows.")
    found = set() if levels is None else set(levels["level"].str.to_lowercase())
    if "train" not in found or len(found) < 2 or not found <= PART_NAMES.keys():
        raise DataError(
            f"On shards, --split-column {name!r} must hold train, with validation, test or both, "
            f"and cannot name folds. It has {listing(sorted(found)) or 'numbers or dates'}."
        )
    if has_test and "test" in found:
        raise ParameterError("Give either --test or a split column with test rows, not both.")
    return found


def common_inputs(sample: Rows, n_rows: int) -> Array | None:
    """Return the hashes of the inputs that a hundredth of the rows have.

    Return None if the columns have so few values that most rows would have a twin by chance.
    """
    log_chance = 0.0
    for cells in sample.values.matrix.T:
        counts = np.unique(cells, return_counts=True)[1]
        log_chance += np.log(max(int(counts @ (counts - 1)), 1) / len(cells) ** 2)
    if np.log(n_rows) + log_chance >= 0:
        return None
    hashes, counts = np.unique(row_hashes(sample.values.matrix), return_counts=True)
    return np.asarray(hashes[counts > max(50, len(sample) / 100)])


def with_cuts(labeller: Labeller, sample: Rows, given: set[str], n_rows: int) -> Labeller:
    """Give the last rows in order to the test, and those before to validation, unless `given`.

    `sample` was made with infinite cuts, so its training rows are those that are free to deal.
    """
    order, cut, cuts = sample.order[sample.parts == TRAIN], np.inf, []
    share = float(np.clip(_ENOUGH_HELD_ROWS / n_rows, _LEAST_HELD_SHARE, _HELD_SHARE))
    n_held = share * len(order)
    for part in ("test", "validation"):
        if part not in given:
            order = _before(order, n_held, part)
            cut = order.max()
        cuts.append(cut)
    return replace(labeller, cuts=(cuts[1], cuts[0]))


def _before(order: Vector, n_held: float, part: str) -> Vector:
    if not len(order) or order.min() == order.max():
        raise DataError(f"No {part} rows can be set aside: there are too few groups or times.")
    return order[Splitter(order, 0, times=order).hold_out(min(n_held / len(order), 0.5)).train]
