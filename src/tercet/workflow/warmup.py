"""On a first run, a second process compiles the forest's kernel while this one does the others."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from tercet.core.kernel_cache import cache_folder
from tercet.core.pool import thread_count

_FIT_A_FOREST = (
    "import tercet; tercet.ExtraTreesRegressor(1).fit([[0.0], [1.0]], [0, 1]).predict([[0]])"
)


@contextlib.contextmanager
def compiling_ahead(is_needed: bool) -> Iterator[None]:
    is_cached = any(cache_folder().glob("tercet.learners.trees.growth.*"))
    if is_cached or not is_needed or thread_count() == 1:
        yield
        return
    # With -P, no module in the user's folder can stand in for one of ours.
    command, nowhere = [sys.executable, "-P", "-c", _FIT_A_FOREST], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere) as process:
        try:
            yield
        finally:
            process.kill()
