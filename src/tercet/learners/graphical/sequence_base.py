"""What the models of sequences share, and the probabilities that a user may give them."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Matrix
from tercet.core.errors import ParameterError
from tercet.learners.base import Estimator, as_data_errors

Model = TypeVar("Model")


class SequenceEstimator(Estimator, Generic[Model]):
    representation_: Model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    @property
    def _model(self) -> Model:
        if "representation_" not in vars(self):
            check_is_fitted(self, "representation_")
        return self.representation_


def given_chances(name: str, given: Any, *shape: int) -> Matrix:
    """Read probabilities whose last axis sums to 1. A length of -1 is any."""
    with as_data_errors():
        chances = np.asarray(given, np.float64)
    lengths = zip(shape, chances.shape, strict=False)
    if chances.ndim != len(shape) or not chances.size or any(a not in (-1, b) for a, b in lengths):
        raise ParameterError(f"{name} must have shape {shape}, got {chances.shape}.")
    sums = chances.sum(axis=-1, keepdims=True)
    if not (np.all(chances >= 0) and np.allclose(sums, 1, rtol=0, atol=1e-6)):
        raise ParameterError(f"{name} must be probabilities, and each row must sum to 1.")
    return np.asarray(chances / sums)


def given_names(name: str, given: Sequence[Any] | None, count: int) -> Array:
    names = np.arange(count) if given is None else np.array(list(given))
    if names.shape != (count,) or len(set(names.tolist())) < count:
        raise ParameterError(f"{name} must be {count} distinct names, got {given!r}.")
    return names
