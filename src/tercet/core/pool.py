"""The one thread pool. Kernels release the GIL, so threads run them side by side."""

import contextlib
import contextvars
import functools
import importlib
import numbers
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from tercet.core.deadline import deadline
from tercet.core.errors import ParameterError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Waking a thread costs about 50 microseconds, so a share must be worth several times that.
_LEAST_SHARE_NANOSECONDS = 200_000
_MOST_SHARD_NANOSECONDS = 50_000_000

_thread_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


class _Shared:
    """What belongs to one process. A forked child starts with a new one, as it has no threads."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="tercet")
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_counts: list[tuple[Any, int]] = []


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=functools.partial(_Shared.__init__, _shared))


@functools.cache
def _usable_cores() -> int:
    import joblib  # it knows of affinity masks and container quotas, but is slow to import

    cores: int = joblib.cpu_count()
    # joblib's own worker processes are told their share of the machine through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(share)) if share.isdigit() and int(share) > 0 else cores


def thread_count(nanoseconds: float = float("inf")) -> int:
    """Return how many threads a job of about this length should use here."""
    worthwhile = nanoseconds / _LEAST_SHARE_NANOSECONDS
    if worthwhile < 2:
        return 1
    return int(min(worthwhile, _thread_limit.get() or _usable_cores()))


@contextlib.contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Limit the block to `n_jobs` threads. None keeps the enclosing limit; -1 is every core."""
    if n_jobs is None:
        yield
        return
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ParameterError(f"n_jobs must be None or a whole number other than 0, got {n_jobs!r}.")
    count = int(n_jobs) if n_jobs > 0 else max(1, _usable_cores() + 1 + int(n_jobs))
    token = _thread_limit.set(min(count, _thread_limit.get() or count))
    try:
        yield
    finally:
        _thread_limit.reset(token)


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], nanoseconds: float = float("inf")
) -> list[Result]:
    """Apply a function to each item, on as many threads as the whole job's length deserves.

    Items start in order. The calling thread works too, and threads that are left over go to the
    jobs inside. After an error or Ctrl-C, no item starts and running fits see their time run out.
    """
    available = thread_count(nanoseconds) if len(items) > 1 else 1
    count = min(available, len(items))
    if count <= 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = function(items[index])
        except BaseException:
            waiting.clear()
            scope.cancel()
            raise

    with deadline() as scope, threads(available // count):
        contexts = [contextvars.copy_context() for _ in range(count - 1)]
        helpers = [_shared.executor.submit(context.run, work) for context in contexts]
        try:
            work()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        except BaseException:
            scope.cancel()
            wait(helpers)
            raise
    return [results[index] for index in range(len(items))]


def map_shards(
    function: Callable[[slice], Result], n_rows: int, row_nanoseconds: float, most_rows: int = 8192
) -> list[Result]:
    """Apply a function to consecutive blocks of rows, and return its results in order.

    The blocks do not depend on the number of threads, so neither does a sum over the results.
    """
    size = min(most_rows, int(_MOST_SHARD_NANOSECONDS / row_nanoseconds))
    # A short job is cut finer, so that every thread still gets some of it.
    size = min(size, max(n_rows // 8, int(_LEAST_SHARE_NANOSECONDS / row_nanoseconds)))
    size = max(64, size // 64 * 64)
    shards = [slice(start, min(start + size, n_rows)) for start in range(0, max(n_rows, 1), size)]
    return parallel_map(function, shards, n_rows * row_nanoseconds)


@functools.cache
def _blas_libraries() -> Any:
    importlib.import_module("scipy.linalg")  # SciPy loads an OpenBLAS of its own: see both
    controller = importlib.import_module("threadpoolctl").ThreadpoolController()
    return controller.select(user_api="blas").lib_controllers


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS to one thread, so that it neither fights the pool nor changes its rounding."""
    with _shared.blas_lock:
        if _shared.blas_users == 0:
            # The controller's own `limit` takes as long as a tenth of a small fit.
            counts = ((library, library.get_num_threads()) for library in _blas_libraries())
            _shared.blas_counts = [(library, count) for library, count in counts if count != 1]
            for library, _ in _shared.blas_counts:
                library.set_num_threads(1)
        _shared.blas_users += 1
    try:
        yield
    finally:
        with _shared.blas_lock:
            _shared.blas_users -= 1
            if _shared.blas_users == 0:
                for library, count in _shared.blas_counts:
                    library.set_num_threads(count)
