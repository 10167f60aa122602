"""A model as a tree of JSON values that names its arrays, and back."""

import dataclasses
import datetime
import importlib
import json
import math
import os
import sys
from typing import Any

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import ModelFileError
from tercet.core.field_types import check_fields, is_record
from tercet.core.kinds import RECORDS, class_of, is_kind

# A small file could otherwise stand for a vast model, by naming one part again and again.
_MOST_PARTS = 10**7
_MOST_CHARACTERS = 2**28  # in an array of strings, which are all as long as the longest


class Encoder:
    """Turns values into JSON, and moves their arrays to `arrays`. Each object has one tag.

    A kind is written once. Where it occurs again, it is named by its number in order of writing.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._numbers: dict[int, int] = {}

    def tree(self, value: Any, where: str) -> Any:
        match value:
            case np.generic():
                return {"scalar": self.tree(np.asarray(value), where)}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray() if value.dtype.kind in "biuf":
                self.arrays[where] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
                return {"array": where}
            case np.ndarray() if value.dtype.kind in "OUM":
                items = (value.astype(str) if value.dtype.kind == "M" else value).ravel().tolist()
                dtype = "U" if value.dtype.kind == "U" else value.dtype.str
                return {"items": [self.tree(items, where), dtype, list(value.shape)]}
            case list():
                return [self.tree(item, f"{where}.{at}") for at, item in enumerate(value)]
            case tuple():
                return {"tuple": self.tree(list(value), where)}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case dict():
                return {"dict": self.tree(list(map(list, value.items())), where)}
            case datetime.date() if type(value) is datetime.date:
                return {"date": value.isoformat()}
            case os.PathLike():
                return os.fspath(value)
            case np.random.RandomState():
                return {"random_state": self.tree(value.get_state(), where)}
        if _is_named_distribution(value):  # as in the ranges of a random search
            return {"distribution": self.tree([value.dist.name, value.args, value.kwds], where)}
        return self.kind(value, where)

    def kind(self, value: Any, where: str) -> Any:
        if id(value) in self._numbers:
            return {"again": self._numbers[id(value)]}
        kind = type(value)
        if not (is_kind(kind.__name__) and class_of(kind.__name__) is kind):
            raise ModelFileError(
                f"Cannot save {where}: it is a {kind.__module__}.{kind.__qualname__}, and a model "
                "file holds only Tercet's own parts. Mark a class of your own with "
                "@tercet.saveable, or use pickle or joblib."
            )
        if is_record(value):
            state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        else:
            state = value.get_params(deep=False)
            state |= {name: part for name, part in vars(value).items() if _is_fitted(name)}
        fields = {name: self.tree(part, f"{where}.{name}") for name, part in state.items()}
        try:
            _check_record(kind, state)
        except TypeError as error:  # the file would not load
            raise ModelFileError(f"Cannot save {where}: {error}.") from None
        self._numbers[id(value)] = len(self._numbers)
        return {"kind": [kind.__name__, fields]}


class Decoder:
    """Builds the values of one tree, in the order of writing."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays, self._n_parts = arrays, 0
        self._built: list[tuple[Any, int]] = []  # each kind, and how many parts it stands for

    def value(self, tree: Any) -> Any:
        match tree:
            case None | bool() | int() | float() | str():
                return tree
            case list():
                return list(map(self.value, tree))
            case {"kind": [str(name), dict(fields)]}:
                return self._kind(name, fields)
            case {"again": int(number)}:
                value, size = self._built[number]
                self._n_parts += size
                if self._n_parts > _MOST_PARTS:
                    raise ValueError("it has too many parts")
                return value
            case {"scalar": array}:
                return self.value(array)[()]
            case {"float": str(text)}:
                return float(text)
            case {"array": str(name)}:
                return self._arrays[name]
            case {"items": [list(items), str(dtype), list(shape)]} if _can_hold(dtype, items):
                return np.array(self.value(items), dtype).reshape(shape)
            case {"tuple": list(items)}:
                return tuple(self.value(items))
            case {"range": [int(start), int(stop), int(step)]}:
                return range(start, stop, step)
            case {"distribution": [str(name), arguments, keywords]}:
                stats = importlib.import_module("scipy.stats")
                family = getattr(stats, name)
                if isinstance(family, stats.rv_continuous | stats.rv_discrete):
                    return family(*self.value(arguments), **self.value(keywords))
            case {"dict": list(pairs)}:
                return dict(self.value(pairs))
            case {"date": str(text)}:
                return datetime.date.fromisoformat(text)
            case {"random_state": state}:
                return _generator(self.value(state))
        raise ValueError(f"it holds an unknown part: {json.dumps(tree)[:60]}")

    def _kind(self, name: str, fields: dict[str, Any]) -> Any:
        kind, before = class_of(name), self._n_parts
        state = {field: self.value(part) for field, part in fields.items()}
        _check_record(kind, state)
        fitted = [field for field in fields if _is_fitted(field) and not is_record(kind)]
        value = kind(**{field: part for field, part in state.items() if field not in fitted})
        for field in fitted:
            vars(value)[field] = state[field]
        self._n_parts += 1
        self._built.append((value, self._n_parts - before))
        return value


def _check_record(kind: type, fields: dict[str, Any]) -> None:
    """Settings, objectives, optimizers and estimators hold what the user gave, and check it."""
    if kind.__name__ in RECORDS and kind.__name__ != "Settings" and is_record(kind):
        check_fields(kind, fields)


def _is_fitted(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _is_named_distribution(value: Any) -> bool:
    family = getattr(value, "dist", None)
    named = getattr(sys.modules.get("scipy.stats"), str(getattr(family, "name", "")), None)
    return named is not None and type(named) is type(family)


def _can_hold(dtype: str, items: list[Any]) -> bool:
    if dtype == "U":
        return len(items) * max(map(str.__len__, items), default=0) <= _MOST_CHARACTERS
    return dtype == "|O" or dtype.startswith("<M8")


def _generator(state: Any) -> np.random.RandomState:
    if not 0 <= state[2] <= 624:  # NumPy would read its key at that position, unchecked
        raise ValueError("a random state is out of range")
    generator = np.random.RandomState()
    generator.set_state(tuple(state))
    return generator
