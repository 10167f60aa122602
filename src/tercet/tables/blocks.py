"""A file or a pipe as blocks of whole lines, and the work on them as a pipeline."""

import contextvars
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from tercet.tables.limits import check_size

Item = TypeVar("Item")

# A block is full at this size, unless its lines are so long that it has few of them.
BLOCK_BYTES = 1 << 22
_LEAST_LINES_PER_BYTE, _MOST_BLOCKS_WORTH = 2**-10, 16
# How long a pipe's bytes wait for more. The first block waits longer: it shows the file's form.
FIRST_WAIT_SECONDS, _WAIT_SECONDS = 1.0, 0.05
# Polars has interrupted waits begin again, so Python sees Ctrl-C only between them.
_LONGEST_WAIT_SECONDS = 0.1
_WAITING_CHUNKS = 64


class Block(NamedTuple):
    data: bytes
    is_last: bool


def blocks_of(chunks: Iterator[bytes], is_pipe: bool, least_lines: int) -> Iterator[Block]:
    """Join chunks into blocks. A slow pipe gives what has come, once that is `least_lines`."""
    receive = _receiver(chunks) if is_pipe else lambda _: next(chunks, b"")
    pieces: list[bytes] = []
    size, n_lines, due, wait = 0, 0, math.inf, FIRST_WAIT_SECONDS
    while (chunk := receive(due - time.monotonic())) != b"":
        if chunk is not None:
            pieces.append(chunk)
            size, n_lines = size + len(chunk), n_lines + (count_lines(chunk) or chunk.count(b"\r"))
            check_size(size)
        if is_pipe and n_lines >= least_lines:
            due = min(due, time.monotonic() + wait)
        has_many = n_lines >= BLOCK_BYTES * _LEAST_LINES_PER_BYTE
        is_full = size >= BLOCK_BYTES * (1 if has_many else _MOST_BLOCKS_WORTH)
        if (is_full and n_lines >= least_lines) or time.monotonic() >= due:
            yield Block(_whole_lines(pieces), False)
            size = len(pieces[0])
            n_lines, least_lines, due, wait = 0, 1, math.inf, _WAIT_SECONDS
    yield Block(b"".join(pieces), True)


def _whole_lines(pieces: list[bytes]) -> bytes:
    """Take out all up to the last line's end, and leave the rest as one piece."""
    mark = b"\n" if any(b"\n" in piece for piece in pieces) else b"\r"
    at = max(at for at, piece in enumerate(pieces) if mark in piece)
    lines, _, rest = pieces[at].rpartition(mark)
    data, pieces[:] = b"".join([*pieces[:at], lines, mark]), [b"".join([rest, *pieces[at + 1 :]])]
    return data


def count_lines(data: bytes) -> int:
    """Count the newlines, several times faster than `bytes.count` does."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _receiver(chunks: Iterator[bytes]) -> Callable[[float], bytes | None]:
    """Return a function that waits up to so many seconds for a chunk, and gives b"" at the end."""
    waiting: queue.Queue[bytes | Exception] = queue.Queue(_WAITING_CHUNKS)

    def listen() -> None:
        try:
            for chunk in chunks:
                waiting.put(chunk)
            waiting.put(b"")
        except Exception as error:
            waiting.put(error)

    def receive(seconds: float) -> bytes | None:
        try:
            found = waiting.get(timeout=min(max(seconds, 0), _LONGEST_WAIT_SECONDS))
        except queue.Empty:
            return None
        if isinstance(found, Exception):
            raise found
        return found

    # A pipe may stay silent for ever, so this thread cannot be the pool's, which are waited for.
    threading.Thread(target=listen, daemon=True).start()
    return receive


def while_reading(work: Callable[[Item], object], batches: Iterable[Item]) -> None:
    """Work on each batch in turn while the next is read. Ctrl-C lets the one in hand finish."""
    with ThreadPoolExecutor(1) as worker:
        latest: Future[object] = worker.submit(object)
        try:
            for batch in batches:
                latest.result()
                latest = worker.submit(contextvars.copy_context().run, work, batch)
        finally:
            latest.result()
