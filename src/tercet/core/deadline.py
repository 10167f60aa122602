"""Deadlines that reach every fit inside a block, on any thread of the pool."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


class _Clock:
    """Seconds that leave out compilation, so that a first run learns as much as a later one."""

    def __init__(self) -> None:
        self._left_out = 0.0

    def now(self) -> float:
        return time.perf_counter() - self._left_out

    def rewind_to(self, moment: float) -> None:
        self._left_out += self.now() - moment


clock = _Clock()


@dataclass
class Deadline:
    """A moment on the clock, inside the deadline of the enclosing block."""

    end: float
    outer: "Deadline | None"

    def seconds_left(self) -> float:
        own = self.end - clock.now()
        return min(own, self.outer.seconds_left()) if self.outer else own

    def cancel(self) -> None:
        self.end = -math.inf


_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


@contextlib.contextmanager
def deadline(seconds: float = math.inf) -> Iterator[Deadline]:
    """Ask the iterative fits inside the block to stop, with what they have, after `seconds`."""
    inner = Deadline(clock.now() + seconds, _current.get())
    token = _current.set(inner)
    try:
        yield inner
    finally:
        _current.reset(token)


def seconds_left() -> float:
    """Return the time to the nearest enclosing deadline, which is infinite if there is none."""
    current = _current.get()
    return current.seconds_left() if current else math.inf


def time_is_up() -> bool:
    return seconds_left() <= 0
