"""k-means, hierarchies and silhouettes against scikit-learn, -intelex, faiss and fastcluster."""

from functools import partial

import numpy as np
from sklearn import cluster, metrics

import tercet
from benchmarks.kernel_cases import installed
from benchmarks.unlabelled import largest_gap, rows_named, run
from tercet.metrics import silhouette_score
from tercet.representations.centers import Centers

intelex, faiss, fastcluster = map(installed, ("sklearnex.cluster", "faiss", "fastcluster"))

KMEANS = {
    "2,000 x 20": 8,
    "phoneme": 8,
    "letters": 26,
    "spambase": 10,
    "electricity": 50,
    "skin": 16,
    "digits": 10,
    "digits 10,000": 100,
    "messages": 20,
    "200,000 x 2": 100,
    "200,000 x 50": 30,
    "100,000 x 64 float32": 256,
    "1,000,000 x 10": 8,
}
BATCHES = {"letters": 26, "digits": 10, "messages": 20, "200,000 x 50": 30}
HIERARCHIES = ["300 x 10", "2,000 x 20", "letters 10,000", "digits 3,000", "15,000 x 2"]
SILHOUETTES = ["2,000 x 20", "letters 10,000", "digits 5,000"]
SEEDS = range(3)


def by_faiss(X, count, seed):
    rows = X.astype(np.float32, copy=False)
    model = faiss.Kmeans(X.shape[1], count, seed=seed, min_points_per_centroid=1)
    model.train(rows)
    model.assign(rows)
    return model.centroids


def centers_case(name, data, count):
    """Each library runs at its defaults, and must come within 1% of Tercet's mean inertia."""
    X = rows_named(data)
    seeds = SEEDS if X.shape[0] * X.shape[1] * count < 2e8 else SEEDS[:1]
    libraries = {"Tercet": tercet, "scikit-learn": cluster, "intelex": intelex}

    def fits(kind):
        return [kind(count, random_state=seed).fit(X).cluster_centers_ for seed in seeds]

    def judge(results):
        inertias = {
            who: sum(inertia_of(points) for points in found) for who, found in results.items()
        }
        shares = {who: inertia / inertias["Tercet"] for who, inertia in inertias.items()}
        worse = [who for who, share in shares.items() if share > 1.01]
        return " / ".join(f"{share:.3f}" for share in list(shares.values())[1:]), worse

    def inertia_of(points):
        return np.square(Centers(np.array(points, np.float64, order="C")).distances(X).min(1)).sum()

    runners = {
        who: partial(fits, getattr(of, name)) for who, of in libraries.items() if hasattr(of, name)
    }
    if faiss and name == "KMeans" and isinstance(X, np.ndarray):
        runners["faiss"] = lambda: [by_faiss(X, count, seed) for seed in seeds]
    return runners, judge


def hierarchy_case(data, linkage):
    X, model = rows_named(data), tercet.AgglomerativeClustering(linkage=linkage)
    runners = {
        "Tercet": lambda: model.fit(X).distances_,
        "fastcluster": lambda: fastcluster.linkage(X, linkage)[:, 2],
    }
    if linkage in ("ward", "single") and X.shape[1] < 100:
        runners["fastcluster, vector"] = lambda: fastcluster.linkage_vector(X, linkage)[:, 2]
    return runners, lambda results: largest_gap({who: sum(of) for who, of in results.items()})


def silhouette_case(data):
    X = rows_named(data)
    labels = tercet.KMeans(random_state=0).fit_predict(X)
    scorers = {"Tercet": silhouette_score, "scikit-learn": metrics.silhouette_score}
    return {who: partial(score, X, labels) for who, score in scorers.items()}, largest_gap


def main():
    for name, sizes, peers in (
        ("KMeans", KMEANS, ["scikit-learn", "intelex", "faiss"]),
        ("MiniBatchKMeans", BATCHES, ["scikit-learn"]),
    ):
        cases = {
            f"{data}, k={k}": partial(centers_case, name, data, k) for data, k in sizes.items()
        }
        run(name.replace("BatchKMeans", "-batch"), peers, "Their inertia / ours", cases)
    if fastcluster:
        cases = {
            f"{linkage}, {data}": partial(hierarchy_case, data, linkage)
            for linkage in ("ward", "single", "complete", "average")
            for data in HIERARCHIES
        }
        run("Hierarchy", ["fastcluster", "fastcluster, vector"], "Gap in summed heights", cases)
    cases = {data: partial(silhouette_case, data) for data in SILHOUETTES}
    run("Silhouette", ["scikit-learn"], "Gap", cases)


if __name__ == "__main__":
    main()
