"""Tell Dask the size of Tercet's shards. It would take each for a few bytes, and never spill it."""

from typing import Any

from dask.sizeof import sizeof

_other_size = sizeof.dispatch(object)


def _size(value: Any) -> int:
    package = type(value).__module__.partition(".")[0]
    if package == "tercet" and hasattr(value, "__dict__"):
        return sum(map(sizeof, vars(value).values()))
    if package == "polars" and hasattr(value, "estimated_size"):
        return int(value.estimated_size())
    return int(_other_size(value))


sizeof.register(object, _size)
