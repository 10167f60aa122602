"""Prometheus metrics. No label comes from a request's own text, so the series are few."""

import functools
import time
from collections.abc import Callable
from typing import Any

import prometheus_client as prometheus
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tercet.deploy.server.served import Served

_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        shared: dict[str, Any] = {"namespace": "tercet", "registry": self.registry}
        counter: Callable[..., prometheus.Counter] = functools.partial(prometheus.Counter, **shared)
        self._requests = counter("requests", "Requests answered.", ["route", "status"])
        self._seconds = prometheus.Histogram(
            "request_seconds", "Time to answer a request.", ["route"], buckets=_BUCKETS, **shared
        )
        self.predictions = counter("predictions", "Rows answered.")
        self.labels = counter("labels", "Labels recorded.")
        self.unlogged = counter("unlogged_predictions", "Rows that the log could not take.")
        self._reloads = counter("reloads", "Attempts to load a changed file.", ["result"])
        self._model = prometheus.Info("model", "The model being served.", **shared)
        self._is_stale = prometheus.Gauge(
            "model_stale", "1 if the model file has changed and could not be loaded.", **shared
        )
        self._series: dict[tuple[str, int], tuple[Any, Any]] = {}

    def show_model(self, served: Served) -> None:
        self._model.info({"version": served.version})

    def count_reload(self, served: Served | None) -> None:
        self._reloads.labels("failed" if served is None else "loaded").inc()
        self._is_stale.set(served is None)
        if served is not None:
            self.show_model(served)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        if (route, status) not in self._series:  # finding a series takes longer than adding to it
            series = self._requests.labels(route, status), self._seconds.labels(route)
            self._series[route, status] = series
        requests, times = self._series[route, status]
        requests.inc()
        times.observe(seconds)

    def measuring(self, app: ASGIApp) -> ASGIApp:
        """Wrap an application. A route is known by the name of the function that answers it."""

        async def measured(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()

            async def counting_send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = getattr(scope.get("endpoint"), "__name__", "other")
                    self.count_request(route, message["status"], time.perf_counter() - started)
                await send(message)

            await app(scope, receive, counting_send)

        return measured
