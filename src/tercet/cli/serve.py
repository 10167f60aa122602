"""tercet serve."""

import contextlib
import signal
from typing import Annotated

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress


def command(
    model: shared.ModelFile,
    host: Annotated[
        str | None,
        option("Default: 127.0.0.1. Beyond loopback, it needs a token.", "HOST", "--host"),
    ] = None,
    port: Annotated[int | None, option("Default: 8000. 0 is any free one.", "N")] = None,
    log: Annotated[
        str | None, option("Record predictions and feedback in this SQLite file.", "FILE")
    ] = None,
    token_file: Annotated[
        str | None, option("A file that holds the token. Default: $TERCET_TOKEN.", "FILE")
    ] = None,
    name: Annotated[
        str | None, option("The model's name under /v2/models. Default: model.", "NAME", "--name")
    ] = None,
    max_body: Annotated[float | None, option("The largest request. Default: 10.", "MB")] = None,
) -> None:
    """Answer HTTP requests with a model."""
    keywords = shared.keywords(locals())
    from tercet.api.serving import serve

    # The server finishes its requests and then raises the signal again, which is no failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress(shows_steps=False), contextlib.suppress(KeyboardInterrupt):
        serve(**keywords)
