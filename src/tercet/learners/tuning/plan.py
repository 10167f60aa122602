"""Sorting the candidates of a search by the work that they can share."""

import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from tercet.core.errors import ParameterError, suggestion
from tercet.learners.refitting import is_ours
from tercet.learners.tuning.sharing import boosting, linear, neighbors, trees
from tercet.learners.tuning.sharing.base import Sharing, grouped, stand_in

Settings = Mapping[str, Any]

_SHARINGS = {
    name: sharing
    for names, sharing in [
        ("Ridge Lasso ElasticNet", linear.BY_ALPHA),
        ("LogisticRegression LinearSVC", linear.BY_C),
        ("KNeighborsClassifier KNeighborsRegressor", neighbors.NEIGHBORS),
        ("DecisionTreeClassifier DecisionTreeRegressor", trees.TREE),
        ("RandomForestClassifier RandomForestRegressor", trees.FOREST),
        ("ExtraTreesClassifier ExtraTreesRegressor", trees.FOREST),
        ("BoostedTreesClassifier BoostedTreesRegressor", boosting.BOOSTER),
    ]
    for name in names.split()
}


class Candidate(NamedTuple):
    """An unfitted `learner`, after a pipeline's earlier steps if those are fitted apart from it."""

    position: int
    learner: Any
    steps: Any = None
    step_prefix: str = ""  # what the names of the learner's parameters begin with
    is_pairwise: bool = False
    is_ours: bool = False
    sharing: Sharing | None = None


# The candidates of a group share a fit. The groups of a batch share their rows, and any steps.
Group = list[Candidate]
Batch = list[Group]


def batches_of(estimator: Any, settings: Sequence[Settings], may_share: bool) -> list[Batch]:
    template = clone(estimator)
    # Copying by `clone` would take longer than a shared fit.
    flat = template.get_params(deep=False).keys() if _sharing_of(template) else set()
    wholes = (
        stand_in(template, **own) if flat and own.keys() <= flat else configured(template, own)
        for own in settings
    )
    candidates = [_candidate(at, whole, may_share) for at, whole in enumerate(wholes)]

    def rows_key(candidate: Candidate) -> Hashable:
        if not candidate.is_ours:  # it may write to its rows
            return candidate.position
        prefix, own = candidate.step_prefix, settings[candidate.position]
        earlier = [name for name in own if not f"{name}__".startswith(prefix)]
        return candidate.is_pairwise, _identity(own, earlier)

    def fit_key(candidate: Candidate) -> Hashable:
        if candidate.sharing is None:
            return candidate.position
        varied = [candidate.step_prefix + name for name in candidate.sharing.varied]
        own = settings[candidate.position]
        return _identity(own, [name for name in own if name not in varied])

    return [grouped(batch, fit_key) for batch in grouped(candidates, rows_key)]


def configured(estimator: Any, settings: Settings) -> Any:
    copy = clone(estimator)
    try:
        return copy.set_params(**clone(dict(settings), safe=False))
    except ValueError as error:
        known = copy.get_params()
        hints = [suggestion(name, known) for name in settings if name not in known]
        raise ParameterError(" ".join([str(error), *hints[:1]])) from None


def _candidate(position: int, whole: Any, may_share: bool) -> Candidate:
    is_pipeline = type(whole) is Pipeline and len(whole.steps) > 1
    name, learner = whole.steps[-1] if is_pipeline else ("", whole)
    is_pairwise = get_tags(whole).input_tags.pairwise
    if not (is_ours(learner) and may_share):
        return Candidate(position, whole, is_pairwise=is_pairwise)
    sharing = _sharing_of(learner)
    sharing = sharing if sharing and sharing.suits(learner) else None
    steps, prefix = (whole[:-1], f"{name}__") if is_pipeline else (None, "")
    return Candidate(position, learner, steps, prefix, is_pairwise, True, sharing)


def _sharing_of(learner: Any) -> Sharing | None:
    return _SHARINGS.get(type(learner).__name__) if is_ours(learner) else None


def _identity(settings: Settings, names: list[str]) -> Hashable:
    """Tell numbers and text by type and value (1 is not 1.0), and all else by identity."""
    values = {name: settings[name] for name in names}
    return frozenset(
        (name, type(value), value if isinstance(value, numbers.Number | str) else id(value))
        for name, value in values.items()
    )
