"""The model file: one safetensors file of arrays, with one JSON entry that says how they fit.

Loading runs no code from the file. It builds only the kinds named in `core.kinds`. A record's
fields must be of their declared types, and it checks their shapes and indices as it is built.
docs/model-file.md describes the format.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tercet.core.arrays import Array
from tercet.core.errors import ModelFileError, TercetError
from tercet.core.extras import MissingExtraError
from tercet.core.files import replacing
from tercet.core.model_tree import Decoder, Encoder

FORMAT_VERSION = 1
MODEL_NAME = "model.tercet"  # in a command's output folder
_ENTRY = "tercet"


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a trained model or a fitted Tercet estimator. The file is replaced whole, or not."""
    write_whole(path, file_content(model), ModelFileError)


def file_content(model: object) -> bytes:
    encoder = Encoder()
    tree, arrays = encoder.kind(model, "model"), encoder.arrays
    entry = {"format": FORMAT_VERSION, "checksum": _checksum(tree, arrays), "model": tree}
    return safetensors.numpy.save(arrays, metadata={_ENTRY: json.dumps(entry, allow_nan=False)})


def write_whole(path: str | os.PathLike[str], content: bytes, fault: type[TercetError]) -> None:
    """Write a model in any format, or else raise `fault` and leave the old file."""
    try:
        with replacing(Path(path)) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise fault(f"Cannot write {path}: {error.strerror}.") from None


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. This is safe on a file from a stranger."""
    return load_with_checksum(path)[0]


def load_with_checksum(path: str | os.PathLike[str]) -> tuple[Any, str]:
    """Return the model, and the SHA-256 of its content, by which a log knows it."""
    return _read(path, Decoder.value)


def load_attribute(path: str | os.PathLike[str], name: str) -> tuple[str, Any]:
    """Return the saved model's kind and one attribute, or None, without importing its class."""

    def decode(decoder: Decoder, tree: Any) -> tuple[str, Any]:
        kind, fields = tree["kind"]
        if name not in fields:
            return str(kind), None
        # A part may name one before it, so all are built in order.
        return str(kind), {field: decoder.value(part) for field, part in fields.items()}[name]

    return _read(path, decode)[0]  # type: ignore[no-any-return]


def _read(path: str | os.PathLike[str], decode: Callable[[Decoder, Any], Any]) -> tuple[Any, str]:
    if not Path(path).is_file():
        inside = Path(path) / MODEL_NAME
        hint = f" Did you mean {inside}?" * inside.is_file()
        raise ModelFileError(f"There is no model file at {path}.{hint}")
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
        return decode(Decoder(arrays), entry["model"]), entry["checksum"]
    except (ModelFileError, MissingExtraError):
        raise
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error}.") from error
    except Exception as error:  # whatever damage raises, the user's remedy is the same
        if isinstance(error, safetensors.SafetensorError) and Path(path).suffix != ".tercet":
            raise ModelFileError(
                f"{path} is not a Tercet model file. A command takes the model first."
            ) from error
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
        encoder = Encoder()
        tree = json.dumps(encoder.tree(value, "part"))
        return cls(tree, {name: array.copy() for name, array in encoder.arrays.items()})

    def opened(self) -> Any:
        """Return a new copy of the part."""
        try:
            arrays = {name: array.copy() for name, array in self.arrays.items()}
            return Decoder(arrays).value(json.loads(self.tree))
        except (ModelFileError, MissingExtraError):
            raise
        except Exception as error:
            cause = str(error).rstrip(".")
            raise ModelFileError(f"A part of the model is damaged ({cause}).") from error


def _checksum(tree: object, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(tree).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
