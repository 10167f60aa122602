"""The largest table that is read. Anything past these limits is refused before the work starts."""

import contextlib
import os
from functools import cache
from pathlib import Path

from tercet.core.errors import DataError

MOST_COLUMNS = 100_000
LONGEST_CELL = 10_000_000  # bytes

# The bytes, the cells as text and the typed columns are all held at once.
COPIES_OF_TEXT = 2
BYTES_PER_CELL = 24
TOO_LARGE = (
    "Use a sample of the rows, or fewer columns. `tercet train FOLDER --cluster local:2` takes a "
    "folder of files that is larger than memory."
)


@cache
def memory() -> int:
    """Return the bytes of memory that the machine, or the container, has."""
    sizes = [1 << 40]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(ValueError, OSError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)


def check_size(n_bytes: int = 0, n_rows: int = 0, n_columns: int = 0) -> None:
    if n_columns > MOST_COLUMNS:
        raise DataError(f"There are {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}.")
    needed = COPIES_OF_TEXT * n_bytes + BYTES_PER_CELL * n_rows * n_columns
    if needed > memory():
        raise DataError(
            f"Reading it needs at least {needed / 1e9:.3g} GB of memory, and there is "
            f"{memory() / 1e9:.3g} GB. {TOO_LARGE}"
        )
