"""The argument types that each kernel is called with, so that all can be compiled ahead.

`signatures.jsonl` has a line for each kernel and list of types. `make signatures` writes it, from
what the tests compile. A scalar is its type's name, an array is "DTYPE DIMENSIONS LAYOUT" and
perhaps "read-only", and a tuple is a list: its class, and then its members.
"""

import json
import pkgutil
import sys
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

LIST_PATH = Path(__file__).with_suffix(".jsonl")


def listed() -> list[tuple[str, list[Any]]]:
    """Return each kernel's name, as "module:function", with one list of its argument types."""
    return [(name, rest) for name, *rest in map(json.loads, LIST_PATH.read_text().splitlines())]


def described(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return f"{described(kind.dtype)} {kind.ndim} {kind.layout}" + " read-only" * (
            not kind.mutable
        )
    if isinstance(kind, types.BaseTuple):
        own = getattr(kind, "instance_class", tuple)
        return [f"{own.__module__}:{own.__name__}", *map(described, kind)]
    return _name_of_record(kind) if isinstance(kind, types.Record) else str(kind)


def type_of(description: Any) -> Any:
    if isinstance(description, list):
        own = pkgutil.resolve_name(description[0])
        members = [type_of(member) for member in description[1:]]
        return types.BaseTuple.from_types(members, None if own is tuple else own)
    name, *shape = description.split()
    if shape:
        return types.Array(type_of(name), int(shape[0]), shape[1], readonly=len(shape) > 2)
    return numba.from_dtype(pkgutil.resolve_name(name)) if ":" in name else getattr(types, name)


def _name_of_record(record: Any) -> str:
    """Find the constant that defines a record's fields."""
    return min(
        f"{module}:{name}"
        for module in list(sys.modules)
        if module.startswith("tercet.")
        for name, value in vars(sys.modules[module]).items()
        if isinstance(value, np.dtype) and value.names and numba.from_dtype(value) == record
    )
