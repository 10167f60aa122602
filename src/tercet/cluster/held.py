"""States that change, as Dask actors. A call goes straight to its worker, in about a millisecond.

Dask makes a lost actor's shards again, but not the actor. So a new one repeats the calls so far.
"""

import logging
import pickle
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from distributed import Client, Future, get_worker, wait

from tercet.core.errors import ClusterError
from tercet.core.pool import threads
from tercet.core.sharded import Call, Held, Result

logger = logging.getLogger(__name__)

_MOST_LOSSES_IN_A_ROW = 3


class _Keeper:
    """Lives on a worker. Messages are pickled once here, as Dask would walk through each."""

    def __init__(self, stored: list[Any], recipe: bytes) -> None:
        view, factory = pickle.loads(recipe)
        self._n_threads = get_worker().state.nthreads
        with threads(self._n_threads):
            self._state = factory([view(part) for part in stored] if view else stored)

    def answer(self, messages: list[bytes]) -> bytes:
        """Make the calls, and return the last one's result or the first error."""
        result = error = None
        try:
            with threads(self._n_threads):
                for message in messages:
                    result = pickle.loads(message)(self._state)
        except Exception as raised:
            error = raised
        return pickle.dumps((result, error), pickle.HIGHEST_PROTOCOL)


class _Seat:
    """The keeper of some shards, on whichever worker has them now."""

    def __init__(self, client: Client, stored: list[Any], recipe: bytes, worker: str) -> None:
        self._client, self._stored, self._recipe = client, stored, recipe
        self._start(workers=[worker], allow_other_workers=True)

    def _start(self, **placement: Any) -> None:
        self.future = self._client.submit(
            _Keeper, self._stored, self._recipe, actor=True, pure=False, **placement
        )
        self._actor: Any = None

    def ask(self, messages: list[bytes]) -> Any:
        """Send calls, and return the future of their answer, or None if the keeper is lost."""
        if self._actor is None:
            with self._client.as_current():
                self._actor = self.future.result()
        return self._actor.answer(messages) if self.future.status == "finished" else None

    def hear(self, pending: Any, journal: list[bytes]) -> bytes:
        for _ in range(_MOST_LOSSES_IN_A_ROW):
            while pending is not None and self.future.status == "finished":
                try:
                    return pending.result(timeout=0.5)  # type: ignore[no-any-return]
                except TimeoutError:
                    continue
                except OSError:
                    break
            logger.info("A worker was lost. Another takes its shards.", extra={"stays": True})
            self._start()
            pending = self.ask(journal)
        raise ClusterError(
            "Workers keep dying in this fit, most likely of full memory. Give them more, or add "
            "workers."
        )


class HeldOnWorkers(Held):
    def __init__(
        self, client: Client, stored: Sequence[Any], view: Call[Any] | None, factory: Call[Any]
    ) -> None:
        recipe = pickle.dumps((view, factory), pickle.HIGHEST_PROTOCOL)
        self._client, self._journal = client, list[bytes]()
        self._seats = [
            _Seat(client, [stored[at] for at in positions], recipe, worker)
            for worker, positions in _even_places(client, stored).items()
        ]

    def map(self, function: Callable[..., Result], *shared: Any) -> list[Result]:
        self._journal.append(pickle.dumps(Call(function, shared), pickle.HIGHEST_PROTOCOL))
        pending = [seat.ask(self._journal[-1:]) for seat in self._seats]
        results = []
        for seat, answer in zip(self._seats, pending, strict=True):
            result, error = pickle.loads(seat.hear(answer, self._journal))
            if error is not None:
                raise error
            results.append(result)
        return results

    def __exit__(self, *_: object) -> None:
        for seat in self._seats:
            seat.future.release()
        self._seats = []


def _even_places(client: Client, stored: Sequence[Any]) -> dict[str, list[int]]:
    """Share the shards by the workers' threads. One stays where it is, if that worker has room."""
    futures = [part for part in stored if isinstance(part, Future)]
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
