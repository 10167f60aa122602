"""Hyperplanes, and the representations that stand on one."""

import numpy as np

from tercet.deploy.export.graph import Tensor, in_blocks, joined
from tercet.deploy.export.scores import scores_of
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.polynomial import Polynomial
from tercet.representations.uncertain_hyperplane import UncertainHyperplane


@scores_of.register
def _hyperplane(plane: Hyperplane, design: Tensor) -> Tensor:
    return (design - plane.center) @ plane.coefficients.T + plane.intercepts


@scores_of.register
def _uncertain(plane: UncertainHyperplane, design: Tensor) -> Tensor:
    scores = scores_of(plane.mean, design)
    if not plane.are_logits:
        return scores
    n_outputs, n_terms, n_draws = plane.factor.shape
    factor = plane.factor.transpose(1, 0, 2).reshape(n_terms, -1)

    def variances_of(rows: Tensor) -> Tensor:
        draws = (rows - plane.mean.center) @ factor[:-1] + factor[-1:]
        return (draws * draws).rows_of(n_outputs, n_draws).sum(axis=2)

    variances = in_blocks(design, n_outputs, factor.shape[1], variances_of)
    return scores / (1 + np.pi / 8 * min(n_outputs, 2) * variances).op("Sqrt")


@scores_of.register
def _polynomial(polynomial: Polynomial, design: Tensor) -> Tensor:
    """Multiply all the terms by their next factor at once. A finished one is multiplied by 1."""
    columns = joined([(design - polynomial.center) / polynomial.scale, design.for_each_row(1.0)])
    terms, parents = columns.columns(polynomial.factors), polynomial.parents
    while (parents >= 0).any():
        factors = np.where(parents >= 0, polynomial.factors[parents], polynomial.n_features)
        terms = terms * columns.columns(factors)
        parents = np.where(parents >= 0, polynomial.parents[parents], -1)
    return scores_of(polynomial.plane, terms)
