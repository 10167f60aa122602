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

from distributed import Client, Future, fire_and_forget
from distributed.client import FutureCancelledError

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
        try:
            return self._run(function, self._send(data), jobs, place)
        except FutureCancelledError:  # every worker that had the data has died
            return self._run(function, self._send(data), jobs, place)

    def _list_slots(self) -> list[str]:
        """Name each worker once for each of its threads, in turns."""
        self._client.wait_for_workers(1)
        counts = sorted(self._client.nthreads().items())
        most = max((count for _, count in counts), default=0)
        return [worker for turn in range(most) for worker, count in counts if turn < count]

    def _send(self, data: Any) -> Future:
        with self._lock:
            if not self._sent or self._sent[0] is not data or self._sent[1].status != "finished":
                self._slots = self._list_slots()
                self._sent = data, self._client.scatter([data], broadcast=True, hash=False)[0]
            return self._sent[1]

    def _run(
        self,
        function: Callable[..., Result],
        data: Future,
        jobs: Sequence[tuple[Any, ...]],
        place: int | None,
    ) -> list[Result]:
        batch, futures, behind = (uuid.uuid4().hex, seconds_left()), [], _seconds_behind()
        for at, job in enumerate(jobs):
            near = {} if place is None else {"workers": [self._slots[(place + at) % self.size()]]}
            message = pickle.dumps((function, job), pickle.HIGHEST_PROTOCOL)
            options = {"priority": -at, "allow_other_workers": bool(near), **near}
            futures.append(self._client.submit(fit, data, message, batch, pure=False, **options))
        answers = gathered(self._client, futures)
        behind += max((compiling for _, compiling in answers), default=0)
        clock.rewind_to(min(clock.now(), time.perf_counter() - behind))
        return [pickle.loads(result) for result, _ in answers]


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
