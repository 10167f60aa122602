"""Writing a file whole or not at all."""

import contextlib
import glob
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

_MOST_NAME_CHARACTERS = 50  # of up to 4 bytes each, in a name of 255 bytes at most


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, and rename it to `path` if the block succeeds."""
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        yield path
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name[:_MOST_NAME_CHARACTERS]}.{secrets.token_hex(8)}.partial")
    try:
        yield partial
        # Otherwise the new name could reach the disk before the bytes do, and outlast a power cut.
        _flush(partial, os.O_RDWR)
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
        with contextlib.suppress(OSError):  # not every system can open a folder
            _flush(path.parent, os.O_RDONLY)
    finally:
        partial.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Delete the temporary files of writers of `path` that were killed."""
    path = path.resolve()
    name = glob.escape(path.name[:_MOST_NAME_CHARACTERS])
    for partial in path.parent.glob(f"*.{name}.*.partial"):
        with contextlib.suppress(OSError):
            partial.unlink()


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
