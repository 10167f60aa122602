"""Making a challenger from new rows, and deciding if it is better."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tercet.core.errors import DataError, ModelFileError, ParameterError, listing
from tercet.deploy.sources import Rows
from tercet.model.model import Model
from tercet.model.results import figure
from tercet.tables.features import Target
from tercet.tables.frames import values_of
from tercet.tables.splits import Splitter
from tercet.workflow.challenge import Challenge, Comparison, compare, recent_split
from tercet.workflow.findings import Finding
from tercet.workflow.labelled import targets_of
from tercet.workflow.online import continued
from tercet.workflow.recipe import TableRecipe
from tercet.workflow.refitting import refitted
from tercet.workflow.repeats import repeated_rows
from tercet.workflow.row_roles import ROW_ORDER
from tercet.workflow.scoring import Predictions, blocks_of, metric_named


def table_recipe(model: Model, has_history: bool) -> TableRecipe | None:
    """Return the recipe to fit again, or None for a model that goes on from where it is."""
    if model.recipe is None:
        raise ModelFileError("This model holds no recipe, so it cannot be updated. Train it again.")
    if not isinstance(recipe := model.recipe.opened(), TableRecipe):
        return None
    if not has_history:
        raise ParameterError(
            f"This model is not incremental: fitted on the new rows alone, it would forget the "
            f"{model.profile.n_rows:,} that it knows. Pass those with --history FILE."
        )
    return recipe


def challenge_of(
    model: Model,
    recipe: TableRecipe | None,
    history: Sequence[Rows],
    new: Rows,
    findings: list[Finding],
) -> Challenge:
    frames = [_labelled(model, rows) for rows in (*history, new)]
    if any(frame.schema != frames[0].schema for frame in frames):
        raise DataError(f"{model.roles.time_column!r} must be dates in every table, or numbers.")
    if recipe is None:
        return _continued(model, frames[:-1], frames[-1])
    return refitted(model, recipe, pl.concat(frames), sum(map(len, frames[:-1])), findings)


def verdict_of(comparisons: Sequence[Comparison]) -> tuple[bool, str]:
    """Say if the challenger is surely better at some target and surely worse at none, and why."""
    if doubts := [each.doubt for each in comparisons if each.doubt]:
        return False, " ".join(doubts)
    if names := [each.target for each in comparisons if each.gain.high < 0]:
        where = f" at {listing(names)}" if len(comparisons) > 1 else ""
        return False, f"The challenger is worse{where}."
    if any(each.gain.low > 0 for each in comparisons):
        return True, "The challenger is better."
    if any(each.gain.value > 0 for each in comparisons):
        return False, "The challenger is ahead, but by no more than chance could explain."
    return False, "The challenger is no better."


def comparison_text(found: Comparison) -> str:
    gain, title = found.gain, metric_named(found.gain.metric).title
    return (
        f"On {found.n_rows:,} recent rows that neither model had learned from, the {title} of "
        f"{found.target!r} is {figure(found.challenger)} for the challenger and "
        f"{figure(found.current)} for the current model. The gain is {gain}."
    )


def _labelled(model: Model, rows: Rows) -> pl.DataFrame:
    """Return the inputs, the targets and each column with a role, in one order for any source."""
    roles, frame = model.roles, rows.frame
    names = [*model.schema.names, *(head.task.target for head in model.heads)]
    names += filter(None, (roles.group, roles.weight))
    clock = roles.time_column
    if clock and (clock != ROW_ORDER or clock in model.spelling.columns):
        names.append(clock)
        if clock not in frame.columns and rows.has(clock):
            frame = frame.with_columns(rows.times(clock).alias(clock))
    if missing := [name for name in names if name not in frame.columns]:
        hint = " Labels reach a log by POST /feedback." * (rows.requests is not None)
        raise DataError(f"{rows.name} lacks {listing(missing)}, which an update needs.{hint}")
    return frame[:, list(dict.fromkeys(names))]


def _continued(model: Model, history: list[pl.DataFrame], frame: pl.DataFrame) -> Challenge:
    (head,) = model.heads
    frame = frame.drop_nulls(head.task.target)
    if history:
        old, new = (each.hash_rows().to_numpy() for each in (pl.concat(history), frame))
        frame = frame.filter(~repeated_rows(old, new))
    y = targets_of(frame[head.task.target], head.task)
    earlier, held = (frame[rows] for rows in recent_split(Splitter(y, 0)))
    challenger = continued(model, earlier)
    (rival,) = challenger.heads
    y = targets_of(held[head.task.target], rival.task)
    is_known = y >= (0 if rival.task.labels else -np.inf)
    if not is_known.any():
        raise DataError("The latest rows are all of classes that neither model knows.")
    tested, target = held.filter(is_known), Target(y, len(rival.task.classes))[is_known]
    expected, own = (
        each.heads[0].blend.expected(values_of(tested, each.schema)) for each in (model, challenger)
    )
    answers = Predictions.of(rival.task, target, own, rival.decision)
    in_order = Splitter(target.y, 0, times=np.arange(float(len(tested))))
    comparison = compare(head, expected, answers, blocks_of(len(tested), in_order))
    return Challenge(continued(model, frame), [comparison])
