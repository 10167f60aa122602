"""The model file: one safetensors file of arrays, with one JSON entry that says how they fit.

Loading runs no code from the file. It builds only the kinds named in `core.kinds`, and each kind
checks its own shapes and indices as it is built. docs/model-file.md describes the format.
"""

import dataclasses
import datetime
import functools
import hashlib
import importlib
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tercet.core.arrays import Array
from tercet.core.errors import ModelFileError
from tercet.core.extras import MissingExtraError
from tercet.core.files import replacing
from tercet.core.kinds import KINDS, class_of

FORMAT_VERSION = 1
_ENTRY = "tercet"


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a trained model or a fitted Tercet estimator. The file is replaced whole, or not."""
    arrays: dict[str, Array] = {}
    if not _is_known(model):
        raise _foreign(model, "model")
    tree = _encode(model, "model", arrays, {})
    entry = {"format": FORMAT_VERSION, "checksum": _checksum(tree, arrays), "model": tree}
    content = safetensors.numpy.save(arrays, metadata={_ENTRY: json.dumps(entry, allow_nan=False)})
    try:
        with replacing(Path(path)) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise ModelFileError(f"Cannot write {path}: {error.strerror}.") from error


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. This is safe on a file from a stranger."""
    return load_with_checksum(path)[0]


def load_with_checksum(path: str | os.PathLike[str]) -> tuple[Any, str]:
    """Return the model, and the SHA-256 of its content, by which a log knows it."""
    return _read(path, _decode)


def load_attribute(path: str | os.PathLike[str], name: str) -> tuple[str, Any]:
    """Return the saved model's kind and one attribute, or None, without importing its class."""

    def decode(tree: Any, arrays: dict[str, Array], built: list[Any]) -> tuple[str, Any]:
        kind, fields = tree["kind"]
        if name not in fields:
            return str(kind), None
        # A part may name one before it, so all are built in order.
        return str(kind), dict(
            zip(fields, _decode([*fields.values()], arrays, built), strict=True)
        )[name]

    return _read(path, decode)[0]  # type: ignore[no-any-return]


def _read(path: str | os.PathLike[str], decode: Callable[..., Any]) -> tuple[Any, str]:
    if not Path(path).is_file():
        raise ModelFileError(f"There is no model file at {path}.")
    try:
        # A mapped file would kill the process if it were overwritten in place meanwhile.
        with safetensors.safe_open(path, framework="numpy", backend="pread") as file:
            entry = json.loads((file.metadata() or {})[_ENTRY])
            if entry["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} is in model format {entry['format']}, and this Tercet reads formats "
                    f"up to {FORMAT_VERSION}. Upgrade Tercet to open it."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(entry["model"], arrays) != entry["checksum"]:
            raise ValueError("its checksum does not match")
        return decode(entry["model"], arrays, []), entry["checksum"]
    except (ModelFileError, MissingExtraError):
        raise
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error}.") from error
    except Exception as error:  # whatever damage raises, the user's remedy is the same
        raise ModelFileError(
            f"{path} is damaged, or is not a Tercet model ({str(error).rstrip('.')}). "
            "Restore it from a copy, or train again."
        ) from error


@dataclasses.dataclass(frozen=True, eq=False)
class Sealed:
    """A part that is built only when it is opened, so that loading imports none of its modules."""

    tree: str
    arrays: dict[str, Array]

    @classmethod
    def of(cls, value: object) -> "Sealed":
        arrays: dict[str, Array] = {}
        tree = json.dumps(_encode(value, "part", arrays, {}))
        return cls(tree, {name: array.copy() for name, array in arrays.items()})

    def opened(self) -> Any:
        """Return a new copy of the part."""
        try:
            arrays = {name: array.copy() for name, array in self.arrays.items()}
            return _decode(json.loads(self.tree), arrays, [])
        except Exception as error:
            cause = str(error).rstrip(".")
            raise ModelFileError(f"A part of the model is damaged ({cause}).") from error


def _checksum(tree: object, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(tree).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _is_known(value: object) -> bool:
    name = type(value).__name__
    return name in KINDS and class_of(name) is type(value)


def _foreign(value: object, where: str) -> ModelFileError:
    kind = type(value)
    return ModelFileError(
        f"Cannot save {where}: it is a {kind.__module__}.{kind.__qualname__}, and a model file "
        "holds only Tercet's own parts. Use pickle or joblib for a model with other parts."
    )


def _encode(value: Any, where: str, arrays: dict[str, Array], numbers: dict[int, int]) -> Any:
    """Turn a value into JSON, moving its arrays into `arrays`. Each object has one tag.

    A kind is written once. Where it occurs again, it is named by its number in order of writing.
    """

    def encode(part: Any, name: object = None) -> Any:
        return _encode(part, where if name is None else f"{where}.{name}", arrays, numbers)

    def each(items: Any) -> list[Any]:
        return [encode(item, index) for index, item in enumerate(items)]

    match value:
        case np.generic():
            return {"scalar": encode(np.asarray(value))}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.dtype.kind in "biuf":
            arrays[where] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
            return {"array": where}
        case np.ndarray() if value.dtype.kind in "OUM":
            items = value.astype(str) if value.dtype.kind == "M" else value
            dtype = "U" if value.dtype.kind == "U" else value.dtype.str
            return {"items": [each(items.ravel().tolist()), dtype, list(value.shape)]}
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case dict():
            return {"dict": each(list(pair) for pair in value.items())}
        case datetime.date() if type(value) is datetime.date:
            return {"date": value.isoformat()}
        case os.PathLike():
            return os.fspath(value)
        case np.random.RandomState():
            return {"random_state": encode(value.get_state())}
    if _is_named_distribution(value):  # as in the ranges of a random search
        return {"distribution": [value.dist.name, encode(value.args, 0), encode(value.kwds, 1)]}
    if id(value) in numbers:
        return {"again": numbers[id(value)]}
    if not _is_known(value):
        raise _foreign(value, where)
    if dataclasses.is_dataclass(value) and not hasattr(value, "get_params"):
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        state = value.get_params(deep=False)
        state |= {name: part for name, part in vars(value).items() if _is_fitted_attribute(name)}
    fields = {name: encode(part, name) for name, part in state.items()}
    numbers[id(value)] = len(numbers)
    return {"kind": [type(value).__name__, fields]}


def _is_named_distribution(value: Any) -> bool:
    family = getattr(value, "dist", None)
    named = getattr(sys.modules.get("scipy.stats"), str(getattr(family, "name", "")), None)
    return named is not None and type(named) is type(family)


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _decode(tree: Any, arrays: dict[str, Array], built: list[Any]) -> Any:
    decode = functools.partial(_decode, arrays=arrays, built=built)
    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case list():
            return [decode(item) for item in tree]
        case {"scalar": array}:
            return decode(array)[()]
        case {"float": str(text)}:
            return float(text)
        case {"array": str(name)}:
            return arrays[name]
        case {"items": [list(items), str(dtype), list(shape)]} if dtype in ("U", "|O") or (
            dtype.startswith("<M8")
        ):
            return np.array(decode(items), dtype).reshape(shape)
        case {"tuple": list(items)}:
            return tuple(decode(items))
        case {"range": [int(start), int(stop), int(step)]}:
            return range(start, stop, step)
        case {"distribution": [str(name), arguments, keywords]}:
            stats = importlib.import_module("scipy.stats")
            if isinstance(family := getattr(stats, name), stats.rv_continuous | stats.rv_discrete):
                return family(*decode(arguments), **decode(keywords))
        case {"dict": list(pairs)}:
            return dict(decode(pairs))
        case {"date": str(text)}:
            return datetime.date.fromisoformat(text)
        case {"random_state": state}:
            generator = np.random.RandomState()
            generator.set_state(decode(state))
            return generator
        case {"again": int(number)}:
            return built[number]
        case {"kind": [str(name), dict(fields)]} if name in KINDS:
            state = {field: decode(part) for field, part in fields.items()}
            fitted = {field: state.pop(field) for field in fields if _is_fitted_attribute(field)}
            built.append(class_of(name)(**state))
            vars(built[-1]).update(fitted)
            return built[-1]
    raise ValueError(f"it holds an unknown part: {json.dumps(tree)[:60]}")
