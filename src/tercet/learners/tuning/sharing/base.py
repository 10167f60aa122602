"""How a family of learners offers to fit many settings at once."""

import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

Item = TypeVar("Item")
Fitted: TypeAlias = Iterator[tuple[int, Any]]


class Sharing(NamedTuple):
    """`fit_all(models, X, y, sample_weight)` takes models that differ only in the `varied`.

    It leaves them as they are, and yields each one's position with a stand-in, in any order. A
    stand-in predicts as that model would after a fit of its own, and promises nothing else. Only
    models that it `suits` are given to it. If it raises a ValueError, each is fitted by itself.
    """

    varied: tuple[str, ...]
    fit_all: Callable[[Sequence[Any], Any, Any, Any], Fitted]
    suits: Callable[[Any], bool] = lambda model: True


def stand_in(model: Any, **attributes: Any) -> Any:
    """Return a shallow copy with other attributes, many times sooner than `clone` could."""
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), **attributes)
    return twin


def is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, numbers.Integral) and least <= int(value) < 10**7


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
