"""The OpenAPI document, made from the model's schema. The page to try a row is drawn from it."""

from typing import Any

from tercet.deploy.server.access import OPEN_PATHS
from tercet.deploy.server.messages import MOST_ROWS
from tercet.deploy.server.served import Served
from tercet.model.model import Head
from tercet.tables.schema import Column

Json = dict[str, Any]

_MOST_LISTED_LEVELS = 200
_NUMBER, _STRING = {"type": "number"}, {"type": "string"}
_MEANINGS = {
    "number": "A number, or text such as 1,200.50.",
    "category": "A category. One that training did not have is allowed.",
    "date": "A date, such as 2024-01-31 or 2024-01-31 17:30.",
    "text": "Free text.",
}


def openapi(name: str, served: Served, has_token: bool, has_log: bool) -> Json:
    targets = "; ".join(f"{head.task.target}: {head.task}" for head in served.model.heads)
    predictions = _object({"predictions": _list(_named("Answer"))})
    records = _list(_named("Record")) | {"maxItems": MOST_ROWS}
    model = f"/v2/models/{name}"
    paths = {
        "/predict": _post("predict", "Answer for each record.", records, predictions),
        "/health": _get("health", "Tell whether the server is up."),
        "/metrics": _get("metrics", "Prometheus metrics.", "text/plain"),
        "/v2": _get("server_metadata", "Open Inference Protocol: the server."),
        "/v2/health/live": _get("live", "Open Inference Protocol: liveness."),
        "/v2/health/ready": _get("ready", "Open Inference Protocol: readiness."),
        model: _get("model_metadata", "Open Inference Protocol: the model's tensors."),
        f"{model}/ready": _get("model_ready", "Open Inference Protocol: the model's readiness."),
        f"{model}/infer": _post(
            "infer",
            "Open Inference Protocol: answer for a tensor of each column.",
            _object({"inputs": _list(_named("Tensor"))}, id=_STRING),
            _object({"model_name": _STRING, "outputs": _list(_named("Tensor"))}, id=_STRING),
        ),
    }
    if has_log:
        label = {"description": "The truth. With several targets, an object of them by name."}
        labels = _list(_object({"id": _STRING, "label": label}, new={"type": "boolean"}))
        recorded = _object({"recorded": {"type": "integer"}})
        paths["/feedback"] = _post("feedback", "Record true labels.", labels, recorded)
    document: Json = {
        "openapi": "3.1.0",
        "info": {"title": name, "version": served.version, "description": targets},
        "paths": paths,
        "components": {"schemas": _schemas(served, has_log)},
    }
    if has_token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        for path in OPEN_PATHS & paths.keys():
            paths[path]["get"]["security"] = []
    return document


def _schemas(served: Served, has_log: bool) -> Json:
    model, example = served.model, served.example()
    fields = {column.name: _field(column) for column in model.schema.columns}
    answers = {head.task.target: _answer(head) for head in model.heads}
    answer = (
        _answer(model.heads[0]) if len(answers) == 1 else _object({"targets": _object(answers)})
    )
    if has_log:
        answer["properties"]["id"] = _STRING | {"description": "For POST /feedback."}
    tensor = {"name": _STRING, "shape": _list({"type": "integer"}), "datatype": _STRING}
    return {
        "Record": _object(fields) | {"examples": [example]},
        "Answer": answer,
        "Tensor": _object(tensor | {"data": _list({})}),
        "Error": _object({"error": _STRING}, record={"type": "integer"}, field=_STRING),
    }


def _field(column: Column) -> Json:
    types = {"number": ["number", "string", "boolean"], "category": ["string", "number", "boolean"]}
    field = {
        "type": [*types.get(column.kind, ["string"]), "null"],
        "description": _MEANINGS[column.kind],
        "x-kind": column.kind,
    }
    return field | ({"examples": column.levels[:_MOST_LISTED_LEVELS]} if column.levels else {})


def _answer(head: Head) -> Json:
    if head.task.labels:
        chances = _object(dict.fromkeys(head.task.labels, _NUMBER))
        return _object(
            {"prediction": {"enum": head.task.classes.tolist()}, "probabilities": chances}
        )
    if head.bands is None:
        return _object({"prediction": _NUMBER})
    end = _NUMBER | {"description": f"{100 * head.bands.coverage:.3g}% interval"}
    return _object({"prediction": _NUMBER, "lower": end, "upper": end})


def _object(required: Json, **optional: Any) -> Json:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _named(schema: str) -> Json:
    return {"$ref": f"#/components/schemas/{schema}"}


def _content(schema: Json, media_type: str = "application/json") -> Json:
    return {"content": {media_type: {"schema": schema}}}


def _get(name: str, summary: str, media_type: str = "application/json") -> Json:
    responses = {"200": {"description": "Success."} | _content({}, media_type)}
    return {"get": {"operationId": name, "summary": summary, "responses": responses}}


def _post(name: str, summary: str, takes: Json, gives: Json) -> Json:
    responses = {
        "200": {"description": "Success."} | _content(gives),
        "4XX": {"description": "A fault in the request."} | _content(_named("Error")),
    }
    operation = {"operationId": name, "summary": summary, "responses": responses}
    return {"post": operation | {"requestBody": {"required": True} | _content(takes)}}
