"""A list of if-then rules, of which the first that fits a row decides it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, expect_array, expect_within, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.pool import map_shards
from tercet.representations.base import expect_width


class Comparison(IntEnum):
    """What a condition asks. NaN meets DIFFERS and IS_MISSING. The numbers are in model files."""

    AT_MOST = 0
    ABOVE = 1
    EQUALS = 2
    DIFFERS = 3
    IS_MISSING = 4
    IS_KNOWN = 5


@dataclass(frozen=True, eq=False)
class RuleList:
    """score(x) = the class probabilities of the first rule whose conditions x meets.

    The conditions of all rules lie end to end. One more row of `probabilities` and of `counts`
    serves the rows that no rule fits.
    """

    n_features: int
    ends: Indices  # (rules,) where each rule's conditions end
    feature: Indices  # (conditions,)
    comparison: Indices  # (conditions,) Comparison
    operand: Vector  # (conditions,)
    probabilities: Matrix  # (rules + 1, classes)
    counts: Matrix  # (rules + 1, classes) the weight of the training rows that each rule decides

    def __post_init__(self) -> None:
        expect_array("ends", self.ends, np.int64, None)
        expect_array("feature", self.feature, np.int64, None)
        expect_array("comparison", self.comparison, np.int64, len(self.feature))
        expect_array("operand", self.operand, np.float64, len(self.feature))
        expect_array("probabilities", self.probabilities, np.float64, len(self.ends) + 1, None)
        expect_array("counts", self.counts, np.float64, *self.probabilities.shape)
        expect_within("ends", self.ends, np.append(0, self.ends)[:-1], len(self.feature) + 1)
        expect_within("feature", self.feature, 0, self.n_features)
        expect_within("comparison", self.comparison, 0, len(Comparison))

    @property
    def n_rules(self) -> int:
        return len(self.ends)

    @property
    def n_outputs(self) -> int:
        return int(self.probabilities.shape[1])

    @property
    def n_parameters(self) -> int:
        return len(self.feature) + self.probabilities.size

    def scores(self, design: Matrix) -> Matrix:
        return self.probabilities.take(self.deciding_rules(design), axis=0)

    def deciding_rules(self, design: Matrix) -> Indices:
        """Return the first rule that fits each row, or `n_rules` if none does."""
        expect_width(design, self.n_features)
        found = np.empty(len(design), np.int64)
        tests = [kernel_array(a, np.int64) for a in (self.ends, self.feature, self.comparison)]
        operand = kernel_array(self.operand)

        def match_shard(shard: slice) -> None:
            _match(kernel_array(design[shard]), tests[0], tests[1], tests[2], operand, found[shard])

        map_shards(match_shard, len(design), 4 * self.n_rules + self.n_features + 1)
        return found


def meets(value: Any, comparison: int, operand: float) -> Any:
    """Say whether a value, or each in an array, meets a condition."""
    if comparison == Comparison.AT_MOST.value:
        return value <= operand
    if comparison == Comparison.ABOVE.value:
        return value > operand
    if comparison == Comparison.EQUALS.value:
        return value == operand
    if comparison == Comparison.DIFFERS.value:
        return value != operand
    return (value != value) == (comparison == Comparison.IS_MISSING.value)


_meets = inlined(meets)


@kernel
def _match(
    rows: Matrix,
    ends: Indices,
    feature: Indices,
    comparison: Indices,
    operand: Vector,
    found: Indices,
) -> None:
    for row in range(len(rows)):
        rule, at = 0, 0
        while rule < len(ends) and at < ends[rule]:
            if _meets(rows[row, np.uint64(feature[at])], comparison[at], operand[at]):
                at += 1
            else:
                rule, at = rule + 1, ends[rule]
        found[row] = rule
