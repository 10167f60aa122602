"""Learning from batches of rows, and the `Model` that stands for what has been learned."""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from tercet.core.arrays import Matrix, Vector, expect_array, expect_within, kernel_array
from tercet.core.errors import DataError, ModelFileError, ParameterError
from tercet.core.model_file import Sealed
from tercet.learners.online.committee import FAMILIES, Committee
from tercet.learners.online.judging import BASELINE, FIRST_FAMILY
from tercet.model.blend import Blend
from tercet.model.model import Head, Model
from tercet.model.profile import Profile
from tercet.model.results import Trial
from tercet.model.task import Decision, Task
from tercet.objectives.links import invert_link
from tercet.tables.features import Target
from tercet.tables.frames import values_of
from tercet.tables.levels import with_new_levels
from tercet.tables.matching import loosely
from tercet.tables.notes import merged, tally
from tercet.tables.options import Spelling
from tercet.tables.schema import UNSEEN, Schema
from tercet.workflow.goal import bands_of
from tercet.workflow.online.classes import positions_of
from tercet.workflow.online.design import Design, SparseColumns
from tercet.workflow.online.opening import AWAITED, Choices
from tercet.workflow.reference import reference_of
from tercet.workflow.scoring import Predictions, metric_named, scores_of

MOST_LEVELS = 10_000
_LATEST_ROWS, _LATEST_CELLS = 5000, 500_000
_LEAST_PROFILED_ROWS = 1000
_SMALL_BATCH = 256
_COVERAGE = 0.9


@dataclass(eq=False)
class StreamRecipe:
    """What a model needs to go on learning. Of the latest rows it has only labels and answers."""

    committee: Committee
    sparse: SparseColumns
    positive: str | None = None  # the class of interest, if the user has named one
    latest_y: Vector = field(default_factory=lambda: np.zeros(0))
    latest_expected: Matrix = field(default_factory=lambda: np.zeros((0, 1)))
    # Of the source that was read last: how many rows, and the digests of the first and the last.
    bookmark: tuple[int, str, str] = (0, "", "")

    def __post_init__(self) -> None:
        expect_array("latest_y", self.latest_y, np.float64, None)
        expect_array("latest_expected", self.latest_expected, np.float64, len(self.latest_y), None)
        if self.latest_expected.shape[1] > max(1, len(self.committee.counts)):
            raise ValueError("The latest answers do not fit the classes.")
        if n_classes := len(self.committee.counts):
            expect_within("latest_y", self.latest_y, 0, n_classes)
        if not all(self.committee.families.values()):
            raise ValueError("Each family needs a learner.")


class Session:
    """`is_whole` is false while a batch is only partly learned."""

    def __init__(
        self,
        schema: Schema,
        spelling: Spelling,
        task: Task,
        recipe: StreamRecipe,
        old: Model | None,
    ) -> None:
        self.schema, self.spelling, self.task, self.recipe = schema, spelling, task, recipe
        self.committee, self.is_whole, self.notes = recipe.committee, True, list[str]()
        self._old, self._design = old, Design(schema, recipe.sparse)
        self._latest_rows = deque[pl.DataFrame]()
        if len(self._design.is_coded) != len(self.committee.is_coded):
            raise ModelFileError("The model's learners do not fit its columns.")

    @classmethod
    def new(cls, schema: Schema, spelling: Spelling, task: Task, choices: Choices) -> Self:
        models, adapts = choices.models, choices.adapt is not False
        positive = None if choices.positive is None else str(choices.positive)
        sparse = SparseColumns.new(schema)
        is_coded = Design(schema, sparse).is_coded
        can_split = task.kind != "regression" and len(is_coded) > 0
        if not can_split and set(models) - {"linear"}:
            cause = "the target is a number" if task.kind == "regression" else "all is free text"
            raise ParameterError(f"--models can only be linear here, because {cause}.")
        names = [name for name in FAMILIES if name in (models or FAMILIES[: 1 + can_split])]
        committee = Committee.new(names, is_coded, len(task.classes), adapts)
        return cls(schema, spelling, task, StreamRecipe(committee, sparse, positive), None)

    @classmethod
    def of(cls, model: Model) -> Self:
        recipe = model.recipe and model.recipe.opened()
        if not isinstance(recipe, StreamRecipe):
            raise ModelFileError(
                "Only a model from `tercet stream` can go on learning. For one from "
                "`tercet train`, use `tercet update`."
            )
        if len(model.heads[0].task.classes) != len(recipe.committee.counts):
            raise ModelFileError("The model's learners do not fit its classes.")
        if len(recipe.sparse.places) != len(model.schema.columns):
            raise ModelFileError("The model's learners do not fit its columns.")
        return cls(model.schema, model.spelling, model.heads[0].task, recipe, model)

    @property
    def obstacle(self) -> str | None:
        """Say why there can be no model yet."""
        if AWAITED in self.task.labels:
            return f"The target {self.task.target!r} has only one value, {self.task.labels[0]!r}"
        return "There are fewer than 2 labelled rows" if self.committee.n_rows < 2 else None

    def learn(self, frame: pl.DataFrame) -> None:
        """Test on typed rows and then learn them, one after another."""
        if n_unlabelled := frame[self.task.target].null_count():
            frame = frame.filter(frame[self.task.target].is_not_null())
            form = "Left out {count} with no value for the target."
            self.notes = merged([*self.notes, tally(n_unlabelled, "row", form)])
        if frame.is_empty():
            return
        cells, task, first_rows = frame[self.task.target], self.task, list[int]()
        if task.kind == "regression":
            y = kernel_array(cells.cast(pl.Float64).to_numpy())
            if not (np.abs(y) < 1e140).all():
                raise DataError(f"The target {task.target!r} has a number too large to square.")
        else:
            y, task, first_rows = positions_of(cells, task)
        frame = self._as_first_spelt(frame)
        values = with_new_levels(values_of(frame, self.schema), frame, MOST_LEVELS)
        self.is_whole = False
        self._note_growth(values.schema, task)
        self.schema, self.task = values.schema, task
        inputs = self._design.inputs(values, "linear" in self.committee.families)
        for at, (start, stop) in enumerate(pairwise([0, *first_rows, len(y)])):
            if at:
                self.committee.add_class()
            scores = self.committee.learn(inputs.between(start, stop), y[start:stop])
            self._remember_answers(y[start:stop], scores)
        self._remember_rows(frame)
        self.is_whole = True

    def model(self, command: str = "") -> Model:
        if self.obstacle:
            raise DataError(f"{self.obstacle}, so there is nothing to learn.")
        committee, recipe, task, old = self.committee, self.recipe, self._with_positive(), self._old
        weights, bias = np.split(committee.mixing[0].copy(), [len(committee.families)])
        members = tuple(
            self._design.member(name, learner, float(weight), committee.link, self.schema)
            for (name, learner), weight in zip(committee.leaders.items(), weights, strict=True)
        )
        target = Target(recipe.latest_y, len(task.classes))
        latest = Predictions.of(task, target, recipe.latest_expected, Decision())
        metric, n_latest = "log_loss" if task.labels else "rmse", len(latest.y)
        stretches = np.arange(n_latest) * min(20, n_latest) // n_latest
        scores = scores_of(latest, metric_named(metric), stretches)
        bands = None if task.labels else bands_of(latest, _COVERAGE)
        blend = Blend(committee.link, bias, members)
        head = Head(task, blend, Decision(), bands, metric, self._trials(blend), scores)
        head = replace(head, reference=reference_of(head, latest))
        if old is not None and sum(map(len, self._latest_rows)) < _LEAST_PROFILED_ROWS:
            profile = old.profile
        else:
            rows = pl.concat(self._latest_rows, how="vertical_relaxed")[-_LATEST_ROWS:]
            profile = Profile.of(values_of(rows, self.schema))
        command = old.command if old else command
        return Model(
            self.schema, self.spelling, profile, (head,), command, recipe=Sealed.of(recipe)
        )

    def _as_first_spelt(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Take LYON for the Lyon that came before it, as `predict` would. A is not a."""
        for column in (column for column in self.schema.columns if column.kind == "category"):
            distinct = frame[column.name].drop_nulls().unique(maintain_order=True).to_list()
            if all(column.number_for(cell) != UNSEEN for cell in distinct):
                continue
            spellings = (*column.levels, *map(str, distinct))
            first = {loosely(spelling): spelling for spelling in reversed(spellings)}
            changes = {
                cell: usual
                for cell in set(map(str, distinct)).difference(column.levels)
                if len(cell) > 1 and (usual := first[loosely(cell)]) != cell
            }
            if changes:
                cells = frame[column.name]
                frame = pl.DataFrame(frame.to_dict() | {column.name: cells.replace(changes)})
                form = "In {name!r}, read {count} as first spelt ({cell!r} as {usual!r})."
                count, (cell, usual) = int(cells.is_in(list(changes)).sum()), min(changes.items())
                note = tally(count, "cell", form, name=column.name, cell=cell, usual=usual)
                self.notes = merged([*self.notes, note])
        return frame

    def _trials(self, blend: Blend) -> tuple[Trial, ...]:
        """Rank the families and the baseline by their loss over the whole stream."""
        losses = self.committee.totals[:, 0] / (self.committee.n_rows - 1)
        losses = (losses if self.task.labels else np.sqrt(losses)).tolist()
        whole = sum(member.weight for member in blend.members) or math.inf
        trials = [Trial("baseline", losses[BASELINE], 0.0, len(blend.bias), 0.0, 0.0, 0)]
        for member, loss in zip(blend.members, losses[FIRST_FAMILY:], strict=True):
            size = member.representation.n_parameters
            trials.append(
                Trial(member.name, loss, member.weight / whole, size, math.nan, math.nan, 0)
            )
        return tuple(sorted(trials, key=lambda trial: trial.score))

    def _with_positive(self) -> Task:
        task, label = self.task, self.recipe.positive
        if task.kind != "binary":
            return replace(task, positive=1)
        if label is None:
            return replace(task, positive=int(self.committee.counts[1] <= self.committee.counts[0]))
        return replace(task, positive=task.position_of(label) or 0)

    def _note_growth(self, schema: Schema, task: Task) -> None:
        known = [label for label in self.task.labels if label != AWAITED]
        if new := [label for label in task.labels[len(known) :] if label != AWAITED]:
            form = "Added {count} that the first rows lacked, the first being {label!r}."
            note = tally(len(new), ("class", "classes"), form, label=new[0])
            self.notes = merged([*self.notes, note])
        for old, column in zip(self.schema.columns, schema.columns, strict=True):
            if len(old.levels) < len(column.levels) == MOST_LEVELS:
                self.notes.append(
                    f"{column.name!r} has {MOST_LEVELS:,} categories. Later ones count as one."
                )

    def _remember_answers(self, y: Vector, scores: Matrix) -> None:
        recipe, is_first = self.recipe, int(self.committee.n_rows == len(y))
        kept = min(_LATEST_ROWS, _LATEST_CELLS // scores.shape[1])
        expected = invert_link(self.committee.link, scores[is_first:][-kept:])
        earlier = recipe.latest_expected
        if earlier.shape[1] < expected.shape[1]:
            earlier = np.pad(earlier, ((0, 0), (0, expected.shape[1] - earlier.shape[1])))
        recipe.latest_y = np.append(recipe.latest_y, y[is_first:][-kept:])[-kept:]
        recipe.latest_expected = np.concatenate([earlier, expected])[-kept:]

    def _remember_rows(self, frame: pl.DataFrame) -> None:
        latest, frame = self._latest_rows, frame[-_LATEST_ROWS:]
        if latest and len(latest[-1]) < _SMALL_BATCH:
            frame = pl.concat([latest.pop(), frame], how="vertical_relaxed", rechunk=True)
        latest.append(frame)
        while sum(map(len, latest)) - len(latest[0]) >= _LATEST_ROWS:
            latest.popleft()


def continued(model: Model, rows: pl.DataFrame) -> Model:
    """Return a new model that has also learned these typed rows, in order."""
    session = Session.of(model)
    session.learn(rows)
    return session.model()
