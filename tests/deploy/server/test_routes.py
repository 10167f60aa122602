"""Predictions over HTTP, in Tercet's own form and in the Open Inference Protocol's."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tercet
from tercet.deploy.server.served import Served

INFER = "/v2/models/model/infer"


def tensors(record, n_rows=1):
    return [
        {"name": name, "shape": [n_rows], "datatype": "BYTES", "data": [cell] * n_rows}
        for name, cell in record.items()
    ]


@pytest.mark.parametrize("n_rows", [0, 1, 400])
def test_raw_records_get_the_answers_of_their_file(start, models, table, tmp_path, n_rows):
    written = table.cast(str).with_columns(
        pl.col("plan").replace({"pro": "new", "plus": " PLUS"}), pl.col("age").replace("40", "n/a")
    )
    written.write_csv(tmp_path / "new.csv")
    wanted = tercet.predict(models["both"], tmp_path / "new.csv").frame.head(n_rows).to_dicts()
    reply = start(models["both"]).post("/predict", json=written.head(n_rows).to_dicts())
    for found, row in zip(reply.json()["predictions"], wanted, strict=True):
        chances = {label: row[f"probability_churned_{label}"] for label in ("no", "yes")}
        assert found["targets"] == {
            "churned": {
                "prediction": row["prediction_churned"],
                "probabilities": pytest.approx(chances),
            },
            "spend": pytest.approx(
                {end: row[f"{end}_spend"] for end in ("prediction", "lower", "upper")}
            ),
        }


@pytest.mark.parametrize(("labels", "datatype"), [((False, True), "BOOL"), ((3, 7), "INT64")])
def test_labels_keep_their_type(start, table, record, labels, datatype):
    y = pl.col("churned").replace_strict(["no", "yes"], list(labels))
    model = tercet.train(table.select("age", "usage", y), "churned", models="linear", folds=2)
    client, wanted = start(model), model.predict(record).item()
    (answer,) = client.post("/predict", json=record).json()["predictions"]
    assert (answer["prediction"], type(answer["prediction"])) == (wanted, type(wanted))
    assert list(answer["probabilities"]) == [json.dumps(label) for label in labels]
    output = client.post(INFER, json={"inputs": tensors(record)}).json()["outputs"][0]
    assert output == {"name": "prediction", "datatype": datatype, "shape": [1], "data": [wanted]}


def test_faults_get_a_4xx_that_names_the_field(start, record):
    client = start()
    for change, field in [
        ({"age": "old"}, "age"),
        ({"plan": {}}, "plan"),
        ({"joined": 5}, "joined"),
    ]:
        reply = client.post("/predict", json=[record, record | change])
        assert (reply.status_code, reply.json()["record"], reply.json()["field"]) == (422, 1, field)
        assert repr(field) in reply.json()["error"]
    for body, status, message in [
        (b'[{"age": 1}]', 422, "lacks the field 'usage' and 2 more"),
        (b"[[1, 2]]", 422, "Record 0 is not an object"),
        (b"7", 422, "must be a list of records"),
        (b"", 400, "not JSON"),
        (b'[{"age": "\xff"}]', 400, "not JSON"),
        (b'[{"plan": "\\ud800"}]', 400, "not JSON"),
        (b"[" * 50_000, 400, "not JSON"),
        (b"[" + b"0," * 100_000 + b"0]", 413, "may hold 100,000 rows"),
    ]:
        reply = client.post("/predict", content=body)
        assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text
    assert [client.get(path).status_code for path in ("/predict", "/docs")] == [405, 404]
    assert "--log" in client.post("/feedback", json=[]).json()["error"]


def test_extreme_numbers_still_give_json(start, record):
    client = start()
    for number in ("NaN", "Infinity", "1e308", "-1e999", "9" * 30):
        body = json.dumps(record).replace("0.3", number)
        (answer,) = client.post("/predict", content=body).json()["predictions"]
        assert sum(answer["probabilities"].values()) == pytest.approx(1)


def test_the_open_inference_protocol(start, models, record):
    client = start()
    assert client.get("/v2").json().keys() == {"name", "version", "extensions"}
    assert client.get("/v2/health/live").json()["live"] is True
    assert client.get("/v2/health/ready").status_code == 200
    about = client.get("/v2/models/model").json()
    assert about["inputs"][1:3] == [
        {"name": "usage", "datatype": "FP64", "shape": [-1]},
        {"name": "plan", "datatype": "BYTES", "shape": [-1]},
    ]
    assert [(each["name"], each["shape"]) for each in about["outputs"]] == [
        ("prediction", [-1]),
        ("probabilities", [-1, 2]),
    ]
    versioned = f"/v2/models/model/versions/{about['versions'][0]}"
    assert client.get(f"{versioned}/ready").json() == {"name": "model", "ready": True}
    nested = [each | {"shape": [2, 1], "data": [each["data"]] * 2} for each in tensors(record)]
    matrix = [{"name": "x", "shape": [2, 4], "datatype": "BYTES", "data": [*record.values()] * 2}]
    for inputs in (tensors(record, 2), nested, matrix):
        asked = {"id": "42", "inputs": inputs, "outputs": [{"name": "probabilities"}]}
        reply = client.post(f"{versioned}/infer", json=asked).json()
        (output,) = reply.pop("outputs")
        assert reply == {"model_name": "model", "model_version": about["versions"][0], "id": "42"}
        found = np.reshape(output["data"], output["shape"])
        np.testing.assert_allclose(found, models["churned"].predict_proba([record] * 2))
    for other in ("/v2/models/other", "/v2/models/model/versions/1/ready"):
        assert client.get(other).status_code == 404


def test_faults_in_the_protocols_messages(start, record):
    client, (first, *others) = start(), tensors(record)
    for body, message in [
        ([], "'inputs' must be"),
        ({"inputs": others}, "lacks the field 'age'"),
        ({"inputs": [first, first]}, "'age' is given twice"),
        ({"inputs": [first | {"data": ["old"]}, *others]}, "'age' should hold a number"),
        ({"inputs": [first | {"shape": [2]}, *others]}, "'age' does not fit its 'shape'"),
        ({"inputs": [first | {"shape": None}, *others]}, "'age' needs a 'shape'"),
        ({"inputs": [*others, *tensors({"age": 1}, 2)]}, "'age' must have the shape [1]"),
        ({"inputs": [first, *others], "outputs": [{"name": "id"}]}, "no output 'id'"),
        ({"inputs": [first, *others], "id": 4}, "'id' must be a string"),
    ]:
        reply = client.post(INFER, json=body)
        assert (reply.status_code, list(reply.json())) == (400, ["error"])
        assert message in reply.json()["error"]


@pytest.mark.parametrize("target", ["churned", "spend", "both"])
def test_openapi_is_valid_and_its_example_is_answered_as_it_says(start, models, tmp_path, target):
    from fastapi.openapi.models import OpenAPI

    client = start(models[target], log=tmp_path / "log")
    document = client.get("/openapi.json").json()
    OpenAPI.model_validate(document)
    schemas = document["components"]["schemas"]
    assert schemas["Record"]["required"] == models[target].schema.names
    assert schemas["Record"]["properties"]["plan"]["examples"] == ["basic", "plus", "pro"]
    (answer,) = client.post("/predict", json=schemas["Record"]["examples"]).json()["predictions"]
    assert answer.keys() == schemas["Answer"]["properties"].keys()
    for route, methods in document["paths"].items():
        assert client.request(*methods, route).status_code == (200 if "get" in methods else 400)


def test_metrics_count_by_route_and_no_request_adds_a_series(start, record):
    client = start()
    client.post("/predict", json=[record] * 3)
    client.post("/predict", json=[{}])
    for number in range(3):
        client.get(f"/nowhere/{number}")
        client.get(f"/v2/models/{number}")
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    def series(name):
        return {tuple(each.labels.values()): each.value for each in samples if each.name == name}

    assert series("tercet_requests_total") == {
        ("predict", "200"): 1,
        ("predict", "422"): 1,
        ("other", "404"): 3,
        ("model_metadata", "404"): 3,
    }
    assert series("tercet_request_seconds_count")["predict",] == 2
    assert series("tercet_predictions_total") == {(): 3}


def test_batches_keep_neither_health_checks_nor_single_rows_waiting(start, record, monkeypatch):
    body = json.dumps([record] * 100)
    client, may_end, arrays = start(most_bytes=len(body)), threading.Event(), Served.arrays

    def slow(served, values):
        assert len(values) == 1 or may_end.wait(300)
        return arrays(served, values)

    monkeypatch.setattr(Served, "arrays", slow)
    with ThreadPoolExecutor(17) as threads:
        try:
            batches = [threads.submit(client.post, "/predict", content=body) for _ in range(17)]
            refused = next(as_completed(batches, 300)).result()
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert client.get("/health").status_code == 200
            assert client.post("/predict", json=[record]).status_code == 200
        finally:
            may_end.set()
    assert sorted(batch.result().status_code for batch in batches) == [200] * 16 + [503]


def test_a_failure_of_the_server_is_logged_and_counted_but_not_shown(
    start, record, monkeypatch, caplog
):
    client = start()
    monkeypatch.setattr(Served, "arrays", lambda *_: {}["a detail"])
    reply = client.post("/predict", json=[record])
    assert (reply.status_code, "a detail" in reply.text, "a detail" in caplog.text) == (
        500,
        False,
        True,
    )
    assert 'route="predict",status="500"} 1' in client.get("/metrics").text
