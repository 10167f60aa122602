"""The model that `tercet explore` makes: for each row a cluster, a score and places on two maps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, expect_array
from tercet.model.profile import Profile
from tercet.representations.base import Representation
from tercet.representations.centers import Centers
from tercet.representations.mixture import Mixture
from tercet.tables.encoding import Encoding
from tercet.tables.options import Spelling
from tercet.tables.schema import Schema, Values

# For clusters and maps a coordinate stops here, so that one wild cell cannot place its row.
_MOST_DEVIATIONS = 4.0
_BATCH_CELLS = 2**22


def points_with_gaps(encoding: Encoding, values: Values) -> Matrix:
    points = encoding(values.matrix)
    points[np.isnan(values.matrix)[:, encoding.origins]] = np.nan
    return points


def tamed(points: Matrix) -> Matrix:
    return np.clip(points, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)


@dataclass(frozen=True, eq=False)
class Oddity:
    """The higher of two opinions of a row: how soon random cuts isolate it, and how unlikely it is.

    Each is 0 for the median explored row and 1 at the 99th percentile. The second counts by its
    logarithm, and so only in its tail: a mixture learns to expect a clump of unusual rows.
    """

    isolation: Representation
    mixture: Mixture
    medians: Vector
    spreads: Vector

    def __post_init__(self) -> None:
        expect_array("medians", self.medians, np.float64, 2)
        expect_array("spreads", self.spreads, np.float64, 2)

    def opinions(self, points: Matrix) -> Matrix:
        return -np.column_stack([self.isolation.scores(points), self.mixture.log_density(points)])

    def scores(self, points: Matrix) -> Vector:
        isolated, unlikely = ((self.opinions(points) - self.medians) / self.spreads).T
        return np.asarray(np.maximum(isolated, 1 + np.log2(np.maximum(unlikely, 1e-9))))


@dataclass(eq=False, repr=False)
class Exploration:
    """What `tercet explore` found, as a model that `tercet.predict` applies to new rows."""

    schema: Schema
    spelling: Spelling
    profile: Profile
    encoding: Encoding
    filler: Representation  # of the gaps in a point
    centers: Centers
    clusters: Indices  # of each centre, from 1 for the largest
    oddity: Oddity
    components: Representation
    neighbor_map: Representation  # of the components
    command: str = ""

    def __post_init__(self) -> None:
        self.report: Any = None  # set by `explore`, and no part of the model file
        expect_array("clusters", self.clusters, np.int64, self.centers.n_outputs)
        if {self.encoding.n_inputs, len(self.profile.has_gaps)} != {len(self.schema.columns)}:
            raise ValueError("The model's parts do not fit its columns.")
        if self.neighbor_map.n_outputs != 2 or not len(self.encoding.outputs):
            raise ValueError("A point needs coordinates, and a place on the map two.")

    @property
    def n_clusters(self) -> int:
        """The number of clusters, which is 1 if the rows have no cluster structure."""
        return len(np.unique(self.clusters))

    def points(self, values: Values) -> Matrix:
        return self.filler.scores(points_with_gaps(self.encoding, values))

    def answers(self, values: Values) -> dict[str, Array]:
        """Return the columns that rows.csv adds to a table."""
        size = max(1, _BATCH_CELLS // len(self.encoding.outputs))
        parts = [self._answers(values[at : at + size]) for at in range(0, len(values) or 1, size)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"report": None}  # the report holds rows of the table

    def __repr__(self) -> str:
        return f"<tercet.Exploration with n_clusters={self.n_clusters}>"

    def _repr_html_(self) -> str | None:
        return None if self.report is None else self.report._repr_html_()

    def _answers(self, values: Values) -> dict[str, Array]:
        points = self.points(values)
        components = self.components.scores(near := tamed(points))
        flat = np.pad(components[:, :2], ((0, 0), (0, max(0, 2 - components.shape[1]))))
        places = np.column_stack([flat, self.neighbor_map.scores(components)])
        return {
            "cluster": self.clusters[self.centers.nearest(near)],
            "anomaly_score": self.oddity.scores(points),
            **dict(zip(("pca_1", "pca_2", "tsne_1", "tsne_2"), places.T, strict=True)),
        }
