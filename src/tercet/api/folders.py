"""A folder that a command writes its files to."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tercet.core.errors import ParameterError, TercetError

MODEL_NAME = "model.tercet"


def expect_writable(folder: Path) -> None:
    """Refuse a folder that could not be made or written to, so that no work is done in vain."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ParameterError(f"Cannot write to the folder {folder}: {error.strerror}.") from None


@contextlib.contextmanager
def writing_in(folder: Path, makes: bool = True) -> Iterator[None]:
    """Make the folder, and name it in any failure to write."""
    try:
        if makes:
            folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise TercetError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
