from pathlib import Path

import dask
import numpy as np
import polars as pl
import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets beside the checkout. Tests that use it skip without it."""
    if not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is not here")
    return SHARED_DATA


@pytest.fixture(scope="session")
def penguins():
    return Path(__file__).parents[1] / "examples" / "penguins.csv"


@pytest.fixture(scope="session")
def customers():
    """Return a function that makes a table whose true probabilities and amounts are known."""

    def make(n_rows=600, seed=0):
        generator = np.random.default_rng(seed)
        age, usage = generator.integers(18, 80, n_rows), generator.normal(size=n_rows).round(3)
        plan = generator.choice(["basic", "plus", "pro"], n_rows)
        signal = 1.5 * usage + (age - 49) / 15 + 1.5 * (plan == "basic") - 2
        is_churned = generator.random(n_rows) < 1 / (1 + np.exp(-signal))
        return pl.DataFrame(
            {
                "age": age,
                "usage": usage,
                "plan": plan,
                "noise": generator.normal(size=n_rows).round(3),
                "churned": np.where(is_churned, "yes", "no"),
                "spend": (100 + 10 * signal + 5 * generator.normal(size=n_rows)).round(2),
            }
        )

    return make


@pytest.fixture(scope="session")
def running_workers():
    from tercet.cluster.connection import connected

    with connected("local:2") as client:
        yield client


@pytest.fixture
def client(running_workers):
    """The current Dask client, of two worker processes. One that a test kills is started again."""
    running_workers.wait_for_workers(2, timeout=120)
    with dask.config.set(scheduler=running_workers), running_workers.as_current():
        yield running_workers
