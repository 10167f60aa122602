"""What a table's columns are, and the table as one matrix of numbers."""

import datetime
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, expect_array, expect_within
from tercet.core.errors import DataError
from tercet.tables.text import HASH_BITS, NO_DOCUMENTS, Documents, term_numbers

Kind = Literal["number", "category", "date", "text"]

UNSEEN = -1.0
_EPOCH = datetime.datetime(1970, 1, 1)


def moment_of(seconds: float) -> datetime.datetime:
    """Return the date that `Values` holds as this number."""
    return _EPOCH + datetime.timedelta(seconds=seconds)


def level_name(value: Any) -> str | None:
    """Spell a category so that 7, 7.0 and "7" are one level. Return None for a missing value."""
    if isinstance(value, str) or value is None:
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return str(value)


@dataclass(frozen=True)
class Column:
    """One input of a model. A category lists its levels in training, and text its terms' hashes."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    vocabulary: Indices | None = field(default=None, compare=False, repr=False)
    embedder: Callable[[list[str]], Array] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind) or not isinstance(self.name, str):
            raise ValueError(f"{self.name!r} is not a column of a known kind.")
        if self.vocabulary is not None:
            expect_array("vocabulary", self.vocabulary, np.int64, None)
            expect_within("vocabulary", self.vocabulary, 0, 2**HASH_BITS)

    @cached_property
    def term_numbers(self) -> Array:
        return term_numbers(np.zeros(0, np.int64) if self.vocabulary is None else self.vocabulary)

    @property
    def n_terms(self) -> int:
        return 0 if self.vocabulary is None else len(self.vocabulary)

    @cached_property
    def _codes(self) -> dict[str | None, float]:
        return {None: math.nan, **{level: float(code) for code, level in enumerate(self.levels)}}

    def number_for(self, value: Any) -> float:
        """Return a typed cell as `Values` holds it."""
        if self.kind == "category":
            return self._codes.get(level_name(value), UNSEEN)
        if value is None or self.kind == "text":
            return math.nan
        if self.kind == "date" and isinstance(value, datetime.date):
            if not isinstance(value, datetime.datetime):
                value = datetime.datetime.combine(value, datetime.time())
            return float((value.replace(tzinfo=None) - _EPOCH).total_seconds())
        try:
            if self.kind == "number":
                return float(value)
        except (TypeError, ValueError):
            pass
        if level_name(value) is None:
            return math.nan
        raise DataError(f"Column {self.name!r} held a {self.kind} in training, but has {value!r}.")


@dataclass(frozen=True)
class NumberedColumns(Sequence[Column]):
    """An array's columns, made on demand: naming 100,000 takes longer than a sparse fit on them."""

    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: Any) -> Any:
        found = range(self.length)[at]
        return Column(f"x{found}", "number") if isinstance(found, int) else [self[i] for i in found]


@dataclass(frozen=True)
class Schema:
    """The columns that a model reads, in the order of its matrix."""

    columns: Sequence[Column]

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def is_numeric(self) -> bool:
        columns = () if isinstance(self.columns, NumberedColumns) else self.columns
        return all(column.kind == "number" for column in columns)

    @classmethod
    def of_numbers(cls, n_columns: int) -> Self:
        return cls(NumberedColumns(n_columns))

    @classmethod
    def merged(cls, parts: Sequence["Schema"]) -> "Schema":
        """Join the schemas of a table's shards: a category gets the levels of them all."""
        if all(part == parts[0] for part in parts):
            return parts[0]
        if any(part.names != parts[0].names for part in parts):
            raise DataError("The parts of the table have different columns.")
        columns = []
        for versions in zip(*(part.columns for part in parts), strict=True):
            # A shard in which a column is all missing takes it for numbers.
            kind: Kind = next((each.kind for each in versions if each.kind != "number"), "number")
            levels = sorted({level for each in versions for level in each.levels})
            columns.append(Column(versions[0].name, kind, tuple(levels)))
        return cls(tuple(columns))


@dataclass(frozen=True, eq=False)
class Values:
    """A table as numbers. NaN is a missing value in every kind of column.

    A category is its level's position, or UNSEEN. A date is seconds since 1970 on its own clock.
    A text is its position among `documents`.
    """

    schema: Schema
    matrix: Matrix
    documents: Documents = NO_DOCUMENTS

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: Indices | Mask | slice) -> "Values":
        picked: Array = self.matrix[rows]
        return Values(self.schema, picked, self.documents)

    def select(self, columns: list[int]) -> "Values":
        schema = Schema(tuple(self.schema.columns[at] for at in columns))
        return Values(schema, self.matrix[:, columns], self.documents)
