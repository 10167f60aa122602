"""A rule list in words, with the user's names for columns, levels and classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercet.representations.rules import Comparison, RuleList, meets
from tercet.representations.tree_kernels import MISSING_RIGHT
from tercet.tables.encoding import Encoding
from tercet.tables.schema import Schema
from tercet.tables.tree_text import (
    Question,
    column_text,
    condition_text,
    levels_text,
    printable,
    weight_text,
)


@dataclass(frozen=True)
class DescribedRule:
    """A rule, and the training rows that it decides: those that fit it and no rule before it.

    `coverage` is their weight, and `precision` the share of it that has the rule's `label`.
    """

    conditions: tuple[str, ...]
    label: object
    coverage: float
    precision: float


def describe_rules(
    rules: RuleList, schema: Schema, encoding: Encoding | None, class_names: Sequence[object]
) -> list[DescribedRule]:
    """Describe each rule, and last, with no conditions, what the other rows get."""
    ends = [0, *rules.ends.tolist(), 0]
    described = []
    for index, counts in enumerate(rules.counts):
        conditions = _conditions(rules, range(ends[index], ends[index + 1]), schema, encoding)
        label, coverage = int(rules.probabilities[index].argmax()), float(counts.sum())
        precision = float(counts[label]) / coverage if coverage else math.nan
        described.append(DescribedRule(conditions, class_names[label], coverage, precision))
    return described


def rule_text(
    rules: RuleList, schema: Schema, encoding: Encoding | None, class_names: Sequence[object]
) -> str:
    """Write the rules as one if-else chain. A missing number is neither `<=` nor `>` anything."""
    lines = []
    for index, rule in enumerate(describe_rules(rules, schema, encoding, class_names)):
        if rule.conditions:
            lines.append(f"{'else if' if index else 'if'} {' and '.join(rule.conditions)}")
        opening = "    then" if rule.conditions else "else" if index else "always"
        precision = f", precision {rule.precision:.1%}" if rule.coverage else ""
        lines.append(f"{opening} {printable(rule.label)} ({weight_text(rule.coverage)}{precision})")
    return "\n".join(lines)


def _conditions(
    rules: RuleList, positions: range, schema: Schema, encoding: Encoding | None
) -> tuple[str, ...]:
    by_feature: dict[int, list[tuple[int, float]]] = {}
    for at in positions:
        test = int(rules.comparison[at]), float(rules.operand[at])
        by_feature.setdefault(int(rules.feature[at]), []).append(test)
    texts = []
    for feature, tests in by_feature.items():
        column = schema.columns[feature if encoding is None else encoding.origins[feature]]
        if column.kind == "category":
            codes = np.append(np.nan, np.arange(-1.0, len(column.levels)))
            is_taken = np.all([meets(codes, *test) for test in tests], axis=0)
            texts.append(levels_text(column_text(column), column, is_taken))
            continue
        for comparison, operand in sorted(tests, reverse=True):
            asks_of_gaps = comparison in (Comparison.IS_MISSING, Comparison.IS_KNOWN)
            question = Question(feature, MISSING_RIGHT, math.inf if asks_of_gaps else operand)
            goes_right = comparison in (Comparison.ABOVE, Comparison.IS_MISSING)
            texts.append(condition_text(question, goes_right, schema, encoding, False))
    return tuple(texts)
