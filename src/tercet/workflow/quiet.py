"""The workflow sets its learners' iterations itself, so their advice to allow more is no use."""

import contextlib
import warnings
from collections.abc import Iterator

from sklearn.exceptions import ConvergenceWarning


@contextlib.contextmanager
def allowing_short_fits() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield
