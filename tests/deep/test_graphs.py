import networkx
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse, special

import tercet
from tercet.deep import GraphNeuralNetwork
from tercet.deep.inputs.graphs import SparseMatrix
from tercet.deep.networks.graphs import _SparseProduct

GRAPH = networkx.planted_partition_graph(3, 30, 0.25, 0.01, seed=0)
EDGES, CLASSES = np.array(GRAPH.edges), np.arange(90) // 30
X = np.eye(3)[CLASSES] + np.random.default_rng(0).normal(size=(90, 3))
FEW = np.where(np.arange(90) % 5, -1, CLASSES)


def fitted(layer, features=X):
    model = GraphNeuralNetwork(layer=layer, width=8, n_heads=2, dropout=0.2, max_iter=40)
    return model.fit(features, FEW, EDGES)


@pytest.mark.parametrize("layer", ["convolution", "attention"])
def test_the_layers_follow_their_formulas_and_learn_from_few_labels(layer, copies):
    model = fitted(layer)
    assert model.score(X, CLASSES, EDGES) > 0.85
    linked = networkx.to_numpy_array(GRAPH, range(90)) + np.eye(90)
    x, degrees = (X - X.mean(axis=0)) / X.std(axis=0) / 3**0.5, linked.sum(axis=1)
    for each in model.module_.layers:
        own = {name: tensor.detach().cpu().numpy() for name, tensor in each.named_parameters()}
        messages = x @ own["weight"]
        scores = linked / np.sqrt(np.outer(degrees, degrees)) @ messages
        if layer == "attention":
            heads = messages.reshape(90, *own["scorers"].shape[1:])
            sent, received = np.einsum("nhd,shd->shn", heads, own["scorers"])
            logits = received[:, :, None] + sent[:, None]
            shares = special.softmax(
                np.where(linked, np.maximum(logits, logits / 5), -np.inf), axis=2
            )
            scores = np.einsum("hmn,nhd->mhd", shares, heads).reshape(90, -1)
        x = np.maximum(scores + own["bias"], 0)
    for same in (model, *copies(model)):
        assert_allclose(
            same.predict_proba(X, EDGES), special.softmax(scores + own["bias"], axis=1), atol=1e-4
        )


def test_every_form_of_a_graph_is_the_same_graph():
    model = fitted("convolution")
    named = networkx.Graph()
    named.add_nodes_from(f"paper {node}" for node in range(90))
    named.add_edges_from((f"paper {a}", f"paper {b}") for a, b in EDGES)
    matrix = sparse.coo_matrix((np.ones(len(EDGES)), tuple(EDGES.T)), (90, 90))
    repeated = [*EDGES.tolist(), *EDGES.tolist(), *EDGES[:, ::-1].tolist()]
    for graph in (GRAPH, networkx.Graph(EDGES.tolist()), named, matrix, EDGES.T, repeated):
        assert_allclose(model.predict_proba(X, graph), model.predict_proba(X, EDGES), atol=1e-6)


def test_sparse_features_no_features_batches_and_validation():
    words = sparse.csr_array(X > 1.0).astype(float)
    assert fitted("convolution", words).score(words, CLASSES, EDGES) > 0.8
    model = GraphNeuralNetwork(batch_size=8, max_iter=10).fit(
        None, FEW, EDGES, y_val=np.roll(FEW, 1)
    )
    assert model.score(None, CLASSES, EDGES) > 0.85
    assert len(model.validation_curve_) == 10


def test_the_sparse_products_gradient_is_the_dense_ones():
    matrix = sparse.random_array((5, 7), density=0.4, format="csr", rng=0)
    own, dense = SparseMatrix(matrix, torch.device("cpu")), torch.randn(7, 2, requires_grad=True)
    (product := _SparseProduct.apply(dense, own, own.values)).square().sum().backward()
    assert_allclose(dense.grad, 2 * matrix.T @ product.detach().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("graph", "y", "message"),
    [
        ([(0, 90)], FEW, "no row of X"),
        ([("a", "b")], FEW, "list of edges"),
        ([(0, 1, -1)], FEW, "not negative"),
        (sparse.eye_array(5), FEW, "shape"),
        (EDGES, FEW[1:], "one label for each"),
        (EDGES, [None] * 90, "No node has a label"),
    ],
)
def test_bad_input_is_named(graph, y, message):
    with pytest.raises(tercet.DataError, match=message):
        GraphNeuralNetwork().fit(X, y, graph)
