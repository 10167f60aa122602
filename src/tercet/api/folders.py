"""A folder that a command writes its files to."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tercet.core.errors import ParameterError, TercetError
from tercet.core.files import remove_leftovers, replacing
from tercet.core.model_file import save
from tercet.tables.writing import write_table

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


def expect_no_model(folder: Path, overwrite: bool) -> None:
    if (folder / MODEL_NAME).exists() and not overwrite:
        raise ParameterError(
            f"There is already a model in {folder}. Pass --overwrite to replace it, or choose "
            "another folder with --out."
        )
    expect_writable(folder)


def write_results(folder: Path, model: Any, tables: Mapping[str, Any]) -> None:
    """Write a model, its report and some tables. A fault leaves the old model and report whole."""
    texts = {"report.html": model.report.html, "report.json": model.report.json}
    with writing_in(folder), contextlib.ExitStack() as stack:
        for name in (*texts, *tables, MODEL_NAME):
            remove_leftovers(folder / name)
        for name, text in texts.items():
            stack.enter_context(replacing(folder / name)).write_text(text, "utf-8", "replace")
        save(model, stack.enter_context(replacing(folder / MODEL_NAME)))
        for name, table in tables.items():
            write_table(table, folder / name)
