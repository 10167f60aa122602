"""The files of a folder that together are one table."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tercet.core.errors import DataError, counted, listing

_TABLE_NAME = re.compile(
    r"\.(?:csv|tsv|parquet|parq|pq|jsonl|ndjson|xlsx?)(?:\.(?:gz|bz2|xz|zip))?$", re.IGNORECASE
)
_ABOUT = re.compile(r"readme|licen[cs]e|manifest|thumbs\.db|desktop\.ini", re.IGNORECASE)
_HIDDEN = (".", "_", "~$")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# These keep deleted and replaced rows in files that only their log can tell from the others.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class TableFile:
    """`constants` are the columns that its subfolders name, as year=2024 does."""

    path: str
    name: str  # as the user would write it
    inside: Path  # its path within the folder
    constants: tuple[tuple[str, str | None], ...] = ()


def is_folder(source: object) -> bool:
    if not isinstance(source, str | os.PathLike) or source in ("", "-"):
        return False
    with contextlib.suppress(OSError):  # reading it as a file will say what is wrong
        return Path(source).expanduser().is_dir()
    return False


def files_in(source: str | os.PathLike[str], notes: list[str]) -> list[TableFile]:
    """List a folder's tables in natural order, part-9 before part-10. A file lists itself."""
    given, root = os.fspath(source), Path(source).expanduser().absolute()
    if not root.is_dir():
        return [TableFile(str(root), given, Path(root.name))]
    for pattern, kind in _LOGS.items():
        if any(root.glob(pattern)):
            raise DataError(
                f"{given} is a {kind} table, whose files may hold deleted rows. Export its current "
                "rows as Parquet."
            )
    try:
        every = [path.relative_to(root) for path in _walk(root, {root.resolve()})]
        tables = [path for path in every if _TABLE_NAME.search(path.name)]
        tables = tables or [path for path in every if not _ABOUT.match(path.name)]
        empty = {path for path in tables if not (root / path).stat().st_size}
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}. {error.strerror}.") from None
    for left, why in ((set(every) - set(tables), "not named as a table"), (empty, "empty")):
        if left:
            count, names = counted(len(left), "file that is", "files that are"), map(str, left)
            notes.append(f"Passed over {count} {why}: {listing(sorted(names), 3)}.")
    if not (tables := [path for path in tables if path not in empty]):
        raise DataError(f"There is no table in the folder {given}.")
    return [
        TableFile(str(root / path), str(Path(given) / path), path, _constants(path))
        for path in tables
    ]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=_natural):
        is_hidden = path.name.startswith(_HIDDEN) and not (path.is_dir() and "=" in path.name)
        if is_hidden or (real := path.resolve()) in seen:
            continue
        if not path.is_dir():
            yield path
        elif not (path / "model.tercet").exists():  # that would be an earlier run's results
            seen.add(real)
            yield from _walk(path, seen)


def _natural(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path.name


def _constants(path: Path) -> tuple[tuple[str, str | None], ...]:
    pairs = (part.split("=", 1) for part in path.parts[:-1] if "=" in part[1:])
    return tuple((unquote(key), None if own == _NO_VALUE else unquote(own)) for key, own in pairs)
