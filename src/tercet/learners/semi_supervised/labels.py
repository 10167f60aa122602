"""Reading a target in which some rows have no label."""

from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices
from tercet.core.errors import DataError
from tercet.learners.labels import distinct_labels
from tercet.tables.schema import level_name

_GAPS = (None, "", "-1", "<NA>")


class PartialLabels(NamedTuple):
    """`codes` holds each row's position among the classes, or -1."""

    classes: Array
    codes: Indices


def partial_labels(y: Array) -> PartialLabels:
    """Take -1, NaN, None and empty text as no label."""
    if y.dtype.kind in "OU":
        cells: list[Any] = y.tolist()
        gaps = {label for label in set(cells) if level_name(label) in _GAPS}
        is_known = np.array([label not in gaps for label in cells], np.bool_)
    else:
        is_known = (y != -1) & (y == y)
    known = y[is_known]
    if known.dtype == object and not any(isinstance(label, str) for label in set(known.tolist())):
        known = np.array(known.tolist())  # numbers, which only their gaps had made objects
    classes, positions = distinct_labels(known) if len(known) else (known, known)
    if len(classes) < 2:
        found = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no labels"
        raise DataError(
            f"A classifier needs at least 2 classes, but y has {found}. "
            "A row counts as unlabelled if its y is -1, missing or empty."
        )
    codes = np.full(len(y), -1)
    codes[is_known] = positions
    return PartialLabels(classes, codes)
