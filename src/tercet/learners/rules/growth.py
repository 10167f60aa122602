"""Growing one rule, a condition at a time, as a search problem."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tercet.core.arrays import Array, Indices, Mask
from tercet.learners.rules.conditions import BinnedRows, Condition, Rule
from tercet.optimizers.discrete import BeamSearch, Candidate, GreedySearch
from tercet.representations.rules import Comparison


class RuleCriterion(Protocol):
    def gain(self, kept: Array, dropped: Array, /) -> Array: ...


@dataclass(frozen=True)
class Recipe:
    criterion: RuleCriterion
    optimizer: GreedySearch | BeamSearch
    max_conditions: int
    min_coverage: float
    pruning: float


class Draft(NamedTuple):
    """A rule, and the weight that it covers of the other classes and of its own.

    `bits` is what its conditions take to name, less what they tell about the rows' classes.
    """

    rule: Rule
    negative: float
    positive: float
    bits: float
    parent_rows: Indices
    newest: Condition | None


@dataclass(frozen=True, eq=False)
class Growth:
    """Narrows a rule by the conditions of highest gain, until it covers no other class.

    `judge` gives a draft's cost and bound. The search keeps the draft of least cost, and so prunes
    the conditions that came after it.
    """

    table: BinnedRows
    is_positive: Mask
    recipe: Recipe
    rule: Rule
    rows: Indices
    judge: Callable[[Draft], tuple[float, float]]

    def start(self) -> Candidate[Draft]:
        counts = self.table.counts(self.rows, self.is_positive)
        return self._candidate(Draft(self.rule, *counts, 0.0, self.rows, None))

    def expand(self, draft: Draft, ceiling: float, most: int | None) -> Iterator[Candidate[Draft]]:
        if len(draft.rule) >= self.recipe.max_conditions:
            return
        rows = draft.parent_rows
        if draft.newest:
            rows = rows.compress(self.table.meets(draft.newest, rows))
        found, kept = self.table.narrowings(rows, self.is_positive, self.recipe.min_coverage)
        if not len(found):
            return
        dropped = np.maximum(np.array([draft.negative, draft.positive]) - kept, 0)
        gains = self.recipe.criterion.gain(kept, dropped)
        for at in [gains.argmax()] if most == 1 else np.argsort(-gains, kind="stable")[:most]:
            condition, (negative, positive) = Condition(*found[at].tolist()), kept[at].tolist()
            told = told_bits((negative, positive), (draft.negative, draft.positive))
            bits = draft.bits + self.recipe.pruning * self.table.bits[condition.column] - told
            rule = _narrowed(draft.rule, condition)
            yield self._candidate(Draft(rule, negative, positive, bits, rows, condition))

    def _candidate(self, draft: Draft) -> Candidate[Draft]:
        return Candidate(draft, *self.judge(draft), priority=draft.bits, key=frozenset(draft.rule))


def class_bits(negative: float, positive: float) -> float:
    """Return the bits that it takes to say which rows of a set are positive."""
    if min(negative, positive) <= 0:
        return 0.0
    total = negative + positive
    return -negative * math.log2(negative / total) - positive * math.log2(positive / total)


def told_bits(part: tuple[float, float], whole: tuple[float, float]) -> float:
    """Return the bits saved by treating a part of a set apart from the rest."""
    rest = whole[0] - part[0], whole[1] - part[1]
    return class_bits(*whole) - class_bits(*part) - class_bits(*rest)


def _narrowed(rule: Rule, condition: Condition) -> Rule:
    """Add a condition. A tighter threshold takes the place of the one that it makes needless."""
    if condition.comparison in (Comparison.AT_MOST, Comparison.ABOVE):
        for at, old in enumerate(rule):
            if (old.column, old.comparison) == (condition.column, condition.comparison):
                return (*rule[:at], condition, *rule[at + 1 :])
    return (*rule, condition)
