"""Class labels as positions among the distinct ones."""

from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from tercet.core.arrays import Array
from tercet.core.errors import DataError
from tercet.learners.base import as_data_errors
from tercet.tables.schema import level_name


def distinct_labels(labels: Array) -> tuple[Array, Array]:
    if labels.dtype == object:  # hashing is many times faster than sorting Python objects
        seen: dict[Any, int] = {}
        first = np.array([seen.setdefault(label, len(seen)) for label in labels.tolist()])
        if any(level_name(label) in (None, "<NA>") for label in seen):
            raise DataError("y has missing labels. Drop those rows first.")
        try:
            classes, order = np.unique(np.array(list(seen), object), return_inverse=True)
        except TypeError:
            raise DataError(
                "y mixes labels of different types, such as text and numbers."
            ) from None
        if not all(isinstance(label, str | int) for label in seen):
            raise DataError("Unknown label type: y must hold text or whole numbers.")
        return classes, order[first]
    if labels.dtype.kind in "biu" and len(labels) and 0 <= labels.min() <= labels.max() < 2**16:
        codes = labels.astype(np.int64)  # counting is several times faster than sorting
        is_seen = np.bincount(codes) > 0
        positions = codes if is_seen.all() else (np.cumsum(is_seen) - 1)[codes]
        return np.flatnonzero(is_seen).astype(labels.dtype), positions
    classes = np.unique(labels)
    if labels.dtype.kind == "f" and not np.all(np.isfinite(classes) & (classes == classes.round())):
        with as_data_errors():
            check_array(classes, ensure_2d=False, input_name="y")
            check_classification_targets(classes)
    return classes, np.searchsorted(classes, labels)
