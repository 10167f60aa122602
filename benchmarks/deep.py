"""Graph networks on Cora against PyTorch Geometric, each from arrays to every node's class."""

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv

from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race
from tercet.deep import GraphNeuralNetwork


def table(name, dtype=int):
    return np.loadtxt(DATA / "graphs" / "cora" / name, dtype, delimiter=",", skiprows=1)


PAIRS, EDGES, NODES = table("features.csv"), table("edges.csv"), table("nodes.csv", str)
WORDS = sparse.csr_array((np.ones(len(PAIRS)), tuple(PAIRS.T)))
LABELS, IS_TRAIN, IS_TEST = NODES[:, 1].astype(int), NODES[:, 2] == "train", NODES[:, 2] == "test"


def ours(layer, seed):
    model = GraphNeuralNetwork(layer=layer, random_state=seed)
    return model.fit(WORDS, np.where(IS_TRAIN, LABELS, -1), EDGES).predict(WORDS, EDGES)


def theirs(layer, seed):
    """The papers' networks and 200 epochs. The features stay sparse, which is its faster way."""
    torch.manual_seed(seed)
    shares = sparse.diags_array(1 / WORDS.sum(axis=1)) @ WORDS
    starts, columns = torch.tensor(shares.indptr).long(), torch.tensor(shares.indices).long()
    values, labels = torch.tensor(shares.data).float(), torch.tensor(LABELS[IS_TRAIN])
    edges = torch.tensor(np.concatenate([EDGES, EDGES[:, ::-1]]).T.copy())
    if layer == "convolution":
        first, second = GCNConv(1433, 16, cached=True), GCNConv(16, 7, cached=True)
        dropout, rate, activation = 0.5, 0.01, functional.relu
    else:
        first, second = GATConv(1433, 8, 8, dropout=0.6), GATConv(64, 7, dropout=0.6)
        dropout, rate, activation = 0.6, 0.005, functional.elu
    layers = torch.nn.ModuleList([first, second])

    def logits():
        kept = functional.dropout(values, dropout, layers.training)
        x = torch.sparse_csr_tensor(starts, columns, kept, WORDS.shape, check_invariants=False)
        return second(
            functional.dropout(activation(first(x, edges)), dropout, layers.training), edges
        )

    optimizer = torch.optim.Adam(layers.parameters(), rate, weight_decay=5e-4, fused=True)
    for _ in range(200):
        optimizer.zero_grad()
        functional.cross_entropy(logits()[IS_TRAIN], labels).backward()
        optimizer.step()
    layers.eval()
    return logits().argmax(dim=1).numpy()


def compare(layer):
    scores = {ours: [], theirs: []}

    def runner(fit):
        return lambda: scores[fit].append(
            np.mean((fit(layer, len(scores[fit])) == LABELS)[IS_TEST])
        )

    times = race({"ours": runner(ours), "theirs": runner(theirs)}, 5, 6.0)
    accuracies = (f"{np.mean(own):.1%} ({len(own)} seeds)" for own in scores.values())
    ratio = f"{times['theirs'] / times['ours']:.1f}"
    print_row(layer, *map(duration, times.values()), ratio, *accuracies)


if __name__ == "__main__":
    print_header("Layer", "Tercet", "PyTorch Geometric", "Ratio", "Accuracy", "Theirs")
    for layer in chosen(["convolution", "attention"]):
        compare(layer)
