"""The disk cache of compiled kernels, in place of Numba's own.

Numba's cache has three faults that this one lacks:

- It watches only the kernel's own file, so an edit to a callee elsewhere leaves stale code. Here
  the key covers every source file of the package that the kernel's module imports.
- Its index numbers the data files, so two processes can write different signatures under one
  number. Here a file's name is the hash of its key and there is no index.
- It raises when no folder is writable. Here the kernel then runs uncached.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import compiler, serialize
from numba.core.compiler_lock import global_compiler_lock

from tercet.core.deadline import clock
from tercet.core.files import replacing

logger = logging.getLogger(__name__)

_CANNOT_KEEP = (
    "The compiled code cannot be kept, so each run compiles again. Set TERCET_CACHE_DIR to a "
    "writable folder."
)
_DIGEST_SIZE = 32
_STALE_AFTER_SECONDS = 30 * 86_400

# A child forked while another thread compiles would inherit a lock that nobody releases.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def cache_folder() -> Path:
    """Return where compiled kernels are kept: TERCET_CACHE_DIR, or the user's cache folder."""
    if given := os.environ.get("TERCET_CACHE_DIR"):
        return Path(given)
    with contextlib.suppress(RuntimeError):
        if (folder := Path(platformdirs.user_cache_dir("tercet"))).is_absolute():
            return folder
    return Path(os.devnull)  # a user with no home, as in many containers, runs uncached


class KernelCache:
    """One kernel's compiled signatures. Numba's dispatcher calls these methods, under its lock."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        # Read now, not at the first call: the files may be upgraded under a running program.
        self._sources = _source_digest(function.__module__)
        self._missed_at = 0.0

    @property
    def cache_path(self) -> str:
        return str(cache_folder())

    def load_overload(self, signature: Any, context: Any) -> Any:
        if payload := whole_payload(self.path_for(signature, context.codegen())):
            return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _announce("Compiling for this machine. This happens once, and can take half a minute.")
        self._missed_at = clock.now()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        clock.rewind_to(self._missed_at)
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"Kernel {self._name} holds an address, so it cannot be cached.")
        payload = serialize.dumps(compiled._reduce())
        path = self.path_for(signature, compiled.codegen)
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(hashlib.sha256(payload).digest() + payload)
        except OSError:
            _announce(_CANNOT_KEEP)
        with contextlib.suppress(OSError):
            for other in path.parent.glob(f"{self._name}-*"):
                if time.time() - other.stat().st_atime > _STALE_AFTER_SECONDS:
                    other.unlink()

    def path_for(self, signature: Any, codegen: Any) -> Path:
        versions = (sys.version_info[:2], numba.__version__, llvmlite.__version__, np.__version__)
        switches = (numba.config.BOUNDSCHECK, numba.config.OPT)
        key = repr((self._sources, signature, codegen.magic_tuple(), versions, switches))
        return cache_folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def whole_payload(path: Path) -> bytes | None:
    """Return a kernel's pickled code, unless its file is absent or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, payload = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
    return payload if hashlib.sha256(payload).digest() == digest else None


@functools.cache
def _announce(message: str) -> None:
    logger.info(message, extra={"stays": True})


@functools.cache
def _source_digest(module: str) -> str:
    """Hash a module's source together with all that it imports from its own package."""
    sources: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in sources:
            sources[name], imported = _source_and_imports(name)
            waiting += imported
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()


@functools.cache
def _source_and_imports(module: str) -> tuple[bytes, list[str]]:
    file = getattr(sys.modules.get(module), "__file__", None)
    source = Path(file).read_bytes() if file else b""
    package = module.partition(".")[0]
    pattern = rf"^(?:from|import) ({package}\b[\w.]*)(?: import (\([^)]*|.*))?"
    imported = []
    for parent, names in re.findall(pattern, source.decode(), re.MULTILINE):
        imported += [parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names))]
    return source, imported
