"""A search's fits as Dask tasks, each with the deadline and the settings that it has here."""

import functools
import importlib
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
from distributed import Client, Future, fire_and_forget

from tercet.cluster.shards import gathered
from tercet.core.crew import Crew
from tercet.core.deadline import clock, deadline, seconds_left
from tercet.core.pool import Result, single_threaded_blas, threads


class ClusterCrew(Crew):
    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._sent: tuple[Any, Future] | None = None
        self._slots = self._list_slots()

    def import_ahead(self, module: str) -> None:
        """Have each worker import a module, while this process gets the data ready."""
        for worker in set(self._slots):
            near = {"workers": [worker], "allow_other_workers": True}
            fire_and_forget(self._client.submit(_load, module, pure=False, **near))

    def size(self) -> int:
        return len(self._slots)

    def map(
        self,
        function: Callable[..., Result],
        data: Any,
        jobs: Sequence[tuple[Any, ...]],
        place: int | None = None,
    ) -> list[Result]:
        sent = self._send(data)
        batch, futures, behind = (uuid.uuid4().hex, seconds_left()), [], _seconds_behind()
        for at, job in enumerate(jobs):
            near = {} if place is None else {"workers": [self._slots[(place + at) % self.size()]]}
            message = pickle.dumps((function, job), pickle.HIGHEST_PROTOCOL)
            options = {"priority": -at, "allow_other_workers": bool(near), **near}
            futures.append(self._client.submit(fit, sent, message, batch, pure=False, **options))
        answers = gathered(self._client, futures)
        behind += max((compiling for _, compiling in answers), default=0)
        clock.rewind_to(min(clock.now(), time.perf_counter() - behind))
        return [pickle.loads(result) for result, _ in answers]

    def _list_slots(self) -> list[str]:
        """Name each worker once for each of its threads, in turns."""
        self._client.wait_for_workers(1)
        counts = sorted(self._client.nthreads().items())
        most = max((count for _, count in counts), default=0)
        return [worker for turn in range(most) for worker, count in counts if turn < count]

    def _send(self, data: Any) -> Future:
        """Scattered data dies with its workers. As a task's, the scheduler can send it again."""
        with self._lock:
            if not self._sent or self._sent[0] is not data:
                self._slots = self._list_slots() or self._slots
                packed = cloudpickle.dumps(data, pickle.HIGHEST_PROTOCOL)
                with warnings.catch_warnings(action="ignore"):  # of the size, which is meant
                    self._sent = data, self._client.submit(pickle.loads, packed, pure=False)
            return self._sent[1]


def _load(module: str) -> None:
    importlib.import_module(module)


@functools.lru_cache(256)
def _end_of(batch: tuple[str, float]) -> float:
    """Machines' clocks differ, so a batch's time runs from its first job on each worker."""
    return clock.now() + batch[1]


def fit(data: Any, message: bytes, batch: tuple[str, float]) -> tuple[bytes, float]:
    """Run a job on a worker. Also return the seconds of compiling, which no deadline counts."""
    (function, job), behind = pickle.loads(message), _seconds_behind()
    with (
        threads(1),
        single_threaded_blas(),
        deadline(_end_of(batch) - clock.now()),
        warnings.catch_warnings(action="ignore"),
    ):
        result = pickle.dumps(function(data, *job), pickle.HIGHEST_PROTOCOL)
    return result, _seconds_behind() - behind


def _seconds_behind() -> float:
    return time.perf_counter() - clock.now()
