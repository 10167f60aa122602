"""Finished trials on disk, so that a run that was killed can go on from them."""

import contextlib
import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tercet.core.arrays import Matrix
from tercet.core.errors import ModelFileError
from tercet.core.model_file import load, save
from tercet.model.blend import Member


@dataclass(frozen=True, eq=False)
class Attempt:
    """A candidate's fits on the first folds, or on all."""

    name: str
    parameters: dict[str, Any]  # the best variant's, with the rounds for a fit on all rows
    members: tuple[Member, ...]
    scores: Matrix  # of the folds' held-out rows, end to end
    n_folds: int
    fit_seconds: float
    predict_seconds: float
    fit_work: float
    work: float
    importances: dict[str, float]


class Journal:
    """`key` stands for the data and the settings. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None = None, key: str = "") -> None:
        self._folder, self._key = folder, key

    def read(self, name: str) -> Attempt | None:
        with contextlib.suppress(ModelFileError):
            if self._folder is not None and isinstance(found := load(self._path(name)), Attempt):
                return found
        return None

    def write(self, attempt: Attempt) -> None:
        if self._folder is not None:
            self._folder.mkdir(parents=True, exist_ok=True)
            save(attempt, self._path(attempt.name))

    def within(self, key: str) -> "Journal":
        return Journal(self._folder, f"{self._key} {key}")

    def discard(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, name: str) -> Path:
        assert self._folder is not None
        return self._folder / hashlib.sha256(f"{self._key} {name}".encode()).hexdigest()[:24]
