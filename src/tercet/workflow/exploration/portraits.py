"""Each cluster in the user's own columns: a short rule, and what sets it apart."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Indices, Mask, Vector
from tercet.learners.rules.conditions import BinnedRows
from tercet.learners.rules.decision_list import operands
from tercet.learners.rules.growth import Draft, Growth, Recipe
from tercet.objectives.rule_criteria import PrecisionRecall
from tercet.optimizers.discrete import BeamSearch
from tercet.representations.rules import RuleList
from tercet.tables.rule_text import describe_rules
from tercet.tables.schema import Column, Values
from tercet.workflow.exploration.cells import cell_text

_RECIPE = Recipe(PrecisionRecall(1), BeamSearch(8), max_conditions=3, min_coverage=1, pruning=0)
_PRICE = 0.02  # of a condition, in F1
_MOST_TRAITS = 4
_LEAST_EFFECT = 0.3  # in standard deviations


@dataclass(frozen=True)
class Trait:
    column: str
    inside: str
    outside: str


@dataclass(frozen=True)
class Portrait:
    """`precision` is the share of the rule's rows that are in the cluster, `recall` the reverse."""

    cluster: int
    n_rows: int
    rule: str
    precision: float
    recall: float
    traits: tuple[Trait, ...]


def portraits_of(values: Values, labels: Indices) -> list[Portrait]:
    kinds = np.array([column.kind for column in values.schema.columns])
    table, portraits = BinnedRows(values.matrix, kinds == "category", np.ones(len(values))), []
    for cluster in np.unique(labels).tolist():
        is_inside = labels == cluster
        n_rows, draft = int(is_inside.sum()), _best_rule(table, is_inside)
        precision = draft.positive / (draft.positive + draft.negative)
        rule, traits = _in_words(draft, table, values), _traits(values, is_inside)
        portraits.append(
            Portrait(cluster, n_rows, rule, precision, draft.positive / n_rows, traits)
        )
    return portraits


def _best_rule(table: BinnedRows, is_inside: Mask) -> Draft:
    n_rows = int(is_inside.sum())

    def judge(draft: Draft) -> tuple[float, float]:
        price, hits = _PRICE * len(draft.rule), draft.positive
        return price - 2 * hits / (n_rows + hits + draft.negative), price - 2 * hits / (
            n_rows + hits
        )

    growth = Growth(table, is_inside, _RECIPE, (), np.arange(len(table)), judge)
    return _RECIPE.optimizer.search(growth).best


def _in_words(draft: Draft, table: BinnedRows, values: Values) -> str:
    if not draft.rule:
        return "any row"
    columns, comparisons, _ = np.array(draft.rule, np.int64).T.copy()
    is_date = np.array([column.kind == "date" for column in values.schema.columns])
    cuts, unused = operands(table, values.matrix, list(draft.rule), is_date), np.ones((2, 1))
    rules = RuleList(
        len(is_date), np.array([len(cuts)]), columns, comparisons, cuts, unused, unused
    )
    return " and ".join(describe_rules(rules, values.schema, None, [None])[0].conditions)


def _traits(values: Values, is_inside: Mask) -> tuple[Trait, ...]:
    found = []
    for column, cells in zip(values.schema.columns, values.matrix.T, strict=True):
        is_known = np.isfinite(cells)
        inside, outside = cells[is_known & is_inside], cells[is_known & ~is_inside]
        if len(inside) and len(outside):
            found.append(_contrast(column, inside, outside))
    found.sort(key=lambda entry: -entry[0])
    return tuple(trait for effect, trait in found[:_MOST_TRAITS] if effect >= _LEAST_EFFECT)


def _contrast(column: Column, inside: Vector, outside: Vector) -> tuple[float, Trait]:
    """Compare the level that is most often seen inside and not outside, or else the medians."""
    if column.kind == "category":
        own, other = (
            np.bincount(cells.astype(np.int64), minlength=len(column.levels)) / len(cells)
            for cells in (inside, outside)
        )
        level = int(np.argmax(own - other))
        text = f"{own[level]:.0%} {cell_text(column, level)}"
        return 2 * float(own[level] - other[level]), Trait(column.name, text, f"{other[level]:.0%}")
    ordered = np.sort(outside)
    ranks = np.searchsorted(ordered, inside) + np.searchsorted(ordered, inside, "right")
    middles = (np.quantile(cells, 0.5, method="inverted_cdf") for cells in (inside, outside))
    own_text, other_text = (cell_text(column, float(middle)) for middle in middles)
    effect = 2 * abs(float(ranks.mean()) / len(outside) - 1) * (own_text != other_text)
    return effect, Trait(column.name, own_text, other_text)
