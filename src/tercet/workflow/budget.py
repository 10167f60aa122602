"""How much work a search may do: a set amount for the table's size, or what a deadline leaves.

Work is counted in seconds of one core, as the candidates estimate it from the table's shape.
"""

import math

from tercet.core.deadline import seconds_left
from tercet.core.pool import thread_count

_MOST_BUSY_CORES = 6  # a candidate has as many folds


def work_for(n_rows: int, n_targets: int = 1) -> float:
    """Return the work of a whole run."""
    if math.isfinite(seconds_left()):
        return max(seconds_left(), 0) * min(thread_count(), _MOST_BUSY_CORES)
    each = min(max(14.0, 20 * (n_rows / 8000) ** 0.6), 52 * (n_rows / 40_000) ** 0.3)
    return float(each * n_targets**0.5)


class Budget:
    """With no deadline, nothing here reads a clock or counts cores, so the plan is repeatable."""

    def __init__(self, work: float) -> None:
        self._work = work
        self.is_timed = math.isfinite(seconds_left())
        self._estimated = self._measured = 0.3

    @property
    def seconds_per_work(self) -> float:
        """Return how long a unit of work has been taking on this machine."""
        return self._measured / self._estimated / min(thread_count(), _MOST_BUSY_CORES)

    def left(self) -> float:
        return seconds_left() / self.seconds_per_work if self.is_timed else self._work

    def spend(self, work: float, seconds: float) -> None:
        self._work -= work
        self._estimated += work
        self._measured += seconds * min(thread_count(), _MOST_BUSY_CORES)

    @staticmethod
    def turns(n_fits: int) -> int:
        """Return how many fits each core does, one after another."""
        return max(1, math.ceil(n_fits / thread_count()))
