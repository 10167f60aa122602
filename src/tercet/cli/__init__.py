"""The command line. Each command parses its options, calls one function and prints.

A command imports its work only when it runs, so that `--help` is quick.
"""

import contextlib
import gc
import importlib
import os
import sys
from typing import Annotated

import typer

from tercet.cli.terminal import say
from tercet.core.errors import TercetError

_COMMANDS = (
    *("train", "predict", "evaluate", "inspect", "check", "explore"),
    *("serve", "export", "monitor", "update", "rollback", "stream"),
    *("generate", "denoise", "query", "catalog", "warmup"),
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name in _COMMANDS:
    app.command(name)(importlib.import_module(f"tercet.cli.{name}").command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        say(f"tercet {version('tercet')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """From a table to a tested model in one command."""


def main() -> None:
    # Tercet's own pool does the threading, and idle BLAS threads would only spin beside it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    try:
        app(prog_name="tercet")
    except TercetError as error:
        say(f"Error: {error}", to_stderr=True)
        sys.exit(2)
    except OSError as error:  # such as a full disk behind standard output
        say(f"Error: {error}.", to_stderr=True)
        with contextlib.suppress(OSError):  # or Python would try the same bytes again as it exits
            sys.stdout.close()
        sys.exit(2)
    except MemoryError:
        say("Error: there is not enough memory for this table. Use fewer rows or columns.", True)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python would walk every object once more, on its way out
