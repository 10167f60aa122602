"""The Markov random field."""

import copy
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, threads
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.graphical.base import GraphicalEstimator, edge_positions, inference_of
from tercet.learners.graphical.discretization import Discretization, frame_of
from tercet.learners.graphical.families import Families, spanning_tree
from tercet.learners.graphical.field_loss import FieldLoss, pairwise_graph
from tercet.learners.graphical.parameters import completed, uniform_network, with_logs
from tercet.learners.graphical.penalized import (
    checked_pairing,
    log_linear_pairings,
    minimize_penalized,
)
from tercet.learners.unsupervised import check_choice
from tercet.objectives import L2, LogLoss
from tercet.objectives.structure_scores import BIC
from tercet.representations.graphical.factors import UNKNOWN, States
from tercet.representations.graphical.junction_tree import TooLargeError
from tercet.representations.graphical.model import GraphicalModel
from tercet.representations.graphical.variables import Variable

_PRIOR_VARIANCE = 10.0
_MEGABYTES_FOR_A_QUICK_FIT = 8


class MarkovRandomField(GraphicalEstimator):
    """p(x) is proportional to exp(a score for each node's state + one for each edge's two states).

    Questions are answered by junction tree where that fits in memory, and otherwise by loopy belief
    propagation or Gibbs sampling.

    Parameters
    ----------
    edges : Pairs of nodes, by name or by position, or a networkx graph. `grid_edges` gives an
        image's. By default, the fit chooses the tree of most mutual information.
    n_states : If it is given, X holds the codes 0 to n_states - 1, in an array of any shape for
        each sample, and nodes go by their flat positions. If not, X is a table, read as
        `BayesianNetwork` reads it, with `max_bins` and `max_states`.
    tied : All nodes share their scores, and all edges one symmetric table. It needs `n_states`.
    objective : `LogLoss()` plus penalties. The default adds `L2(0.1 / rows)`.
    optimizer : `QuasiNewton`, `ConjugateGradient`, or for L1 `ProximalGradient`.
    likelihood : "exact", or "pseudo" for each node's given its neighbours, which needs no
        normalizer but takes no gaps. "auto" is exact if the junction tree takes up to 8 MB.

    >>> field = MarkovRandomField.from_scores([(0, 1)], np.zeros((2, 2)), np.log([[3, 1], [1, 3]]))
    >>> field.query(1, evidence={0: 1})
    Distribution({0: 0.25, 1: 0.75}, method='junction tree')
    """

    def __init__(
        self,
        edges: Any = None,
        *,
        n_states: int | None = None,
        tied: bool = False,
        objective: Any = None,
        optimizer: Any = None,
        likelihood: str = "auto",
        max_bins: int | None = None,
        max_states: int = 64,
        n_jobs: int | None = None,
    ) -> None:
        self.edges = edges
        self.n_states = n_states
        self.tied = tied
        self.objective = objective
        self.optimizer = optimizer
        self.likelihood = likelihood
        self.max_bins = max_bins
        self.max_states = max_states
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return log_linear_pairings()

    @staticmethod
    def grid_edges(*shape: int) -> Indices:
        """Join each cell of an array to its next neighbour along each axis."""
        nodes = np.arange(np.prod(shape)).reshape(shape)
        lines = (nodes.swapaxes(0, axis) for axis in range(nodes.ndim))
        return np.vstack([np.column_stack([own[:-1].ravel(), own[1:].ravel()]) for own in lines])

    @classmethod
    def from_scores(cls, edges: Any, node_scores: Any, edge_scores: Any) -> Self:
        """Build a field from (nodes, states) and (edges, states, states), or one table for all.

        A score is the log of a potential. Minus infinity forbids a state, or a pair of them.
        """
        nodes, tables = _scores("node_scores", node_scores), _scores("edge_scores", edge_scores)
        size = nodes.shape[-1]
        pairs = _pairs(edges, range(nodes.size // size))
        if tables.shape not in ((size, size), (len(pairs), size, size)):
            raise ParameterError(
                f"edge_scores must have shape {(size, size)} or {(len(pairs), size, size)}, got "
                f"{tables.shape}."
            )
        graph = pairwise_graph(np.full(nodes.size // size, size), pairs, tables.ndim == 2)
        self = cls(pairs, n_states=size)
        self.representation_ = GraphicalModel(
            replace(graph, logs=np.append(nodes, tables)), (), False
        )
        return self

    def given(self, node_scores: Any) -> Self:
        """Return a copy with these added to its nodes' scores: say, log p(noisy pixel | state)."""
        model, added = self._model, _scores("node_scores", node_scores)
        sizes, logs = model.graph.sizes, model.graph.logs.copy()
        if added.size != len(sizes) * sizes.max() or added.shape[-1] != sizes.max():
            shape = len(sizes), int(sizes.max())
            raise ParameterError(f"node_scores must have shape {shape}, got {added.shape}.")
        logs[: sizes.sum()] += added.reshape(len(sizes), -1)[
            np.arange(sizes.max()) < sizes[:, None]
        ]
        twin: Self = copy.copy(self)
        twin.representation_ = with_logs(model, logs)
        return twin

    @property
    def node_scores_(self) -> list[Vector]:
        """Return each node's score for each of its states."""
        graph = self._model.graph
        return np.split(graph.logs[: graph.sizes.sum()], np.cumsum(graph.sizes)[:-1])

    @property
    def edge_scores_(self) -> list[Array]:
        """Return the table of each of `edges_`."""
        graph = self._model.graph
        return [graph.table(factor) for factor in range(len(graph.sizes), len(graph.offsets))]

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Learn the scores. `likelihood_` says which one was maximized."""
        check_choice("likelihood", self.likelihood, ("auto", "exact", "pseudo"))
        with threads(self.n_jobs):
            variables, sizes, rows, weights = self._training_rows(X, sample_weight)
            default = LogLoss() + L2(1 / (_PRIOR_VARIANCE * weights.sum()))
            objective = default if self.objective is None else self.objective
            pairing = checked_pairing(objective, self.optimizer, tol=1e-4)
            if self.edges is None:
                edges = _best_tree(sizes, rows, weights)
            else:
                edges = _pairs(self.edges, [one.name for one in variables] or range(len(sizes)))
            model = GraphicalModel(pairwise_graph(sizes, edges, self.tied), variables, False)
            is_exact = self._is_exact(model, has_gaps=bool((rows < 0).any()))
            loss = FieldLoss(model, rows, weights, self.tied, is_exact)
            outcome = minimize_penalized(loss, loss.curvatures, *pairing)
        self._tell_notes()
        self._warn_unless_converged(outcome.stop, "Give the optimizer a higher max_iter.")
        self.representation_ = with_logs(model, outcome.solution[loss.weight_of_cell])
        self.likelihood_ = "exact" if is_exact else "pseudo"
        self.history_, self.n_iter_ = outcome.history, outcome.n_iterations
        return self

    def log_partition(self, **options: Any) -> float:
        """Return the log of the normalizer. Where that is only Bethe's estimate, it warns."""
        found, note = inference_of(options).log_partition(self._model)
        if note and options.get("method") != "loopy":
            warnings.warn(note, stacklevel=2)
        return found

    def score_samples(self, X: Any) -> Vector:
        """Return the log probability of each row's states. Gaps are summed out."""
        return super().score_samples(X) - self.log_partition()

    def sample(
        self, n_samples: int = 1, evidence: Any = None, *, random_state: Any = None, **options: Any
    ) -> Any:
        """Draw rows that agree with the evidence: of codes, or after a table a Polars frame."""
        rows, generator = self._draw(n_samples, evidence, random_state, options)
        variables = self._model.variables
        return frame_of(variables, rows, generator) if variables else rows

    def _training_rows(
        self, X: Any, sample_weight: Any
    ) -> tuple[tuple[Variable, ...], Indices, States, Vector]:
        if self.n_states is None:
            if self.tied:
                raise ParameterError("tied=True needs n_states, so that all nodes have the same.")
            recipe = Discretization(self.max_bins, self.max_states)
            found, rows, weights = self._learn_states(X, sample_weight, recipe)
            sizes = np.array([len(variable.states) for variable in found.variables], np.int64)
            return found.variables, sizes, rows, weights
        check_number("n_states", self.n_states, "[2, 10000]", whole=True)
        rows, self.notes_ = _codes(X, self.n_states), []
        given = checked_weights(sample_weight, len(rows))
        weights = np.ones(len(rows)) if given is None else given
        return (), np.full(rows.shape[1], self.n_states), rows, weights

    def _states_of(self, X: Any) -> States:
        if self._model.variables:
            return super()._states_of(X)
        rows, sizes = _codes(X, self._model.graph.sizes[0]), self._model.graph.sizes
        if rows.shape[1] != len(sizes):
            raise DataError(f"A sample has {rows.shape[1]:,} nodes, and the field {len(sizes):,}.")
        return rows

    def _is_exact(self, model: GraphicalModel, has_gaps: bool) -> bool:
        if self.likelihood != "pseudo":
            is_optional = self.likelihood == "auto" and not has_gaps
            limit = {"max_megabytes": _MEGABYTES_FOR_A_QUICK_FIT} if is_optional else {}
            try:
                inference_of({"method": "exact", **limit}).log_partition(model)
            except TooLargeError:
                if self.likelihood == "exact":
                    raise
            else:
                return True
        if has_gaps:
            raise DataError(
                "Rows with gaps need the exact likelihood, and so a graph whose junction tree fits "
                "in memory. Fill the gaps, or use fewer edges."
            )
        return False


def _scores(name: str, given: Any) -> Array:
    with as_data_errors():
        scores = np.asarray(given, np.float64)
    if scores.ndim < 2 or not scores.shape[-1] or not np.all(scores < np.inf):
        raise ParameterError(f"{name} must have a last axis for the states, and no NaN or +inf.")
    return scores


def _codes(X: Any, n_states: int) -> States:
    with as_data_errors():
        cells = np.asarray(X, np.float64)
    if cells.ndim < 2 or not cells.size:
        raise DataError(f"X must have a row or an image for each sample, got shape {cells.shape}.")
    cells = np.where(np.isnan(cells), UNKNOWN, cells).reshape(len(cells), -1)
    if (wrong := cells[(cells < UNKNOWN) | (cells >= n_states) | (cells != cells.round())]).size:
        raise DataError(
            f"X has the state {wrong[0]:g}, but the states are 0 to {n_states - 1}. A gap is -1."
        )
    return kernel_array(cells, np.int32)


def _pairs(edges: Any, names: Any) -> Indices:
    is_numbered = isinstance(names, range) and getattr(edges, "dtype", np.dtype(bool)).kind in "iu"
    if is_numbered and edges.shape[1:] == (2,) and np.all((edges >= 0) & (edges < len(names))):
        pairs: Indices = edges.astype(np.int64)
    else:
        pairs = np.array(edge_positions("edges", edges, names), np.int64).reshape(-1, 2)
    for node in pairs[pairs[:, 0] == pairs[:, 1], 0]:
        raise ParameterError(f"An edge joins {names[node]!r} to itself.")
    return pairs


def _best_tree(sizes: Indices, rows: States, weights: Vector) -> Indices:
    if len(sizes) > 5000:
        raise ParameterError("A field of over 5,000 nodes needs its edges given.")
    if (rows < 0).any():  # evenly drawn states hide no dependence that is there, and add none
        variables = [Variable(at, range(size)) for at, size in enumerate(sizes)]
        rows = completed(uniform_network(variables, [()] * len(sizes)), rows, 0)
    families = Families(rows, sizes, weights, BIC(penalty=0))
    gains = parallel_map(
        lambda node: families.score(node, ()).gains,
        range(len(sizes)),
        len(sizes) * families.nanoseconds,
    )
    parents = spanning_tree(np.array(gains))
    return np.array([(*own, at) for at, own in enumerate(parents) if own], np.int64).reshape(-1, 2)
