"""The rules for one class: cover its rows with one rule after another, then revise each in turn.

The plan is RIPPER's (Cohen, 1995), but no rows are held out for pruning. A new rule keeps the
conditions that tell more than they take to name, and revision keeps those that pay their price in
errors saved. So a fit draws no random numbers.
"""

import math
from collections.abc import Callable

import numpy as np

from tercet.core.arrays import Mask
from tercet.core.deadline import time_is_up
from tercet.learners.rules.conditions import BinnedRows, Rule
from tercet.learners.rules.growth import Draft, Growth, Recipe, class_bits, told_bits

_REVISIONS = 2
# Covering goes on past this many rules that do not pay, since revision may mend them.
_MOST_POOR_RULES = 3
# The errors that a condition can save by chance grow as the root of the errors made.
_PRICE_PER_ROOT_ERROR = 0.02


class Covering:
    """Rules for the positive rows among the open ones. A rule pays above `break_even` precision."""

    def __init__(
        self, table: BinnedRows, is_positive: Mask, is_open: Mask, recipe: Recipe, break_even: float
    ) -> None:
        self._table, self._is_positive, self._is_open = table, is_positive, is_open
        self._recipe, self._break_even = recipe, break_even
        self._rules: list[Rule] = []
        self._times_covered = (~is_open).astype(np.int32)
        self._price = recipe.pruning

    def learn(self, max_rules: int) -> list[Rule]:
        """Return the rules, the most precise first."""
        self._cover(max_rules)
        is_wrong = self._is_open & (self._is_positive != (self._times_covered > 0))
        errors = self._errors(*self._counts(is_wrong))
        self._price *= 1 + _PRICE_PER_ROOT_ERROR * math.sqrt(errors)
        for _ in range(_REVISIONS):
            self._revise(regrow=True)
            self._cover(max_rules)
        self._revise(regrow=False)
        return sorted(self._rules, key=self._error_estimate)

    def _cover(self, max_rules: int) -> None:
        n_poor = 0
        while len(self._rules) < max_rules and not time_is_up():
            draft = self._grow((), self._times_covered == 0, self._judge_by_bits)
            saved = self._saved(draft.negative, draft.positive)
            n_poor += saved <= self._price * len(draft.rule) or draft.bits >= 0
            if not draft.rule or saved <= 0 or n_poor > _MOST_POOR_RULES:
                return
            self._rules.append(draft.rule)
            self._times_covered += self._table.covered(draft.rule)

    def _revise(self, regrow: bool) -> None:
        """Drop, shorten or regrow each rule, by what it does for the rows that no other covers."""
        revised = []
        for rule in self._rules:
            self._times_covered -= self._table.covered(rule)
            is_free = self._times_covered == 0
            options = [(0.0, ()), self._shortened(rule, is_free)]
            for stem in ((), options[1][1]) if regrow and not time_is_up() else ():
                grown = self._grow(stem, is_free, self._judge_by_errors).rule
                if grown not in ((), options[1][1]):
                    options.append(self._shortened(grown, is_free))
            ranked = (rule for _, rule in sorted(options, key=lambda option: option[0]))
            if best := next(rule for rule in ranked if not rule or self._is_telling(rule, is_free)):
                revised.append(best)
                self._times_covered += self._table.covered(best)
        self._rules = revised

    def _grow(
        self, stem: Rule, is_free: Mask, judge: Callable[[Draft], tuple[float, float]]
    ) -> Draft:
        rows = np.flatnonzero(is_free & self._table.covered(stem))
        growth = Growth(self._table, self._is_positive, self._recipe, stem, rows, judge)
        return self._recipe.optimizer.search(growth).best

    def _shortened(self, rule: Rule, is_free: Mask) -> tuple[float, Rule]:
        """Drop conditions while that lowers the cost, and return the cost and the rule."""
        while True:
            misses = np.full(len(is_free), len(rule), np.uint8) + ~is_free * np.uint8(2)
            for condition in rule:
                misses -= self._table.meets(condition)
            negative, positive = self._counts(misses == 0)
            least, worst = self._cost(negative, positive, len(rule)), None
            near = np.flatnonzero((misses == 1) & is_free)
            for condition in rule if len(rule) > 1 else ():
                let_in = near.compress(~self._table.meets(condition, near))
                others, own = self._table.counts(let_in, self._is_positive)
                if (cost := self._cost(negative + others, positive + own, len(rule) - 1)) <= least:
                    least, worst = cost, condition
            if worst is None:
                return least, rule
            rule = tuple(condition for condition in rule if condition != worst)

    def _is_telling(self, rule: Rule, is_free: Mask) -> bool:
        """Say whether a rule tells more about the classes than it takes to name."""
        told = told_bits(self._counts(is_free & self._table.covered(rule)), self._counts(is_free))
        return told > self._recipe.pruning * sum(self._table.bits[column] for column, _, _ in rule)

    def _judge_by_bits(self, draft: Draft) -> tuple[float, float]:
        pays = draft.rule and self._saved(draft.negative, draft.positive) > 0
        bound = draft.bits - class_bits(draft.negative, draft.positive)
        return draft.bits if pays else math.inf, bound

    def _judge_by_errors(self, draft: Draft) -> tuple[float, float]:
        if not draft.rule:
            return math.inf, -math.inf
        size = len(draft.rule)
        return self._cost(draft.negative, draft.positive, size), self._cost(0, draft.positive, size)

    def _cost(self, negative: float, positive: float, n_conditions: int) -> float:
        """Return a rule's price, less the errors that it saves at half a standard error below."""
        doubt = math.sqrt(negative * (positive / (negative + positive))) if positive else 0.0
        price = self._price * n_conditions + self._recipe.pruning * doubt
        return price - self._saved(negative, positive)

    def _saved(self, negative: float, positive: float) -> float:
        return self._errors(0, positive) - self._errors(negative, 0)

    def _errors(self, false_alarms: float, misses: float) -> float:
        return 2 * (self._break_even * false_alarms + (1 - self._break_even) * misses)

    def _counts(self, mask: Mask) -> tuple[float, float]:
        return self._table.counts(np.flatnonzero(mask), self._is_positive)

    def _error_estimate(self, rule: Rule) -> float:
        negative, positive = self._counts(self._is_open & self._table.covered(rule))
        return (negative + 1) / (negative + positive + 2)
