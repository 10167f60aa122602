"""The model of a run's studies, with all that monitoring it and fitting it again will need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tercet.core.arrays import Vector
from tercet.core.model_file import Sealed
from tercet.model.model import Head, Model, Roles
from tercet.model.profile import Profile
from tercet.tables.options import Spelling
from tercet.workflow.candidates import Candidate
from tercet.workflow.examples import Examples
from tercet.workflow.reference import reference_of
from tercet.workflow.repeats import example_hashes
from tercet.workflow.settings import Settings
from tercet.workflow.study import Study


@dataclass(frozen=True, eq=False)
class TableRecipe:
    """How a model was made. `settings.ignore` has every column that was left out."""

    settings: Settings
    winners: tuple[tuple[Candidate, ...], ...]  # of each target; their weights are in its blend
    digest: int  # the sum of the learned rows' hashes, from which no row can be told


def model_of(
    studies: Sequence[Study],
    every: Sequence[Examples],
    spelling: Spelling,
    importances: Sequence[Sequence[float] | Vector] = (),
) -> Model:
    """Join the studies of each target's examples. `importances` stand in for their diagnoses'."""
    values, goal = every[0].values, studies[0].goal
    roles = Roles(goal.settings.group, goal.settings.time_column, goal.settings.weight)
    used = {*values.schema.names, *(each.task.target for each in every), *vars(roles).values()}
    left_out = [name for name in spelling.columns if name not in used]
    # The task has the positive class, and a file of costs may be gone by the time of an update.
    settings = replace(goal.settings, ignore=left_out, positive=None, costs=goal.costs)
    digest = int(example_hashes(values, [each.target.y for each in every]).sum())
    recipe = Sealed.of(TableRecipe(settings, tuple(each.winners for each in studies), digest))
    heads = tuple(map(_with_reference, studies, importances or map(_importances, studies)))
    return Model(values.schema, spelling, Profile.of(values), heads, roles=roles, recipe=recipe)


def _importances(study: Study) -> list[float]:
    # A small test cannot show that a column is idle, so each has the benefit of its error.
    gains = {each.column: max(each.rise, 0) + each.error for each in study.importances}
    return [gains.get(name, 0.0) for name in study.held_out.names]


def _with_reference(study: Study, importances: Sequence[float] | Vector) -> Head:
    n_scored = None if study.verdict is None else study.verdict.n_rows
    crossed, values = study.recipe.out_of_fold, study.held_out.values
    reference = reference_of(study.head, crossed, importances, n_scored, values)
    return replace(study.head, reference=reference)
