"""The rule-set estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.deadline import deadline
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.learners.base import checked_weights
from tercet.learners.rules.conditions import BinnedRows, Rule
from tercet.learners.rules.decision_list import learn_list, operands
from tercet.learners.rules.growth import Recipe
from tercet.learners.supervised import ProbabilisticClassifier
from tercet.objectives.costs import CostMatrix
from tercet.objectives.criteria import ErrorRate, GainRatio, Gini, InformationGain
from tercet.objectives.rule_criteria import FoilGain, PrecisionRecall
from tercet.optimizers.discrete import BeamSearch, GreedySearch
from tercet.representations.rules import RuleList
from tercet.tables.encoding import DatePart, Encoding, EncodingBuilder, Step
from tercet.tables.rule_text import DescribedRule, describe_rules, rule_text
from tercet.tables.schema import Schema

_OBJECTIVES = (FoilGain, PrecisionRecall, InformationGain, GainRatio, Gini, ErrorRate, CostMatrix)
_OPTIMIZERS = (GreedySearch, BeamSearch)


class RuleSetClassifier(ProbabilisticClassifier):
    """If-then rules by sequential covering, with pruning and revision after Cohen (1995).

    The first rule that fits a row decides it. Missing values, text categories, dates and weights
    need no preparation.

    >>> X = [[age, job] for age in range(20, 70) for job in ("cook", "pilot")]
    >>> y = ["retired" if age > 59 and job == "pilot" else "works" for age, job in X]
    >>> print(RuleSetClassifier().fit(X, y).to_text())
    if x0 > 59.5 and x1 is 'pilot'
        then retired (10 rows, precision 100.0%)
    else works (90 rows, precision 100.0%)

    Parameters
    ----------
    objective : What chooses a rule's next condition: `FoilGain` (the default), `PrecisionRecall`,
        or a split criterion. A `CostMatrix` weighs each class by what a mistake on it costs.
    optimizer : `GreedySearch` (the default) or `BeamSearch`. Its time limit is for the whole fit.
    pruning : Scales what a condition must earn to be kept. More gives fewer rules; 0 fits noise.
    max_rules, max_conditions : The most rules, and the most conditions in one.
    min_coverage : The least weight of rows that a new rule covers.
    n_tiers : Rounds of further rules, which part the rows left to the commonest class by their
        risk of another. They improve the probabilities, and seldom change a label.
    class_weight : A weight for each class, or "balanced".
    categorical_features : Number columns to take as categories, by name, position or mask.

    Attributes
    ----------
    rules_ : Each rule's conditions, label, coverage and precision. The last has no conditions.
    """

    _takes_missing = _takes_categories = True
    representation_: RuleList

    def __init__(
        self,
        *,
        objective: Any = None,
        optimizer: GreedySearch | BeamSearch | None = None,
        pruning: float = 1.0,
        max_rules: int = 500,
        max_conditions: int = 12,
        min_coverage: float = 2,
        n_tiers: int = 0,
        class_weight: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self.objective = objective
        self.optimizer = optimizer
        self.pruning = pruning
        self.max_rules = max_rules
        self.max_conditions = max_conditions
        self.min_coverage = min_coverage
        self.n_tiers = n_tiers
        self.class_weight = class_weight
        self.categorical_features = categorical_features

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {kind.__name__: [search.__name__ for search in _OPTIMIZERS] for kind in _OBJECTIVES}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the rules. A row of weight k counts as k rows of evidence."""
        recipe = self._recipe()
        categorical = () if self.categorical_features is None else self.categorical_features
        values = self._learn_columns(X, categorical)
        target = self._learn_target(y, sample_weight, len(values))
        ones, labels = np.ones(len(values)), target.y.astype(np.int64)
        weights = self._with_costs(ones if target.weights is None else target.weights, labels)
        given = ones if sample_weight is None else checked_weights(sample_weight, len(values))
        assert given is not None
        if not (is_kept := weights > 0).all():
            values, labels = values[is_kept], labels[is_kept]
            weights, given = weights[is_kept], given[is_kept]
        self.encoding_, self.link_ = _with_date_parts(values.schema), "probability"
        design = self.encoding_(values.matrix) if self.encoding_ else values.matrix
        kinds = np.array([column.kind for column in values.schema.columns])
        kinds = np.append(kinds, ["number"] * (design.shape[1] - len(kinds)))
        # Weights that average less than 1 are shares, and do not count rows.
        table = BinnedRows(design, kinds == "category", weights / min(1.0, weights.mean()))
        with deadline(recipe.optimizer.time_limit or np.inf):
            rules = learn_list(table, labels, recipe, self.max_rules, self.n_tiers)
        conditions = [condition for rule in rules for condition in rule]
        tests = np.array(conditions, np.int64).reshape(-1, 3)
        deciding = _deciding_rules(table, rules)
        counts = self._tally(deciding, labels, table.weights, len(rules))
        self.representation_ = RuleList(
            design.shape[1],
            np.cumsum([len(rule) for rule in rules], dtype=np.int64),
            kernel_array(tests[:, 0], np.int64),
            kernel_array(tests[:, 1], np.int64),
            operands(table, design, conditions, kinds == "date"),
            # Each rule gets one more row, shared among the classes as all the rows are.
            (counts + counts.sum(axis=0) / counts.sum()) / (counts.sum(axis=1, keepdims=True) + 1),
            self._tally(deciding, labels, given, len(rules)),
        )
        return self

    def apply(self, X: Any) -> Indices:
        """Return the position in `rules_` of the rule that decides each row."""
        rows = self._rows(X)
        return self.representation_.deciding_rules(self.encoding_(rows) if self.encoding_ else rows)

    @property
    def rules_(self) -> list[DescribedRule]:
        return describe_rules(*self._printed_parts())

    def to_text(self) -> str:
        """Write the rules in the user's names, each with its coverage and precision."""
        return rule_text(*self._printed_parts())

    def _printed_parts(self) -> tuple[RuleList, Schema, Encoding | None, list[Any]]:
        check_is_fitted(self, "representation_")
        return self.representation_, self.schema_, self.encoding_, self.classes_.tolist()

    def _recipe(self) -> Recipe:
        check_number("pruning", self.pruning, "[0, inf)")
        check_number("max_rules", self.max_rules, "[1, 1e9]", whole=True)
        check_number("max_conditions", self.max_conditions, "[1, 100]", whole=True)
        check_number("min_coverage", self.min_coverage, "(0, inf)")
        check_number("n_tiers", self.n_tiers, "[0, 100]", whole=True)
        optimizer = GreedySearch() if self.optimizer is None else self.optimizer
        if not isinstance(optimizer, _OPTIMIZERS):
            raise ParameterError(
                f"RuleSetClassifier cannot use {optimizer!r}. Use GreedySearch() or BeamSearch()."
            )
        criterion = self.objective
        if criterion is None or self._costs() is not None:
            criterion = FoilGain()
        if isinstance(criterion, type) or not hasattr(criterion, "gain"):
            raise ParameterError(
                f"RuleSetClassifier cannot use {criterion!r}. Use an instance of "
                f"{', '.join(self.pairings())}, or an object with a method gain(kept, dropped)."
            )
        return Recipe(
            criterion, optimizer, self.max_conditions, float(self.min_coverage), self.pruning
        )

    def _costs(self) -> CostMatrix | None:
        costs = self.objective.costs if isinstance(self.objective, ErrorRate) else self.objective
        return costs if isinstance(costs, CostMatrix) else None

    def _with_costs(self, weights: Vector, labels: Indices) -> Vector:
        """Weigh a class by the mean extra cost of a mistake on it: exact for two. Ting (2002)."""
        if (costs := self._costs()) is None:
            return weights
        costs.expect_classes(len(self.classes_))
        extra = costs.matrix.mean(axis=1) - costs.matrix.diagonal()
        if not np.all(extra > 0):
            raise ParameterError("For each class, a mistake must cost more than the right answer.")
        scaled: Vector = weights * extra[labels]
        return scaled * float(weights.sum() / scaled.sum())

    def _tally(self, deciding: Indices, labels: Indices, weights: Vector, n_rules: int) -> Matrix:
        n_classes = len(self.classes_)
        cells = np.bincount(deciding * n_classes + labels, weights, (n_rules + 1) * n_classes)
        return kernel_array(cells.reshape(-1, n_classes))


def _with_date_parts(schema: Schema) -> Encoding | None:
    """Keep every column as it is, and add the parts of each date after them."""
    builder = EncodingBuilder(len(schema.columns))
    dates = [at for at, column in enumerate(schema.columns) if column.kind == "date"]
    parts = [builder.add(Step.CALENDAR, at, [part]) for at in dates for part in DatePart]
    builder.outputs += [*range(len(schema.columns)), *parts]
    return builder.build() if dates else None


def _deciding_rules(table: BinnedRows, rules: list[Rule]) -> Array:
    deciding = np.full(len(table), len(rules))
    for index in reversed(range(len(rules))):
        deciding[table.covered(rules[index])] = index
    return deciding
