"""A loaded model that is ready to answer, and the watch on its file."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from tercet.core.arrays import Array, Vector
from tercet.core.errors import ModelFileError
from tercet.core.model_file import load_with_checksum
from tercet.core.pool import thread_count
from tercet.deploy.outputs import head_arrays, parts_of
from tercet.deploy.samples import made_up_rows
from tercet.deploy.server import logger
from tercet.model.model import Head, Model, as_trained_model
from tercet.tables.schema import Column, Values, moment_of

_POLL_SECONDS = 0.25
# Representations choose their kernels by the number of rows, at 8, 16, 48 and 64.
_WARMING_SIZES = (1, 12, 130)


class Served:
    """One version of the model. A request keeps to one from start to end."""

    def __init__(self, model: Model, checksum: str) -> None:
        self.model, self.checksum, self.version = model, checksum, checksum[:12]
        # An update needs the columns that group, order and weigh the rows.
        self._other_fields = set(filter(None, astuple(model.roles))) - {*model.schema.names}
        self._warm()

    def arrays(self, values: Values) -> list[list[Array]]:
        return [head_arrays(head, values) for head in self.model.heads]

    def answers(self, arrays: list[list[Array]]) -> list[dict[str, Any]]:
        """Return each row's answer as /predict gives it."""
        heads = self.model.heads
        by_head = list(map(_answers, heads, arrays))
        if len(heads) == 1:
            return by_head[0]
        targets = [head.task.target for head in heads]
        rows = zip(*by_head, strict=True)
        return [{"targets": dict(zip(targets, row, strict=True))} for row in rows]

    def logged_fields(self, record: Mapping[str, Any], cells: Sequence[Any]) -> dict[str, Any]:
        """Return only the fields that the model, or an update of it, reads."""
        fields = dict(zip(self.model.schema.names, cells, strict=True))
        return fields | {name: record[name] for name in self._other_fields if name in record}

    def example(self) -> dict[str, Any]:
        """Return a made-up record of typical values."""
        pairs = zip(self.model.schema.columns, self.model.profile.typical.T, strict=True)
        return {column.name: _middle_cell(column, numbers) for column, numbers in pairs}

    def _warm(self) -> None:
        """Compile, import and index all that a request could need."""
        schema, reader = self.model.schema, self.model.record_reader
        thread_count()
        odd = {"number": "1.5", "date": "2024-01-31", "category": "?", "text": "some words"}
        odd_row = reader.values_of_rows([[odd[column.kind] for column in schema.columns]])
        rows = made_up_rows(schema, self.model.profile.typical, max(_WARMING_SIZES))
        for values in (odd_row, *(Values(schema, rows[:size]) for size in _WARMING_SIZES)):
            self.arrays(values)


def _answers(head: Head, arrays: list[Array]) -> list[dict[str, Any]]:
    parts = [array.tolist() for array in arrays]
    if labels := head.task.labels:
        parts[1] = [dict(zip(labels, chances, strict=True)) for chances in parts[1]]
    names = parts_of(head)
    return [dict(zip(names, row, strict=True)) for row in zip(*parts, strict=True)]


def _middle_cell(column: Column, numbers: Vector) -> Any:
    if not (known := sorted(filter(math.isfinite, numbers.tolist()))):
        return None
    number = known[len(known) // 2]
    if column.kind == "category":
        return column.levels[int(number)] if number >= 0 else None
    if column.kind == "date":
        moment = moment_of(round(number))
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    return int(number) if number % 1 == 0 and abs(number) < 2**53 else float(f"{number:.6g}")


class ModelWatch:
    """Keeps `current` at the latest sound model that the file has held.

    A new one is loaded and warmed on a thread of its own, while the old one goes on answering.
    """

    def __init__(self, path: Path, on_attempt: Callable[[Served | None], None]) -> None:
        self._path, self._on_attempt = path, on_attempt
        self._loaded_state = self._state()
        self.current = self._load()
        self._stopped = threading.Event()

    def __enter__(self) -> "ModelWatch":
        threading.Thread(target=self._watch, name="tercet-reload", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def _state(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _load(self) -> Served:
        loaded, checksum = load_with_checksum(self._path)
        return Served(as_trained_model(loaded, self._path), checksum)

    def _watch(self) -> None:
        seen = self._loaded_state
        while not self._stopped.wait(_POLL_SECONDS):
            seen, before = self._state(), seen
            if seen == before != self._loaded_state:  # a file that is still changing must wait
                self._loaded_state = seen
                self._reload()

    def _reload(self) -> None:
        try:
            self.current = self._load()
        except Exception as error:  # whatever is wrong with the new model, the old one is sound
            cause = str(error) if isinstance(error, ModelFileError) else f"{error!r}."
            logger.warning("%s Version %s is still being served.", cause, self.current.version)
            self._on_attempt(None)
        else:
            logger.info("Now serving version %s.", self.current.version)
            self._on_attempt(self.current)
