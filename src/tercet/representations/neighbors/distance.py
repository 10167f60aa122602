"""Distances between rows. Most become a Minkowski distance once the rows are prepared."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.core.kernel import kernel
from tercet.representations.sparse_rows import SparseRows

_POWERS = {
    **dict.fromkeys(["euclidean", "l2", "sqeuclidean", "cosine", "haversine"], 2.0),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], 1.0),
    **dict.fromkeys(["chebyshev", "infinity"], math.inf),
}
_FROM_SCIPY = (
    "braycurtis canberra correlation dice hamming jaccard jensenshannon mahalanobis "
    "rogerstanimoto russellrao seuclidean sokalsneath yule"
)
NAMES = ("minkowski", *_POWERS, "precomputed", "nan_euclidean", *_FROM_SCIPY.split())
_SCIPY_NAMES: dict[Any, Any] = {"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}
_OPTIONS = {"seuclidean": "V", "mahalanobis": "VI"}


@dataclass(frozen=True, eq=False)
class Distance:
    """One of `NAMES`, or a function of two rows. `options` are its keywords in SciPy's `cdist`.

    An object with `pairwise(queries, rows)`, such as scikit-learn's `DistanceMetric`, also serves.
    """

    name: str | Callable[..., float] = "euclidean"
    p: float = 2.0
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if callable(self.name) or hasattr(self.name, "pairwise"):
            return
        if self.name not in NAMES:
            hint = suggestion(str(self.name), NAMES, len(NAMES))
            raise ParameterError(f"There is no metric {self.name!r}. {hint}")
        if not self.p > 0:
            raise ParameterError(f"p must be above 0, got {self.p!r}.")
        if self.name == "mahalanobis" and set(self.options) == {"V"}:  # the covariance itself
            object.__setattr__(self, "options", {"VI": np.linalg.pinv(self.options["V"])})
        if (needed := _OPTIONS.get(self.name)) and needed not in self.options:
            raise ParameterError(f"The metric {self.name!r} needs {needed!r} in metric_params.")
        if unknown := set(self.options) - {needed, "w"}:
            raise ParameterError(f"The metric {self.name!r} takes no parameter {unknown.pop()!r}.")

    @cached_property
    def power(self) -> float | None:
        """Return the power of the Minkowski distance that ranks prepared rows, if one does."""
        if not isinstance(self.name, str) or self.options:
            return None
        return float(self.p) if self.name == "minkowski" else _POWERS.get(self.name)

    def check_rows(self, rows: Matrix | SparseRows) -> None:
        if self.name == "haversine" and rows.shape[1] != 2:
            raise DataError("The haversine metric takes a latitude and a longitude, in radians.")
        takes_sparse = callable(self.name) or (self.power in (1, 2) and self.name != "haversine")
        if isinstance(rows, SparseRows) and not takes_sparse:
            raise ParameterError(
                "Sparse rows take the Euclidean, Manhattan and cosine metrics, or a function, not "
                f"{self.name!r}."
            )

    def prepared(self, rows: Any, is_query: bool) -> Any:
        """Put rows on the unit sphere if the metric is an angle, which chords then rank."""
        if self.power is None or self.name not in ("cosine", "haversine"):
            return rows
        if self.name == "haversine":
            north, east = rows.T
            across = np.cos(north)
            return np.column_stack([across * np.cos(east), across * np.sin(east), np.sin(north)])
        # A row of zeros is at a right angle to all others, on an axis for its side of the search.
        is_sparse = isinstance(rows, SparseRows)
        squares = rows.row_sums(rows.entries**2) if is_sparse else np.einsum("ij,ij->i", rows, rows)
        axes = np.outer(squares == 0, [is_query, not is_query])
        lengths = np.sqrt(squares) + (squares == 0)
        if not is_sparse:
            return kernel_array(np.hstack([rows / lengths[:, None], axes]))
        ends, units = (
            rows.starts[1:][squares == 0],
            rows.entries / lengths.repeat(np.diff(rows.starts)),
        )
        starts = rows.starts + np.append(0, np.cumsum(squares == 0))
        columns = np.insert(rows.columns, ends, rows.n_columns + is_query)
        return SparseRows(rows.n_columns + 2, starts, columns, np.insert(units, ends, 1.0))

    def distance_of(self, keys: Array) -> Array:
        if self.power in (None, 1, math.inf) or self.name == "sqeuclidean":
            return keys
        if self.name == "cosine":
            return keys / 2
        roots = np.sqrt(keys) if self.power == 2 else keys ** (1 / self.p)
        return 2 * np.arcsin(np.minimum(roots / 2, 1)) if self.name == "haversine" else roots

    def key_of(self, distances: Any) -> Any:
        """Undo `distance_of`, for a number or an array."""
        if self.power in (None, 1, math.inf) or self.name == "sqeuclidean":
            return distances
        if self.name == "haversine":
            return (2 * np.sin(np.minimum(distances, math.pi) / 2)) ** 2
        with np.errstate(over="ignore"):
            return 2 * distances if self.name == "cosine" else np.power(distances, self.power)

    def distances(self, queries: Any, rows: Any) -> Matrix:
        """Measure every pair, under a metric that has no `power`."""
        if self.name == "precomputed":
            return checked_distances(queries)
        if hasattr(self.name, "pairwise"):
            return np.asarray(self.name.pairwise(queries, rows), np.float64)
        if self.name == "nan_euclidean":
            found = np.zeros((len(queries), len(rows)))
            _bridge_gaps(kernel_array(queries), kernel_array(rows.T), np.empty(len(rows)), found)
            return found
        if callable(self.name) and isinstance(rows, SparseRows):
            from scipy.sparse import csr_matrix

            asked, stored = (list[Any](csr_matrix(each.to_scipy())) for each in (queries, rows))
            return np.array([[self.name(a, b, **self.options) for b in stored] for a in asked])
        from scipy.spatial.distance import cdist

        power: dict[str, Any] = {"p": self.p} if self.name == "minkowski" else {}
        name = _SCIPY_NAMES.get(self.name, self.name)
        return np.asarray(cdist(queries, rows, name, **power, **self.options), np.float64)


def checked_distances(distances: Array) -> Array:
    if distances.min(initial=0) < 0:
        raise DataError("Negative values in data passed to a precomputed distance matrix.")
    return distances


@kernel
def _bridge_gaps(queries: Matrix, columns: Matrix, n_shared: Vector, found: Matrix) -> None:
    """Scale up the squares over the features that both rows have. Dixon (1979).

    Two rows that share no feature are infinitely far apart.
    """
    width, n_rows = np.uint64(len(columns)), np.uint64(columns.shape[1])
    for query in range(np.uint64(len(queries))):
        for row in range(n_rows):
            n_shared[row] = 0.0
        for feature in range(width):
            value = queries[query, feature]
            for row in range(n_rows):
                gap = value - columns[feature, row]
                found[query, row] += gap * gap if gap == gap else 0.0
                n_shared[row] += gap == gap
        for row in range(n_rows):
            squares = found[query, row] * width / n_shared[row] if n_shared[row] else np.inf
            found[query, row] = math.sqrt(squares)
