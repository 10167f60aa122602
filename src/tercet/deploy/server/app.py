"""The routes."""

import asyncio
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata, resources
from typing import Any, NamedTuple, TypeVar

import prometheus_client as prometheus
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tercet.core.arrays import Array
from tercet.core.errors import DataError, listing
from tercet.deploy.log import Entry, LogError, UnknownIdError, entries_of
from tercet.deploy.server import inference_protocol as protocol
from tercet.deploy.server import logger
from tercet.deploy.server.access import Guard
from tercet.deploy.server.feedback import labels_in
from tercet.deploy.server.messages import json_response, listed, parsed, read_body
from tercet.deploy.server.metrics import Metrics
from tercet.deploy.server.openapi import openapi
from tercet.deploy.server.recorder import Recorder
from tercet.deploy.server.served import ModelWatch, Served
from tercet.report.rendering import render
from tercet.tables.records import RecordError

Result = TypeVar("Result")

# A smaller body is answered on the event loop, as a thread would take longer than the work.
_MOST_INLINE_BYTES = 4096
_BATCH_THREADS = 2
# Past this many of the largest bodies, waiting for those threads, the server says that it is busy.
_MOST_WAITING_BODIES = 16
_PAGE_HEADERS = {"x-frame-options": "DENY", "x-content-type-options": "nosniff"}


class _Answered(NamedTuple):
    arrays: list[list[Array]]
    answers: list[dict[str, Any]]
    entries: list[Entry]


@dataclass
class Service:
    """Each public coroutine answers a route, and its name is the route's in the metrics."""

    name: str
    watch: ModelWatch
    counts: Metrics
    recorder: Recorder | None
    token: str | None = field(repr=False)
    most_bytes: int
    threads: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(_BATCH_THREADS, "tercet-batch")
    )
    _waiting_bytes: int = 0

    def __post_init__(self) -> None:
        self._version = metadata.version("tercet")
        self._page = render("try.html", {"tercet": self._version}, __package__)
        self._script = resources.files(__package__).joinpath("try.js").read_bytes()

    def application(self, host: str) -> ASGIApp:
        # FastAPI's own documentation pages load scripts from the internet.
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.add_route("/predict", self.predict, ["POST"])
        app.add_route("/feedback", self.feedback, ["POST"])
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            app.add_route(f"{model}/infer", self.infer, ["POST"])
            app.add_route(f"{model}/ready", self.model_ready)
            app.add_route(model, self.model_metadata)
        for path in ("/health", "/v2/health/live", "/v2/health/ready"):
            app.add_route(path, self.health)
        app.add_route("/v2", self.server_metadata)
        app.add_route("/metrics", self.metrics)
        app.add_route("/openapi.json", self.openapi)
        app.add_route("/", self.page)
        app.add_route("/try.js", self.script)
        for fault in (HTTPException, DataError, Exception):
            app.add_exception_handler(fault, _explained)

        async def routed(scope: Scope, receive: Receive, send: Send) -> None:
            """Take the usual request past FastAPI's layers, which cost more than a row does."""
            if scope["path"] != "/predict" or scope["method"] != "POST":
                return await app(scope, receive, send)
            scope["endpoint"], request = self.predict, Request(scope, receive)
            try:
                response = await self.predict(request)
            except Exception as error:
                response = await _explained(request, error)
            return await response(scope, receive, send)

        return self.counts.measuring(Guard(routed, self.token, host))

    async def predict(self, request: Request) -> Response:
        body, served = await read_body(request, self.most_bytes), self.watch.current
        done = await self._run(body, lambda: self._answer(served, listed(parsed(body), "records")))
        if ids := await self._record(done):
            for answer, id in zip(done.answers, ids, strict=True):
                answer["id"] = id
        headers = {"tercet-model-version": served.version}
        return await self._run(
            body, lambda: json_response({"predictions": done.answers}, 200, headers), is_begun=True
        )

    async def infer(self, request: Request) -> Response:
        served, body = self._named_model(request), await read_body(request, self.most_bytes)

        def answer() -> tuple[protocol.Inference, _Answered]:
            asked = protocol.inference_in(parsed(body), served, bool(self.recorder))
            try:
                return asked, self._answer(served, asked.records)
            except RecordError as error:
                raise HTTPException(400, str(error)) from None

        asked, done = await self._run(body, answer)
        parts = self.name, served, asked, done.arrays, await self._record(done)
        return await self._run(
            body, lambda: json_response(protocol.response(*parts)), is_begun=True
        )

    async def feedback(self, request: Request) -> Response:
        if self.recorder is None:
            raise HTTPException(404, "This server keeps no log. Start it with --log FILE.")
        body, model = await read_body(request, self.most_bytes), self.watch.current.model
        labels = await self._run(body, lambda: labels_in(listed(parsed(body), "labels"), model))
        await self.recorder.add_feedback(labels)
        self.counts.labels.inc(len(labels))
        return json_response({"recorded": len(labels)})

    async def health(self, request: Request) -> Response:
        """The port opens only once a model is warm, and from then on there is always one."""
        return json_response({"live": True, "ready": True})

    async def server_metadata(self, request: Request) -> Response:
        return json_response({"name": "tercet", "version": self._version, "extensions": []})

    async def model_metadata(self, request: Request) -> Response:
        served = self._named_model(request)
        return json_response(protocol.metadata(self.name, served, bool(self.recorder)))

    async def model_ready(self, request: Request) -> Response:
        self._named_model(request)
        return json_response({"name": self.name, "ready": True})

    async def metrics(self, request: Request) -> Response:
        text = prometheus.generate_latest(self.counts.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    async def openapi(self, request: Request) -> Response:
        served = self.watch.current
        return json_response(openapi(self.name, served, bool(self.token), bool(self.recorder)))

    async def page(self, request: Request) -> Response:
        return HTMLResponse(self._page, headers=_PAGE_HEADERS)

    async def script(self, request: Request) -> Response:
        return Response(self._script, headers=_PAGE_HEADERS, media_type="text/javascript")

    def _named_model(self, request: Request) -> Served:
        served, given = self.watch.current, request.path_params
        if given["name"] != self.name or given.get("version", served.version) != served.version:
            raise HTTPException(
                404, f"This server has the model {self.name!r}, in version {served.version!r}."
            )
        return served

    def _answer(self, served: Served, records: Sequence[Any]) -> _Answered:
        reader = served.model.record_reader
        rows = reader.rows(records)
        arrays = served.arrays(reader.values_of_rows(rows))
        answers = served.answers(arrays)
        if self.recorder is None:
            return _Answered(arrays, answers, [])
        fields = list(map(served.logged_fields, records, rows))
        return _Answered(arrays, answers, entries_of(served.checksum, fields, answers))

    async def _record(self, done: _Answered) -> list[str] | None:
        """Return the answers' ids, once they are in the log."""
        self.counts.predictions.inc(len(done.answers))
        if self.recorder is None:
            return None
        if await self.recorder.add_predictions(done.entries):
            return [entry.id for entry in done.entries]
        self.counts.unlogged.inc(len(done.entries))
        return None

    async def _run(self, body: bytes, work: Callable[[], Result], is_begun: bool = False) -> Result:
        """Do the work for a large body on a thread, so that other requests need not wait."""
        if len(body) <= _MOST_INLINE_BYTES:
            return work()
        if self._waiting_bytes >= _MOST_WAITING_BODIES * self.most_bytes and not is_begun:
            raise HTTPException(503, "The server is busy. Try again.", {"retry-after": "1"})
        self._waiting_bytes += len(body)
        try:
            if is_begun:  # its answers must not wait in memory behind bodies that are yet to start
                return await asyncio.to_thread(work)
            return await asyncio.wrap_future(self.threads.submit(work))
        finally:
            self._waiting_bytes -= len(body)


async def _explained(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=404, detail="Not Found"):
            route = listing([request.url.path])
            return json_response({"error": f"There is no {route}. See /openapi.json."}, 404)
        case HTTPException():
            return json_response(
                {"error": error.detail}, error.status_code, dict(error.headers or {})
            )
        case RecordError():
            places = {"record": error.record, "field": error.field}
            known = {name: place for name, place in places.items() if place is not None}
            return json_response({"error": str(error), **known}, 422)
        case UnknownIdError():
            return json_response({"error": str(error), "field": "id"}, 404)
        case LogError():
            return json_response({"error": str(error)}, 503)
    logger.error("A request failed.\n%s", "".join(traceback.format_exception(error)).rstrip())
    return json_response({"error": "The server failed. Its own output says why."}, 500)
