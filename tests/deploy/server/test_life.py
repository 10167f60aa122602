"""The server over time: new models, its log, and its end."""

import itertools
import json
import os
import signal
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tercet
from tercet.core.model_file import load_with_checksum
from tercet.deploy.log import LogError, LogWriter, entries_of, is_log, read_log
from tercet.model.model import Roles

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and permissions")


def test_a_new_model_with_other_columns_takes_over_and_no_request_is_lost(
    start, models, path, record, until
):
    client, replies, is_done = start(), [], threading.Event()

    def ask():
        while not is_done.is_set():
            replies.append(client.post("/predict", json=[record]))

    with ThreadPoolExecutor() as threads:
        asking = [threads.submit(ask) for _ in range(2)]
        try:
            until(lambda: replies)
            tercet.save(models["spend"], path)
            until(lambda: "lower" in replies[-1].text)
        finally:
            is_done.set()
    assert [each.exception() for each in asking] == [None, None]
    answers = {
        (reply.headers["tercet-model-version"], reply.json()["predictions"][0]["prediction"])
        for reply in replies
    }
    assert len(answers) == 2
    assert (load_with_checksum(path)[1][:12], models["spend"].predict(record).item()) in answers
    assert (
        "age"
        not in client.get("/openapi.json").json()["components"]["schemas"]["Record"]["required"]
    )


def test_a_damaged_or_missing_file_leaves_the_old_model_serving(start, path, record, until, caplog):
    client, sound = start(), path.read_bytes()
    wanted = client.post("/predict", json=[record]).json()
    damages = [
        lambda: path.write_bytes(sound[: len(sound) // 2]),
        lambda: path.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1])),
        path.unlink,
    ]
    for count, damage in enumerate(damages, 1):
        damage()
        until(lambda count=count: f'{{result="failed"}} {count}' in client.get("/metrics").text)
        assert client.post("/predict", json=[record]).json() == wanted
    assert "tercet_model_stale 1" in client.get("/metrics").text
    assert caplog.text.count("is still being served") == 3
    path.write_bytes(sound)
    until(lambda: "tercet_model_stale 0" in client.get("/metrics").text)


def test_the_log_holds_inputs_answers_and_labels(start, models, path, record, tmp_path):
    log = tmp_path / "a log?.db"
    client = start(replace(models["both"], roles=Roles(group="shop")), log=log)
    assert read_log(log).requests.is_empty()
    records = [record | {"password": "x", "churned": "no"}, record | {"age": "n/a", "shop": 7}]
    ids = [each["id"] for each in client.post("/predict", json=records).json()["predictions"]]
    inputs = [{"name": name, "shape": [1], "data": [cell]} for name, cell in record.items()]
    ids += client.post("/v2/models/model/infer", json={"inputs": inputs}).json()["outputs"][-1][
        "data"
    ]
    for at, label in [
        (0, {"churned": "no"}),
        (0, {"churned": "YES", "spend": "$1,200"}),
        (2, {"spend": 5}),
    ]:
        reply = client.post("/feedback", json=[{"id": ids[at], "label": label}])
        assert reply.json() == {"recorded": len(label)}
    logged = read_log(log)
    assert (is_log(log), is_log(path)) == (True, False)
    assert logged.requests.drop("time").rows() == [(id, load_with_checksum(path)[1]) for id in ids]
    assert logged.inputs.row(1, named=True) == records[1]
    assert logged.labels.to_dict(as_series=False) == {
        "churned": ["yes", None, None],
        "spend": [1200, None, 5],
    }
    again = tercet.predict(models["both"], logged.inputs).frame.drop(logged.inputs.columns)
    assert_frame_equal(logged.answers, again, check_column_order=False)


def test_faulty_feedback_records_nothing(start, record, tmp_path):
    client = start(log=tmp_path / "log")
    good = {
        "id": client.post("/predict", json=record).json()["predictions"][0]["id"],
        "label": "no",
    }
    for change, status, field in [
        ({"id": "0" * 25}, 404, "id"),
        ({"id": 1}, 422, "id"),
        ({"label": "maybe"}, 422, "label"),
        ({"label": None}, 422, "label"),
        ({"label": ["no"]}, 422, "label"),
        ({"label": {"spend": 1}}, 422, "label"),
    ]:
        reply = client.post("/feedback", json=[good, good | change])
        assert (reply.status_code, reply.json()["field"]) == (status, field)
    assert read_log(tmp_path / "log").labels.width == 0
    for change, label in [({"label": True}, "yes"), ({"label": "maybe", "new": True}, "maybe")]:
        client.post("/feedback", json=good | change).raise_for_status()
        assert read_log(tmp_path / "log").labels.item() == label


@posix
def test_the_log_is_private_and_its_loss_stops_only_feedback(start, record, tmp_path):
    client = start(log=tmp_path / "log")
    (answer,) = client.post("/predict", json=record).json()["predictions"]
    assert [each.stat().st_mode & 0o777 for each in tmp_path.glob("log*")] == [0o600] * 3
    (tmp_path / "log").unlink()
    assert client.post("/feedback", json={"id": answer.pop("id"), "label": "no"}).status_code == 503
    assert client.post("/predict", json=record).json() == {"predictions": [answer]}
    assert "tercet_unlogged_predictions_total 1" in client.get("/metrics").text


def test_another_database_or_a_newer_log_is_refused_untouched(tmp_path):
    LogWriter(tmp_path / "newer").close()
    for name, change, message in [
        ("newer", "PRAGMA user_version = 2", "log format 2"),
        ("other", "CREATE TABLE predictions (x)", "not a log"),
    ]:
        database = sqlite3.connect(tmp_path / name)
        database.execute(change)
        database.close()
        before = (tmp_path / name).read_bytes()
        for opener in (LogWriter, read_log):
            with pytest.raises(LogError, match=message):
                opener(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_killing_the_server_loses_no_acknowledged_feedback(launch, record, tmp_path, until):
    acknowledged, handed_out = {}, []

    def work(client):
        with pytest.raises(httpx.TransportError):  # noqa: PT012
            for label in itertools.cycle(["yes", "no"]):
                handed_out.append(
                    id := client.post("/predict", json=record).json()["predictions"][0]["id"]
                )
                client.post("/feedback", json={"id": id, "label": label}).raise_for_status()
                acknowledged[id] = label

    for count in (7, 60):
        process, client = launch("--log", tmp_path / "log")
        with ThreadPoolExecutor() as threads:
            workers = [threads.submit(work, client) for _ in range(4)]
            try:
                until(lambda count=count: len(acknowledged) >= count)
            finally:
                process.kill()
        assert [worker.exception() for worker in workers] == [None] * 4
        logged = read_log(tmp_path / "log")
        kept = dict(zip(logged.requests["id"], logged.labels["churned"], strict=True))
        assert acknowledged.items() <= kept.items()
        assert set(handed_out) <= kept.keys()


def test_feedback_is_committed_with_a_flush_and_predictions_without(tmp_path):
    log, statements = LogWriter(tmp_path / "log"), []
    log._database.set_trace_callback(statements.append)
    log.add_predictions(entries := entries_of("model", [{}], [{}]))
    log.add_feedback([(entries[0].id, "y", 1)])
    log.close()
    steps = [each.split()[-1] for each in statements if each.startswith(("COMMIT", "PRAGMA"))]
    assert steps == ["COMMIT", "FULL", "COMMIT", "NORMAL"]


@posix
def test_a_stop_lets_the_request_under_way_finish(launch, record, tmp_path, until):
    (process, client), body = launch("--log", tmp_path / "log"), json.dumps([record]).encode()

    def is_refusing():
        try:
            return not client.get("/health")
        except httpx.TransportError:
            return True

    with socket.create_connection(("127.0.0.1", client.base_url.port), 300) as connection:
        head = f"Host: localhost\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
        connection.sendall(b"POST /predict HTTP/1.1\r\n" + head.encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        process.send_signal(signal.SIGTERM)
        until(is_refusing)
        connection.sendall(body)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
    assert (process.wait(300), process.stderr.read()) == (0, "")
    assert [each.name for each in tmp_path.glob("log*")] == ["log"]
    assert len(read_log(tmp_path / "log").requests) == 1


# Each kernel that is compiled, or only loaded from the cache, passes through this method.
SPY = """
import sys
sys.modules["sklearn"] = None
from tercet.core.kernel_cache import KernelCache
load = KernelCache.load_overload
KernelCache.load_overload = lambda *given: print(given[0]._name, file=sys.stderr) or load(*given)
"""


def test_no_request_compiles_or_needs_scikit_learn(launch, table, path):
    noted = table.with_columns(note=pl.format("{} used {} of the {} plan", "age", "usage", "plan"))
    noted = noted.select(
        "note", "usage", "joined", "plan", y=pl.col("spend").rank("ordinal") // 140
    )
    families = ["linear", "boosting", "forest", "neural", "svm", "neighbors", "bayes", "rules"]
    trained = [tercet.train(noted, "y", models=family, folds=2, keep="note") for family in families]
    members = tuple(member for model in trained for member in model.heads[0].blend.members)
    head = trained[0].heads[0]
    tercet.save(
        replace(trained[0], heads=(replace(head, blend=replace(head.blend, members=members)),)),
        path,
    )
    process, client = launch(before=SPY)
    records = noted.cast(str).to_dicts() * 5
    for n_rows in (1, 2, 9, 17, 50, 65, 2000):
        reply = client.post("/predict", json=records[:n_rows])
        assert np.isfinite(
            [each["probabilities"]["0"] for each in reply.json()["predictions"]]
        ).all()
    process.kill()
    assert process.stderr.read() == ""


def test_two_servers_share_a_log(start, record, tmp_path):
    clients = start(log=tmp_path / "log"), start(log=tmp_path / "log")
    for first, second in itertools.permutations(clients):
        (answer,) = first.post("/predict", json=record).json()["predictions"]
        second.post("/feedback", json={"id": answer["id"], "label": "no"}).raise_for_status()
    assert read_log(tmp_path / "log").labels["churned"].to_list() == ["no", "no"]
