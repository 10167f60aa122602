"""Going on where a model stopped, if it is given the same source again."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from tercet.core.errors import DataError, counted
from tercet.tables.reading import Batch, Reader
from tercet.workflow.online.opening import AWAITED
from tercet.workflow.online.session import Session

Bookmark = tuple[int, str, str]


def unlearned(
    session: Session, reader: Reader, batches: Iterable[Batch], skip: int | None
) -> Iterator[tuple[pl.DataFrame, Bookmark]]:
    """Yield the typed rows that are new to the model, and the bookmark to keep after each batch."""
    schema, target = session.schema, session.task.column
    target = replace(target, levels=tuple(level for level in target.levels if level != AWAITED))
    (n_known, known_first, known_last), n_read, first = session.recipe.bookmark, 0, ""
    for batch in batches:
        table = reader.matched(batch, schema, session.spelling, [target])
        if target.name not in table.frame.columns:
            raise DataError(f"{reader.name} lacks the target, {target.name!r}.")
        if not len(rows := table.original):
            continue
        first = first or _digest(rows, 0)
        is_same = skip is None and first == known_first
        start, n_read = max((n_known if is_same else skip or 0) - n_read, 0), n_read + len(rows)
        if is_same and 0 < start <= len(rows):
            if _digest(rows, start - 1) != known_last:
                raise _another_source(reader.name, f"differs in row {n_known:,}")
            reader.notes.append(f"Passed over {counted(n_known, 'row')} learned before.")
        if start < len(rows):
            yield table.frame[start:], (n_read, first, _digest(rows, -1))
    if skip is None and first == known_first and 0 < n_read < n_known:
        raise _another_source(reader.name, f"has {n_read:,} rows where that had {n_known:,}")


def _digest(rows: pl.DataFrame, at: int) -> str:
    return hashlib.sha256(repr(rows.row(at)).encode()).hexdigest()[:16]


def _another_source(name: str, difference: str) -> DataError:
    return DataError(
        f"{name} begins like the source that the model last read, but {difference}. Say how many "
        "of its rows to pass over, such as --skip 0."
    )
