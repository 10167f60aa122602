"""Shards as futures: Dask keeps them on the workers, spills them, and makes lost ones again."""

import contextlib
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, KilledWorker, as_completed

from tercet.cluster.held import HeldOnWorkers
from tercet.core.errors import ClusterError
from tercet.core.pool import threads
from tercet.core.sharded import Call, Held, Part, Sharded


class OnWorkers(Sharded[Part]):
    """`stored` holds futures, or small values that say what to read, such as paths."""

    def __init__(self, client: Client, stored: Sequence[Any], view: Call[Part] | None = None):
        super().__init__(stored, view)
        self._client = client

    def hold(self, factory: Callable[..., Any], *shared: Any) -> Held:
        with as_cluster_errors():
            return HeldOnWorkers(self._client, self._stored, self._view, Call(factory, shared))

    def _apply(self, call: Call[Any], *arguments: Sequence[Any]) -> list[Any]:
        name = f"{getattr(call.function, '__name__', 'shard').strip('_')}-{uuid.uuid4().hex}"
        keys = list(zip(itertools.repeat(name), range(len(arguments[0]))))
        return list(self._client.map(OnOneThread(call), *map(list, arguments), key=keys))

    def _fetch(self, results: list[Any]) -> list[Any]:
        return gathered(self._client, results)

    def _like(self, stored: Sequence[Any], view: Call[Any] | None) -> "OnWorkers[Any]":
        return OnWorkers(self._client, stored, view)


@dataclass(frozen=True)
class OnOneThread:
    """A worker runs as many tasks at once as it has threads."""

    call: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        with threads(1):
            return self.call(*arguments)


def gathered(client: Client, futures: Sequence[Any]) -> list[Any]:
    """Wait, and then fetch. Ctrl-C inside `gather` itself would leave tracebacks behind."""
    for future in as_completed(futures, loop=client.loop):
        if future.status != "finished":
            break
    with as_cluster_errors():
        return list(client.gather(list(futures)))


@contextlib.contextmanager
def as_cluster_errors() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"One task brought down {error.allowed_failures + 1} workers in turn, most likely by "
            "filling their memory. Give the workers more memory, or use smaller shards."
        ) from None
