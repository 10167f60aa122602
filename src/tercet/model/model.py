"""The model that `tercet train` makes: raw rows in, answers out."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ModelFileError, ParameterError, listing
from tercet.core.model_file import Sealed
from tercet.model.blend import Blend
from tercet.model.profile import Profile
from tercet.model.reference import Reference
from tercet.model.results import Score, Trial
from tercet.model.task import Bands, Decision, Task
from tercet.tables.frames import column_names, few_rows, is_frame, values_of
from tercet.tables.options import Spelling
from tercet.tables.records import RecordReader
from tercet.tables.schema import Schema, Values

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Head:
    """All that the model holds for one target."""

    task: Task
    blend: Blend
    decision: Decision
    bands: Bands | None
    metric: str
    trials: tuple[Trial, ...]
    scores: tuple[Score, ...] = ()  # on the test rows, that of `metric` first
    reference: Reference | None = None

    def __post_init__(self) -> None:
        n_classes = len(self.task.classes)
        if len(self.blend.bias) != (n_classes if n_classes > 2 else 1):
            raise ValueError("The blend does not fit the task.")

    def answers(self, expected: Matrix) -> Array:
        """Turn probabilities into labels, or a column of numbers into a vector."""
        if self.task.kind == "regression":
            return expected[:, 0]
        return self.task.classes[self.decision(self.task, expected)]

    def explained(self, values: Values, typical: Matrix) -> tuple[Matrix, Vector]:
        """Split the score of the number, the positive class or the predicted class, by column."""
        from tercet.model.explanation import explain

        outputs = np.zeros(len(values), np.int64)
        if len(self.blend.bias) > 1:
            outputs = self.decision(self.task, self.blend.expected(values))
        parts, base = explain(self.blend, values, typical, outputs)
        return (parts, base) if self.task.positive else (-parts, -base)


@dataclass(frozen=True)
class Roles:
    """The columns that said, in training, how the rows belong together, follow and count."""

    group: str | None = None
    time_column: str | None = None
    weight: str | None = None


@dataclass(eq=False, repr=False)
class Model:
    """A trained model. Its methods take a frame, a file's path, a record or a list of records.

    Columns are found by name, and read as they were in training. Other columns are passed over.
    """

    schema: Schema
    spelling: Spelling
    profile: Profile
    heads: tuple[Head, ...]
    command: str = ""  # the one that trains it again
    roles: Roles = field(default_factory=Roles)
    recipe: Sealed | None = None  # what an update needs
    previous: str | None = None  # the checksum of the model that an update replaced by this one

    def __post_init__(self) -> None:
        self.report: Any = None  # set by `train`, and no part of the model file
        widths = {m.encoding.n_inputs for head in self.heads for m in head.blend.members}
        widths |= {len(h.reference.importances) for h in self.heads if h.reference} - {0}
        if widths | {len(self.profile.has_gaps)} != {len(self.schema.columns)} or not self.heads:
            raise ValueError("The model's parts do not fit its columns.")

    @property
    def classes_(self) -> Array:
        """The labels, in the order of `predict_proba`'s columns."""
        if len(self.heads) > 1 or self.heads[0].task.kind == "regression":
            raise AttributeError("Only a model of one target with classes has classes_.")
        return self.heads[0].task.classes

    @cached_property
    def record_reader(self) -> RecordReader:
        return RecordReader(self.schema, self.spelling)

    @property
    def leaderboard(self) -> "pl.DataFrame":
        """The candidates, best first, with their cross-validated scores."""
        import polars as pl

        return pl.DataFrame(
            [
                {"target": head.task.target, "metric": head.metric, **vars(trial)}
                for head in self.heads
                for trial in head.trials
            ]
        )

    def predict(self, rows: Any) -> Array:
        """Return each row's label or number, with a column for each target if there are several."""
        values = self._values(rows)
        answers = [head.answers(head.blend.expected(values)) for head in self.heads]
        if len({answer.dtype.kind for answer in answers}) > 1:
            answers = [answer.astype(object) for answer in answers]
        return answers[0] if len(answers) == 1 else np.column_stack(answers)

    def predict_proba(self, rows: Any) -> Matrix:
        """Return each class's probability; for several targets, that of each positive class."""
        kinds = {head.task.kind for head in self.heads}
        if "regression" in kinds or (len(self.heads) > 1 and kinds != {"binary"}):
            raise ParameterError("predict_proba needs one target with classes, or binary targets.")
        values = self._values(rows)
        if len(self.heads) == 1:
            return self.heads[0].blend.expected(values)
        return np.column_stack([h.blend.expected(values)[:, h.task.positive] for h in self.heads])

    def predict_interval(self, rows: Any, target: str | None = None) -> Matrix:
        """Return the lower and upper end of each row's interval."""
        head = self._head(target)
        if head.bands is None:
            raise ParameterError("Only a regression model has intervals. Use predict_proba.")
        return head.bands(head.blend.expected(self._values(rows))[:, 0])

    def explain(self, rows: Any, target: str | None = None) -> tuple["pl.DataFrame", Vector]:
        """Return each column's contribution to each row's score, and the base that they add to.

        The score is the predicted number (its log under a Poisson objective), the log odds of the
        positive class, or the logit of the predicted class.
        """
        import polars as pl

        parts, base = self._head(target).explained(self._values(rows), self.profile.typical)
        return pl.DataFrame(parts, self.schema.names, orient="row"), base

    def __getstate__(self) -> dict[str, Any]:
        state = {name: part for name, part in vars(self).items() if name != "record_reader"}
        return state | {"report": None}  # the report holds rows of the table

    def __repr__(self) -> str:
        targets = "; ".join(f"{head.task.target!r}: {head.task}" for head in self.heads)
        return f"<tercet.Model of {targets}>"

    def _repr_html_(self) -> str | None:
        return None if self.report is None else self.report._repr_html_()

    def _head(self, target: str | None) -> Head:
        heads = {head.task.target: head for head in self.heads}
        if target not in heads and (target is not None or len(heads) > 1):
            raise ParameterError(f"target must be one of {listing(heads)}, got {target!r}.")
        return self.heads[0] if target is None else heads[target]

    def _values(self, rows: Any) -> Values:
        rows = [rows] if isinstance(rows, Mapping) else rows
        records = _few_records(rows) if is_frame(rows) else rows
        if isinstance(records, list | tuple):
            with contextlib.suppress(DataError):  # a table is allowed strays, which it counts
                return self.record_reader.values(records)
        from tercet.tables.reading import TableWarning, load_matching

        if isinstance(rows, list | tuple | np.ndarray):
            rows = _frame_of_records(rows)
        table = load_matching(rows, self.schema, self.spelling)
        if table.notes:
            warnings.warn(f"{table.name}: {' '.join(table.notes)}", TableWarning, stacklevel=3)
        return values_of(table.frame, self.schema)


def as_trained_model(loaded: object, source: object) -> Model:
    if type(loaded).__name__ == "Exploration":
        raise ModelFileError(f"{source} is from `tercet explore`, and only predict can use it.")
    if not isinstance(loaded, Model):
        raise ModelFileError(
            f"{source} holds a {type(loaded).__name__}, and the commands take only a model from "
            "`tercet train` or `tercet stream`. Use it in Python: tercet.load(path).predict(X)."
        )
    return loaded


def _few_records(frame: Any) -> list[dict[str, Any]] | None:
    if (cells := few_rows(frame)) is None:
        return None
    names = column_names(frame)
    return [dict(zip(names, row, strict=True)) for row in cells]


def _frame_of_records(records: Sequence[Any] | Array) -> "pl.DataFrame":
    import polars as pl

    if not all(isinstance(record, Mapping) for record in records):
        raise DataError(
            "The model finds columns by name, so give it a frame, a path, or a list of dicts."
        )
    return pl.DataFrame(list(records), infer_schema_length=None, strict=False)
