"""What every measure asks of its arguments."""

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.errors import DataError, listing


def aligned(
    y_true: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Array, Array, Vector]:
    """Return the three as arrays of one length, with no gaps. One column counts as a vector."""
    truth, guess = _without_gaps("y_true", y_true), _without_gaps("The predictions", predicted)
    weights = np.ones(len(truth)) if sample_weight is None else np.asarray(sample_weight, float)
    if len(guess) != len(truth) or weights.shape != (len(truth),):
        raise DataError(
            f"There are {len(truth)} true values, {len(guess)} predictions and "
            f"{weights.size} weights. The numbers must agree."
        )
    if not (0 < weights.sum() < np.inf and weights.min() >= 0):
        raise DataError("sample_weight must be finite, not negative, and not all 0.")
    return truth, guess, weights


def _without_gaps(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values)
    if array.ndim not in (1, 2) or not array.size:
        raise DataError(f"{name} must have one or more rows, but the shape is {array.shape}.")
    if array.dtype == object:
        cells = array.ravel().tolist()
        is_text = [isinstance(cell, str) for cell in cells]
        if any(is_text) != all(is_text) or any(cell is None for cell in cells):
            raise DataError(f"{name} must not have gaps, nor mix text with numbers.")
        array = np.array(cells).reshape(array.shape)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise DataError(f"{name} must not hold NaN or infinity.")
    return array[:, 0] if array.shape[1:] == (1,) else array


def expect_same_shape(truth: Array, guess: Array) -> None:
    if truth.shape != guess.shape:
        raise DataError(f"y_true has shape {truth.shape}, but the predictions {guess.shape}.")


def positions_in(labels: Array, values: Array) -> Indices:
    """Return each value's position among the labels, or len(labels) if it is not one of them."""
    order = np.argsort(labels)
    nearest = order[np.minimum(np.searchsorted(labels, values, sorter=order), len(labels) - 1)]
    return np.where(labels[nearest] == values, nearest, len(labels))


def positive_label(pos_label: object, labels: Array) -> object:
    """Return the positive label, which may go unsaid for 0 and 1, -1 and 1, or booleans."""
    found = labels.tolist()
    if pos_label is None and not (set(found) <= {0, 1} or set(found) <= {-1, 1}):
        raise DataError(f"Say which of {listing(found)} is positive, with pos_label.")
    if pos_label is not None and len(found) > 1 and pos_label not in found:
        raise DataError(f"pos_label is {pos_label!r}, but the labels are {listing(found)}.")
    return 1 if pos_label is None else pos_label
