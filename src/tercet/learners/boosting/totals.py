"""What a booster must know of all the targets and weights. No sharding changes a digit of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.errors import DataError
from tercet.core.exact_sums import grid_for, on_grid
from tercet.learners.blocks import Block, Blocks
from tercet.tables.features import Target


@dataclass(frozen=True, eq=False)
class Totals:
    """Rows of weight 0 are left out.

    A row's weight is its given one over `unit`. It counts as floor(weight) copies, or as one.
    """

    n_rows: int
    weight: float
    unit: float
    y_range: Vector
    # Rows with the same class shares, or one with the same mean.
    summary: Target
    copies: float
    most_copies: float
    has_whole_weights: bool
    heaviest: float | None  # of the given weights

    @classmethod
    def of(cls, blocks: Blocks) -> Self:
        targets = blocks.shards.derive(_weighted_target)
        counts, lows, highs, heaviests = zip(*targets.map(_extremes), strict=True)
        if not (n_rows := sum(counts)):
            raise DataError("Sample weights must contain at least one non-zero number.")
        low, high, heaviest = min(lows), max(highs), max(heaviests)
        middle, bound = low / 2 + high / 2, n_rows * (heaviest or 1.0)
        grids = grid_for(bound), grid_for(bound * (high - middle))
        weights, excess = targets.sum(_weights_and_excess, middle, *grids)
        weight, n_classes = float(weights.sum()), blocks.n_classes
        y = np.arange(float(n_classes)) if n_classes else np.array([middle + excess / weight])
        unit = min(weight / n_rows, 1.0)  # or the penalty would drown weights that sum to 1
        copies, n_broken = targets.sum(_copies, unit) if heaviest else (n_rows, 0)
        return cls(
            n_rows=n_rows,
            weight=weight,
            unit=unit,
            y_range=np.array([low, high]),
            summary=Target(y, n_classes, weights),
            copies=float(copies),
            most_copies=max(heaviest / unit // 1, 1.0),
            has_whole_weights=not n_broken,
            heaviest=heaviest or None,
        )


def _weighted_target(block: Block) -> Target:
    weights = block.target.weights
    return block.target if weights is None or weights.all() else block.target[weights > 0]


def _extremes(target: Target) -> tuple[int, float, float, float]:
    heaviest = 0.0 if target.weights is None else float(target.weights.max(initial=0))
    low, high = target.y.min(initial=np.inf), target.y.max(initial=-np.inf)
    return len(target.y), float(low), float(high), heaviest


def _weights_and_excess(
    target: Target, middle: float, weight_grid: float, excess_grid: float
) -> tuple[Vector, float]:
    """Return each class's weight, or else the whole weight and the weighted sum of y - middle."""
    weights = None if target.weights is None else on_grid(target.weights, weight_grid)
    if target.n_classes:
        counts = np.bincount(target.y.astype(np.int64), weights, target.n_classes)
        return counts.astype(np.float64), 0.0
    excess = target.y - middle if weights is None else (target.y - middle) * weights
    weight = len(target.y) if weights is None else weights.sum()
    return np.array([float(weight)]), float(on_grid(excess, excess_grid).sum())


def _copies(target: Target, unit: float) -> tuple[float, int]:
    """Count the rows' copies, and the rows whose weight is not their number of copies."""
    weights = np.ones(len(target.y)) if target.weights is None else target.weights / unit
    copies = np.maximum(np.floor(weights), 1)
    return float(copies.sum()), int(np.count_nonzero(copies != weights))
