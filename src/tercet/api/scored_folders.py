"""A folder of predictions: one file for each of the input's, under the same name."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from tercet.api.folders import expect_writable, writing_in
from tercet.core.errors import ParameterError
from tercet.tables.folders import TableFile
from tercet.tables.streams import opened

_WRITTEN = re.compile(r"\.(?:(?:csv|tsv|txt|jsonl|ndjson)(?:\.gz)?|parquet|xlsx)$", re.IGNORECASE)
_STAGE = ".tercet-partial-"


def names_a_folder(out: str | None) -> bool:
    if out is None or out == "-":
        return False
    path = Path(out).expanduser()
    return path.is_dir() or not (path.exists() or _WRITTEN.search(path.name))


def expect_outside(out: str | None, folder: str | os.PathLike[str]) -> None:
    root = Path(folder).expanduser().resolve()
    if out not in (None, "-") and Path(str(out)).expanduser().resolve().is_relative_to(root):
        raise ParameterError(
            f"--out {out} is in the folder {os.fspath(folder)}, so it would become part of that "
            "table. Choose another place."
        )


def output_names(files: Sequence[TableFile]) -> list[Path]:
    """Keep each name. One whose format cannot be written gets another suffix after its own."""
    names, taken = [], {file.inside for file in files}
    for file in files:
        if not _WRITTEN.search((name := file.inside).name):
            with opened(file.path) as (stream, _):
                suffix = ".parquet" if stream.read(4) == b"PAR1" else ".csv"
            while name in taken:
                name = name.with_name(name.name + suffix)
            taken.add(name)
        names.append(name)
    return names


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder. Its files move into `folder`, which is new or empty, at the end."""
    expect_writable(folder)
    is_new = not folder.exists()
    if not is_new and any(not path.name.startswith(_STAGE) for path in folder.iterdir()):
        raise ParameterError(f"The folder {folder} is not empty. Choose a new one with --out.")
    stage = folder.absolute() / f"{_STAGE}{secrets.token_hex(8)}"
    try:
        with writing_in(folder):
            stage.mkdir()
        yield stage
        with writing_in(folder):
            for path in stage.iterdir():
                path.rename(folder / path.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        with contextlib.suppress(OSError):
            if is_new:
                folder.rmdir()  # only if it is empty
