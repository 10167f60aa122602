"""The kernels against a plain float64 network, and its gradient by differences."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from tercet.learners.neural.initial import curve_basis, embedding_of, output_map, random_layers
from tercet.learners.neural.task import Task
from tercet.learners.neural.trainer import Regularization, Trainer, WholeBatch
from tercet.objectives import Huber, KLDivergence, LogLoss, Poisson, SquaredError, SquaredHinge
from tercet.optimizers import GradientDescent
from tercet.representations.network import Embedding, Network

FUNCTIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "logistic": expit,
    "tanh": np.tanh,
    "silu": lambda z: z * expit(z),
}
N_ROWS = 61


def plain_scores(network, X, layers=None, vectors=None):
    if embedding := network.embedding:
        vectors = embedding.vectors if vectors is None else vectors
        curves = [
            np.interp(X[:, column], embedding.knots[place], curve)
            for place, column in enumerate(embedding.columns)
            for curve in vectors[:, place].T
        ]
        X = np.column_stack([*curves, np.delete(X, embedding.columns, axis=1)])
    for index, layer in enumerate(layers or network.layers):
        X = (FUNCTIONS[network.activation](X) if index else X) @ layer[:-1] + layer[-1]
    return network.output_map[0] + network.output_map[1] * X


def task_for(kind, generator):
    normal, weights = generator.normal(size=(N_ROWS, 3)), generator.uniform(0.1, 3, N_ROWS)
    y, loss, n_outputs, is_columnwise = {
        "squared": (normal[:, 0], SquaredError(), 1, False),
        "three squared": (normal, SquaredError(), 3, True),
        "huber": (normal, Huber(0.5), 3, True),
        "poisson": (generator.poisson(2, N_ROWS) * 1.0, Poisson(), 1, False),
        "binary": ((normal[:, 0] > 0) * 1.0, LogLoss(), 1, False),
        "19 classes": (np.arange(N_ROWS) % 19.0, LogLoss(), 19, False),
        "labels": ((normal > 0) * 1.0, LogLoss(), 3, True),
        "margins": (np.arange(N_ROWS) % 3.0, SquaredHinge(), 3, False),
        "soft": (generator.dirichlet(np.ones(3), N_ROWS), KLDivergence(), 3, False),
    }[kind]
    return Task(y, weights, loss, n_outputs, is_columnwise, False)


def setting(kind="squared", activation="tanh", hidden=(21, 5), embeds=False):
    generator = np.random.RandomState(0)
    X = generator.normal(size=(N_ROWS, 27)) * (generator.uniform(size=(N_ROWS, 27)) < 0.6)
    X[:, 1:22] = X[:, 1:22] > 0
    task, embedding = task_for(kind, generator), embedding_of(X, 5, generator) if embeds else None
    layers = random_layers([27 + 18 * embeds, *hidden, task.n_outputs], activation, generator)
    return Network(layers, activation, output_map(task, False), embedding), X, task


def plain_objective(network, X, task, l2, parameters):
    """`parameters` holds all weights, then all biases, then the embedding's, which are padded."""
    sizes = [layer[:-1].size for layer in network.layers] + network.sizes[1:]
    *parts, rest = np.split(parameters, np.cumsum(sizes))
    weights, biases = parts[: len(network.layers)], parts[len(network.layers) :]
    layers = [np.append(w, b).reshape(-1, len(b)) for w, b in zip(weights, biases, strict=True)]
    vectors = None
    if embedding := network.embedding:
        basis, start = curve_basis(5), embedding.vectors.reshape(5, -1)
        rest = rest.reshape(basis.shape[1] + 1, -1)[:, : start.shape[1]]
        vectors = (start * (1 + rest[-1]) + basis @ rest[:-1]).reshape(embedding.vectors.shape)
    penalty = l2 * sum(w @ w for w in weights) / 2
    return task.mean_loss(plain_scores(network, X, layers, vectors)) + penalty


def check_gradient(network, X, task, design=None):
    generator = np.random.RandomState(1)
    design = X if design is None else design
    problem = WholeBatch(Trainer(network, design, task, Regularization(l2=0.1), 50, generator))
    point = problem.start + 0.1 * generator.normal(size=len(problem.start))
    value, gradient = problem.value_and_gradient(point)
    assert value == pytest.approx(plain_objective(network, X, task, 0.1, point), rel=1e-5)
    for direction in generator.normal(size=(12, len(point))):
        ahead, behind = (
            plain_objective(network, X, task, 0.1, point + step * direction)
            for step in (1e-8, -1e-8)
        )
        assert gradient @ direction == pytest.approx((ahead - behind) / 2e-8, rel=1e-4, abs=2e-5)


@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize("hidden", [(), (1,), (16, 33), (50, 256, 70)])
def test_gradients_of_each_shape(activation, hidden):
    check_gradient(*setting(activation=activation, hidden=hidden))


@pytest.mark.parametrize(
    "kind",
    ["three squared", "huber", "poisson", "binary", "19 classes", "labels", "margins", "soft"],
)
def test_gradients_of_each_loss(kind):
    check_gradient(*setting(kind))


@pytest.mark.parametrize("hidden", [(), (21, 5)])
def test_gradients_of_embeddings_and_of_sparse_rows(hidden):
    check_gradient(*setting(hidden=hidden, embeds=True))
    network, X, task = setting(hidden=hidden)
    check_gradient(network, X, task, scipy.sparse.csr_array(X))


def test_a_step_follows_the_gradient_of_its_own_dropout_mask():
    network, X, task = setting()

    def step(layers, rate):
        moved = Network(layers, "tanh", network.output_map)
        regularization = Regularization(l1=0.01, l2=0.02, dropout=0.3)
        trainer = Trainer(moved, X, task, regularization, N_ROWS, np.random.RandomState(0))
        rule = GradientDescent(momentum=0).rule
        loss = trainer.descend(np.arange(N_ROWS), np.array([0, N_ROWS]), np.array([rate]), rule)
        return loss, trainer.network().layers

    before, moved = step(network.layers, 1e-3)
    squared = sum(((new - old) ** 2).sum() for new, old in zip(moved, network.layers, strict=True))
    assert before - step(moved, 0.0)[0] == pytest.approx(squared / 1e-3, rel=0.02)


@pytest.mark.parametrize("embeds", [False, True])
@pytest.mark.parametrize("activation", FUNCTIONS)
def test_scores_are_those_of_the_plain_network_in_any_batch(activation, embeds):
    network, X, _ = setting("three squared", activation, embeds=embeds)
    X = np.tile(X, (50, 1)) * np.linspace(0, 4, 50 * N_ROWS)[:, None]
    scores = network.scores(X)
    assert_allclose(scores, plain_scores(network, X), atol=2e-5)
    assert_array_equal(network.scores(X[-1:]), scores[-1:])
    if not embeds:
        assert_allclose(network.scores(scipy.sparse.csr_array(X)), scores, atol=2e-5)


def test_a_malformed_network_is_refused():
    network = setting(embeds=True)[0]
    layers, outputs, embedding = network.layers, network.output_map, network.embedding
    beyond = Embedding(embedding.columns + 1, embedding.knots, embedding.vectors)
    for parts in [
        (layers[::-1], "tanh", outputs),
        (layers, "cubic", outputs),
        ((), "tanh", outputs),
        (layers, "tanh", np.ones((2, 2))),
        (layers, "tanh", outputs, beyond),
        (layers[1:], "tanh", outputs, embedding),
    ]:
        with pytest.raises(ValueError, match=r"must|needs|range"):
            Network(*parts)
