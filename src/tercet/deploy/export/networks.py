"""Networks, in float32 as they were trained. Positions among knots are found in float64."""

from collections.abc import Callable

import numpy as np

from tercet.deploy.export.graph import Tensor, joined, last_at_most
from tercet.deploy.export.scores import scores_of
from tercet.representations.network import Embedding, Network

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda sums: sums,
    "relu": lambda sums: sums.op("Relu"),
    "logistic": lambda sums: sums.op("Sigmoid"),
    "tanh": lambda sums: sums.op("Tanh"),
    "silu": lambda sums: sums * sums.op("Sigmoid"),
}


@scores_of.register
def _network(network: Network, design: Tensor) -> Tensor:
    units = design.to(np.float32)
    if embedding := network.embedding:
        plain = np.delete(np.arange(network.n_features), embedding.columns)
        embedded = _embedded(embedding, design.columns(embedding.columns))
        units = joined([embedded, units.columns(plain)]) if len(plain) else embedded
    for depth, layer in enumerate(network.layers):
        units = _ACTIVATIONS[network.activation](units) if depth else units
        units = units @ layer[:-1] + layer[-1]
    return units.to(np.float64) * network.output_map[1:] + network.output_map[:1]


def _embedded(embedding: Embedding, values: Tensor) -> Tensor:
    n_knots, n_columns, width = embedding.vectors.shape
    knots, starts = embedding.knots.ravel(), np.arange(n_columns) * n_knots
    below = last_at_most(values, knots, starts, np.full(n_columns, n_knots - 1))
    low, high = below.look_up(knots), (below + 1).look_up(knots)
    is_between = (values > low) & (values < high)
    beyond = is_between.where((values - low) / (high - low), (values >= high).to(np.float64))
    vectors = embedding.vectors.transpose(1, 0, 2).reshape(-1, width)
    first, second = below.look_up(vectors), (below + 1).look_up(vectors)
    line = first + (second - first) * beyond.to(np.float32).with_axis(2)
    return line.rows_of(n_columns * width)
