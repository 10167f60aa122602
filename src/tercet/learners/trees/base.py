"""What trees and forests share: their limits, their targets, and reading their predictions."""

import math
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import ParameterError, listing
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.ensembles.parts import Remembering
from tercet.learners.ensembles.sampling import count_or_share
from tercet.learners.labels import distinct_labels
from tercet.learners.supervised import ProbabilisticClassifier, Regressor, Supervised
from tercet.learners.trees.structure import NodeRecords, leaf_numbers
from tercet.learners.trees.training import (
    KERNEL_CRITERIA,
    Limits,
    Targets,
    Training,
    is_quicker_dense,
    made_dense,
    safe_unit,
)
from tercet.objectives.criteria import Criterion, ErrorRate, GainRatio, Gini, InformationGain
from tercet.objectives.regression import AbsoluteError, Poisson, SquaredError
from tercet.optimizers.discrete import GreedySearch
from tercet.representations.trees import TreeEnsemble
from tercet.tables.features import encode_for_trees
from tercet.tables.schema import Values

TREE_PARAMETERS = """\
    criterion : "gini", "entropy" (or "log_loss"), "gain_ratio" or "error_rate" for classes, and
        "squared_error", "absolute_error" or "poisson" for numbers.
    objective : The criterion as an object from `tercet.objectives`, in place of `criterion`.
    max_depth, max_leaf_nodes : Limits on a tree. With the second, it grows best split first.
    min_samples_split, min_samples_leaf : The fewest rows, or a share of them, that a node needs
        to be split, and that a leaf needs.
    min_weight_fraction_leaf : The least share of the total weight in a leaf.
    min_impurity_decrease : The least fall in the whole tree's impurity that a split must bring.
    max_features : The columns drawn for each split: a count, a share, "sqrt", "log2" or None.
    monotonic_cst : 1 where the prediction may only rise with a column and -1 where it may only
        fall, as a dict by column or a list with 0 for the others.
    categorical_features : Number columns to take as categories, by name, position or mask.
    class_weight : For a classifier, a dict of weights by class, or "balanced".
    random_state : The seed of every draw, and of the order that settles ties between columns."""


class TreeLearner(Remembering, Supervised):
    """The base of a tree and of a forest."""

    _takes_missing = _takes_categories = _takes_sparse = True
    _criteria: ClassVar[dict[str, Any]]
    representation_: TreeEnsemble
    node_records_: NodeRecords
    n_outputs_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def feature_importances_(self) -> Vector:
        """Each column's share of the impurity that a tree's splits removed, over the trees."""
        check_is_fitted(self)
        shares = self.node_records_.gain_shares(self.representation_)
        by_column = np.bincount(self._origins(), shares, self.n_features_in_)
        return np.asarray(by_column / (by_column.sum() or 1.0))

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()`. Each class spells out its own, as scikit-learn needs."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, seed: int, is_random: bool
    ) -> tuple[Training, Targets]:
        """Record the columns, the classes and the encoding, and rank the rows."""
        criterion = self._criterion()
        categorical = () if self.categorical_features is None else self.categorical_features
        if len(categorical) and hasattr(X, "toarray"):
            X = made_dense(X, "categorical_features")
        values = self._learn_columns(X, categorical)
        targets = self._learn_targets(y, sample_weight, values.matrix.shape[0])
        if check_target := getattr(criterion, "check_target", None):
            check_target(targets.y[targets.weights > 0])
        takes_several = Gini | InformationGain | SquaredError | AbsoluteError | Poisson
        if self.n_outputs_ > 1 and not isinstance(criterion, takes_several):
            raise ParameterError(f"{criterion!r} takes only one column of labels.")
        design, is_categorical = self._encode(values, targets, seed)
        if hasattr(design, "toarray") and (
            is_quicker_dense(design) or self._needs_dense(criterion)
        ):
            design = made_dense(design, "This criterion or optimizer")
        signs = self._monotone_signs(targets.first)[self._origins()]
        if signs.any() and self.n_outputs_ > 1:
            raise ParameterError("monotonic_cst has no meaning for several outputs.")
        limits = self._limits(int(np.count_nonzero(targets.weights)), design.shape[1], is_random)
        columns = design, is_categorical, signs
        return Training.of(*columns, targets, self.n_outputs_, criterion, limits), targets

    def _needs_dense(self, criterion: Any) -> bool:
        is_searched = type(getattr(self, "optimizer", None) or GreedySearch()) is not GreedySearch
        is_medians = isinstance(criterion, AbsoluteError)
        return is_searched or is_medians or not is_known_to_kernels(criterion)

    def _encode(self, values: Values, targets: Targets, seed: int) -> tuple[Matrix, Array]:
        if values.schema.is_numeric:
            self.encoding_ = None
            return values.matrix, np.zeros(self.n_features_in_, np.bool_)
        encoded = encode_for_trees(values, targets.first, seed)
        self.encoding_ = encoded.encoding
        return encoded.design, encoded.is_categorical

    def _design(self, X: Any) -> Matrix:
        rows = self._rows(X)
        return self.encoding_(rows) if self.encoding_ else rows

    def _leaves(self, X: Any) -> Indices:
        """Return the node of each row's leaf in each tree, as `tree_` numbers them."""
        with threads(getattr(self, "n_jobs", None)):
            design, trees = self._design(X), self.representation_
            leaves = trees.leaves(design) + np.cumsum(trees.n_splits + 1) - (trees.n_splits + 1)
        return np.asarray(self._remembered("leaves", [trees], lambda: leaf_numbers(trees))[leaves])

    def _origins(self) -> Indices:
        return self.encoding_.origins if self.encoding_ else np.arange(self.n_features_in_)

    def _learn_targets(self, y: Any, sample_weight: Any, n_rows: int) -> Targets:
        raise NotImplementedError

    def _known_targets(self, y: Any, sample_weight: Any, n_rows: int) -> Targets:
        """Read the targets of validation rows."""
        if self.n_outputs_ > 1:
            raise ParameterError("X_val takes one output. Leave it out, to split X instead.")
        target = self._known_target(output_columns(y)[0], sample_weight, n_rows)
        weights = _full_weights(target.weights, n_rows)
        if getattr(self, "class_weight", None) is not None:
            with as_data_errors():
                weights = weights * compute_sample_weight(self.class_weight, np.ravel(y))
        return Targets(
            target.y if target.n_classes else target.y[:, None], target.n_classes, weights
        )

    def _decide(self, scores: Matrix) -> Array:
        raise NotImplementedError

    def _criterion(self) -> Any:
        chosen = self.criterion if self.objective is None else self.objective
        found = self._criteria.get(chosen) if isinstance(chosen, str) else chosen
        kinds = tuple(map(type, self._criteria.values()))
        if type(found) not in kinds and not (Gini in kinds and isinstance(found, Criterion)):
            raise ParameterError(
                f"{type(self).__name__} cannot use {chosen!r}. Its criteria are "
                f"{listing(self._criteria)}, by name or as objects from tercet.objectives."
            )
        return found

    def _limits(self, n_rows: int, n_features: int, is_random: bool) -> Limits:
        for name, least in (("max_depth", 1), ("max_leaf_nodes", 2)):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), f"[{least}, 1e18]", whole=True)
        check_number("min_weight_fraction_leaf", self.min_weight_fraction_leaf, "[0, 0.5]")
        check_number("min_impurity_decrease", self.min_impurity_decrease, "[0, inf)")
        by_name = {"sqrt": math.sqrt, "log2": math.log2, None: float}
        if isinstance(self.max_features, str | None) and self.max_features in by_name:
            max_features = int(by_name[self.max_features](n_features))
        else:
            max_features = int(count_or_share("max_features", self.max_features, n_features))
        to_split = count_or_share("min_samples_split", self.min_samples_split, n_rows, least=2)
        in_leaf = count_or_share("min_samples_leaf", self.min_samples_leaf, n_rows)
        return Limits(
            min(max(1, max_features), n_features),
            self.max_depth and int(self.max_depth),
            self.max_leaf_nodes and int(self.max_leaf_nodes),
            math.ceil(to_split),
            math.ceil(in_leaf),
            float(self.min_weight_fraction_leaf),
            float(self.min_impurity_decrease),
            is_random,
        )


def is_known_to_kernels(criterion: Any) -> bool:
    return type(criterion) in KERNEL_CRITERIA


def output_columns(y: Any) -> list[Any]:
    """Return the columns of a target with several outputs, or else just the target."""
    if hasattr(y, "toarray"):
        y = y.toarray()
    with as_data_errors():
        table = np.asarray(y)
    if table.ndim != 2 or not table.shape[1]:
        return [y]
    return list(table.T)


def _full_weights(weights: Vector | None, n_rows: int) -> Vector:
    return np.ones(n_rows) if weights is None else weights / safe_unit(weights)


class TreeClassifier(TreeLearner, ProbabilisticClassifier):
    """With several outputs, the values at a leaf are each output's probabilities, end to end."""

    _criteria: ClassVar = {
        "gini": Gini(),
        "entropy": InformationGain(),
        "log_loss": InformationGain(),
        "gain_ratio": GainRatio(),
        "error_rate": ErrorRate(),
    }
    classes_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class, or under `ErrorRate(costs)` its cheapest."""
        return self._decide(self._scores(X))

    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability, or with several outputs a list of such arrays."""
        scores = self._scores(X)
        return scores if self.n_outputs_ == 1 else self._by_output(scores)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            scores = np.log(self._scores(X))
        return scores if self.n_outputs_ == 1 else self._by_output(scores)

    def _decide(self, scores: Matrix) -> Array:
        if self.n_outputs_ > 1:
            pairs = zip(self.classes_, self._by_output(scores), strict=True)
            return np.stack([labels[part.argmax(axis=1)] for labels, part in pairs], axis=1)
        costs = getattr(self.objective or self.criterion, "costs", None)
        return np.asarray(self.classes_[costs.decide(scores) if costs else scores.argmax(axis=1)])

    def _by_output(self, scores: Matrix) -> list[Matrix]:
        return np.split(scores, np.cumsum(self.n_classes_)[:-1], axis=1)

    def _learn_targets(self, y: Any, sample_weight: Any, n_rows: int) -> Targets:
        columns = output_columns(y)
        self.link_, self.n_outputs_ = "probability", len(columns)
        weights = checked_weights(sample_weight, n_rows)
        labels = [distinct_labels(self._column(column, n_rows)) for column in columns]
        self.n_classes_: Any = np.array([len(classes) for classes, _ in labels])
        if len(columns) == 1:
            (self.classes_, codes), self.n_classes_ = labels[0], int(self.n_classes_[0])
            # A sample of rows may hold one class, which other classifiers refuse.
            if self.class_weight not in (None, "balanced_subsample"):
                weights = self._learn_target(columns[0], weights, n_rows).weights
            return Targets(
                codes.astype(np.float64), self.n_classes_, _full_weights(weights, n_rows)
            )
        self.classes_ = [classes for classes, _ in labels]
        if self.class_weight is not None:
            by_class = "balanced" if isinstance(self.class_weight, str) else self.class_weight
            with as_data_errors():
                factors = compute_sample_weight(by_class, np.asarray(y))
            weights = checked_weights(factors if weights is None else factors * weights, n_rows)
        flags = np.hstack([codes[:, None] == np.arange(len(classes)) for classes, codes in labels])
        return Targets(flags.astype(np.float64), 0, _full_weights(weights, n_rows))


class TreeRegressor(TreeLearner, Regressor):
    _criteria: ClassVar = {
        "squared_error": SquaredError(),
        "friedman_mse": SquaredError(),  # it ranks the splits in the same way
        "absolute_error": AbsoluteError(),
        "poisson": Poisson(),
    }

    def predict(self, X: Any) -> Array:
        """Return each row's predicted value, or a row of them if there are several outputs."""
        return self._decide(self._scores(X))

    def _decide(self, scores: Matrix) -> Array:
        return scores if self.n_outputs_ > 1 else scores[:, 0]

    def _learn_targets(self, y: Any, sample_weight: Any, n_rows: int) -> Targets:
        outputs = [self._learn_target(each, sample_weight, n_rows) for each in output_columns(y)]
        self.link_, self.n_outputs_ = "identity", len(outputs)
        y = np.stack([output.y for output in outputs], axis=1)
        return Targets(y, 0, _full_weights(outputs[0].weights, n_rows))
