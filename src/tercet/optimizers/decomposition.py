"""The kernel dual, solved a block at a time. Joachims (1999); Wen and others (2018).

Each round takes the rows that break the optimality conditions most, improves their coefficients by
pair steps, and updates the residuals with one matrix product. Rows that are far from moving are
set aside, and catch up on all that they missed in one product at the end.
"""

import os

import numpy as np

from tercet.core.arrays import Indices, Vector, aligned_zeros
from tercet.core.deadline import time_is_up
from tercet.optimizers.base import Outcome, Stop
from tercet.optimizers.dual import Dual, Gram
from tercet.optimizers.pair_steps import WORK_ROWS, improve_block, measure_slopes
from tercet.optimizers.wide_lanes import padded

_NEW_MEMBERS = int(os.environ.get("NEW", 256))
_MOST_KEPT = int(os.environ.get("KEPT", 768))
# A block is left when its gap has shrunk to this share: the rest of the rows will move it again.
_BLOCK_PROGRESS = float(os.environ.get("PROG", 0.1))
_MOST_BLOCK_STEPS = 100_000
_SHRINK = float(os.environ.get("SHR", 0.8))


class Decomposition:
    """One search: the coefficients, and the residuals, which are targets - K @ coefficients."""

    def __init__(self, dual: Dual, gram: Gram, start: Vector | None) -> None:
        self._dual, self._gram = dual, gram
        self._all = self._active = np.arange(len(dual.targets))
        self._coefficients = np.zeros(len(self._all)) if start is None else start.copy()
        self._residuals = dual.targets.copy()
        self._members = self._all[:0]
        # Each group of rows that is set aside, and the coefficients that its residuals are for.
        self._aside = [(self._all, np.zeros(len(self._all)))]
        self._catch_up()

    def run(self, tolerance: float, most_steps: float, shrinking: bool) -> Outcome:
        """Search until no rise is `tolerance` above a fall. The solution ends in the intercept."""
        dual, start = self._dual, self._coefficients
        value = dual.epsilon * np.abs(start).sum() - start @ (dual.targets + self._residuals) / 2
        history: list[float] = []
        steps, stop = 0, None
        while True:
            rises, falls, top, bottom = self._slopes()
            if top - bottom <= tolerance or stop:
                if not self._aside:
                    break
                self._catch_up()
                continue
            self._choose_members(rises, falls, top, bottom)
            if shrinking:
                self._set_aside(rises, falls, top, bottom)
            is_whole = len(self._members) == len(self._active)
            goal = max(0.9 * tolerance, (top - bottom) * (1e-4 if is_whole else _BLOCK_PROGRESS))
            allowed = int(min(_MOST_BLOCK_STEPS, most_steps - steps))
            taken, gained = self._improve((top + bottom) / 2, goal, allowed)
            steps, value = steps + taken, value - gained
            history.append(value)
            stop = _reason_to_stop(gained, steps >= most_steps)
        is_free = rises == falls
        intercept = rises[is_free].mean() if is_free.any() else _middle(top, bottom)
        stop = stop if stop and top - bottom > tolerance else "converged"
        return Outcome(np.append(self._coefficients, intercept), stop, steps, np.array(history))

    def _slopes(self) -> tuple[Vector, Vector, float, float]:
        rises, falls = np.empty(len(self._active)), np.empty(len(self._active))
        state = self._residuals, self._coefficients, *self._dual[1:]
        return rises, falls, *measure_slopes(self._active, *state, rises, falls)

    def _choose_members(self, rises: Vector, falls: Vector, top: float, bottom: float) -> None:
        """Keep the last block's rows that are between their bounds, and add the worst others."""
        room = min(self._gram.most_members, _NEW_MEMBERS + _MOST_KEPT)
        half = min(_NEW_MEMBERS, room // 2) // 2
        if len(self._active) <= min(room, 2 * _NEW_MEMBERS):
            self._members = self._active
            return
        last = np.searchsorted(self._active, self._members)
        kept = last[rises[last] == falls[last]][: room - 2 * half]
        is_new = np.ones(len(rises), np.bool_)
        is_new[kept] = False
        rising = _lowest(-rises, is_new & (rises > bottom), half)
        is_new[rising] = False
        falling = _lowest(falls, is_new & (falls < top), half)
        extremes = np.array([rises.argmax(), falls.argmin()])
        is_new[falling] = False
        chosen = np.concatenate([extremes[is_new[extremes]], rising, falling, kept])
        self._members = self._active[chosen[:room]]

    def _set_aside(self, rises: Vector, falls: Vector, top: float, bottom: float) -> None:
        stays = (rises >= bottom) | (falls <= top)
        if np.count_nonzero(stays) < _SHRINK * len(stays):
            stays[np.searchsorted(self._active, self._members)] = True
            if not stays.all():
                self._aside.append((self._active[~stays], self._coefficients.copy()))
                self._active = self._active[stays]

    def _improve(self, level: float, goal: float, most_steps: int) -> tuple[int, float]:
        members, dual, dtype = self._members, self._dual, self._gram.dtype
        before = self._coefficients[members]
        after = before.copy()
        work = aligned_zeros((WORK_ROWS, padded(len(members), dtype)), dtype)
        bounds = dual.lower[members], dual.upper[members], dual.epsilon
        block, residuals = self._gram.block(members), self._residuals[members] - level
        steps, gained = improve_block(block, residuals, after, *bounds, goal, most_steps, work)
        self._coefficients[members] = after
        self._subtract(self._active, members, after - before)
        return steps, gained if (after != before).any() else 0.0

    def _subtract(self, rows: Indices, columns: Indices, changes: Vector) -> None:
        if len(moved := changes.nonzero()[0]):
            self._residuals[rows] -= self._gram.multiply(rows, columns[moved], changes[moved])

    def _catch_up(self) -> None:
        for rows, coefficients in self._aside:
            self._subtract(rows, self._all, self._coefficients - coefficients)
        self._aside, self._active = [], self._all


def _lowest(values: Vector, allowed: np.ndarray, count: int) -> Indices:
    places = allowed.nonzero()[0]
    return places[values[places].argpartition(count)[:count]] if len(places) > count else places


def _middle(top: float, bottom: float) -> float:
    """Return an intercept between the two, of which one is infinite if all rows are at a bound."""
    return bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2


def _reason_to_stop(gained: float, is_out_of_steps: bool) -> Stop | None:
    if is_out_of_steps:
        return "iterations"
    return "stalled" if not gained > 0 else "deadline" if time_is_up() else None
