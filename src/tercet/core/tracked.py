"""A changing state beside each shard, for data that may be larger than the workers' memory."""

import copy
import operator
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from tercet.core.sharded import Local, Part, Result, Sharded

State = TypeVar("State")


class Tracked(Generic[Part, State]):
    """Shards, each with the state that `factory(shard, *shared)` makes. `pairs` reads them both.

    On a cluster a change is made to a copy, which Dask can spill, or make again if it is lost. So a
    state should be small beside its shard, and a tuple of arrays, whose size Dask can tell.

    >>> tracked = Tracked(Local(["ab", "c"]), list)
    >>> [tracked.sum(lambda text, seen: seen.extend(text) or len(seen)) for _ in range(2)]
    [6, 9]
    """

    def __init__(self, shards: Sharded[Part], factory: Callable[..., State], *shared: Any) -> None:
        self._shards = shards
        self.pairs = shards.beside(shards.derive(factory, *shared))
        is_one_table = isinstance(shards, Local) and len(shards) == 1
        self._only: tuple[Any, ...] = self.pairs.map(tuple)[0] if is_one_table else ()

    def sum(self, function: Callable[..., Result], *shared: Any) -> Result:
        """Add up `function(shard, state, *shared)`, which may change the state, in one round."""
        if self._only:  # a small fit's round is too short for any overhead
            return function(*self._only, *shared)
        if isinstance(self._shards, Local):
            return cast(Result, self.pairs.sum(_called, function, shared))
        steps = self.pairs.derive(_stepped, function, shared)
        self.pairs = self._shards.beside(steps.view(operator.itemgetter(0)))
        return cast(Result, steps.sum(operator.itemgetter(1)))


def _called(
    pair: tuple[Any, Any], function: Callable[..., Result], shared: tuple[Any, ...]
) -> Result:
    return function(*pair, *shared)


def _stepped(
    pair: tuple[Any, Any], function: Callable[..., Result], shared: tuple[Any, ...]
) -> tuple[Any, Result]:
    state = copy.deepcopy(pair[1])
    return state, function(pair[0], state, *shared)
