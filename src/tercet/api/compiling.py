"""`warmup`."""

import importlib
import itertools
import logging
import pkgutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from tercet.api.folders import expect_writable
from tercet.core.errors import TercetError
from tercet.core.extras import MissingExtraError
from tercet.core.kernel_cache import cache_folder, whole_payload
from tercet.core.pool import thread_count, threads
from tercet.core.signatures import listed, type_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Warmup:
    """How many kernels were compiled, how many were there already, and where they are kept."""

    n_compiled: int
    n_cached: int
    folder: Path


def warmup(*, n_jobs: int | None = None) -> Warmup:
    """Compile every kernel now, so that no later command or fit has to.

    They are kept in TERCET_CACHE_DIR or the user's cache folder, and serve only this kind of
    processor. The kernels of an extra that is not installed are passed over.
    """
    folder, n_compiled, n_cached = cache_folder(), 0, 0
    expect_writable(folder)
    importlib.import_module("matplotlib.font_manager")  # which lists the fonts, once
    # A family's kernels share subkernels, which one process compiles only once.
    families = itertools.groupby(listed(), lambda entry: entry[0].partition(":")[0].split(".")[:3])
    jobs = [joblib.delayed(_compile)(list(entries)) for _, entries in families]
    with threads(n_jobs):
        workers = joblib.Parallel(thread_count(), batch_size=1, return_as="generator_unordered")
    with warnings.catch_warnings():
        # joblib takes the compiler's growth for a leak, and replaces the process.
        warnings.filterwarnings("ignore", "A worker stopped while")
        for at, (compiled, cached) in enumerate(workers(jobs), 1):
            logger.info("Done with %d of %d groups of kernels", at, len(jobs))
            n_compiled, n_cached = n_compiled + compiled, n_cached + cached
    return Warmup(n_compiled, n_cached, folder)


def _compile(entries: list[tuple[str, list[Any]]]) -> tuple[int, int]:
    n_compiled = n_cached = 0
    for name, descriptions in entries:
        try:
            kernel = pkgutil.resolve_name(name)
        except MissingExtraError:
            continue
        signature = tuple(map(type_of, descriptions))
        path = kernel._cache.path_for(signature, kernel.targetctx.codegen())
        if not (was_cached := whole_payload(path) is not None):
            kernel.compile(signature)
        if not path.exists():  # this process had it already
            kernel._cache.save_overload(signature, kernel.overloads[signature])
        if not path.exists():
            raise TercetError(f"Cannot write to the folder {path.parent}. The disk may be full.")
        n_compiled, n_cached = n_compiled + (not was_cached), n_cached + was_cached
    return n_compiled, n_cached
