"""A density as a score of how ordinary a row is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tercet.core.arrays import Matrix
from tercet.representations.bumps import Bumps
from tercet.representations.neighbors.search import NeighborSearch

# It stands for the log of 0, and unlike that it can be subtracted from itself.
LEAST_LOG = -1e300


@dataclass(frozen=True, eq=False)
class LogDensity:
    """score(x) = log p(x), under a mixture or a sum of bumps.

    A row that equals just one stored row is scored without that row's bump, which in many
    dimensions would outweigh all the others. Training rows then compare fairly with new ones.
    """

    density: Any

    n_outputs: ClassVar[int] = 1

    @property
    def n_features(self) -> int:
        return int(self.density.n_features)

    @property
    def n_parameters(self) -> int:
        return int(self.density.n_parameters)

    @property
    def holds_training_rows(self) -> bool:
        return isinstance(self.density, Bumps)

    @cached_property
    def _search(self) -> NeighborSearch:
        return NeighborSearch.of(self.density.rows)

    def scores(self, design: Matrix) -> Matrix:
        if self.holds_training_rows and len(self._search) > 1:
            logs = self.density.log_density(design, leaves_out=True)
            if len(common := np.flatnonzero(self._search.nearest(design, 2)[0][:, 1] == 0)):
                logs[common] = self.density.log_density(design[common])
        else:
            logs = self.density.log_density(design)
        return np.asarray(np.maximum(logs, LEAST_LOG))[:, None]
