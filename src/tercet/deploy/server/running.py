"""Starting and stopping the server."""

import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from tercet.core.errors import ParameterError
from tercet.deploy.server import logger
from tercet.deploy.server.access import HOW_TO_GIVE_A_TOKEN, is_loopback
from tercet.deploy.server.app import Service
from tercet.deploy.server.metrics import Metrics
from tercet.deploy.server.recorder import Recorder
from tercet.deploy.server.served import ModelWatch

_GRACE_SECONDS = 25  # Kubernetes waits for 30
_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's, so that the proxy is the one to close


@contextlib.contextmanager
def opened(
    path: Path,
    name: str,
    host: str,
    port: int,
    log: Path | None,
    token: str | None,
    most_bytes: int,
) -> Iterator[tuple[uvicorn.Server, socket.socket]]:
    """Yield a server with a warm model, and the listening socket to run it on."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_bound(host, port, token))
        counts = Metrics()
        watch = stack.enter_context(ModelWatch(path, counts.count_reload))
        counts.show_model(watch.current)
        recorder = stack.enter_context(contextlib.closing(Recorder(log))) if log else None
        service = Service(name, watch, counts, recorder, token, most_bytes)
        stack.callback(service.threads.shutdown, cancel_futures=True)
        settings = uvicorn.Config(
            service.application(host),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        with _named_in_errors(host, port):
            listener.listen(settings.backlog)
        address, port = listener.getsockname()[:2]
        shown = f"[{address}]" if ":" in address else address
        logger.info(
            "Serving version %s of %s at http://%s:%d", watch.current.version, path, shown, port
        )
        if not is_loopback(address):
            logger.warning("HTTP is not encrypted. Put a TLS proxy in front of this server.")
        yield uvicorn.Server(settings), listener


@contextlib.contextmanager
def _bound(host: str, port: int, token: str | None) -> Iterator[socket.socket]:
    """Take the port before the model is loaded, but refuse connections until it is warm."""
    with _named_in_errors(host, port):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, kind, protocol, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if token is None and not is_loopback(str(address[0])):
        raise ParameterError(
            f"Other machines could reach --host {host}, so it needs a token. {HOW_TO_GIVE_A_TOKEN}"
        )
    with socket.socket(family, kind, protocol) as listener:
        with _named_in_errors(host, port):
            # On Windows, SO_REUSEADDR would let another program take the port.
            reuse = getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR)
            listener.setsockopt(socket.SOL_SOCKET, reuse, 1)
            listener.bind(address)
        yield listener


@contextlib.contextmanager
def _named_in_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "that is no host name")
        raise ParameterError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port."
        ) from None
