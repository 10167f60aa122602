"""What networks and fields share: a table read as states, and the questions that they answer."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Vector
from tercet.core.errors import DataError, ParameterError, listing
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import Estimator, as_data_errors, checked_weights, column_positions
from tercet.learners.graphical.discretization import Discretization, Discretized
from tercet.representations.graphical.answers import Distribution, Explanation, Marginals
from tercet.representations.graphical.factors import UNKNOWN, States
from tercet.representations.graphical.inference import Inference
from tercet.representations.graphical.model import GraphicalModel
from tercet.representations.graphical.variables import Binning, Names, no_variable
from tercet.tables.frames import column_names, is_frame, schema_of, values_of
from tercet.tables.options import ReadOptions
from tercet.tables.reading import TableWarning, load_table
from tercet.tables.schema import UNSEEN, Schema, Values

_DEFAULT_INFERENCE = Inference()


class TableOfStates(Estimator):
    """An estimator that takes any table, and sees each column as a few states."""

    _takes_missing = True
    _takes_categories = True

    def _learn_values(self, X: Any, categorical: Sequence[Any] = ()) -> tuple[Values, list[str]]:
        """Return the table, and the names of its columns of booleans."""
        booleans = []
        if is_frame(X):
            names, kinds = column_names(X), [str(dtype).lower() for dtype in X.dtypes]
            booleans = [name for name, kind in zip(names, kinds, strict=True) if "bool" in kind]
            categorical = [*column_positions(categorical, names), *booleans]
            if not min(X.shape):
                raise DataError(f"The table has {X.shape[0]} rows and {X.shape[1]} columns.")
        return self._learn_columns(X, categorical), booleans


class GraphicalEstimator(DensityMixin, TableOfStates):  # type: ignore[misc]
    """A distribution over all of a table's columns.

    Evidence is a dict from variables to their states, in which a number stands for its bin. The
    options of a question are `method`, `max_megabytes`, `n_samples`, `max_sweeps` and
    `random_state`: see `tercet.representations.graphical.inference.Inference`.
    """

    representation_: GraphicalModel
    binning_: Binning
    n_jobs: int | None

    @property
    def variables_(self) -> list[Any]:
        """Return the variables' names."""
        return list(self._model.names)

    @property
    def states_(self) -> dict[Any, list[Any]]:
        """Return each variable's states, in the order of its tables' axes."""
        model = self._model
        return {name: list(model.variable(at).states) for at, name in enumerate(model.names)}

    @property
    def edges_(self) -> list[tuple[Any, Any]]:
        """Return each pair of a parent and its child, or in a field of neighbours."""
        return self._model.edges

    def query(self, variables: Any, evidence: Any = None, **options: Any) -> Distribution:
        """Return the posterior of a variable, or the joint posterior of a list of them."""
        return inference_of(options).query(self._model, variables, evidence)

    def marginals(self, evidence: Any = None, **options: Any) -> Marginals:
        """Return every variable's own posterior, for about the price of one."""
        return inference_of(options).marginals(self._model, evidence)

    def most_probable(self, evidence: Any = None, **options: Any) -> Explanation:
        """Return the most probable explanation: the best states of all variables together."""
        return inference_of(options).most_probable(self._model, evidence)

    def score_samples(self, X: Any) -> Vector:
        """Return the log probability of each row's states. Gaps are summed out."""
        with threads(self.n_jobs):
            return self._model.log_masses(self._states_of(X))

    def score(self, X: Any, y: None = None) -> float:
        """Return the mean of `score_samples`."""
        return float(np.mean(self.score_samples(X)))

    def plot(self, evidence: Any = None, axes: Any = None) -> Any:
        """Draw the graph, as `tercet.plots.plot_network` does."""
        from tercet.plots.networks import plot_network

        return plot_network(self._model, evidence, axes)

    @property
    def _model(self) -> GraphicalModel:
        if "representation_" not in vars(self):
            check_is_fitted(self, "representation_")
        return self.representation_

    def _draw(
        self, n_samples: int, evidence: Any, random_state: Any, options: dict[str, Any]
    ) -> tuple[States, np.random.Generator]:
        model = self._model
        check_number("n_samples", n_samples, "[1, inf)", whole=True)
        with as_data_errors():
            generator = np.random.default_rng(check_random_state(random_state).randint(2**31))
        inference = inference_of({**options, "random_state": int(generator.integers(2**31))})
        with threads(self.n_jobs):
            return inference.draw(model, evidence, n_samples), generator

    def _learn_states(
        self, X: Any, sample_weight: Any, recipe: Discretization, categorical: Sequence[Any] = ()
    ) -> tuple[Discretized, States, Vector]:
        """Read a table or a file, and return its rows of positive weight as states."""
        notes: list[str] = []
        named = [name for name in categorical if isinstance(name, str)]
        values, booleans = self._learn_values(_table(X, named, notes), categorical)
        values, weights = weighted_rows(values, checked_weights(sample_weight, len(values)))
        found = recipe.of(values, weights, booleans)
        self.binning_, self.notes_ = found.binning, notes + found.notes
        return found, found.binning(values.matrix), weights

    def _tell_notes(self) -> None:
        if self.notes_:
            warnings.warn(" ".join(self.notes_), TableWarning, stacklevel=3)

    def _states_of(self, X: Any) -> States:
        """Return rows of states. A column for a hidden variable is all unknown."""
        model = self._model
        columns = self.schema_.columns
        categories = [at for at, column in enumerate(columns) if column.kind == "category"]
        X = _table(X, [columns[at].name for at in categories], [])
        matrix = self._rows(X)
        rows = np.full((len(matrix), len(model.names)), UNKNOWN, np.int32)
        rows[:, : len(columns)] = self.binning_(matrix)
        for at in categories:
            is_new = (matrix[:, at] == UNSEEN) & (rows[:, at] == UNKNOWN)
            if is_new.any():
                rows[is_new, at] = self._respelled(X, at, is_new)
        return rows

    def _respelled(self, X: Any, at: int, is_new: Any) -> Any:
        """Find states that a table writes in another case. Others count as gaps, with a warning."""
        variable, column = self._model.variable(at), self.schema_.columns[at]
        found, unknown = UNKNOWN, "a value"
        if is_frame(X) and column.name in list(X.columns):
            own = X[[column.name]]
            column = replace(column, levels=schema_of(own, [column.name]).columns[0].levels)
            codes = values_of(own, Schema((column,))).matrix[is_new, 0].astype(np.int64)
            states = [variable.find(level) for level in column.levels]
            found = np.array([UNKNOWN if state is None else state for state in states])[codes]
            unknown = listing(column.levels[code] for code in np.unique(codes[found == UNKNOWN]))
        if unknown:
            message = f"Variable {variable.name!r} has no state for {unknown}: counted as a gap."
            warnings.warn(message, TableWarning, stacklevel=4)
        return found


def inference_of(options: dict[str, Any]) -> Inference:
    return Inference(**options) if options else _DEFAULT_INFERENCE


def weighted_rows(values: Values, weights: Vector | None) -> tuple[Values, Vector]:
    if weights is None:
        return values, np.ones(len(values))
    return (values, weights) if weights.all() else (values[weights > 0], weights[weights > 0])


def edge_positions(what: str, edges: Any, names: Sequence[Any]) -> list[tuple[int, int]]:
    """Read pairs of names or positions. A networkx graph gives its own."""
    known, pairs = Names(names), []

    def position(name: Any) -> int:
        at = known.find(name)
        if at is None and not (isinstance(name, int | np.integer) and 0 <= name < len(names)):
            raise ParameterError(f"{what}: {no_variable(name, names)}")
        return int(name) if at is None else at

    for edge in getattr(edges, "edges", edges):
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) != 2:
            raise ParameterError(f"{what} must be a list of pairs of variables, but has {edge!r}.")
        pairs.append((position(edge[0]), position(edge[1])))
    return list(dict.fromkeys(pairs))


def _table(X: Any, categories: list[str], notes: list[str]) -> Any:
    """Read a path. A column of yes and no keeps those words, which users will ask by."""
    if not isinstance(X, str | os.PathLike):
        return X
    table = load_table(X, ReadOptions(types=dict.fromkeys(categories, "category")))
    notes += table.notes
    worded = []
    for name in table.spelling.booleans:
        flags, words = table.frame[name], table.original[name]
        if words.dtype != flags.dtype:
            spellings = words.gather([flags.arg_min() or 0, flags.arg_max() or 0]).cast(str)
            worded.append(spellings.str.strip_chars().gather(flags.cast(int)))
    return table.frame.with_columns(worded)
