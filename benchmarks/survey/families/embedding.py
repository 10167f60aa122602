import os

import numpy as np
import openTSNE

import tercet
from benchmarks.survey.cases import Case, namesakes, two_classes
from tercet.learners.embedding.tsne import joint_affinities
from tercet.objectives import NeighborDivergence


class OpenTSNE:
    def fit(self, X, y):
        self.embedding_ = openTSNE.TSNE(n_jobs=os.cpu_count(), random_state=0).fit(X)
        return self


def transform(model, X):
    return model.transform(X)


def squared_error(model, data):
    restored = model.inverse_transform(model.transform(data.X_test))
    return float(np.square(restored - data.X_test).mean())


def divergence(model, data):
    """Judge every map by the same affinities."""
    found = tercet.NearestNeighbors(n_neighbors=91).fit(data.X).kneighbors()
    places = np.array(model.embedding_, np.float32)
    return float(NeighborDivergence().value(joint_affinities(*found, 30), places))


CASES = [
    Case(
        "PCA",
        namesakes("PCA", n_components=5),
        two_classes,
        (2000, 200_000),
        squared_error,
        transform,
    ),
    Case(
        "TSNE",
        namesakes("TSNE", random_state=0) | {"openTSNE": OpenTSNE},
        two_classes,
        (200, 500),
        divergence,
        None,
    ),
]
