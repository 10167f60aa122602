import numpy as np
from sklearn import decomposition, impute
from sklearn.experimental import enable_iterative_imputer  # noqa: F401

import tercet
from benchmarks.survey.cases import Case, Data, namesakes, two_classes


class Projection(decomposition.PCA):
    """scikit-learn's way to remove noise: keep each row's part in the likeliest subspace."""

    def transform(self, X):
        return self.inverse_transform(super().transform(X))

    def fit_transform(self, X, y=None):
        return self.inverse_transform(super().fit_transform(X))


def score_samples(model, X):
    return model.score_samples(X)


def transform(model, X):
    return model.transform(X)


def fit_and_transform(model, data):
    model.fit_transform(data.X)
    return model


def surprise(model, data):
    return -float(model.score_samples(data.X_test[:500]).mean())


def squared_error(model, data):
    return float(np.square(model.transform(data.X_test) - data.y_test).mean())


def few_queries(n_rows, generator, is_real):
    data = two_classes(n_rows, generator, is_real)
    return Data(data.X, None, data.X_test[:500], None)


def corrupted(corrupt):
    """The target is the clean rows."""

    def source(n_rows, generator, is_real):
        data = few_queries(n_rows, generator, is_real)
        return Data(corrupt(data.X, generator), None, corrupt(data.X_test, generator), data.X_test)

    return source


gapped = corrupted(lambda X, generator: np.where(generator.random(X.shape) < 0.1, np.nan, X))
noisy = corrupted(lambda X, generator: X + generator.normal(size=X.shape) / 2)


def restorer(name, peer, source, rows, **settings):
    """A fit includes restoring the training rows, which is all the work of `KNNImputer`."""
    makers = {"Tercet": lambda: getattr(tercet, name)(**settings)}
    makers |= {"scikit-learn": peer} if peer else {}
    return Case(name, makers, source, rows, squared_error, transform, fit_and_transform)


CASES = [
    Case(
        "GaussianMixture",
        namesakes("GaussianMixture", n_components=8, random_state=0),
        two_classes,
        (2000, 30_000),
        surprise,
        score_samples,
    ),
    Case(
        "KernelDensity",
        namesakes("KernelDensity", bandwidth=0.7),
        few_queries,
        (2000, 20_000),
        surprise,
        score_samples,
    ),
    restorer("PCAImputer", impute.IterativeImputer, gapped, (1000, 4000)),
    restorer("MixtureImputer", impute.KNNImputer, gapped, (1000, 3000), random_state=0),
    restorer("PCADenoiser", lambda: Projection("mle"), noisy, (2000, 100_000)),
    restorer("MixtureDenoiser", None, noisy, (2000, 10_000), random_state=0),
]
