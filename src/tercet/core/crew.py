"""Who runs a search's fits: this process's threads, or inside `working_with` a cluster."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from tercet.core.pool import Result, parallel_map, thread_count


class Crew:
    def size(self) -> int:
        """Return how many jobs can run at once."""
        return thread_count()

    def map(
        self,
        function: Callable[..., Result],
        data: Any,
        jobs: Sequence[tuple[Any, ...]],
        place: int | None = None,
    ) -> list[Result]:
        """Return `function(data, *job)` for each job. A cluster is sent the data once.

        The jobs count on from `place`. Those of one number do best on the same worker.
        """
        return parallel_map(lambda job: function(data, *job), jobs)


_THREADS = Crew()
_current: ContextVar[Crew] = ContextVar("crew")


def crew() -> Crew:
    return _current.get(_THREADS)


@contextlib.contextmanager
def working_with(other: Crew) -> Iterator[None]:
    token = _current.set(other)
    try:
        yield
    finally:
        _current.reset(token)
