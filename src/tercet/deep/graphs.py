"""Classifying the nodes of a graph."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse, special
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix
from tercet.core.errors import DataError, ParameterError
from tercet.deep.base import DeepEstimator, Recipe
from tercet.deep.batches import Dataset
from tercet.deep.inputs.graphs import Nodes, adjacency_of
from tercet.deep.networks.graphs import GraphNetwork
from tercet.learners.supervised import Classifier
from tercet.optimizers.first_order import Adam
from tercet.tables.schema import level_name

_BATCH_NODES = 16_384
_RECIPE = Recipe(Adam(0.02, schedule="linear"), _BATCH_NODES, 100, (20, 100), False, None)
_MOST_SPARSE_SHARE = 0.1


@dataclass(eq=False, repr=False, kw_only=True)
class GraphNeuralNetwork(DeepEstimator, Classifier):
    """Classifies nodes by their features and their neighbours', from the labels of a few.

    X has a row for each node, dense or sparse; None gives each node an embedding of its own.
    `graph` is a list of edges between row numbers, with or without weights, a SciPy matrix, or a
    NetworkX graph. Edges count in both directions. A label of -1, None or NaN is not known.
    `DeepEstimator` describes the other parameters.

    Parameters
    ----------
    layer : "convolution" (Kipf and Welling, 2017) or "attention" (Veličković and others, 2018).
    width, depth : The units of a hidden layer, and the number of edges that a message travels.
    n_heads : The heads of attention, which share the units.
    dropout, alpha : The share of each layer's inputs left out, and the L2 penalty on the weights.

    >>> edges = [(0, 1), (1, 2), (3, 4), (4, 5)]
    >>> labels = ["a", None, None, None, None, "b"]
    >>> GraphNeuralNetwork().fit(None, labels, edges).predict(None, edges).tolist()
    ['a', 'a', 'a', 'b', 'b', 'b']
    """

    layer: str = "convolution"
    width: int = 64
    depth: int = 2
    n_heads: int = 8
    dropout: float = 0.7
    alpha: float = 5e-4

    _takes_tables = _takes_missing = _takes_categories = False
    _takes_sparse = True
    _ranges: ClassVar = {
        "width": "[1, 1e5]",
        "depth": "[1, 100]",
        "n_heads": "[1, 1e5]",
        "dropout": "[0, 1)",
        "alpha": "[0, inf)",
    }
    _choices: ClassVar = {"layer": ("convolution", "attention")}

    def fit(self, X: Any, y: Any, graph: Any, *, y_val: Any = None) -> Self:
        """Learn from the known labels. Those of `y_val`, laid out as y, turn early stopping on."""
        with self._fitting() as seed:
            self.n_heads_ = self.n_heads if self.layer == "attention" else 0
            if self.width % max(self.n_heads_, 1):
                raise ParameterError(f"width must be a multiple of n_heads, {self.n_heads}.")
            features = None if X is None else self._learn_columns(X).matrix
            n_nodes = len(y) if features is None else features.shape[0]
            known, labels = _known(y, n_nodes)
            codes = np.zeros(n_nodes, np.int64)
            codes[known] = self._learn_target(labels, None, len(known)).y
            n_inputs = n_nodes if features is None else features.shape[1]
            self.sizes_ = [n_inputs, *[self.width] * (self.depth - 1), len(self.classes_)]
            self.scaling_ = None if features is None else _scaling(features)
            nodes, held_out = self._nodes(features, graph), None
            if y_val is not None:
                (held, labels), others = _known(y_val, n_nodes), codes.copy()
                others[held] = self._known_target(labels, None, len(held)).y
                held_out = Dataset((nodes, others), held)
            examples = Dataset((nodes, codes), known)
            self._train(self._build(), examples, held_out, _RECIPE, seed, codes.astype(np.float64))
        return self

    def predict_proba(self, X: Any, graph: Any) -> Matrix:
        """Return each node's probabilities. With features, the graph may be a new one."""
        check_is_fitted(self)
        if (X is None) != (self.scaling_ is None):
            raise DataError("X must be None if, and only if, it was None in fit.")
        nodes = self._nodes(None if X is None else self._rows(X), graph)
        logits = self._answers(self.module_, nodes, 16 * _BATCH_NODES)
        return np.asarray(special.softmax(logits.astype(np.float64), axis=1))

    def predict(self, X: Any, graph: Any) -> Array:  # type: ignore[override]
        best = self.predict_proba(X, graph).argmax(axis=1)
        return np.asarray(self.classes_.take(best))

    def score(self, X: Any, y: Any, graph: Any) -> float:
        """Return the accuracy on the nodes whose labels are known."""
        predicted = self.predict(X, graph)
        known, labels = _known(y, len(predicted))
        return float(np.mean(predicted[known] == labels))

    def _nodes(self, features: Any, graph: Any) -> Nodes:
        if self.scaling_ is None:
            features = sparse.eye_array(self.sizes_[0], format="csr")
        elif self.scaling_[0].any():
            dense = features.toarray() if hasattr(features, "toarray") else features
            features = (dense - self.scaling_[0]) * self.scaling_[1]
        else:
            features = sparse.csr_array(features, copy=True).astype(np.float64)
            features.data *= self.scaling_[1][features.indices]
        adjacency = adjacency_of(graph, features.shape[0])
        return Nodes(features.astype(np.float32), adjacency, len(self.sizes_) - 1)

    def _build(self) -> GraphNetwork:
        return GraphNetwork(self.sizes_, self.n_heads_, self.dropout, self.alpha)


def _known(y: Any, n_nodes: int) -> tuple[Indices, Array]:
    labels = np.asarray(y, None if hasattr(y, "dtype") else object)
    if labels.shape != (n_nodes,):
        raise DataError(f"Give one label for each of the {n_nodes:,} nodes, with -1 if unknown.")
    if labels.dtype.kind in "biuf":
        known = np.flatnonzero((labels != -1) & ~np.isnan(labels))
    else:
        known = np.flatnonzero([level_name(each) not in (None, "-1", "<NA>") for each in labels])
    if not len(known):
        raise DataError("No node has a label.")
    return known, np.array(labels[known].tolist())


def _scaling(features: Any) -> Matrix:
    """Return each column's center and factor. Sparse features stay so, and sum to about 1 a row."""
    n_rows, n_columns = features.shape
    if sparse.issparse(features) or np.mean(features != 0) < _MOST_SPARSE_SHARE:
        cells = sparse.csr_array(features)
        highest = np.zeros(n_columns)
        np.maximum.at(highest, cells.indices, np.abs(cells.data))
        highest[highest == 0] = 1
        usual_sum = (np.abs(cells.data) / highest[cells.indices]).sum() / n_rows or 1.0
        return np.stack([np.zeros(n_columns), 1 / (highest * usual_sum)])
    spreads = features.std(axis=0, dtype=np.float64) * n_columns**0.5
    return np.stack(
        [features.mean(axis=0, dtype=np.float64), 1 / np.where(spreads > 0, spreads, 1)]
    )
