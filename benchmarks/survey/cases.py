"""What a case of the survey is, and the tables that most cases use."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.harness import DATA


@dataclass(frozen=True)
class Data:
    X: Any
    y: Any
    X_test: Any
    y_test: Any


# A source takes the number of training rows, a generator, and whether to use a real table.
Source = Callable[[int, np.random.Generator, bool], Data]


def predict(model: Any, X: Any) -> Any:
    return model.predict(X)


@dataclass(frozen=True)
class Case:
    """`makers` build unfitted models: "Tercet", "scikit-learn" if it has one, and other peers.

    The small table has about `rows[0]` rows and is real if the source has one. The large one has
    about `rows[1]`, few enough that the slowest peer takes under 2 s, and Tercet under 0.5 s.
    `loss` is on held-out rows, and less is better. `answer` is None for a model with no prediction.
    """

    name: str
    makers: Mapping[str, Callable[[], Any]]
    source: Source
    rows: tuple[int, int]
    loss: Callable[[Any, Data], float]
    answer: Callable[[Any, Any], Any] | None = predict
    fit: Callable[[Any, Data], Any] = lambda model, data: model.fit(data.X, data.y)


def namesakes(name: str, **parameters: Any) -> dict[str, Callable[[], Any]]:
    """Make a class of Tercet, scikit-learn and scikit-learn-intelex, each on all the cores."""
    import sklearnex
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    from sklearn.utils.discovery import all_estimators

    import tercet

    classes = {"Tercet": getattr(tercet, name), "scikit-learn": dict(all_estimators())[name]}
    for key, patches in sklearnex.get_patch_map().items():
        if key.rpartition(".")[2].lower() == name.lower():
            classes["intelex"] = patches[2]
    makers = {library: functools.partial(kind, **parameters) for library, kind in classes.items()}
    # Its threads help a large job, and cost a small one milliseconds, so it is timed both ways.
    if "n_jobs" in classes["scikit-learn"]._get_param_names() and not name.startswith("Logistic"):
        makers["scikit-learn, 1 job"] = makers["scikit-learn"]
        makers["scikit-learn"] = functools.partial(makers["scikit-learn"], n_jobs=-1)
    return makers


def error_rate(model: Any, data: Data) -> float:
    return float(np.mean(model.predict(data.X_test) != data.y_test))


def cross_entropy(model: Any, data: Data) -> float:
    return float(log_loss(data.y_test, model.predict_proba(data.X_test)))


def rmse(model: Any, data: Data) -> float:
    return float(root_mean_squared_error(data.y_test, model.predict(data.X_test)))


def split(X: np.ndarray, y: np.ndarray, n_rows: int) -> Data:
    return Data(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def n_tested(n_rows: int) -> int:
    return min(max(n_rows // 2, 2000), 50_000)


@functools.cache
def _real(file: str, target: str, *ignored: str) -> tuple[np.ndarray, np.ndarray]:
    table = pl.read_csv(DATA / "tabular" / file, null_values="NA", infer_schema_length=None)
    table = table.select(pl.selectors.numeric()).drop(ignored).drop_nulls()
    X = table.drop(target).to_numpy(order="c").astype(np.float64)
    return (X - X.mean(axis=0)) / X.std(axis=0), table[target].to_numpy()


def _drawn(table: tuple[np.ndarray, ...], n_rows: int, generator: np.random.Generator) -> Data:
    rows = generator.permutation(len(table[0]))[: n_rows + n_tested(n_rows)]
    return split(table[0][rows], table[1][rows], n_rows)


def _generated(n_rows: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return 12 to 48 correlated columns in 8 clumps, and a curved, noisy signal."""
    width = int(generator.integers(12, 49))
    centers, slopes = generator.normal(size=(8, width)), generator.normal(size=width)
    mixing = np.eye(width) + generator.normal(size=(width, width)) / width**0.5 / 2
    n_all = n_rows + n_tested(n_rows)
    X = generator.standard_normal((n_all, width)) @ mixing
    X += centers[generator.integers(8, size=n_all)]
    X /= X[:2000].std(axis=0)
    signal = X @ slopes / width**0.5 + np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2
    return X, signal + generator.normal(size=n_all) / 2


def two_classes(n_rows: int, generator: np.random.Generator, is_real: bool) -> Data:
    if is_real:
        return _drawn(_real("credit_default.csv.gz", "default"), n_rows, generator)
    X, signal = _generated(n_rows, generator)
    return split(X, (signal > np.median(signal)).astype(np.int64), n_rows)


def numbers(n_rows: int, generator: np.random.Generator, is_real: bool) -> Data:
    if is_real:
        X, y = _real("nyc_flights_2013.csv.gz", "arr_delay", "year", "hour")
        return _drawn((X, y / y.std()), n_rows, generator)
    return split(*_generated(n_rows, generator), n_rows)
