"""How much work a search may do: a set amount for the table's size, or what a deadline leaves.

Work is counted in seconds of one core, as the candidates estimate it from the table's shape.
"""

import math

from tercet.core.crew import crew
from tercet.core.deadline import seconds_left

_MOST_BUSY_CORES = 6  # a candidate has as many folds


def work_for(n_rows: int, n_targets: int = 1) -> float:
    """Return the work of a whole run."""
    if math.isfinite(seconds_left()):
        return max(seconds_left(), 0) * min(crew().size(), _MOST_BUSY_CORES)
    each = min(max(14.0, 20 * (n_rows / 8000) ** 0.6), 52 * (n_rows / 40_000) ** 0.3)
    return float(each * n_targets**0.5)


class Budget:
    """With no deadline, nothing here reads a clock or counts cores, so the plan is repeatable."""

    def __init__(self, work: float) -> None:
        self._work = work
        self.is_timed = math.isfinite(seconds_left())
        self._estimated = self._measured = 0.3
        self._n_cores = crew().size()
        self.n_busy = min(self._n_cores, _MOST_BUSY_CORES)

    @property
    def seconds_per_work(self) -> float:
        """Return how long a unit of work has been taking on this machine."""
        return self._measured / self._estimated / self.n_busy

    def left(self) -> float:
        return seconds_left() / self.seconds_per_work if self.is_timed else self._work

    def spend(self, work: float, seconds: float) -> None:
        self._work -= work
        self._estimated += work
        self._measured += seconds * self.n_busy

    def n_abreast(self, n_folds: int) -> int:
        """Return how many candidates to try at once. A repeatable plan sizes each by the last."""
        return max(1, self._n_cores // n_folds) if self.is_timed else 1

    def cores_for_each(self, n_folds: int) -> int:
        return self._n_cores // self.n_abreast(n_folds)

    def turns(self, n_fits: int) -> int:
        """Return how many fits each core does, one after another."""
        return max(1, math.ceil(n_fits / self._n_cores))
