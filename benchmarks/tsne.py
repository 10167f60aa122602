"""TSNE against openTSNE and scikit-learn-intelex, each at its defaults, and placing new rows."""

import os
from functools import partial

import numpy as np
from sklearn.datasets import load_digits

import tercet
from benchmarks.harness import chosen, duration, print_header, print_row, race, seconds_per_call
from benchmarks.kernel_cases import digits, generated, installed, split, table
from tercet.learners.embedding.tsne import joint_affinities
from tercet.objectives import NeighborDivergence

# The peers take minutes beyond this.
MOST_ROWS_FOR_PEERS = 10_000
CASES = {
    "digits, small": lambda: load_digits().data[:500],
    "spambase": lambda: table("spambase.csv", 57, header=None)[0],
    "MNIST": lambda: digits()[0],
    "letters": lambda: table("letter_recognition.csv", "lettr")[0],
    "generated, large": lambda: generated(100_000, 30)[0],
}


def mappers(X):
    found = {"Tercet": lambda: tercet.TSNE(random_state=0).fit_transform(X)}
    if len(X) <= MOST_ROWS_FOR_PEERS:
        if library := installed("openTSNE"):
            found["openTSNE"] = partial(library.TSNE(n_jobs=os.cpu_count(), random_state=0).fit, X)
        if library := installed("sklearnex.manifold"):
            found["intelex"] = partial(library.TSNE(random_state=0).fit_transform, X)
    return found


def judge(X):
    """Return the function that gives a map's KL divergence, and the share of 10 neighbours kept."""
    distances, neighbors = tercet.NearestNeighbors(n_neighbors=91).fit(X).kneighbors()
    affinities = joint_affinities(distances, neighbors, 30)

    def quality(places):
        in_map = tercet.NearestNeighbors(n_neighbors=10).fit(places).kneighbors()[1]
        kept = (in_map[:, :, None] == neighbors[:, None, :10]).sum() / in_map.size
        return f"{NeighborDivergence().value(affinities, places):.3f}", f"{kept:.3f}"

    return quality


def compare(case, X):
    maps = {}

    def kept(name, run):
        return lambda: maps.update({name: np.array(run())})

    times = race({name: kept(name, run) for name, run in mappers(X).items()}, seconds=0.5)
    quality = judge(X)
    for name, seconds in times.items():
        cells = name, duration(seconds), f"{seconds / times['Tercet']:.1f}", *quality(maps[name])
        print_row(case, f"{X.shape[0]:,} x {X.shape[1]}", *cells)


def place_new_rows():
    X, y, new, labels = split(*digits())
    model = tercet.TSNE(random_state=0).fit(X)
    accuracy = (
        tercet.KNeighborsClassifier().fit(model.embedding_, y).score(model.transform(new), labels)
    )
    batch = race({"": partial(model.transform, new)})[""]
    one = seconds_per_call(partial(model.transform, new[:1]), 20)
    print(f"\n{len(new):,} new rows: {duration(batch)}, one: {duration(one)}, accuracy {accuracy}")


def main():
    tercet.TSNE(perplexity=3).fit(np.random.default_rng(0).normal(size=(1000, 2)))
    tercet.TSNE(perplexity=3).fit(np.random.default_rng(0).normal(size=(100, 20)))
    print_header("Case", "Rows", "Library", "Time", "Ratio", "KL divergence", "Neighbours kept")
    for case in chosen(CASES):
        compare(case, CASES[case]())
    if chosen(["new rows"]):
        place_new_rows()


if __name__ == "__main__":
    main()
