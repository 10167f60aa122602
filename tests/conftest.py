import contextlib
import time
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
def whole_cluster():
    """Return a function that gives a client with two workers, in place of any that were killed."""
    from tercet.cluster.connection import connected

    def is_whole(client):
        # A worker that is killed before it has reported to its nanny is never started again.
        states = [
            nanny.process and nanny.process.status for nanny in client.cluster.workers.values()
        ]
        n_answering = len(client.run(int, on_error="ignore"))
        return [state and state.name for state in states] == ["running"] * 2 and n_answering == 2

    def get():
        for _ in range(300 * len(started)):
            if is_whole(started[0]):
                return started[0]
            time.sleep(0.1)
        stack.close()
        started[:] = [stack.enter_context(connected("local:2"))]
        return started[0]

    with contextlib.ExitStack() as stack:
        started = []
        yield get


@pytest.fixture
def client(whole_cluster):
    """The current Dask client, of two worker processes."""
    client = whole_cluster()
    with dask.config.set(scheduler=client), client.as_current():
        yield client
