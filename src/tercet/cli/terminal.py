"""Results go to standard output, and progress and notes to standard error."""

import contextlib
import logging
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence

# A table's text must not be able to move the cursor or retitle the window.
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def say(text: str = "", to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(
        _CONTROLS.sub(" ", text).encode(encoding, "replace").decode(encoding),
        file=stream,
        flush=True,
    )


def say_wrapped(text: str, mark: str = "", to_stderr: bool = False) -> None:
    """Wrap for a terminal. For a pipe or a file, keep the text on one line."""
    is_terminal = (sys.stderr if to_stderr else sys.stdout).isatty()
    width = min(shutil.get_terminal_size().columns, 100) if is_terminal else sys.maxsize
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=mark,
        subsequent_indent=" " * len(mark),
        break_on_hyphens=False,
        break_long_words=False,
    )
    say("\n".join(lines), to_stderr)


def say_table(rows: Sequence[Sequence[str]], n_left: int = 1) -> None:
    """Print aligned columns, the first `n_left` of them flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if at < n_left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        say(f"  {'  '.join(cells)}".rstrip())


class _Progress(logging.Handler):
    def __init__(self, show_step: Callable[[str], None]) -> None:
        super().__init__()
        self._show_step = show_step

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "stays", False):
            say(record.getMessage(), to_stderr=True)
        else:
            self._show_step(record.getMessage())


@contextlib.contextmanager
def progress(shows_steps: bool = True) -> Iterator[None]:
    """Show what the library logs: on a terminal beside a spinner, and elsewhere as lines."""
    with contextlib.ExitStack() as stack:
        handler = _Progress(lambda step: say(step, to_stderr=True) if shows_steps else None)
        if shows_steps and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

            columns = (
                SpinnerColumn(),
                TimeElapsedColumn(),
                TextColumn("{task.description}", markup=False),
            )
            bar = Progress(
                *columns, console=Console(stderr=True), transient=True, refresh_per_second=5
            )
            task = stack.enter_context(bar).add_task("Reading", total=None)
            handler = _Progress(lambda step: bar.update(task, description=step))
        logger = logging.getLogger("tercet")
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        yield
