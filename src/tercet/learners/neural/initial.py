"""The network that training starts from."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.parameters import check_number
from tercet.learners.neural.task import Task
from tercet.learners.unsupervised import check_choice
from tercet.objectives.base import link_of
from tercet.representations.network import Embedding
from tercet.representations.network_kernels import ACTIVATIONS, EMBEDDING_WIDTH

_MOST_ROWS_FOR_KNOTS = 50_000
_RANDOM_CURVE_SIZE = 0.3


def hidden_sizes(sizes: Any, activation: Any) -> list[int]:
    """Check the parameters that shape a network, and return its hidden layers' sizes."""
    listed = list(sizes) if np.iterable(sizes) else [sizes]
    for size in listed:
        check_number("Each of hidden_layer_sizes", size, "[1, 1e6]", whole=True)
    check_choice("activation", activation, ACTIVATIONS)
    return list(map(int, listed))


def random_layers(
    sizes: Sequence[int], activation: str, generator: np.random.RandomState, gain: float = 1.0
) -> tuple[Array, ...]:
    """Draw uniform weights as in Glorot and Bengio (2010), with hidden weights times `gain`."""
    layers = []
    for n_inputs, n_units in itertools.pairwise(sizes):
        bound = np.sqrt((2 if activation == "logistic" else 6) / (n_inputs + n_units))
        layers.append(generator.uniform(-bound, bound, (n_inputs + 1, n_units)).astype(np.float32))
    for hidden in layers[:-1]:
        hidden[:-1] *= gain
    return tuple(layers)


def output_map(task: Task, is_standardized: bool) -> Matrix:
    """Return the offset and scale of each score, which let the last layer stay near 0 and 1."""
    offsets, scales = np.zeros(task.n_outputs), np.ones(task.n_outputs)
    if is_standardized:
        offsets = task.best_constants()
        if not task.are_classes and link_of(task.loss) == "identity":
            scales = task.spread(task.y.reshape(-1, task.n_outputs) - offsets)
    return np.array([offsets, scales])


def embedding_of(
    design: Matrix, n_knots: int, generator: np.random.RandomState
) -> Embedding | None:
    """Embed each column but the flags, at first as its scaled value, rank and two random curves."""
    sample = design[:: len(design) // _MOST_ROWS_FOR_KNOTS + 1]
    columns = np.flatnonzero(((design != 0) & (design != 1)).any(axis=0))
    if not len(columns):
        return None
    knots, basis = np.empty((len(columns), n_knots)), curve_basis(n_knots)
    vectors = np.zeros((n_knots, len(columns), EMBEDDING_WIDTH), np.float32)
    for place, column in enumerate(columns):
        values, counts = np.unique(sample[:, column].astype(np.float64), return_counts=True)
        knots[place] = _knots(values, counts, n_knots)
        if len(values) > 1:
            shares = (np.cumsum(counts) - counts / 2) / len(sample)
            low, middle, high = np.interp([0.25, 0.5, 0.75], shares, values)
            scaled = (knots[place] - middle) / (high - low)
            # The smooth clipping of Holzmüller, Grinsztajn and Steinwart (2024).
            vectors[:, place, 0] = scaled / np.hypot(1, scaled / 3)
            vectors[:, place, 1] = np.linspace(-1, 1, n_knots)
            coefficients = generator.normal(
                0, _RANDOM_CURVE_SIZE, (n_knots - 1, EMBEDDING_WIDTH - 2)
            )
            vectors[:, place, 2:] = basis @ coefficients
    return Embedding(columns, knots, vectors)


def _knots(values: Vector, counts: Array, n_knots: int) -> Vector:
    """Place knots at even quantiles, except that no one value takes up more than a few."""
    capped = np.minimum(counts, counts.sum() / n_knots)
    capped = np.minimum(capped, max(1, 2 * capped.sum() / n_knots))
    ranks = np.cumsum(capped) - capped / 2
    return np.interp(np.linspace(ranks[0], ranks[-1], n_knots), ranks, values)


def curve_basis(n_knots: int) -> Array:
    """Return the functions that an embedding's curves are learned in, as (knots, functions).

    They are cosines that shrink as their frequency rises, so a curve bends before it wiggles.
    """
    frequencies = np.arange(1, n_knots)
    waves = np.cos(np.pi * np.outer(np.linspace(0, 1, n_knots), frequencies))
    amplitudes = (1 + frequencies / 2) ** -1.7
    return np.asarray(waves * amplitudes / np.sqrt((amplitudes**2).sum()), np.float32)
