"""Bayes' rule, and the distributions that it weighs."""

import numpy as np

from tercet.deploy.export.graph import Tensor, in_blocks
from tercet.deploy.export.scores import scores_of
from tercet.representations.gaussians import Gaussians
from tercet.representations.posterior import Bernoullis, Categoricals, Posterior


@scores_of.register
def _posterior(posterior: Posterior, design: Tensor) -> Tensor:
    likelihoods, priors = scores_of(posterior.likelihood, design), posterior.log_priors
    if len(priors) != 2:
        return likelihoods + priors
    return likelihoods.span(1, 2) - likelihoods.span(0, 1) + np.diff(priors)


@scores_of.register
def _gaussians(gaussians: Gaussians, design: Tensor) -> Tensor:
    def squares_of(rows: Tensor) -> Tensor:
        deviations = rows.with_axis(0) - gaussians.means[:, None]  # (gaussians, rows, features)
        if gaussians.is_diagonal:
            whitened = deviations * gaussians.whiteners[:, None]
        else:
            whitened = deviations @ gaussians.whiteners.transpose(0, 2, 1)
        return (whitened * whitened).sum(axis=2).op("Transpose")

    squares = in_blocks(design, gaussians.n_outputs, gaussians.means.size, squares_of)
    return squares.at_most(1e300) * -0.5 + gaussians.log_peaks


@scores_of.register
def _bernoullis(flags: Bernoullis, design: Tensor) -> Tensor:
    return scores_of(flags.linear, (design > flags.threshold).to(float))


@scores_of.register
def _categoricals(columns: Categoricals, design: Tensor) -> Tensor:
    table = np.vstack([columns.log_probabilities, np.zeros(columns.n_outputs)])
    is_known = (design >= 0) & (design < np.diff(columns.starts))
    places = is_known.where(design.op("Floor") + columns.starts[:-1], len(table) - 1)
    cells = columns.n_features * columns.n_outputs
    return in_blocks(places, columns.n_outputs, cells, lambda rows: rows.look_up(table).sum(axis=1))
