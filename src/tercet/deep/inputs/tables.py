"""Tables as tensors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tercet.core.arrays import Array, Indices, Matrix, Vector, expect_array
from tercet.deep.networks.layers import Body
from tercet.deep.networks.tabular import CellPredictor, TableBody, chosen_cells, swapped
from tercet.tables.schema import Values

_MOST_RAMPS, _ROWS_FOR_A_RAMP = 24, 200
_CHANGED_SHARE = 0.3
# Beyond this many deviations a number grows only as its logarithm, so one wild cell decides little.
_REACH = 5.0


@dataclass(frozen=True, eq=False)
class TableInput:
    """`order` lists the columns of numbers and dates, and then those of categories."""

    order: Indices
    centers: Vector
    spreads: Vector
    knots: Matrix  # quantiles of the standardized numbers
    n_levels: tuple[int, ...]
    sizes: tuple[int, ...]
    dropout: float

    def __post_init__(self) -> None:
        expect_array("order", self.order, np.int64, len(self.centers) + len(self.n_levels))
        expect_array("spreads", self.spreads, np.float64, len(self.centers))
        expect_array("knots", self.knots, np.float64, len(self.centers), None)

    @classmethod
    def of(cls, values: Values, sizes: tuple[int, ...], dropout: float) -> Self:
        columns = values.schema.columns
        is_category = np.array([column.kind == "category" for column in columns])
        numeric = np.flatnonzero(~is_category)
        shares = np.linspace(0, 1, min(_MOST_RAMPS, len(values) // _ROWS_FOR_A_RAMP) + 1)
        centers, spreads = np.zeros(len(numeric)), np.ones(len(numeric))
        knots = np.zeros((len(numeric), len(shares)))
        for index, at in enumerate(numeric):
            known = values.matrix[np.isfinite(values.matrix[:, at]), at].astype(np.float64)
            if len(known):
                centers[index], spreads[index] = known.mean(), known.std() or 1.0
                # Half of the knots go by rank among distinct values, which a common one would take.
                ranks = np.concatenate([known, np.resize(np.unique(known), len(known))])
                found = np.quantile(ranks, shares, method="nearest")
                knots[index] = _squashed((found - centers[index]) / spreads[index])
        n_levels = tuple(max(1, len(each.levels)) for each in columns if each.kind == "category")
        order = np.argsort(is_category, kind="stable").astype(np.int64)
        return cls(order, centers, spreads, knots, n_levels, sizes, dropout)

    def read(self, X: Matrix) -> Array:
        rows = np.array(X[:, self.order], np.float64, order="C")
        numbers, codes = np.split(rows, [len(self.centers)], axis=1)
        numbers[~np.isfinite(numbers)], codes[codes < 0] = np.nan, np.nan
        numbers[:] = _squashed((numbers - self.centers) / self.spreads)
        return rows.astype(np.float32)

    def cells(self, rows: Array) -> Matrix:
        """Undo `read`."""
        rows = rows.astype(np.float64)
        numbers = rows[:, : len(self.centers)]
        beyond = np.clip(np.abs(numbers) - _REACH, 0, 30)
        numbers += np.sign(numbers) * (np.expm1(beyond) - beyond)
        numbers[:] = self.centers + self.spreads * numbers
        return rows[:, np.argsort(self.order)]

    def body(self) -> Body:
        return TableBody(self.knots, self.n_levels, self.sizes, self.dropout)

    def view(self, batch: Tensor) -> Tensor:
        return swapped(batch, _CHANGED_SHARE)

    def guesser(self, width: int) -> CellPredictor:
        return CellPredictor(width, len(self.centers), self.n_levels)

    def masked_loss(self, body: Body, guesser: CellPredictor, batch: Tensor) -> Tensor:
        is_hidden = chosen_cells(batch, _CHANGED_SHARE)
        return guesser.loss(body(batch.masked_fill(is_hidden, torch.nan)), batch, is_hidden)


def _squashed(deviations: Array) -> Array:
    near = np.clip(deviations, -_REACH, _REACH)
    return np.asarray(near + np.sign(deviations) * np.log1p(np.abs(deviations - near)))
