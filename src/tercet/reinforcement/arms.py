"""The Bayesian linear model of each action's reward, from sums that grow a row at a time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, expect_array, kernel_array
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.uncertain_hyperplane import UncertainHyperplane


@dataclass(frozen=True, eq=False)
class ArmSums:
    """For each action, the sum of z z' over its rows, where z = (inputs, 1, reward - level).

    The first `n_sizes` inputs are amounts, and the others flags.
    """

    products: Array
    level: float
    n_sizes: int

    def __post_init__(self) -> None:
        size = self.products.shape[-1]
        expect_array("products", self.products, np.float64, None, size, size)

    @classmethod
    def empty(cls, n_arms: int, width: int, n_sizes: int, level: float) -> Self:
        return cls(np.zeros((n_arms, width + 2, width + 2)), level, n_sizes)

    @property
    def counts(self) -> Vector:
        return self.products[:, -2, -2]

    def plus(self, inputs: Matrix, arms: Indices, rewards: Vector, sign: float = 1.0) -> Self:
        """Add some rows, or take them out again. Those of an arm below 0 are passed over."""
        rows = np.column_stack([inputs, np.ones(len(arms)), rewards - self.level])
        products = self.products.copy()
        for arm in np.unique(arms[arms >= 0]):
            own = rows[arms == arm]
            products[arm] += sign * (own.T @ own)
        return replace(self, products=products)

    def widened(self, n_arms: int, places: Indices) -> Self:
        """Make room for more arms, and for new flags before the inputs at `places`."""
        products = np.insert(np.insert(self.products, places, 0, axis=1), places, 0, axis=2)
        more = np.zeros((n_arms - len(products), *products.shape[1:]))
        return replace(self, products=np.concatenate([products, more]))

    def posterior(self, prior_rows: float) -> UncertainHyperplane:
        """Return each arm's posterior. All share one noise variance, which is estimated.

        Amounts are standardized over all the rows. There each slope's prior is N(0, noise /
        prior_rows), and that of an arm's mean is N(the mean of all the rewards, noise).
        """
        total = self.products.sum(axis=0)
        n_rows, n_arms = max(total[-2, -2], 1), len(self.products)
        means = total[-2] / n_rows
        variances = total.diagonal() / n_rows - means**2
        is_varied = variances > 1e-12 * total.diagonal() / n_rows
        scales, means[-2] = np.ones(len(means)), 0
        scales[: self.n_sizes] = np.where(is_varied, variances, np.inf)[: self.n_sizes] ** -0.5
        transform = np.diag(scales)
        transform[:, -2] -= means * scales
        products = transform @ self.products @ transform.T
        precisions, pulls = products[:, :-1, :-1], products[:, :-1, -1:]
        precisions = precisions + np.diag(np.append(np.full(len(means) - 2, prior_rows), 1))
        factors = np.linalg.inv(np.linalg.cholesky(precisions)).transpose(0, 2, 1)
        whitened = factors.transpose(0, 2, 1) @ pulls
        unexplained = max(products[:, -1, -1].sum() - np.square(whitened).sum(), 0)
        # Until the rewards differ, any variance will do: it only makes the arms take turns.
        noise = (unexplained + n_arms * (variances[-1] if is_varied[-1] else 1)) / (n_rows + n_arms)
        factors = factors * scales[:-1, None]
        slopes = (factors @ whitened)[:, :, 0]
        plane = Hyperplane.of(slopes[:, :-1], slopes[:, -1] + means[-1] + self.level, means[:-2])
        return UncertainHyperplane(plane, kernel_array(factors * noise**0.5), False)
