"""The server's log: each prediction with its inputs, and the labels that come later, in SQLite.

docs/serve.md describes the tables. The log may be read while a server writes to it.
"""

import contextlib
import json
import os
import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tercet.core.errors import DataError, listing
from tercet.tables.sources import series_of

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"Terc")
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS predictions (
    id TEXT NOT NULL UNIQUE, time REAL NOT NULL, model TEXT NOT NULL,
    inputs TEXT NOT NULL, answer TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS feedback (
    id TEXT NOT NULL REFERENCES predictions (id), time REAL NOT NULL,
    target TEXT NOT NULL, label TEXT NOT NULL, PRIMARY KEY (id, target)
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_ROWS_AT_ONCE = 20_000

_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


class LogError(DataError):
    """The log cannot be opened, read or written."""


class UnknownIdError(DataError):
    """Feedback for a prediction that the log does not hold."""


class Entry(NamedTuple):
    """A row of the table of predictions."""

    id: str
    time: float
    model: str
    inputs: str
    answer: str


def entries_of(
    checksum: str, records: Sequence[Mapping[str, Any]], answers: Sequence[Mapping[str, Any]]
) -> list[Entry]:
    """Give each answer an id that rises with time, and that no other run or log gives out."""
    now = time.time()
    first = int(now * 1e6) << 48 | secrets.randbits(47)
    return [
        Entry(f"{first + at:025x}", now, checksum, _json(record), _json(answer))
        for at, (record, answer) in enumerate(zip(records, answers, strict=True))
    ]


class LogWriter:
    """Appends to a log, which it makes if there is none. One thread may use it at a time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with _named_in_errors(self.path, "write"):
            # It holds users' rows. SQLite gives its -wal and -shm files the same permissions.
            if not self.path.exists():
                self.path.touch(0o600)
            self._identity = self.path.stat()
            self._database = sqlite3.connect(self.path, timeout=5, check_same_thread=False)
            try:
                if self._database.execute("SELECT 1 FROM sqlite_schema").fetchone():
                    _check_format(self._database, self.path)
                self._database.execute("PRAGMA journal_mode = WAL")
                self._database.execute("PRAGMA fullfsync = ON")  # macOS's fsync alone is no promise
                self._database.executescript(_TABLES)
                self._database.execute("PRAGMA synchronous = NORMAL")
            except BaseException:
                self._database.close()
                raise

    def add_predictions(self, entries: Iterable[Entry]) -> None:
        """Commit without waiting for the disk: they outlive the process, but not a power cut."""
        with _named_in_errors(self.path, "write"), self._database:
            self._check_in_place()
            self._database.executemany("INSERT INTO predictions VALUES (?, ?, ?, ?, ?)", entries)

    def add_feedback(self, labels: Sequence[tuple[str, str, Any]]) -> None:
        """Put each (id, target, label) on the disk, or none. A label replaces an earlier one."""
        database, now = self._database, time.time()
        with _named_in_errors(self.path, "write"):
            self._check_in_place()
            find = "SELECT 1 FROM predictions WHERE id = ?"
            ids = dict.fromkeys(id for id, _, _ in labels)
            if unknown := [id for id in ids if not database.execute(find, [id]).fetchone()]:
                raise UnknownIdError(f"The log holds no prediction with the id {listing(unknown)}.")
            rows = [(id, now, target, _json(label)) for id, target, label in labels]
            database.execute("PRAGMA synchronous = FULL")
            try:
                with database:
                    database.executemany("REPLACE INTO feedback VALUES (?, ?, ?, ?)", rows)
            finally:
                database.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._database.close()

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a deleted file, which nobody can read."""
        if not (self.path.exists() and os.path.samestat(self._identity, self.path.stat())):
            raise LogError(f"The log {self.path} was moved or deleted. Restart the server.")


@dataclass(frozen=True, eq=False)
class Logged:
    """A log's predictions, oldest first. Row i of each frame that has columns is prediction i."""

    requests: pl.DataFrame  # id, time (UTC) and model (its checksum)
    inputs: pl.DataFrame  # the cells as they were sent, for `load_matching`
    answers: pl.DataFrame  # with the column names of `tercet predict`
    labels: pl.DataFrame  # a column for each target that has any feedback


def is_log(path: object) -> bool:
    """Tell whether this is the path of an SQLite database."""
    if not (isinstance(path, str | os.PathLike) and Path(path).is_file()):
        return False
    with contextlib.suppress(OSError), Path(path).open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def read_log(path: str | os.PathLike[str]) -> Logged:
    """Read all that the log held at one moment."""
    path = Path(path)
    address = f"{path.resolve().as_uri()}?mode=ro"
    with (
        _named_in_errors(path, "read"),
        contextlib.closing(sqlite3.connect(address, uri=True, timeout=10)) as database,
    ):
        database.execute("BEGIN")
        _check_format(database, path)
        types = {"id": pl.String, "time": pl.Float64, "model": pl.String}
        requests, inputs, answers = [pl.DataFrame(schema=types)], [], []
        found = database.execute("SELECT * FROM predictions ORDER BY rowid")
        while rows := found.fetchmany(_ROWS_AT_ONCE):
            ids, times, models, records, answered = zip(*rows, strict=True)
            requests.append(pl.DataFrame([ids, times, models], types, orient="col"))
            inputs.append(_frame(_parsed(records)))
            answers.append(_frame(list(map(_flat, _parsed(answered)))))
        feedback = database.execute("SELECT target, id, label FROM feedback").fetchall()
    moments = (pl.col("time") * 1e6).cast(pl.Int64).cast(pl.Datetime("us"))
    every = pl.concat(requests).with_columns(moments)
    by_target: dict[str, dict[str, Any]] = {}
    for (target, id, _), label in zip(feedback, _parsed(row[2] for row in feedback), strict=True):
        by_target.setdefault(target, {})[id] = label
    labels = {name: _column(list(map(known.get, every["id"]))) for name, known in by_target.items()}
    return Logged(every, _stacked(inputs), _stacked(answers), pl.DataFrame(labels))


@contextlib.contextmanager
def _named_in_errors(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise LogError(f"Cannot {verb} the log {path}: {cause}.") from None


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise LogError(f"{path} is an SQLite database, but not a log from `tercet serve`.")
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise LogError(
            f"{path} is in log format {version}, and this Tercet knows formats up to "
            f"{FORMAT_VERSION}. Upgrade Tercet to open it."
        )


def _parsed(texts: Iterable[str]) -> Any:
    return json.loads(f"[{','.join(texts)}]")


def _flat(answer: dict[str, Any], ending: str = "") -> dict[str, Any]:
    if "targets" in answer:
        parts = [_flat(part, f"_{target}") for target, part in answer["targets"].items()]
        return {name: value for part in parts for name, value in part.items()}
    chances = answer.pop("probabilities", {})
    named = {f"probability{ending}_{label}": chance for label, chance in chances.items()}
    return {name + ending: value for name, value in answer.items()} | named


def _frame(records: list[dict[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys(name for layout in dict.fromkeys(map(tuple, records)) for name in layout)
    return pl.DataFrame({name: _column([row.get(name) for row in records]) for name in names})


def _column(cells: list[Any]) -> pl.Series:
    """Keep the cells' type if they share one, and else write them all as text."""
    types = set(map(type, cells)) - {type(None)}
    if types in ({int}, {bool}):
        with contextlib.suppress(OverflowError, TypeError):
            return pl.Series(cells, dtype=pl.Int64 if int in types else pl.Boolean)
    return series_of(cells)


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame()
