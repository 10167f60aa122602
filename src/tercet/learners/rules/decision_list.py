"""From rules for one class to a list that decides among all the classes."""

import numpy as np

from tercet.core.arrays import Array, Indices, Mask
from tercet.learners.rules.conditions import BinnedRows, Condition, Rule
from tercet.learners.rules.covering import Covering
from tercet.learners.rules.growth import Recipe
from tercet.representations.rules import Comparison
from tercet.tables.tree_text import shortest_within

_DAY = 86_400.0


def learn_list(
    table: BinnedRows, y: Indices, recipe: Recipe, max_rules: int, n_tiers: int
) -> list[Rule]:
    """Learn rules for each class but the commonest, the rarest first, and then the tiers."""
    weights = np.bincount(y, table.weights)
    *labels, default = (int(at) for at in np.argsort(weights, kind="stable") if weights[at] > 0)
    learned, is_open = _cover_classes(table, y, recipe, dict.fromkeys(labels, max_rules))
    if len(learned) > max_rules:
        quotas = _quotas(table, y, learned, default, max_rules)
        learned, is_open = _cover_classes(table, y, recipe, quotas)
    rules = [rule for _, rule in learned]
    for _ in range(n_tiers):
        left = np.bincount(y[is_open], table.weights[is_open], len(weights))
        runner_up = np.argsort(left, kind="stable")[-2]
        if not left[runner_up]:
            break
        rate = left[runner_up] / left.sum()
        break_even = min(2 * rate / (1 + rate), (rate + 0.5) / 2)  # twice the odds, below one half
        covering = Covering(table, y == runner_up, is_open, recipe, break_even)
        for rule in covering.learn(max_rules - len(rules)):
            rules.append(rule)
            is_open = is_open & ~table.covered(rule)
    return rules


def _cover_classes(
    table: BinnedRows, y: Indices, recipe: Recipe, quotas: dict[int, int]
) -> tuple[list[tuple[int, Rule]], Mask]:
    """Return each rule with its class, and the rows that none covers."""
    learned, is_open = [], np.ones(len(y), np.bool_)
    for label, quota in quotas.items():
        for rule in Covering(table, y == label, is_open, recipe, 0.5).learn(quota):
            learned.append((label, rule))
            is_open = is_open & ~table.covered(rule)
    return learned, is_open


def _quotas(
    table: BinnedRows, y: Indices, learned: list[tuple[int, Rule]], default: int, max_rules: int
) -> dict[int, int]:
    """Share `max_rules` among the classes, as they share the rules that save the most errors."""
    saved, is_open = [], np.ones(len(y), np.bool_)
    for label, rule in learned:
        rows = np.flatnonzero(is_open & table.covered(rule))
        saved.append(table.counts(rows, y == label)[1] - table.counts(rows, y == default)[1])
        is_open[rows] = False
    best = np.sort(np.argsort(-np.array(saved), kind="stable")[:max_rules])
    labels = [learned[at][0] for at in best]
    return {label: labels.count(label) for label in labels}


def operands(table: BinnedRows, design: Array, conditions: list[Condition], is_date: Mask) -> Array:
    """Return each condition's level, or a threshold of few digits that parts the same rows."""
    low, high = np.zeros((2, len(conditions)))
    for column in {condition.column for condition in conditions}:
        least, most = table.ranges(column, design[:, column])
        for at, (own_column, comparison, cut) in enumerate(conditions):
            if own_column == column and comparison < Comparison.IS_MISSING:
                low[at] = most[cut]
                high[at] = low[at] if table.is_category[column] else least[cut + 1]
    shortest = shortest_within(low, high)
    midnight = np.ceil(low / _DAY) * _DAY
    on_dates = is_date[[condition.column for condition in conditions]]
    return np.where(on_dates & (midnight < high), midnight, shortest)
