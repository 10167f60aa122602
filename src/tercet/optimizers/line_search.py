"""Minimizing a convex loss along one direction, for many groups of rows at once."""

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.objectives.base import Loss

_MOST_DOUBLINGS = 60


def best_constant(loss: Loss, y: Vector, weights: Vector | None, n_outputs: int) -> Vector:
    """Return the scores that are best if every row must get the same."""
    if closed_form := getattr(loss, "best_constant", None):
        return np.asarray(closed_form(y, weights, n_outputs), np.float64)
    if n_outputs > 1:
        return np.zeros(n_outputs)
    weights = np.ones_like(y) if weights is None else weights
    # Starting from the middle keeps the digits of a target that is far from 0.
    start = np.full_like(y, np.median(y) if not hasattr(loss, "link") else 0.0)
    together = np.zeros(len(y), np.int64)
    return np.asarray(start[0] + best_steps(loss, y, start, weights, together, 1, halvings=52))


def best_steps(
    loss: Loss,
    y: Vector,
    scores: Vector,
    weights: Vector,
    groups: Indices,
    n_groups: int,
    direction: Vector | float = 1.0,
    halvings: int = 12,
) -> Vector:
    """Find for each group the step t that minimizes its sum of w * loss(y, score + t * direction).

    This bisects on the slope, so it needs no second derivative and copes with kinks.
    """
    pull = weights * direction

    def slopes(steps: Vector) -> Vector:
        gradient = loss.gradient(y, scores + steps[groups] * direction)
        return np.asarray(np.bincount(groups, pull * gradient, n_groups), np.float64)

    near = np.zeros(n_groups)
    downhill = -np.sign(slopes(near))
    # The group's mean distance from its targets sets the scale of the first try.
    distance = np.bincount(groups, weights * np.abs(y - scores), n_groups)
    reach = np.bincount(groups, np.abs(pull), n_groups)
    far = downhill * np.divide(distance, reach, out=np.ones(n_groups), where=distance * reach > 0)
    for _ in range(_MOST_DOUBLINGS):
        falls_short = slopes(far) * downhill < 0
        if not falls_short.any():
            break
        near, far = np.where(falls_short, far, near), np.where(falls_short, 2 * far, far)
    # An outlier inflates that scale, so go on until the bracket is small beside the step itself.
    for _ in range(halvings + 20):
        middle = (near + far) / 2
        if np.all(np.abs(far - near) <= 2.0**-halvings * np.abs(far)):
            break
        falls_short = slopes(middle) * downhill < 0
        near, far = np.where(falls_short, middle, near), np.where(falls_short, far, middle)
    return np.asarray((near + far) / 2)
