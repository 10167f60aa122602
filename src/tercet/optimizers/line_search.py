"""Minimizing a convex loss along one direction, for many groups of rows at once.

The search needs only sums over the rows, so they may lie in shards, and it ends at the same steps
however they are cut.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.exact_sums import grid_for, on_grid
from tercet.objectives.base import Loss

_MOST_DOUBLINGS = 60
# A slope that has grown by more than this is no longer exact, but its sign is beyond doubt.
_SLOPE_HEADROOM = 2.0**8
_SETTLING_HALVINGS = (0, 4)


class Lines:
    """For each group of rows, the sum of w * loss(y, score + t * direction) as a function of t."""

    def __init__(
        self,
        loss: Loss,
        y: Vector,
        scores: Vector,
        weights: Vector,
        groups: Indices,
        n_groups: int,
        direction: Vector | None = None,
    ) -> None:
        self._loss, self._y, self._scores, self._groups = loss, y, scores, groups
        self._direction, self._settled = direction, np.zeros(n_groups)
        self._pull = weights if direction is None else weights * direction
        slope = self._pull * loss.gradient(y, scores)
        self._at_start = slope, weights * np.abs(y - scores), np.abs(self._pull)

    def sizes(self) -> Matrix:
        """Bound the sums of `start`."""
        return np.array([self._by_group(np.abs(terms)) for terms in self._at_start])

    def start(self, grids: Matrix) -> Matrix:
        """Return each group's slope at 0, its distance from its targets, and its weight."""
        own_grids = [grid[self._groups] for grid in grids]
        self._grid = own_grids[0]
        return np.array(list(map(self._by_group, map(on_grid, self._at_start, own_grids))))

    def slopes(self, steps: Vector, bracket: tuple[Vector, Vector] | None = None) -> Vector:
        """Return the slopes at `steps`. A `bracket` promises to hold these and all later ones."""
        if bracket:
            self._settle(*bracket)
        return self._settled + self._by_group(self._row_slopes(steps))

    def _settle(self, near: Vector, far: Vector) -> None:
        """Set aside the rows whose slope is the same at both ends, and so all the way between."""
        slopes = self._row_slopes(near)
        moving = np.flatnonzero(slopes != self._row_slopes(far))
        slopes[moving] = 0
        self._settled += self._by_group(slopes)
        self._y, self._scores = self._y[moving], self._scores[moving]
        self._groups, self._pull = self._groups[moving], self._pull[moving]
        self._grid = self._grid[moving]
        self._direction = None if self._direction is None else self._direction[moving]

    def _row_slopes(self, steps: Vector) -> Vector:
        if not len(self._y):
            return self._y
        moves = steps[self._groups]
        moves = moves if self._direction is None else moves * self._direction
        return on_grid(self._pull * self._loss.gradient(self._y, self._scores + moves), self._grid)

    def _by_group(self, terms: Array) -> Vector:
        return np.asarray(np.bincount(self._groups, terms, len(self._settled)), np.float64)


def best_constant(loss: Loss, y: Vector, weights: Vector | None, n_outputs: int) -> Vector:
    """Return the scores that are best if every row must get the same."""
    if closed_form := getattr(loss, "best_constant", None):
        return np.asarray(closed_form(y, weights, n_outputs), np.float64)
    if n_outputs > 1:
        return np.zeros(n_outputs)
    weights = np.ones_like(y) if weights is None else weights
    # Starting from the middle keeps the digits of a target that is far from 0.
    start = np.full_like(y, np.median(y) if not hasattr(loss, "link") else 0.0)
    lines = Lines(loss, y, start, weights, np.zeros(len(y), np.int64), 1)
    return np.asarray(start[0] + best_steps(lambda method, *given: method(lines, *given), 52))


def best_steps(total: Callable[..., Any], halvings: int = 12) -> Vector:
    """Find each group's best t. `total(method, *arguments)` adds up a method of all the `Lines`.

    This bisects on the slope, so it needs no second derivative and copes with kinks.
    """
    bounds = total(Lines.sizes) * [[_SLOPE_HEADROOM], [1], [1]]
    slope, distance, reach = total(Lines.start, grid_for(bounds))
    near, downhill = np.zeros(len(slope)), -np.sign(slope)
    # The group's mean distance from its targets sets the scale of the first try.
    far = downhill * np.divide(distance, reach, out=np.ones(len(slope)), where=distance * reach > 0)
    for _ in range(_MOST_DOUBLINGS):
        falls_short = total(Lines.slopes, far) * downhill < 0
        if not falls_short.any():
            break
        near, far = np.where(falls_short, far, near), np.where(falls_short, 2 * far, far)
    # An outlier inflates that scale, so go on until the bracket is small beside the step itself.
    for done in range(halvings + 20):
        middle = (near + far) / 2
        if np.all(np.abs(far - near) <= 2.0**-halvings * np.abs(far)):
            break
        bracket = (near, far) if done in _SETTLING_HALVINGS else None
        falls_short = total(Lines.slopes, middle, bracket) * downhill < 0
        near, far = np.where(falls_short, middle, near), np.where(falls_short, far, middle)
    return np.asarray((near + far) / 2)
