"""Trees and their conditions in words, with the user's names for columns and levels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Vector
from tercet.core.errors import counted
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_RIGHT, MOST_CATEGORIES
from tercet.representations.tree_nodes import Nodes
from tercet.representations.trees import TreeEnsemble
from tercet.tables.design_names import design_names
from tercet.tables.encoding import DatePart, Encoding, Step
from tercet.tables.schema import Column, Schema, moment_of

_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_DATE_PARTS = {
    DatePart.MONTH: "month of {}",
    DatePart.DAY_OF_MONTH: "day of the month of {}",
    DatePart.WEEKDAY: "weekday of {} (Monday is 0)",
    DatePart.HOUR: "hour of {}",
}


class Question(NamedTuple):
    """What a split asks of one column of the design, in the terms of `TreeEnsemble`."""

    feature: int
    rule: int
    threshold: float
    categories: int = 0

    def goes_right(self, values: Vector) -> Array:
        if self.rule != CATEGORY_SET:
            return np.where(np.isnan(values), self.rule == MISSING_RIGHT, values > self.threshold)
        bits = np.where((values >= 0) & (values < MOST_CATEGORIES), values + 1, 0)
        return np.asarray((np.uint64(self.categories) >> bits.astype(np.uint64)) & 1 == 1)


def shortest_within(low: Vector, high: Vector) -> Vector:
    """Return a number of few digits with low <= number < high, or else `low`.

    >>> shortest_within(np.array([2.4499, 1234.0]), np.array([2.4501, 1301.0])).tolist()
    [2.45, 1300.0]
    """
    found, middle = low.copy(), low / 2 + high / 2
    with np.errstate(all="ignore"):
        # Start where a number must fit, and drop a digit while one still does. Powers of ten
        # beyond 22 are not exact.
        places = np.clip(np.nan_to_num(np.ceil(-np.log10(high - low))) + 1, -22, 22)
        left = np.arange(len(low))
        while len(left):
            power, is_fraction = _POWERS_OF_TEN[np.abs(places).astype(np.int64)], places > 0
            whole = np.rint(np.where(is_fraction, middle * power, middle / power))
            rounded = np.where(is_fraction, whole / power, whole * power) + 0.0
            fits = np.flatnonzero((low <= rounded) & (rounded < high) & (places > -22))
            left, low, high, middle = left[fits], low[fits], high[fits], middle[fits]
            found[left], places = rounded[fits], places[fits] - 1
    return found


def condition_text(
    question: Question,
    goes_right: bool,
    schema: Schema,
    encoding: Encoding | None = None,
    mention_missing: bool = True,
) -> str:
    """Say which rows take one side of a question. A threshold is written exactly.

    A category's side that takes new levels is written as "is not", and takes missing values too
    unless the other side names them.

    >>> condition_text(Question(0, MISSING_RIGHT, 2.5), True, Schema.of_numbers(1))
    'x0 > 2.5 or missing'
    """
    column, step, parameters = _source(question.feature, schema, encoding)
    name = column_text(column)
    if step == Step.LOOKUP:
        return levels_text(name, column, question.goes_right(parameters) == goes_right)
    if question.threshold == math.inf:
        return f"{name} is missing" if goes_right else f"{name} is not missing"
    threshold = repr(float(question.threshold)).removesuffix(".0")
    if step == Step.CALENDAR:
        name = _DATE_PARTS[DatePart(int(parameters[0]))].format(name)
    elif column.kind == "date":
        moment = moment_of(question.threshold)
        threshold = moment.isoformat(" ")
    takes_missing = mention_missing and goes_right == (question.rule == MISSING_RIGHT)
    return f"{name} {'>' if goes_right else '<='} {threshold}{' or missing' * takes_missing}"


def column_text(column: Column) -> str:
    return repr(column.name) if column.name.isdigit() else printable(column.name)


def printable(name: object) -> str:
    """Quote a name that is blank, or that could move the cursor or break the line."""
    text = str(name)
    return text if text.isprintable() and text.strip() else repr(text)


@dataclass(frozen=True)
class Branch:
    """A node of a tree: how it is reached, and what the training rows that reach it are like."""

    depth: int
    condition: str  # empty at the root
    weight: float
    value: Vector
    n_leaves: int


def branches(
    trees: TreeEnsemble,
    schema: Schema,
    encoding: Encoding | None = None,
    max_depth: int | None = None,
) -> Iterator[Branch]:
    """Yield the first tree's nodes, each before its left and then its right subtree.

    Missing values are named only in columns where they do not always follow the heavier branch.
    """
    nodes = Nodes.of(trees.first(1))
    weights, children = nodes.weighted_n_node_samples, (nodes.children_left, nodes.children_right)
    is_right_heavier = weights[nodes.children_right] > weights[nodes.children_left]
    is_odd = (nodes.children_left >= 0) & (is_right_heavier != (nodes.rule == MISSING_RIGHT))
    with_gaps = set(nodes.feature[is_odd].tolist())
    n_leaves = nodes.sums(np.ones((nodes.n_leaves, 1)))[:, 0].astype(np.int64).tolist()
    waiting = [(0, 0, "")]
    while waiting:
        node, depth, condition = waiting.pop()
        value = nodes.value[node].ravel()
        yield Branch(depth, condition, float(weights[node]), value, n_leaves[node])
        if n_leaves[node] > 1 and depth != max_depth:
            parts = nodes.feature, nodes.rule, nodes.threshold, nodes.categories
            question = Question(*(part[node].item() for part in parts))
            for side in (1, 0):
                has_gaps = question.feature in with_gaps
                text = condition_text(question, bool(side), schema, encoding, has_gaps)
                waiting.append((children[side][node], depth + 1, text))


def prediction_text(value: Vector, class_names: Sequence[object] | None) -> str:
    """Write the likeliest class with its probability, or else the numbers."""
    if class_names is None:
        return ", ".join(f"{n:,.0f}" if 1e5 <= abs(n) < 1e15 else f"{n:,.5g}" for n in value)
    return f"{printable(class_names[int(value.argmax())])} ({value.max():.0%})"


def weight_text(weight: float) -> str:
    return counted(int(weight), "row") if weight.is_integer() else f"weight {weight:,.4g}"


def tree_text(
    trees: TreeEnsemble,
    schema: Schema,
    encoding: Encoding | None = None,
    class_names: Sequence[object] | None = None,
    max_depth: int | None = None,
) -> str:
    """Write the first tree as indented conditions, down to `max_depth`."""
    lines = []
    for branch in branches(trees, schema, encoding, max_depth):
        line = "|   " * (branch.depth - 1) + (branch.condition or "always")
        if branch.n_leaves == 1 or branch.depth == max_depth:
            line += f": {prediction_text(branch.value, class_names)}; {weight_text(branch.weight)}"
            line += f", in {branch.n_leaves:,} leaves not shown" * (branch.n_leaves > 1)
        elif branch.depth == 0:
            continue
        lines.append(line)
    if (trees.rule[: trees.n_splits[0]] != CATEGORY_SET).any():
        lines.append("A missing number that no branch names takes the branch with more rows.")
    return "\n".join(lines)


def _source(
    feature: int, schema: Schema, encoding: Encoding | None
) -> tuple[Column, Step | None, Vector]:
    """Return the column that a feature comes from, and the step that makes it, if any."""
    slot = feature if encoding is None else int(encoding.outputs[feature])
    if encoding is None or slot < encoding.n_inputs:
        return schema.columns[slot], None, np.empty(0)
    index = slot - encoding.n_inputs
    step, source, end = encoding.steps[index].tolist()
    if source >= encoding.n_inputs or step not in (Step.LOOKUP, Step.CALENDAR):
        return Column(design_names(encoding, schema)[feature], "number"), None, np.empty(0)
    start = encoding.steps[index - 1, 2] if index else 0
    return schema.columns[source], Step(step), encoding.parameters[start:end]


def levels_text(name: str, column: Column, is_taken: Array) -> str:
    """`is_taken` is for a missing value, for a new level, and then for each level."""
    takes_missing, takes_new = is_taken[:2]
    named = [repr(column.levels[at]) for at in np.flatnonzero(is_taken[2:] != takes_new)]
    verb = "is not" if takes_new else "is"
    if not named:
        return f"{name} {verb} missing"
    levels = named[0] if len(named) == 1 else f"in {{{', '.join(named)}}}"
    ending = " and not missing" if takes_new else " or missing"
    return f"{name} {verb} {levels}{ending * bool(takes_missing != takes_new)}"
