"""Say which cells make a row unusual.

A cell is surprising by itself, or beside the row's other cells under a bell of the mixture. Each
one named is then set aside, so that the cells which it contradicts are not blamed too.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import counted
from tercet.model.exploration import Exploration
from tercet.tables.schema import Column, Values
from tercet.tables.tree_text import column_text
from tercet.workflow.exploration.cells import cell_text

# What the first cell named must reach, the second and the third, in standard deviations.
_LEAST_SURPRISES = (2.5, 3.5, 3.5)
_RARE_SHARE = 0.01
_SURE_SHARE = 0.7  # of rows like it, for a level to be expected


@dataclass(frozen=True, eq=False)
class _Bells:
    """One row under each bell, with some of its coordinates integrated out."""

    offsets: Matrix  # of the row from each mean
    precisions: Array
    log_peaks: Vector

    @property
    def likeliest(self) -> int:
        squares = np.einsum("ki,kij,kj->k", self.offsets, self.precisions, self.offsets)
        return int(np.argmax(self.log_peaks - squares / 2))

    def clashes(self, blocks: list[Indices]) -> list[float]:
        """Return how far each block of coordinates is from what the others suggest."""
        precision = self.precisions[bell := self.likeliest]
        pulls = precision @ self.offsets[bell]
        squares = (pulls[b] @ np.linalg.solve(precision[np.ix_(b, b)], pulls[b]) for b in blocks)
        return [abs(square) ** 0.5 for square in squares]

    def without(self, block: Indices) -> Self:
        across = self.precisions[:, block]
        own = across[:, :, block]
        precisions = self.precisions - across.mT @ np.linalg.solve(own, across)
        return type(self)(self.offsets, precisions, self.log_peaks - np.linalg.slogdet(own)[1] / 2)


def reasons_for(model: Exploration, values: Values, rows: Indices) -> list[str]:
    mixture, texts = model.oddity.mixture, []
    precisions = mixture.gaussians.whiteners.mT @ mixture.gaussians.whiteners
    log_peaks = mixture.gaussians.log_peaks + np.log(mixture.weights)
    for cells, point in zip(values.matrix[rows], model.points(values[rows]), strict=True):
        bells = _Bells(point - mixture.gaussians.means, precisions, log_peaks)
        texts.append(_reason(model, values, cells, point, bells))
    return texts


def _reason(model: Exploration, values: Values, cells: Vector, point: Vector, whole: _Bells) -> str:
    origins, bells, named = model.encoding.origins, whole, dict[int, str]()
    blocks = {at: np.flatnonzero(origins == at) for at in np.flatnonzero(~np.isnan(cells)).tolist()}
    rarities = {
        at: _rarity(values.schema.columns[at], cells[at], values.matrix[:, at], point[block[0]])
        for at, block in blocks.items()
    }
    for least in _LEAST_SURPRISES[: len(blocks)]:
        clashes = dict(zip(blocks, bells.clashes(list(blocks.values())), strict=True))
        at = max(clashes, key=lambda at: clashes[at] + rarities[at][0] / 2)
        if max(clashes[at], rarities[at][0]) < least:
            break
        named[at], bells = rarities[at][1], bells.without(blocks.pop(at))
    if not named:
        return "No one cell stands out, but few rows are like it."
    aside, bell = np.flatnonzero(np.isin(origins, list(named))), bells.likeliest
    across = whole.precisions[bell, aside]
    point[aside] -= np.linalg.solve(across[:, aside], across @ whole.offsets[bell])
    texts = []
    for at, text in named.items():
        usual = "" if text.endswith(")") else ", which is rare for rows like it"
        texts.append(
            text + (_expectation(model, values, at, point[origins == at], cells[at]) or usual)
        )
    return "; ".join(texts)


def _rarity(column: Column, cell: float, cells: Vector, coordinate: float) -> tuple[float, str]:
    """Return how many standard deviations out a cell is in its own column, and words for it."""
    text = f"{column_text(column)} is {cell_text(column, cell)}"
    n_known = int(np.sum(~np.isnan(cells)))
    if column.kind == "category":
        count = int(np.sum(cells == cell))
        counts = np.bincount(cells[cells >= 0].astype(np.int64))
        share = float(counts[counts <= count].sum()) / n_known  # of rows with a level as rare
        note = f" (in only {counted(count, 'row')})" * (share < 3 * _RARE_SHARE)
        return float(np.sqrt(-2 * np.log(share))), text + note
    above, below = int(np.sum(cells >= cell)), int(np.sum(cells <= cell))
    count, end = min((above, "highest"), (below, "lowest"))
    if count == 1:
        text += f" (the {end})"
    elif count < _RARE_SHARE * n_known:
        text += f" (among the {count:,} {end})"
    return abs(coordinate), text


def _expectation(model: Exploration, values: Values, at: int, mended: Vector, cell: float) -> str:
    """Turn a column's expected coordinates back into one of its values, if that says anything."""
    column, known = values.schema.columns[at], np.unique(values.matrix[:, at])
    known = known[np.isfinite(known)]
    known = known[np.linspace(0, len(known) - 1, min(len(known), 2000)).astype(np.int64)]
    rows = np.zeros((len(known) + 1, len(values.schema.columns)))
    rows[:, at] = [*known, cell]
    coordinates = model.encoding(rows)[:, model.encoding.origins == at]
    distances = np.linalg.norm(coordinates - mended, axis=1)
    nearest, is_level = known[distances[:-1].argmin()], column.kind == "category"
    if nearest == cell or (mended.max() < _SURE_SHARE if is_level else distances[-1] < 0.3):
        return ""
    about = "" if is_level or len(known) <= 10 else "about "
    return f", where rows like it have {about}{cell_text(column, nearest, 3)}"
