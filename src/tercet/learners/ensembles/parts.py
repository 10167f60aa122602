"""Mixins for a model that is made of parts: listing them, and keeping what is built from them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Built = TypeVar("Built")


class Listing:
    """`len`, indexing and iteration give the members in `estimators_`."""

    estimators_: Any

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self.estimators_


class Remembering:
    """Keeps what was built from some parts while they are the same objects. None of it is saved."""

    def _remembered(self, name: str, parts: Sequence[Any], build: Callable[[], Built]) -> Built:
        sources, built = vars(self).get("_memory", {}).get(name, ((), None))
        if len(sources) != len(parts) or any(map(operator.is_not, sources, parts)):
            built = build()
            vars(self)["_memory"] = vars(self).get("_memory", {}) | {name: (parts, built)}
        return built  # type: ignore[no-any-return]

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_memory"}
