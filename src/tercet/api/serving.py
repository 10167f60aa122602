"""`serve`. It imports no scikit-learn."""

import os
import re
from pathlib import Path

from tercet.core.errors import ParameterError
from tercet.core.extras import needing

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


def serve(
    model: str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    log: str | os.PathLike[str] | None = None,
    token_file: str | os.PathLike[str] | None = None,
    name: str = "model",
    max_body: float = 10,
) -> None:
    """Answer HTTP requests with the model in a file, and follow that file, until interrupted.

    Beyond loopback it needs a token, from `token_file` or the environment variable TERCET_TOKEN.
    `log` is an SQLite file for predictions and feedback, `name` is the model's in the Open
    Inference Protocol, and `max_body` is in megabytes. Port 0 is any free one.
    """
    if not isinstance(model, str | os.PathLike):
        raise ParameterError("serve takes the path of a model file. tercet.save writes one.")
    if not 0 <= port <= 65535:
        raise ParameterError(f"--port must be from 0 to 65535, got {port}.")
    if not 0 < max_body <= 1000:
        raise ParameterError(f"--max-body must be above 0 and at most 1000 (MB), got {max_body}.")
    if not _NAME.fullmatch(name):
        raise ParameterError(f"--name takes letters, digits, '.', '-' and '_', not {name!r}.")
    with needing("serve"):
        from tercet.deploy.server.access import token_from
        from tercet.deploy.server.running import opened

    log, token = None if log is None else Path(log), token_from(token_file)
    with opened(Path(model), name, host, port, log, token, round(max_body * 1e6)) as (
        server,
        socket,
    ):
        server.run([socket])
