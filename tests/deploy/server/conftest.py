import contextlib
import datetime
import re
import subprocess
import sys
import threading
import time

import polars as pl
import pytest

import tercet

httpx = pytest.importorskip("httpx")
pytest.importorskip("fastapi")


@pytest.fixture(scope="session")
def table(customers):
    days = pl.lit(datetime.date(2024, 1, 1)) + pl.duration(days=pl.col("age"))
    return customers(400).drop("noise").with_columns(joined=days)


@pytest.fixture(scope="session")
def models(table):
    """A classifier, a regressor with other columns, and a model of both targets."""
    options = {"models": "linear,boosting", "folds": 2, "keep": "joined"}
    return {
        "churned": tercet.train(table.drop("spend"), "churned", **options),
        "spend": tercet.train(table.drop("churned", "age"), "spend", **options),
        "both": tercet.train(table, ["churned", "spend"], **options),
    }


@pytest.fixture
def record():
    return {"age": 41, "usage": 0.3, "plan": "basic", "joined": "2024-02-11"}


@pytest.fixture
def path(models, tmp_path):
    tercet.save(models["churned"], tmp_path / "model.tercet")
    return tmp_path / "model.tercet"


@pytest.fixture
def start(path):
    """Return a function that serves `path` from a thread, on a free port, and gives a client."""
    from tercet.deploy.server.running import opened

    with contextlib.ExitStack() as stack:

        def start(model=None, log=None, token=None, most_bytes=10**7):
            if model is not None:
                tercet.save(model, path)
            settings = path, "model", "127.0.0.1", 0, log, token, most_bytes
            server, listener = stack.enter_context(opened(*settings))
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return stack.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=300))

        yield start


@pytest.fixture
def launch(path):
    """Return a function that runs `tercet serve`, after some Python, and gives it and a client."""
    with contextlib.ExitStack() as stack:

        def launch(*options, before="pass"):
            script = f"{before}\nfrom tercet.cli import main; main()"
            command = [sys.executable, "-c", script, "serve", path, "--port", "0", *options]
            process = stack.enter_context(
                subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            lines = []
            while not (found := re.search(r"http://127\.0\.0\.1:\d+", "".join(lines))):
                lines.append(process.stderr.readline())
                assert lines[-1], lines
            client = httpx.Client(base_url=found[0], trust_env=False, timeout=300)
            return process, stack.enter_context(client)

        yield launch


@pytest.fixture
def until():
    def until(condition):
        for _ in range(6000):
            if result := condition():
                return result
            time.sleep(0.02)
        raise AssertionError("It did not happen in two minutes.")

    return until
