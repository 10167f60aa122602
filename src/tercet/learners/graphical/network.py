"""The Bayesian network."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Mask, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import as_data_errors
from tercet.learners.graphical.base import GraphicalEstimator, edge_positions
from tercet.learners.graphical.discretization import Discretization, cuts_between_codes, frame_of
from tercet.learners.graphical.families import Families
from tercet.learners.graphical.parameters import TableProblem, completed, uniform_network, with_logs
from tercet.learners.graphical.structure import OPTIMIZERS, Constraints, Structure, search_structure
from tercet.objectives.structure_scores import BIC
from tercet.optimizers.discrete import TabuSearch
from tercet.optimizers.expectation import Ascent, ExpectationMaximization
from tercet.representations.graphical.factors import UNKNOWN, States
from tercet.representations.graphical.model import (
    GraphicalModel,
    checked_chances,
    network_of,
    parents_first,
)
from tercet.representations.graphical.variables import Binning, Variable
from tercet.tables import bif
from tercet.tables.schema import Column, Schema, level_name

_MOST_SEARCHED_VARIABLES = 2000
_N_EARLY_ROUNDS, _ROWS_IN_AN_EARLY_ROUND = 4, 20_000
_BETWEEN_ROUNDS = ExpectationMaximization(max_iter=4)


class BayesianNetwork(GraphicalEstimator):
    """p(x) = the product of each variable's probability given its parents. Pearl (1988).

    Parameters
    ----------
    objective : The structure score: `BIC()`, the default, or `BDeu()`.
    optimizer : `TabuSearch()`, the default, `GreedySearch()`, `BeamSearch()`, or for up to 18
        variables `BranchAndBound()`, which proves its answer the best.
    edges : Pairs (parent, child). If they are given, only the tables are learned.
    required, forbidden : Edges that the search must keep, and that it may not add.
    max_parents : The most parents that the search gives a variable.
    hidden : Variables that the table lacks, with their numbers of states. They need `edges`.
    alpha : A Dirichlet prior of this many rows, spread evenly over each table. 0 is maximum
        likelihood.
    max_bins : Numbers and dates with more values are cut into this many bins. By default, those
        with over 12 are cut into about the fourth root of the rows, from 3 to 16.
    max_states : Text with more values keeps the commonest, and pools the rest as "other".
    categorical : Columns of numbers that are codes, and so are not binned.
    missing : "random" sums over what a gap may hide, by EM. With "state" a gap is a state itself.
    max_iter, tol : EM's limits.

    >>> network = BayesianNetwork.from_tables(
    ...     states={"rain": ["yes", "no"], "grass": ["wet", "dry"]},
    ...     parents={"grass": ["rain"]},
    ...     tables={"rain": [0.2, 0.8], "grass": [[0.9, 0.1], [0.15, 0.85]]},
    ... )
    >>> network.query("rain", evidence={"grass": "wet"})
    Distribution({'yes': 0.6, 'no': 0.4}, method='junction tree')
    >>> BayesianNetwork().fit(network.sample(1000, random_state=0)).edges_
    [('rain', 'grass')]
    """

    def __init__(
        self,
        objective: Any = None,
        optimizer: Any = None,
        *,
        edges: Any = None,
        required: Any = (),
        forbidden: Any = (),
        max_parents: int | None = None,
        hidden: Mapping[str, int] | None = None,
        alpha: float = 1.0,
        max_bins: int | None = None,
        max_states: int = 64,
        categorical: Sequence[Any] = (),
        missing: str = "random",
        max_iter: int = 500,
        tol: float = 1e-5,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.objective = objective
        self.optimizer = optimizer
        self.edges = edges
        self.required = required
        self.forbidden = forbidden
        self.max_parents = max_parents
        self.hidden = hidden
        self.alpha = alpha
        self.max_bins = max_bins
        self.max_states = max_states
        self.categorical = categorical
        self.missing = missing
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {name: [kind.__name__ for kind in OPTIMIZERS] for name in ("BIC", "BDeu")}

    @classmethod
    def read_bif(cls, path: str | os.PathLike[str], *, encoding: str | None = None) -> Self:
        """Read a network in the Bayesian Interchange Format. A new `fit` would keep its edges."""
        return cls._holding(bif.read_bif(path, encoding))

    @classmethod
    def from_tables(
        cls,
        states: Mapping[str, Sequence[Any]],
        parents: Mapping[str, Sequence[str]],
        tables: Mapping[str, Any],
    ) -> Self:
        """Build a network. A table has an axis for each parent in order, then the variable's."""
        variables = [
            Variable(str(name), tuple(map(level_name, own))) for name, own in states.items()
        ]
        names, families = list(states), []
        pairs = [(parent, child) for child, own in parents.items() for parent in own]
        edges = edge_positions("parents", pairs, names)
        for child, (name, variable) in enumerate(zip(names, variables, strict=True)):
            own = [parent for parent, other in edges if other == child]
            if name not in tables or not 0 < len(variable.states) == len(set(variable.states)):
                raise DataError(f"Variable {name!r} needs distinct states and a table.")
            with as_data_errors():
                table = np.asarray(tables[name], np.float64)
            families.append((own, checked_chances([variables[at] for at in (*own, child)], table)))
        parents_first([own for own, _ in families], names)
        return cls._holding(network_of(variables, families))

    @classmethod
    def _holding(cls, network: GraphicalModel) -> Self:
        self, sizes = cls(edges=network.edges), network.graph.sizes.tolist()
        columns = [
            Column(str(one.name), "category", tuple(one.states)) for one in network.variables
        ]
        self.representation_, self.schema_, self.notes_ = network, Schema(tuple(columns)), []
        self.n_features_in_, self.feature_names_in_ = len(sizes), np.array(network.names, object)
        self.binning_ = Binning.of(
            [cuts_between_codes(size) for size in sizes],
            [[UNKNOWN, *range(size), UNKNOWN] for size in sizes],
        )
        return self

    def write_bif(self, path: str | os.PathLike[str]) -> None:
        """Write the edges, states and tables. A bin keeps only its name, such as 18..34."""
        bif.write_bif(self._model, path)

    def parents(self, variable: Any) -> list[Any]:
        """Return the variables that its table is conditioned on."""
        model = self._model
        return [model.names[at] for at in model.parents[model.position(variable)]]

    def table(self, variable: Any) -> Array:
        """Return its probabilities, with an axis for each of `parents(variable)`, then its own."""
        return np.asarray(np.exp(self._model.graph.table(self._model.position(variable))))

    def sample(
        self, n_samples: int = 1, evidence: Any = None, *, random_state: Any = None, **options: Any
    ) -> Any:
        """Draw a Polars frame of new rows that agree with the evidence."""
        rows, generator = self._draw(n_samples, evidence, random_state, options)
        return frame_of(self._model.variables, rows, generator)

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Learn from a frame, an array or a file. `notes_` says what was binned or guessed.

        It sets `structure_score_` and `is_proved_` if it searched, and in `history_` the mean log
        likelihood, with the log prior, at each iteration of EM.
        """
        check_number("alpha", self.alpha, "[0, inf)")
        loop, seed = ExpectationMaximization(self.max_iter, self.tol), self._seed()
        recipe = Discretization(self.max_bins, self.max_states, self.missing)
        with threads(self.n_jobs):
            found, rows, weights = self._learn_states(X, sample_weight, recipe, self.categorical)
            variables = (*found.variables, *self._hidden_variables(found.variables))
            if n_hidden := len(variables) - len(found.variables):
                rows = np.pad(rows, ((0, 0), (0, n_hidden)), constant_values=UNKNOWN)
            self.structure_score_: float | None = None
            self.is_proved_ = False
            if self.edges is None:
                structure = self._search(variables, rows, weights, seed)
            else:
                structure = self._given_structure([variable.name for variable in variables])
            network = uniform_network(variables, structure)
            ascent = self._fit_tables(network, rows, weights, self.alpha, loop, seed)
        self._tell_notes()
        self._warn_unless_converged(ascent.stop, "Raise max_iter or tol.")
        self.representation_ = with_logs(network, ascent.solution)
        self.history_, self.n_iter_ = ascent.history, ascent.n_iterations
        return self

    def _hidden_variables(self, seen: tuple[Variable, ...]) -> list[Variable]:
        if self.hidden and self.edges is None:
            raise ParameterError("Hidden variables need edges, to say where they stand.")
        for name, n_states in (self.hidden or {}).items():
            check_number(f"The states of {name!r}", n_states, "[2, inf)", whole=True)
            if any(variable.name == name for variable in seen):
                raise ParameterError(f"{name!r} cannot be hidden: the table has such a column.")
        pairs = (self.hidden or {}).items()
        return [Variable(name, tuple(map(str, range(count)))) for name, count in pairs]

    def _given_structure(self, names: list[Any]) -> Structure:
        parents: list[list[int]] = [[] for _ in names]
        for parent, child in edge_positions("edges", self.edges, names):
            parents[child].append(parent)
        parents_first(parents, names)
        return tuple(map(tuple, parents))

    def _constraints(self, names: list[Any]) -> Constraints:
        def matrix(what: str) -> Mask:
            is_listed = np.zeros((len(names), len(names)), bool)
            for parent, child in edge_positions(what, getattr(self, what), names):
                is_listed[child, parent] = True
            return is_listed

        if len(names) > _MOST_SEARCHED_VARIABLES:
            raise DataError(
                f"The search takes up to {_MOST_SEARCHED_VARIABLES:,} columns, but there are "
                f"{len(names):,}. Choose fewer, or give the edges."
            )
        most = len(names) if self.max_parents is None else self.max_parents
        check_number("max_parents", most, "[0, inf)", whole=True)
        found = Constraints(matrix("required"), matrix("forbidden"), int(most))
        for child, parent in np.argwhere(found.is_required & found.is_forbidden):
            raise ParameterError(f"{names[parent]} -> {names[child]} is required and forbidden.")
        for child in np.flatnonzero(found.is_required.sum(axis=1) > most):
            raise ParameterError(f"{names[child]!r} has more required parents than max_parents.")
        parents_first(found.least_structure, names)
        return found

    def _search(
        self, variables: tuple[Variable, ...], rows: States, weights: Vector, seed: int
    ) -> Structure:
        """With gaps, search in turn on rows that the last network completed. Friedman (1997)."""
        objective = BIC() if self.objective is None else self.objective
        optimizer = TabuSearch() if self.optimizer is None else self.optimizer
        check_structure_score(objective)
        if not isinstance(optimizer, OPTIMIZERS):
            choices = ", ".join(f"{kind.__name__}()" for kind in OPTIMIZERS)
            raise ParameterError(
                f"{optimizer!r} cannot search for edges. These tercet.optimizers can: {choices}."
            )
        constraints = self._constraints([variable.name for variable in variables])
        sizes = np.array([len(variable.states) for variable in variables], np.int64)
        structure, has_gaps = constraints.least_structure, bool((rows < 0).any())
        generator = np.random.default_rng(seed)
        # The early rounds only prepare the last one's completions, which some of the rows can do.
        some = generator.permutation(len(rows))[:_ROWS_IN_AN_EARLY_ROUND] if has_gaps else None
        for picks in [some] * (_N_EARLY_ROUNDS * has_gaps) + [slice(None)]:
            whole, own = rows[picks], weights[picks]
            if has_gaps:
                network = uniform_network(variables, structure)
                logs = self._fit_tables(network, whole, own, 1.0, _BETWEEN_ROUNDS, seed).solution
                whole = completed(with_logs(network, logs), whole, int(generator.integers(2**62)))
            families = Families(whole, sizes, own, objective)
            found = search_structure(families, constraints, optimizer, structure)
            if time_is_up() and self.structure_score_ is not None:  # the last round's is better
                break
            structure, self.structure_score_ = found.best, -float(found.cost)
            self.is_proved_ = bool(found.is_proved and not has_gaps)
        return structure

    def _fit_tables(
        self,
        network: GraphicalModel,
        rows: States,
        weights: Vector,
        alpha: float,
        loop: ExpectationMaximization,
        seed: int,
    ) -> Ascent[Vector]:
        problem = TableProblem(network, rows, weights, alpha)
        if not (rows < 0).any():
            logs = problem.maximize(problem.fixed_counts)
            return Ascent(logs, "converged", np.array([problem.expect(logs)[0]]))
        start = network.graph.logs
        if self.hidden:  # from equal tables, the hidden states would stay alike
            start = problem.maximize(np.random.default_rng(seed).gamma(2.0, size=len(start)))
        return loop.ascend(problem, start)


def check_structure_score(objective: Any) -> None:
    if isinstance(objective, type) or not hasattr(objective, "score"):
        raise ParameterError(
            f"objective must be tercet.objectives.BIC() or BDeu(), got {objective!r}."
        )
