"""On a first run, other processes compile the later candidates while this one does the booster."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from tercet.core.kernel_cache import cache_folder
from tercet.core.pool import thread_count

# The search reaches the network early, so a lone helper leaves that until last.
_FAMILIES = ("forest", "svm", "neighbors", "bayes", "neural")


@contextlib.contextmanager
def compiling_ahead(is_needed: bool) -> Iterator[None]:
    is_cached = any(cache_folder().glob("tercet.learners.trees.growth.*"))
    n_helpers = 0 if is_cached or not is_needed else min(thread_count() - 1, len(_FAMILIES))
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with contextlib.ExitStack() as stack:
        for first in range(n_helpers):
            # With -P, no module in the user's folder can stand in for one of ours.
            command = [sys.executable, "-P", "-m", __name__, *_FAMILIES[first::n_helpers]]
            stack.callback(stack.enter_context(subprocess.Popen(command, **quiet)).kill)  # type: ignore[call-overload]
        yield


def _fit_a_little(family: str) -> None:
    import numpy as np

    import tercet

    X = np.random.default_rng(0).normal(size=(40, 3))
    estimators = {
        "neural": tercet.MLPClassifier(max_iter=2, n_knots=4),
        "forest": tercet.ExtraTreesClassifier(2),
        "svm": tercet.SVC(),
        "bayes": tercet.LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
        "neighbors": tercet.KNeighborsClassifier(),
    }
    estimators[family].fit(X, X[:, 0] > 0).predict(X)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _fit_a_little(name)
