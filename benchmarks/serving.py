"""`tercet serve` with one booster under load from wrk, beside LightGBM behind plain FastAPI."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import tercet
from benchmarks.accuracy import TERCET, split_tables
from benchmarks.harness import chosen, duration, print_header, print_row, race
from tercet.model.blend import Blend, Member
from tercet.tables.frames import values_of

CONNECTIONS, LEAST_REQUESTS = 8, 100_000
# wrk sends the test rows in turn.
SCRIPT = """
local requests, at = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  local errors = summary.errors
  print("RESULT", summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


@contextlib.contextmanager
def running(command):
    """Start a server that names its address, and yield it with its port."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"127\.0\.0\.1:(\d+)", line) for line in process.stderr)
            yield process, int(next(filter(None, found))[1])
        finally:
            process.terminate()


def tercet_command(path, *options):
    return [TERCET, "serve", path, "--port", "0", *options]


def post(port, body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/predict", body, {"content-type": "application/json"})
        response = connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        return content


def serve_the_peer(train, target, n_trees):
    """Do by hand the least that serves LightGBM: no checks, no metrics, and no pandas."""
    import lightgbm
    import uvicorn
    from fastapi import FastAPI

    table, app = tercet.read_table(train), FastAPI()
    names = [name for name in table.columns if name != target]
    codes = {
        name: {level: code for code, level in enumerate(table[name].unique())}
        for name in names
        if table[name].dtype == pl.String
    }

    def matrix(records):
        cells = [[codes[n].get(r[n]) if n in codes else r[n] for n in names] for r in records]
        return np.array(cells, float)

    peer = lightgbm.LGBMClassifier(n_estimators=int(n_trees), verbose=-1)
    categorical = list(map(names.index, codes))
    peer.fit(matrix(table.to_dicts()), table[target].to_numpy(), categorical_feature=categorical)
    no, yes = map(str, peer.classes_)

    @app.post("/predict")
    async def predict(records: list[dict]):
        chances = peer.booster_.predict(matrix(records), num_threads=1 + (len(records) > 99))
        answers = [
            {"prediction": yes if p > 0.5 else no, "probabilities": {no: 1 - p, yes: p}}
            for p in chances.tolist()
        ]
        return {"predictions": answers}

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def one_booster(train, target, path):
    """Save a trained model with the default booster for its blend. Return the number of trees."""
    model, table = tercet.train(train, target, models="linear", folds=2), tercet.read_table(train)
    booster = tercet.BoostedTreesClassifier(random_state=0)
    booster.fit(values_of(table, model.schema), table[target].to_numpy())
    member = Member("booster", booster.encoding_, booster.representation_, booster.link_)
    head = replace(model.heads[0], blend=Blend("logit", np.zeros(1), (member,)))
    tercet.save(replace(model, heads=(head,)), path)
    return member.representation.n_trees


def under_load(port, folder, seconds):
    """Return the requests, the microseconds, the median and 99th percentile, and the errors."""
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", folder / "post.lua"]
    command = ["wrk", *options, f"http://127.0.0.1:{port}/predict", "--", folder / "bodies"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return list(map(float, output.partition("RESULT")[2].split()))


def resident_megabytes(process):
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000
    )


def measure(command, folder, batch, least_requests):
    with running(command) as (process, port):
        post(port, (folder / "bodies").read_text().partition("\n")[0])
        rate, before = under_load(port, folder, 1)[0], resident_megabytes(process)
        count, took, median, slowest, errors = under_load(
            port, folder, int(1.15 * least_requests / rate) + 1
        )
        after = resident_megabytes(process)
        batch_seconds = race({"": lambda: post(port, batch)}, 3)[""]
    return (
        f"{count:,.0f}",
        f"{count / took * 1e6:,.0f}",
        *(duration(each / 1e6) for each in (median, slowest)),
        f"{errors:.0f}",
        f"{before:.1f} to {after:.1f} MB",
        duration(batch_seconds),
    )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch), Path(scratch) / "model.tercet"
        train, test, target, _ = split_tables(folder)["adult"]
        n_trees, records = (
            one_booster(train, target, path),
            tercet.read_table(test).drop(target).to_dicts(),
        )
        (folder / "post.lua").write_text(SCRIPT)
        (folder / "bodies").write_text("".join(f"{json.dumps([record])}\n" for record in records))
        peer = f"import sys, {__spec__.name} as here; here.serve_the_peer(*sys.argv[1:])"
        servers = {
            "tercet serve": (tercet_command(path), LEAST_REQUESTS),
            "tercet serve --log": (tercet_command(path, "--log", folder / "log"), LEAST_REQUESTS),
            "FastAPI and LightGBM": (
                [sys.executable, "-c", peer, train, target, str(n_trees)],
                10_000,
            ),
        }
        print(f"The table adult, {n_trees} trees, {CONNECTIONS} connections.")
        print_header(
            "Server",
            "Requests",
            "A second",
            "Median",
            "p99",
            "Errors",
            "Memory",
            "5,000 rows at once",
        )
        for name in chosen(servers):
            command, least_requests = servers[name]
            print_row(name, *measure(command, folder, json.dumps(records[:5000]), least_requests))


if __name__ == "__main__":
    main()
