"""Data in shards that stay where they are, here or on a cluster's workers. Only results travel.

A function gets a shard, and then the arguments that all shards share. It must pickle, and must not
change the shard: a worker may be asked twice.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tercet.core.pool import parallel_map

Part = TypeVar("Part", covariant=True)
Result = TypeVar("Result")

# Results are added in runs of this many, and then the runs' sums, whatever the number of workers.
FAN_IN = 16


def is_dask(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__")


def added(*results: Any) -> Any:
    """Add results in order with `+`. Tuples add part by part, and None stays None.

    >>> added((1, None), (2, None), (3, None))
    (6, None)
    """
    first = results[0]
    if first is None or len(results) == 1:
        return first
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(map(added, *results))
    return functools.reduce(lambda total, result: total + result, results)


def in_runs(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + FAN_IN] for start in range(0, len(items), FAN_IN)]


@dataclass(frozen=True)
class Call(Generic[Result]):
    """A function with its shared arguments, and the call that makes its shard from a stored one."""

    function: Callable[..., Result]
    shared: tuple[Any, ...]
    inner: "Call[Any] | None" = None

    def __call__(self, part: Any, *own: Any) -> Result:
        return self.function(self.inner(part) if self.inner else part, *own, *self.shared)


class Held(ABC):
    """States that change: one for each worker's shards. Use it in a `with` block."""

    @abstractmethod
    def map(self, function: Callable[..., Result], *shared: Any) -> list[Result]:
        """Call `function(state, *shared)` on each state. This is one round of messages.

        The calls are kept, and are made again on the state that replaces a lost one.
        """

    def sum(self, function: Callable[..., Result], *shared: Any) -> Result:
        """Add the results. The shards' grouping varies, so only integer sums are repeatable."""
        return added(*self.map(function, *shared))  # type: ignore[no-any-return]

    def __enter__(self) -> "Held":
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...


class Sharded(ABC, Generic[Part]):
    """Shards in a fixed order.

    >>> Local([[1, 2], [3]]).view(sorted).sum(len)
    3
    """

    def __init__(self, stored: Sequence[Any], view: Call[Part] | None = None) -> None:
        self._stored, self._view = stored, view

    def __len__(self) -> int:
        return len(self._stored)

    def map(
        self, function: Callable[..., Result], *shared: Any, each: Sequence[Any] | None = None
    ) -> list[Result]:
        """Return each shard's result. Its own item of `each` comes before the shared ones."""
        own = () if each is None else (each,)
        return self._fetch(self._apply(Call(function, shared, self._view), self._stored, *own))

    def sum(self, function: Callable[..., Result], *shared: Any) -> Result:
        """Return the results `added`, with the same rounding here and on any cluster."""
        results = self._apply(Call(function, shared, self._view), self._stored)
        while len(results) > FAN_IN:
            results = self._apply(Call(_added_run, ()), in_runs(results))
        return added(*self._fetch(results))  # type: ignore[no-any-return]

    def derive(
        self, function: Callable[..., Result], *shared: Any, each: Sequence[Any] | None = None
    ) -> "Sharded[Result]":
        """Like `map`, but keep the results where they are, as new shards."""
        own = () if each is None else (each,)
        return self._like(self._apply(Call(function, shared, self._view), self._stored, *own), None)

    def view(self, function: Callable[..., Result], *shared: Any) -> "Sharded[Result]":
        """Like `derive`, but a shard is made anew at each use, and takes no room between uses."""
        return self._like(self._stored, Call(function, shared, self._view))

    def select(self, positions: Sequence[int]) -> "Sharded[Part]":
        return self._like([self._stored[at] for at in positions], self._view)

    def beside(self, other: "Sharded[Result]") -> "Sharded[tuple[Part, Result]]":
        """Pair each shard with the one in its place in `other`, which is stored apart from it."""
        pairs = [list(pair) for pair in zip(self._stored, other._stored, strict=True)]
        return self._like(pairs, Call(_viewed, (self._view, other._view)))

    @abstractmethod
    def hold(self, factory: Callable[..., Any], *shared: Any) -> Held:
        """Make `factory(shards, *shared)` from each worker's shards, and keep it in its memory."""

    @abstractmethod
    def _apply(self, call: Call[Any], *arguments: Sequence[Any]) -> list[Any]:
        """Start a call for each position of the lists, and return the results where they are."""

    @abstractmethod
    def _fetch(self, results: list[Any]) -> list[Any]: ...

    @abstractmethod
    def _like(self, stored: Sequence[Any], view: Call[Any] | None) -> "Sharded[Any]": ...


def _viewed(pair: list[Any], first: Call[Any] | None, second: Call[Any] | None) -> tuple[Any, Any]:
    return first(pair[0]) if first else pair[0], second(pair[1]) if second else pair[1]


def _added_run(results: Sequence[Any]) -> Any:
    return added(*results)


class Local(Sharded[Part]):
    """Shards in this process. A fit on an ordinary table is the case of one."""

    def hold(self, factory: Callable[..., Any], *shared: Any) -> Held:
        parts = [self._view(part) for part in self._stored] if self._view else list(self._stored)
        return _HeldHere(factory(parts, *shared))

    def _apply(self, call: Call[Any], *arguments: Sequence[Any]) -> list[Any]:
        return parallel_map(lambda own: call(*own), list(zip(*arguments, strict=True)))

    def _fetch(self, results: list[Any]) -> list[Any]:
        return results

    def _like(self, stored: Sequence[Any], view: Call[Any] | None) -> "Local[Any]":
        return Local(stored, view)


class _HeldHere(Held):
    def __init__(self, state: Any) -> None:
        self._state = state

    def map(self, function: Callable[..., Result], *shared: Any) -> list[Result]:
        return [function(self._state, *shared)]

    def __exit__(self, *_: object) -> None:
        self._state = None
