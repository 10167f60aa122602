"""Checking a parameter, with no need of scikit-learn."""

import numbers
from typing import Any

from tercet.core.errors import ParameterError


def check_number(name: str, value: Any, allowed: str, whole: bool = False) -> None:
    """Refuse a parameter outside an interval that is written as in "(0, 1]" or "[1, inf)"."""
    low, high = map(float, allowed[1:-1].split(","))
    is_number = isinstance(value, numbers.Integral if whole else numbers.Real)
    if not (
        is_number
        and (low < value or (allowed[0] == "[" and low == value))
        and (value < high or (allowed[-1] == "]" and high == value))
    ):
        kind = "a whole number" if whole else "a number"
        raise ParameterError(f"{name} must be {kind} in {allowed}, got {value!r}.")


def has_validation(X_val: Any, y_val: Any) -> bool:
    if (X_val is None) != (y_val is None):
        raise ParameterError("Give both X_val and y_val, or neither.")
    return X_val is not None
