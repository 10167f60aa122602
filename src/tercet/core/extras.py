"""Optional dependencies, which come with an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from tercet.core.errors import TercetError


class MissingExtraError(TercetError, ImportError):
    """A feature needs a package that is not installed."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into a message that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which comes with the extra {extra!r}. In Tercet's folder, "
            f'run: pip install ".[{extra}]"'
        ) from None
