"""A folder that a command writes its files to."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tercet.core.errors import ParameterError, TercetError
from tercet.core.files import remove_leftovers, replacing
from tercet.core.model_file import MODEL_NAME, file_content
from tercet.tables.writing import table_writer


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
    """Write a model, its report and some tables."""
    report = {"report.html": model.report.html, "report.json": model.report.json}
    write_files(folder, {**report, MODEL_NAME: file_content(model), **tables})


def write_files(folder: Path, contents: Mapping[str, Any]) -> None:
    """Write texts, bytes and tables. No old file is replaced until every new one is written."""
    with writing_in(folder), contextlib.ExitStack() as stack:
        for name, content in contents.items():
            remove_leftovers(path := folder / name)
            if isinstance(content, str | bytes):
                data = content.encode(errors="replace") if isinstance(content, str) else content
                stack.enter_context(replacing(path)).write_bytes(data)
            else:
                stack.enter_context(table_writer(path))(content)
