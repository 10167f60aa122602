"""States that change, as Dask actors. A round of calls takes about a millisecond.

Dask makes a lost actor's shards again, but not the actor. So a new one repeats the calls so far.
"""

import asyncio
import contextlib
import copy
import logging
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, LocalCluster, get_worker, wait
from distributed.comm import Comm, connect

from tercet.core.errors import ClusterError
from tercet.core.pool import threads
from tercet.core.sharded import Call, Held, Result

logger = logging.getLogger(__name__)

_MOST_LOSSES_IN_A_ROW = 3
_WATCH_SECONDS = 0.5
# After a round this short, the function's next call stays on the thread of the worker's messages.
_QUICK_SECONDS = 0.05


@dataclass(frozen=True)
class _Outcome:
    """Dask pickles this whole and sends its arrays uncopied, where it would walk a tuple."""

    result: Any
    error: Exception | None


class _Keeper:
    """Lives on a worker."""

    def __init__(self, stored: list[Any], recipe: bytes) -> None:
        view, factory = pickle.loads(recipe)
        self._n_threads, self._n_calls = get_worker().state.nthreads, 0
        with threads(self._n_threads):
            self._state = factory([view(part) for part in stored] if view else stored)

    def answer(self, messages: list[bytes], n_calls: int) -> _Outcome | None:
        """Make the last of `n_calls` calls. Return None if the earlier ones were not made here."""
        if self._n_calls + len(messages) != n_calls:
            return None
        self._n_calls = n_calls
        with threads(self._n_threads):
            for message in messages:
                try:
                    outcome = _Outcome(pickle.loads(message)(self._state), None)
                except Exception as error:
                    outcome = _Outcome(None, error)
        return outcome


class _Seat:
    """The keeper of some shards, on whichever worker has them now.

    It keeps one connection open. Dask's own actor handles take twice as long for a call.
    """

    def __init__(self, client: Client, stored: list[Any], recipe: bytes, worker: str) -> None:
        self._client, self._stored, self._recipe = client, stored, recipe
        is_direct = client.direct_to_workers
        self._is_direct = (
            isinstance(client.cluster, LocalCluster) if is_direct is None else is_direct
        )
        self.start(workers=[worker], allow_other_workers=True)

    def start(self, **placement: Any) -> None:
        self.future = self._client.submit(
            _Keeper, self._stored, self._recipe, actor=True, pure=False, **placement
        )
        self._worker: str | None = None
        self._comm: Comm | None = None

    def wait_until_started(self) -> None:
        if self._worker is None:
            with self._client.as_current():
                self.future.result()
            self._worker = next(iter(self._client.who_has([self.future])[self.future.key]), None)

    async def ask(self, messages: list[bytes], n_calls: int, is_quick: bool) -> None:
        if self._worker is None:
            return
        request = {
            "op": "actor_execute",
            "actor": self.future.key,
            "function": "answer",
            "args": (messages, n_calls),
            "kwargs": {"separate_thread": self._is_in_this_process or not is_quick},
        }
        if not self._is_direct:
            request = {"op": "proxy", "worker": self._worker, "msg": request}
        with contextlib.suppress(OSError):  # `hear` then finds no open connection
            if self._comm is None:
                address = self._worker if self._is_direct else self._client.scheduler.address
                self._comm = await connect(address, **self._client.connection_args)
                self._comm.allow_offload = False  # which would measure each message first
            await self._comm.write(request)

    async def hear(self) -> _Outcome | None:
        """Return None if the keeper is lost."""
        try:
            outcome = (await self._comm.read()).get("result") if self._comm else None
        except OSError:
            return None
        return copy.deepcopy(outcome) if self._is_in_this_process else outcome

    @property
    def _is_in_this_process(self) -> bool:
        return str(self._worker).startswith("inproc")

    def hang_up(self) -> None:
        if self._comm is not None:
            self._client.loop.add_callback(self._comm.abort)


class HeldOnWorkers(Held):
    def __init__(
        self, client: Client, stored: Sequence[Any], view: Call[Any] | None, factory: Call[Any]
    ) -> None:
        recipe = pickle.dumps((view, factory), pickle.HIGHEST_PROTOCOL)
        self._client, self._journal, self._is_quick = client, list[bytes](), dict[str, bool]()
        self._seats = [
            _Seat(client, [stored[at] for at in positions], recipe, worker)
            for worker, positions in _even_places(client, stored).items()
        ]

    def map(self, function: Callable[..., Result], *shared: Any) -> list[Result]:
        self._journal.append(pickle.dumps(Call(function, shared), pickle.HIGHEST_PROTOCOL))
        name, started = getattr(function, "__qualname__", ""), time.perf_counter()
        found = self._round(self._seats, self._journal[-1:], self._is_quick.get(name, False))
        self._is_quick[name] = time.perf_counter() - started < _QUICK_SECONDS
        pairs = zip(self._seats, found, strict=True)
        outcomes = [outcome or self._replaced(seat) for seat, outcome in pairs]
        for outcome in outcomes:
            if outcome.error is not None:
                raise outcome.error
        return [outcome.result for outcome in outcomes]

    def _round(
        self, seats: list[_Seat], messages: list[bytes], is_quick: bool
    ) -> list[_Outcome | None]:
        async def ask_all() -> list[_Outcome | None]:
            for seat in seats:
                await seat.ask(messages, len(self._journal), is_quick)
            return [await seat.hear() for seat in seats]

        for seat in seats:
            seat.wait_until_started()
        pending = asyncio.run_coroutine_threadsafe(ask_all(), self._client.loop.asyncio_loop)
        while True:
            try:
                return pending.result(_WATCH_SECONDS)
            except TimeoutError:  # a machine that vanishes closes no connection
                for seat in seats:
                    if seat.future.status != "finished":
                        seat.hang_up()

    def _replaced(self, seat: _Seat) -> _Outcome:
        for _ in range(_MOST_LOSSES_IN_A_ROW):
            logger.info("A worker was lost. Another takes its shards.", extra={"stays": True})
            seat.hang_up()
            seat.start()
            if outcome := self._round([seat], self._journal, False)[0]:
                return outcome
        raise ClusterError(
            "Workers keep dying in this fit, most likely of full memory. Give them more, or add "
            "workers."
        )

    def __exit__(self, *_: object) -> None:
        for seat in self._seats:
            seat.hang_up()
            seat.future.release()
        self._seats = []


def _even_places(client: Client, stored: Sequence[Any]) -> dict[str, list[int]]:
    """Share the shards by the workers' threads. One stays where it is, if that worker has room."""
    futures = [part for part in stored if isinstance(part, Future)]
    with client.as_current():
        wait(futures)
    client.wait_for_workers(1)
    homes, room = client.who_has(futures) if futures else {}, dict(client.nthreads())
    n_threads = sum(room.values())
    room = {worker: len(stored) * count / n_threads for worker, count in room.items()}
    places, homeless = defaultdict(list), []
    for at, part in enumerate(stored):
        found = homes.get(part.key, ()) if isinstance(part, Future) else ()
        if home := next((worker for worker in found if room.get(worker, 0) >= 1), None):
            places[home].append(at)
            room[home] -= 1
        else:
            homeless.append(at)
    for at in homeless:
        home = max(room, key=room.__getitem__)
        places[home].append(at)
        room[home] -= 1
    return {worker: sorted(positions) for worker, positions in places.items()}
