"""Classify the papers of Cora from 140 labels, by their words and citations."""

import numpy as np
from common import DATA, run
from scipy import sparse

from tercet.deep import GraphNeuralNetwork


def table(name, dtype=int):
    return np.loadtxt(DATA / "graphs" / "cora" / name, dtype, delimiter=",", skiprows=1)


pairs, edges, nodes = table("features.csv"), table("edges.csv"), table("nodes.csv", str)
words = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)))
train, test = (
    np.where(nodes[:, 2] == part, nodes[:, 1].astype(int), -1) for part in ("train", "test")
)


def report(layer, n_seeds):
    scores = [
        GraphNeuralNetwork(layer=layer, random_state=seed)
        .fit(words, train, edges)
        .score(words, test, edges)
        for seed in range(n_seeds)
    ]
    print(f"{layer}: accuracy {np.mean(scores):.2%} ± {np.std(scores):.2%} over {n_seeds} seeds")


def convolution():
    report("convolution", 20)


def attention():
    report("attention", 10)


if __name__ == "__main__":
    run(convolution, attention)
