"""Holding a saved record's fields to their annotations, so that it need check only their values."""

import dataclasses
import functools
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_Test = Callable[[Any], bool]

_NUMBER: Any = (int, float, np.number, np.bool_, numbers.Real)
# A record is often handed its estimator's parameters as the user gave them, such as 1 for True.
_PLAIN: dict[Any, _Test] = {
    float: lambda value: isinstance(value, _NUMBER),
    bool: lambda value: isinstance(value, _NUMBER) and value in (0, 1),
    int: lambda value: isinstance(value, _NUMBER) and value % 1 == 0,
    str: lambda value: isinstance(value, str | os.PathLike),
}


def check_fields(kind: Any, fields: Mapping[str, Any]) -> None:
    """Raise a TypeError for a field that a dataclass lacks, or that is of another type."""
    tests = _tests_of(kind)
    for name, value in fields.items():
        if name not in tests or not tests[name](value):
            raise TypeError(f"{kind.__name__}.{name} cannot be a {type(value).__name__}")


@functools.cache
def _tests_of(kind: Any) -> dict[str, _Test]:
    return {field.name: _test_for(field.type) for field in dataclasses.fields(kind)}


def _test_for(hint: Any) -> _Test:
    """What has no class to test by, such as Any or a name in quotes, always passes."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        choices = list(map(_test_for, arguments))
        return lambda value: any(test(value) for test in choices)
    if origin is typing.Literal:
        return lambda value: isinstance(value, str) and value in arguments
    if origin is Any or not isinstance(origin, type):
        return lambda _: True
    if origin in _PLAIN:
        return _PLAIN[origin]
    if issubclass(origin, Mapping) and arguments:
        is_item = _test_for(tuple[arguments])  # type: ignore[valid-type]
        return lambda value: isinstance(value, Mapping) and all(map(is_item, value.items()))
    if issubclass(origin, Sequence):
        return _sequence_test(origin, arguments)
    if typing.Protocol in origin.__bases__:  # an estimator's attributes are checked by nothing
        names = [name for name in vars(origin) if not name.startswith("_")]
        return lambda value: is_record(value) and all(hasattr(value, name) for name in names)
    return lambda value: isinstance(value, origin)


def _sequence_test(origin: type, arguments: tuple[Any, ...]) -> _Test:
    """A named tuple is saved as a plain one."""
    if origin is tuple and arguments and arguments[-1] is not ...:
        tests = list(map(_test_for, arguments))
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(test(item) for test, item in zip(tests, value, strict=True))
        )
    is_item = _test_for(arguments[0] if arguments else Any)
    lazy = (Sequence, np.ndarray) if origin is Sequence else ()
    return lambda value: (
        all(map(is_item, value)) if isinstance(value, list | tuple) else isinstance(value, lazy)
    )


def is_record(value: Any) -> bool:
    """Tell a dataclass, or one of its values, from an estimator."""
    return dataclasses.is_dataclass(value) and not hasattr(value, "get_params")
