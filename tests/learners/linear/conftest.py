import numpy as np
import pytest


@pytest.fixture
def table():
    """Make correlated columns of unlike scales, half of them zeros, and a target or classes."""

    def make(n_rows=200, n_columns=6, n_classes=0, seed=0):
        generator = np.random.default_rng(seed)
        X = generator.normal(size=(n_rows, n_columns)) + generator.normal(size=(n_rows, 1))
        X *= generator.random(X.shape) < 0.5
        y = X[:, :3] @ [1.0, -2.0, 0.5] + 1.5 * generator.normal(size=n_rows) + 1
        if n_classes:
            y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
        return X * generator.uniform(0.3, 3, n_columns), y

    return make
