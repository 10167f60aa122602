"""What every estimator shares: its parameters, and input by column name."""

import contextlib
import dataclasses
import functools
import math
import numbers
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError, TercetError, listing, suggestion
from tercet.core.pool import map_shards
from tercet.core.sharded import is_dask
from tercet.objectives.base import Objective
from tercet.optimizers.base import Stop
from tercet.tables.features import Target
from tercet.tables.frames import column_names, is_frame, schema_of, text_columns, values_of
from tercet.tables.schema import Schema, Values, level_name

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_PLAIN_TYPES = {type(None), bool, int, float, str, np.float64, np.int64}


@contextlib.contextmanager
def as_data_errors() -> Iterator[None]:
    """Raise scikit-learn's complaints about input as our own, in the same words."""
    try:
        yield
    except TercetError:
        raise
    except ValueError as error:
        raise DataError(str(error)) from None


class Estimator(BaseEstimator):  # type: ignore[misc]
    """The base of Tercet's estimators.

    After a fit on a frame, a frame's columns are matched by name, in any order, and others are
    passed over. Parameters of objectives and optimizers can be set as `objective__delta`.
    """

    # What a learner takes beyond dense, finite numbers. It gets a sparse matrix as CSR.
    _takes_missing: ClassVar[bool] = False
    _takes_sparse: ClassVar[bool] = False
    _takes_categories: ClassVar[bool] = False
    _takes_text: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = self._takes_missing, self._takes_sparse
        return tags

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        """Name each objective that this learner takes, and the optimizers that can fit it."""
        return {}

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """Remember the names: reading a signature takes longer than a small fit."""
        return super()._get_param_names()  # type: ignore[no-any-return]

    def __sklearn_clone__(self) -> Self:
        """Plain parameters need no copies and no checks, which would outlast a small fit."""
        state = vars(self)
        is_plain = type(self).__module__.startswith("tercet.") and all(
            name[0] != "_" and type(value) in _PLAIN_TYPES for name, value in state.items()
        )
        if is_plain and state.keys() == set(self._get_param_names()):
            return type(self)(**state)
        return super().__sklearn_clone__()  # type: ignore[no-any-return]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters: dict[str, Any] = super().get_params(deep)
        if deep:
            for name, value in super().get_params(deep=False).items():
                parameters |= {f"{name}__{key}": part for key, part in _fields(value).items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        super().set_params(**{key: value for key, value in parameters.items() if "__" not in key})
        nested = {}
        for key, value in parameters.items():
            name, _, field = key.partition("__")
            if field in _fields(getattr(self, name, None)):
                setattr(self, name, _with_field(getattr(self, name), field, value))
            elif field and not hasattr(getattr(self, name, None), "set_params"):
                raise ParameterError(
                    f"{self!r} has no {key!r}. {suggestion(key, self.get_params())}"
                )
            elif field:
                nested[key] = value
        super().set_params(**nested)
        return self

    def _learn_columns(self, X: Any, categorical: Sequence[int | str] = ()) -> Values:
        """Record the training columns, and return the rows as float64 or float32 numbers."""
        if is_dask(X):
            raise DataError(
                f"{type(self).__name__} needs all the rows in one process, so it cannot fit a Dask "
                "collection. If they fit in memory, pass X.compute()."
            )
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, Values):
            self.schema_ = X.schema
        elif is_frame(X) or len(categorical) or (self._takes_categories and _holds_text(X)):
            frame = X if is_frame(X) else as_frame(X)
            names = column_names(frame)
            chosen = [names[at] for at in column_positions(categorical, names)]
            self.schema_ = schema_of(frame, chosen, text_columns(frame) if self._takes_text else ())
            if frame is X and all(isinstance(name, str) for name in X.columns):
                self.feature_names_in_ = np.array(names, object)
        else:
            X = self._checked(X)
            self.schema_, self.n_features_in_ = Schema.of_numbers(X.shape[1]), X.shape[1]
            return Values(self.schema_, X)
        if not (self._takes_categories or self.schema_.is_numeric):
            others = [column.name for column in self.schema_.columns if column.kind != "number"]
            raise DataError(
                f"{type(self).__name__} takes only numbers, but {listing(others)} holds text or "
                "dates. Encode such columns first, or use tercet.train, which does."
            )
        self.n_features_in_ = len(self.schema_.columns)
        return self._values(X)

    def _learn_target(self, y: Any, sample_weight: Any, n_rows: int) -> Target:
        """Record what there is to know of the target. With none, only the weights count."""
        return self._known_target(y, sample_weight, n_rows)

    def _known_target(self, y: Any, sample_weight: Any, n_rows: int) -> Target:
        return Target(np.broadcast_to(0.0, n_rows), 0, checked_weights(sample_weight, n_rows))

    def _values(self, X: Any) -> Values:
        """Return `_rows`, with the documents of any free text."""
        if "schema_" not in vars(self):
            check_is_fitted(self, "schema_")
        if self.schema_.is_numeric or all(column.kind != "text" for column in self.schema_.columns):
            return Values(self.schema_, self._rows(X))
        return self._table_values(X)

    def _rows(self, X: Any) -> Array:
        """Return rows in the training columns' order, as `Values` holds them."""
        if "schema_" not in vars(self):
            check_is_fitted(self, "schema_")
        if type(X) is not np.ndarray or not self.schema_.is_numeric:
            X = self._from_table(X)
        rows = self._checked(X)
        self._expect_width(rows.shape[1])
        return rows

    def _from_table(self, X: Any) -> Any:
        if isinstance(X, Values):
            return X.matrix
        return X if self.schema_.is_numeric and not is_frame(X) else self._table_values(X).matrix

    def _table_values(self, X: Any) -> Values:
        by_name = is_frame(X) and hasattr(self, "feature_names_in_")
        frame = X if is_frame(X) else as_frame(X)
        if not by_name:
            self._expect_width(frame.shape[1])
        return values_of(frame, self.schema_, by_name)

    def _expect_width(self, n_features: int) -> None:
        if n_features != self.n_features_in_:
            raise DataError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _checked(self, X: Any) -> Array:
        # scikit-learn's check takes 200 microseconds, so well-formed input goes round it.
        if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biu" and X.size:
            return X.astype(np.float64)
        is_csr = self._takes_sparse and getattr(X, "format", None) == "csr" and X.ndim == 2
        if is_csr and X.dtype in _FLOATS and min(X.shape) and _all_finite(X.data):
            return X  # type: ignore[no-any-return]
        is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and X.size
        if is_plain and (self._takes_missing or _all_finite(X)):
            return X  # type: ignore[no-any-return]
        with as_data_errors():
            checked: Array = check_array(
                X,
                accept_sparse="csr" if self._takes_sparse else False,
                dtype=list(_FLOATS),
                ensure_all_finite=not self._takes_missing,
                estimator=self,
                input_name="X",
            )
        return checked

    def _warn_unless_converged(self, stop: Stop, advice: str = "Allow more iterations.") -> None:
        """Say so if a fit ended early. A deadline is the caller's own doing, and passes quietly."""
        if stop in ("iterations", "stalled"):
            cause = "ran out of iterations" if stop == "iterations" else "could make no progress"
            message = f"{type(self).__name__} did not converge: the optimizer {cause}. {advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _seed(self) -> int:
        """Draw this fit's seed from `random_state`."""
        if isinstance(self.random_state, numbers.Integral) and int(self.random_state) >= 0:
            return int(self.random_state) % 2**63
        with as_data_errors():
            return int(check_random_state(self.random_state).randint(2**31))


def checked_weights(sample_weight: Any, n_rows: int, is_part: bool = False) -> Vector | None:
    """Return a finite weight of 0 or more for each row, or None. Only a part's may all be 0."""
    if sample_weight is None:
        return None
    with as_data_errors():
        weights = np.asarray(sample_weight, np.float64)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise DataError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    if not np.all((weights >= 0) & (weights < np.inf)):
        raise DataError("sample_weight must be finite and not negative.")
    if not (is_part or weights.any()):
        raise DataError("Sample weights must contain at least one non-zero number.")
    return kernel_array(weights)


def as_csr(*arguments: Any) -> Any:
    """Make a sparse result, as the matrix or the array that scikit-learn's settings ask for."""
    is_array = sklearn.get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if is_array else sparse.csr_matrix)(*arguments)


def column_positions(columns: Any, names: list[str]) -> list[int]:
    """Find columns that are given by name, by position, or as a mask."""
    if len(columns) == len(names) and all(isinstance(flag, bool | np.bool_) for flag in columns):
        return [int(at) for at in np.flatnonzero(columns)]
    for column in columns:
        if column not in names and not (
            isinstance(column, numbers.Integral) and 0 <= int(column) < len(names)
        ):
            raise ParameterError(f"There is no column {column!r}. {suggestion(str(column), names)}")
    return [names.index(column) if isinstance(column, str) else int(column) for column in columns]


def _all_finite(rows: Array) -> bool:
    def is_finite(shard: slice) -> bool:
        with np.errstate(all="ignore"):
            return math.isfinite(rows[shard].sum())

    if rows.size < 2**20 or not rows.flags.c_contiguous:
        return is_finite(slice(None))
    return all(map_shards(is_finite, len(rows), rows.size / len(rows) / 4, 2**20))


def _holds_text(X: Any) -> bool:
    if not isinstance(X, list | tuple | np.ndarray):
        return False
    with as_data_errors():
        cells = np.asarray(X)
    if cells.dtype == object:
        return cells.ndim == 2 and any(isinstance(cell, str) for cell in cells.flat)
    return cells.ndim == 2 and cells.dtype.kind == "U"


def as_frame(X: Any) -> Any:
    """Make a frame of an array or of lists, in which a column that holds any text is text."""
    import polars as pl

    cells = X if isinstance(X, np.ndarray) else np.array(X, object)
    if cells.ndim != 2:
        raise DataError(f"Expected a 2D array of rows and columns, got shape {cells.shape}.")
    columns = {}
    for index, column in enumerate(cells.T):
        is_text = column.dtype.kind in "OU" and any(isinstance(cell, str) for cell in column)
        held = list(map(level_name, column.tolist())) if is_text else column.astype(np.float64)
        columns[f"x{index}"] = held
    return pl.DataFrame(columns)


def _fields(value: Any) -> dict[str, Any]:
    """Return the parameters of an optimizer, a loss, or a loss and its penalties."""
    if isinstance(value, Objective):
        parts = (value.loss, *value.penalties)
        return {name: field for part in reversed(parts) for name, field in _fields(part).items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def _with_field(value: Any, name: str, new: Any) -> Any:
    if not isinstance(value, Objective):
        return dataclasses.replace(value, **{name: new})
    parts = [value.loss, *value.penalties]
    at = next(index for index, part in enumerate(parts) if name in _fields(part))
    parts[at] = _with_field(parts[at], name, new)
    return Objective(parts[0], tuple(parts[1:]))  # type: ignore[arg-type]
