"""A Gaussian distribution over hyperplanes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, expect_array
from tercet.core.pool import map_shards, single_threaded_blas
from tercet.representations.hyperplane import Hyperplane


@dataclass(frozen=True, eq=False)
class UncertainHyperplane:
    """The hyperplane `mean`, plus `factor @ e` in its coefficients, for standard normal e.

    `factor` is (outputs, features + 1, draws), with the intercept at the centre last. Scores that
    are logits are shrunk by their uncertainty, so that their softmax is close to the mean of the
    softmax over the posterior (MacKay, 1992).
    """

    mean: Hyperplane
    factor: Array
    are_logits: bool

    def __post_init__(self) -> None:
        expect_array("factor", self.factor, np.float64, self.n_outputs, self.n_features + 1, None)

    @property
    def n_features(self) -> int:
        return self.mean.n_features

    @property
    def n_outputs(self) -> int:
        return self.mean.n_outputs

    @property
    def n_parameters(self) -> int:
        return self.mean.n_parameters

    def scores(self, design: Any) -> Matrix:
        scores = self.mean.scores(design)
        if not self.are_logits or not np.isfinite(scores).all():
            return scores
        # What counts among several classes is the variance of a difference between two logits.
        variances = self.variances(design) * (1 if self.n_outputs == 1 else 2)
        return np.asarray(scores / np.sqrt(1 + np.pi / 8 * variances))

    def variances(self, design: Any) -> Matrix:
        """Return the variance of each row's scores."""
        is_dense, center = isinstance(design, np.ndarray), self.mean.center

        def of_shard(shard: slice) -> Matrix:
            rows = design[shard] - center if is_dense else design[shard]
            offsets = self.factor[:, -1] - (0 if is_dense else center @ self.factor[:, :-1])
            draws = [rows @ own[:-1] + at for own, at in zip(self.factor, offsets, strict=True)]
            return np.column_stack([np.einsum("ij,ij->i", own, own) for own in draws])

        with single_threaded_blas():
            cost = 10 + 0.05 * self.factor.size
            return np.concatenate(map_shards(of_shard, design.shape[0], cost, 2048))

    def sample(self, generator: np.random.Generator) -> Hyperplane:
        change, mean = self.factor @ generator.normal(size=self.factor.shape[2]), self.mean
        slopes, intercepts = mean.coefficients + change[:, :-1], mean.intercepts + change[:, -1]
        return Hyperplane(slopes, intercepts, mean.center)
