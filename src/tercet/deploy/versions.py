"""Replacing a model file, so that the model before it is never lost.

Each replaced model is first copied into a folder beside the file, under its checksum. An updated
model names the one before it, so there is no index that a crash could leave out of step.
"""

import glob
import hashlib
import re
import shutil
from dataclasses import replace
from pathlib import Path

from tercet.core.errors import ModelFileError
from tercet.core.files import remove_leftovers, replacing
from tercet.core.model_file import load_with_checksum, save
from tercet.model.model import Model, as_trained_model

KEPT_FOLDER = "kept-models"


def promote(challenger: Model, path: Path, checksum: str) -> tuple[Model, Path]:
    """Replace the model of this checksum. Return the saved challenger, and the old one's copy."""
    if load_with_checksum(path)[1] != checksum:
        raise ModelFileError(f"{path} was replaced during this update. It is left as it now is.")
    kept, promoted = _keep(path, checksum), replace(challenger, previous=checksum)
    remove_leftovers(path)
    save(promoted, path)
    return promoted, kept


def roll_back(path: Path, to: Path | None) -> tuple[Path, Path | None]:
    """Put back the model before this one. Return its copy, and that of the one it displaced."""
    try:
        loaded, checksum = load_with_checksum(path)
    except ModelFileError as error:
        if to is None:
            raise ModelFileError(f"{error} {_choices(path)}".strip()) from None
        loaded, checksum = None, ""
    if to is None:
        previous = as_trained_model(loaded, path).previous
        if previous is None:
            raise ModelFileError(f"{path} did not come from an update. {_choices(path)}".strip())
        if not (to := _kept_path(path, previous)).is_file():
            raise ModelFileError(f"The model before {path} was kept as {to}, which is gone.")
    as_trained_model(load_with_checksum(to)[0], to)
    kept = None
    if path.is_file():
        kept = _keep(path, checksum or hashlib.sha256(path.read_bytes()).hexdigest())
    _copy(to, path)
    return to, kept


def _keep(path: Path, checksum: str) -> Path:
    kept = _kept_path(path, checksum)
    kept.parent.mkdir(exist_ok=True)
    _copy(path, kept)
    return kept


def _kept_path(path: Path, checksum: str) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", str(checksum)):
        raise ModelFileError(f"{path} is damaged: it names no model before it.")
    folder, ending = _kept_folder(path), f"-{checksum[:12]}.tercet"
    # The model file may have had another name then.
    own = folder / f"{path.stem}{ending}"
    return next(folder.glob(f"*{ending}"), own)


def _kept_folder(path: Path) -> Path:
    return (path.resolve() if path.is_symlink() else path).parent / KEPT_FOLDER


def _copy(source: Path, path: Path) -> None:
    remove_leftovers(path)
    with replacing(path) as partial:
        shutil.copy(source, partial)  # with its permissions


def _choices(path: Path) -> str:
    kept = _kept_folder(path).glob(f"{glob.escape(path.stem)}-{'?' * 12}.tercet")
    latest = max(kept, key=lambda each: each.stat().st_mtime, default=None)
    return "" if latest is None else f"To take the model that was kept last, pass --to {latest}."
