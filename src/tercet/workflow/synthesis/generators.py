"""The four generators. Each learns from a typed frame, and returns a function that draws rows."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import polars as pl
from scipy import special

from tercet import deep
from tercet.core.arrays import Indices, Matrix
from tercet.learners.density.mixture import GaussianMixture
from tercet.learners.graphical.coding import Coding
from tercet.learners.graphical.network import BayesianNetwork
from tercet.objectives.structure_scores import BDeu
from tercet.tables.frames import schema_of, values_of
from tercet.tables.reading import TableWarning
from tercet.tables.rebuilding import TableForm
from tercet.workflow.quiet import allowing_short_fits

# From a number of rows and a seed.
Draw: TypeAlias = Callable[[int, int], pl.DataFrame]

_MOST_MIXTURE_ROWS, _MOST_COMPONENTS = 30_000, 64
_SWEEPS = 12
_CALIBRATION_ROWS = 50_000


def fit_network(frame: pl.DataFrame, seed: int) -> Draw:
    """Drawing gains from more edges and finer bins than suit a network that is to be read."""
    model = BayesianNetwork(
        BDeu(min(100, len(frame) / 20)),
        max_bins=int(np.clip(1.6 * len(frame) ** 0.25, 12, 24)),
        max_states=len(frame) + 2,
        missing="state",
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        model.fit(frame)
    return lambda n_rows, seed: model.sample(n_rows, random_state=seed)


def fit_mixture(frame: pl.DataFrame, seed: int) -> Draw:
    """A Gaussian mixture of the cells' normal scores: a copula, with each column's own margins."""
    values, generator = values_of(frame, schema_of(frame)), np.random.default_rng(seed)
    coding, form = Coding.of(values), TableForm.of(frame, values.schema)
    codes = coding.codes(values.matrix)
    orders = _orders(codes, coding)
    ends = [
        np.cumsum(np.bincount(codes[:, at])[order]) / len(codes) for at, order in enumerate(orders)
    ]
    places = np.array(values.matrix[:_MOST_MIXTURE_ROWS])
    for at, order in enumerate(orders):
        if coding.variables[at].quantiles is None:
            places[:, at] = np.argsort(order)[codes[: len(places), at]]
    scores = _normal_scores(places, generator)
    # BIC would choose far fewer components than it takes to follow the categories.
    count = int(np.clip(len(scores) // (4 * scores.shape[1]), 1, _MOST_COMPONENTS))
    with allowing_short_fits():
        mixture = (
            GaussianMixture(count, reg_covar=1e-4, random_state=seed).fit(scores).representation_
        )
    # The mixture's own margins are only nearly normal, so its draws are ranked among others.
    reference = np.sort(mixture.draw(_CALIBRATION_ROWS, np.random.RandomState(seed))[0], axis=0)
    levels = (np.arange(_CALIBRATION_ROWS) + 0.5) / _CALIBRATION_ROWS

    def draw(n_rows: int, seed: int) -> pl.DataFrame:
        shares: Matrix = mixture.draw(n_rows, np.random.RandomState(seed))[0]
        drawn = np.empty(shares.shape, np.int64)
        for at, order in enumerate(orders):
            ranks = np.interp(shares[:, at], reference[:, at], levels)
            places, starts = np.searchsorted(ends[at], ranks), np.append(0, ends[at])
            drawn[:, at] = order[places]
            shares[:, at] = (ranks - starts[places]) / np.diff(starts)[places]
        return form.table(values.schema, coding.cells(drawn, shares.clip(0, 1 - 1e-9)))  # type: ignore[no-any-return]

    return draw


def _normal_scores(places: Matrix, generator: np.random.Generator) -> Matrix:
    """Equal cells share a range of ranks. Each is placed in it as the rest of its row suggests, by
    Gibbs sampling, since places at random would weaken every dependence. Hoff (2007).
    """
    n_rows, ends = len(places), np.empty((2, *places.T.shape))
    for at, cells in enumerate(places.T):
        ordered = np.sort(cells)  # gaps come last
        ends[:, at] = np.searchsorted(ordered, cells), np.searchsorted(ordered, cells, "right")
    ends = (ends + 0.5) / (n_rows + 1)
    scores: Matrix = np.asarray(special.ndtri(generator.uniform(ends[0], ends[1])))
    ends = np.asarray(special.ndtri(ends))
    for _ in range(_SWEEPS):
        precision = np.linalg.inv(scores @ scores.T / n_rows + 1e-3 * np.eye(len(scores)))
        for at, own in enumerate(precision):
            means, spread = scores[at] - own @ scores / own[at], own[at] ** -0.5
            low, high = special.ndtr((ends[:, at] - means) / spread)
            shares = low + (high - low) * generator.random(n_rows)
            scores[at] = np.clip(means + spread * special.ndtri(shares), *ends[:, at])
    return np.ascontiguousarray(scores.T)


def _orders(codes: Indices, coding: Coding) -> list[Indices]:
    """Line up each category's levels along the table's main axis, by reciprocal averaging."""
    axis = np.random.default_rng(0).normal(size=len(codes))
    for _ in range(20):
        means = [np.bincount(own, axis) / np.maximum(np.bincount(own), 1) for own in codes.T]
        axis = np.sum([mean[own] for mean, own in zip(means, codes.T, strict=True)], axis=0)
        axis = (axis - axis.mean()) / (axis.std() or 1)
    return [
        np.argsort(mean) if variable.quantiles is None else np.arange(len(mean))
        for mean, variable in zip(means, coding.variables, strict=True)
    ]


def _by_network(name: str) -> Callable[[pl.DataFrame, int], Draw]:
    def fit(frame: pl.DataFrame, seed: int) -> Draw:
        return getattr(deep, name)(random_state=seed).fit(frame).sample  # type: ignore[no-any-return]

    return fit


GENERATORS = {
    "network": fit_network,
    "mixture": fit_mixture,
    "vae": _by_network("VariationalAutoencoder"),
    "gan": _by_network("GenerativeAdversarialNetwork"),
}
