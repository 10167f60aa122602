"""The kernel dual, solved a block at a time. Joachims (1999); Wen and others (2018).

Each round takes the rows that break the optimality conditions most, improves their coefficients by
pair steps, and updates the residuals with one matrix product. Rows that are far from moving are
set aside, and catch up on all that they missed in one product at the end.
"""

import numpy as np

from tercet.core.arrays import Indices, Vector, aligned_zeros
from tercet.core.deadline import time_is_up
from tercet.core.wide_lanes import padded
from tercet.optimizers.base import Outcome, Stop
from tercet.optimizers.dual import Dual, Gram
from tercet.optimizers.pair_steps import WORK_ROWS, improve_block
from tercet.optimizers.working_set import BINS, choose_members, measure_slopes

# A block takes in an eighth of the rows at a time, within these limits.
_FEWEST_NEW, _MOST_NEW = 256, 512
# Hard problems are solved many times sooner if a block can hold all rows between their bounds.
_MOST_MEMBERS = 2560
# A block is left when its gap has shrunk to this share: the rest of the rows will move it again.
_BLOCK_PROGRESS = 0.15
_MOST_BLOCK_STEPS = 100_000
_SHRINK_BELOW = 0.7


class Decomposition:
    """One search: the coefficients, and the residuals, which are targets - K @ coefficients."""

    def __init__(self, dual: Dual, gram: Gram, start: Vector | None) -> None:
        self._dual, self._gram = dual, gram
        self._all = self._active = np.arange(len(dual.targets))
        self._coefficients = np.zeros(len(self._all)) if start is None else start.copy()
        self._residuals = dual.targets.copy()
        self._rises, self._falls = np.empty(len(self._all)), np.empty(len(self._all))
        self._members, self._is_member = self._all[:0], np.empty(len(self._all), np.bool_)
        self._counts = np.empty(BINS + 1 + len(self._all), np.int64)
        # Each group of rows that is set aside, and the coefficients that its residuals are for.
        self._aside = [(self._all, np.zeros(len(self._all)))]
        self._catch_up()

    def run(self, tolerance: float, most_steps: int, shrinking: bool) -> Outcome:
        """Search until no rise is `tolerance` above a fall. The solution ends in the intercept."""
        dual, coefficients = self._dual, self._coefficients
        state = self._residuals, coefficients, *dual[1:], self._rises, self._falls
        value = dual.epsilon * np.abs(coefficients).sum()
        value -= (coefficients * (dual.targets + self._residuals)).sum() / 2
        history: list[float] = []
        steps, stop = 0, None
        while True:
            top, bottom = measure_slopes(self._active, *state)
            if top - bottom <= tolerance or stop:
                if not self._aside or stop == "deadline":
                    break
                self._catch_up()
                continue
            n_movable = self._choose_members(top, bottom)
            if shrinking and n_movable < _SHRINK_BELOW * len(self._active):
                self._set_aside(top, bottom)
            is_whole = len(self._members) == len(self._active)
            goal = max(0.9 * tolerance, (top - bottom) * (1e-4 if is_whole else _BLOCK_PROGRESS))
            allowed = min(_MOST_BLOCK_STEPS, most_steps - steps)
            taken, gained = self._improve((top + bottom) / 2, goal, allowed)
            steps, value = steps + taken, value - gained
            history.append(value)
            stop = _reason_to_stop(gained, steps >= most_steps)
        free = self._rises[self._rises == self._falls]
        intercept = free.sum() / len(free) if len(free) else _middle(top, bottom)
        stop = stop if stop and (self._aside or top - bottom > tolerance) else "converged"
        return Outcome(np.append(coefficients, intercept), stop, steps, np.array(history))

    def _choose_members(self, top: float, bottom: float) -> int:
        """Choose the next block, and return how many active rows could take part in a step."""
        room = min(self._gram.most_members, _MOST_MEMBERS)
        if len(self._active) <= min(room, _MOST_NEW):
            self._members = self._active
            return len(self._active)
        n_new = min(max(len(self._all) // 8, _FEWEST_NEW), _MOST_NEW, room // 2)
        members = np.empty(room, np.int64)
        slopes = self._active, self._rises, self._falls, top, bottom
        count, n_movable = choose_members(
            *slopes, self._members, n_new, self._is_member, self._counts, members
        )
        self._members = members[:count]
        return n_movable

    def _set_aside(self, top: float, bottom: float) -> None:
        stays = ((self._rises >= bottom) | (self._falls <= top))[self._active]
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
        if not len(moved := (after != before).nonzero()[0]):
            return steps, 0.0
        self._coefficients[members] = after
        self._subtract(self._active, members[moved], (after - before)[moved])
        return steps, gained

    def _subtract(self, rows: Indices, columns: Indices, changes: Vector) -> None:
        self._residuals[rows] -= self._gram.multiply(rows, columns, changes)

    def _catch_up(self) -> None:
        for rows, coefficients in self._aside:
            if len(moved := (self._coefficients != coefficients).nonzero()[0]):
                self._subtract(rows, moved, self._coefficients[moved] - coefficients[moved])
        self._aside, self._active = [], self._all


def _middle(top: float, bottom: float) -> float:
    """Return an intercept between the two, of which one is infinite if all rows are at a bound."""
    return bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2


def _reason_to_stop(gained: float, is_out_of_steps: bool) -> Stop | None:
    if is_out_of_steps:
        return "iterations"
    return "stalled" if not gained > 0 else "deadline" if time_is_up() else None
