"""Tree-augmented naive Bayes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Vector
from tercet.core.errors import DataError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, threads
from tercet.learners.graphical.base import TableOfStates, weighted_rows
from tercet.learners.graphical.discretization import Discretization
from tercet.learners.graphical.families import Families, Parents, spanning_tree
from tercet.learners.graphical.network import check_structure_score
from tercet.learners.graphical.parameters import uniform_network, whole_counts
from tercet.learners.supervised import ProbabilisticClassifier
from tercet.objectives.structure_scores import BIC
from tercet.representations.graphical.factors import States
from tercet.representations.graphical.model import ClassPosterior, GraphicalModel, network_of
from tercet.representations.graphical.variables import Variable

_MOST_COLUMNS = 5000


class BayesianNetworkClassifier(ProbabilisticClassifier, TableOfStates):
    """Each column depends on the class and on one other. Friedman, Geiger and Goldszmidt (1997).

    Parameters
    ----------
    objective : What an edge gains. The default, `BIC(penalty=0)`, is the conditional mutual
        information, and gives a whole tree. `BIC()` and `BDeu()` keep only edges that pay.
    alpha : Each row of a table leans toward the column's probabilities given the class alone, as
        much as this many rows would.
    max_bins, max_states, categorical : As for `BayesianNetwork`.

    A gap is a state of its own in a column that had gaps in training, and is summed out elsewhere.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]] * 10, ["same", "other", "other", "same"] * 10
    >>> model = BayesianNetworkClassifier().fit(X, y)
    >>> model.predict([[1, 1], [0, 1]]).tolist(), model.edges_
    (['same', 'other'], [('x0', 'x1')])
    """

    representation_: ClassPosterior

    def __init__(
        self,
        objective: Any = None,
        *,
        alpha: float = 5.0,
        max_bins: int | None = None,
        max_states: int = 64,
        categorical: Sequence[Any] = (),
        n_jobs: int | None = None,
    ) -> None:
        self.objective = objective
        self.alpha = alpha
        self.max_bins = max_bins
        self.max_states = max_states
        self.categorical = categorical
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"BIC": [], "BDeu": []}

    @property
    def edges_(self) -> list[tuple[str, str]]:
        """Return the edges among the columns. The class is a parent of them all besides."""
        check_is_fitted(self, "representation_")
        network = self.representation_.network
        return [edge for edge in network.edges if edge[0] != network.names[-1]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X and y. `notes_` says what was binned."""
        objective = BIC(penalty=0) if self.objective is None else self.objective
        check_structure_score(objective)
        check_number("alpha", self.alpha, "(0, inf)")
        recipe = Discretization(self.max_bins, self.max_states, missing="state")
        values, booleans = self._learn_values(X, self.categorical)
        if self.n_features_in_ > _MOST_COLUMNS:
            raise DataError(
                f"X has {self.n_features_in_:,} columns. The limit is {_MOST_COLUMNS:,}."
            )
        target = self._learn_target(y, sample_weight, len(values))
        labels = target.y if target.weights is None else target.y[target.weights > 0]
        values, weights = weighted_rows(values, target.weights)
        name = "class"
        while name in self.schema_.names:
            name += "_"
        with threads(self.n_jobs):
            found = recipe.of(values, weights, booleans)
            variables = (*found.variables, Variable(name, tuple(map(str, self.classes_.tolist()))))
            rows = np.column_stack([found.binning(values.matrix), labels.astype(np.int32)])
            structure = _augmenting_tree(variables, rows, weights, objective)
            network = self._smoothed(uniform_network(variables, structure), rows, weights)
        self.representation_, self.link_ = ClassPosterior(network, found.binning), "logit"
        self.notes_ = found.notes
        return self

    def _smoothed(self, network: GraphicalModel, rows: States, weights: Vector) -> GraphicalModel:
        graph, families = network.graph, []
        counts = whole_counts(graph, rows, weights)
        for child, parents in enumerate(network.parents):
            shape = graph.sizes[graph.scope(child)]
            table = counts[graph.offsets[child] :][: shape.prod()].reshape(shape)
            if parents:
                by_class = table.sum(axis=0) if len(parents) == 2 else table
                by_class = by_class + 1 / shape[-1]
                table = table + self.alpha * by_class / by_class.sum(axis=-1, keepdims=True)
            families.append((parents, table / table.sum(axis=-1, keepdims=True)))
        return network_of(network.variables, families)


def _augmenting_tree(
    variables: Sequence[Variable], rows: States, weights: Vector, objective: Any
) -> list[Parents]:
    sizes = np.array([len(variable.states) for variable in variables], np.int64)
    families, label = Families(rows, sizes, weights, objective), len(variables) - 1
    gains = parallel_map(
        lambda child: families.score(child, (label,)).gains[:-1],
        range(label),
        label * families.nanoseconds,
    )
    return [*((*parents, label) for parents in spanning_tree(np.array(gains))), ()]
