"""Coefficients that a user may assign or change in place, as in scikit-learn."""

from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import DataError
from tercet.learners.base import as_csr, as_data_errors
from tercet.learners.linear.base import LinearClassifierBase, LinearModel, LinearRegressorBase
from tercet.representations.hyperplane import Hyperplane
from tercet.tables.schema import Schema


class _Editable(LinearModel):
    """Once read or assigned, `coef_` and `intercept_` are the user's own arrays in `vars(self)`.

    From then on, each use of `representation_` first brings it into line with them.
    """

    _assigned_link: str

    @property  # type: ignore[override]
    def representation_(self) -> Hyperplane:
        state = self.__dict__
        if "coef_" in state or ("intercept_" in state and "representation_" in state):
            self._take_edits()
        try:
            return state["representation_"]  # type: ignore[no-any-return]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} is not fitted yet.") from None

    @representation_.setter
    def representation_(self, plane: Hyperplane) -> None:
        state = self.__dict__
        state["representation_"] = plane
        for name in ("coef_", "intercept_", "has_sparse_coef_"):
            state.pop(name, None)

    @property
    def coef_(self) -> Any:
        if "coef_" not in (state := self.__dict__):
            state.setdefault("coef_", super().coef_.copy())
        return as_csr(state["coef_"]) if "has_sparse_coef_" in state else state["coef_"]

    @coef_.setter
    def coef_(self, given: Any) -> None:
        state = self.__dict__
        if not np.ndim(given):
            raise DataError(f"coef_ must have a number for each column, got {given!r}.")
        state.pop("has_sparse_coef_", None)
        if hasattr(given, "toarray"):
            state["has_sparse_coef_"], given = True, given.toarray()
        state["coef_"] = given
        self._expect_coefficients(np.shape(given))

    @property
    def intercept_(self) -> Any:
        if "intercept_" not in (state := self.__dict__):
            state.setdefault("intercept_", super().intercept_.copy())
        return state["intercept_"]

    @intercept_.setter
    def intercept_(self, given: Any) -> None:
        self.__dict__["intercept_"] = given

    def _expect_coefficients(self, shape: tuple[int, ...]) -> None:
        """Know what a fit would have recorded, so that a model can be built by hand."""
        self.link_ = self._assigned_link
        if "schema_" not in self.__dict__ or len(self.schema_.columns) != shape[-1]:
            self.__dict__.pop("feature_names_in_", None)
            self.schema_, self.n_features_in_ = Schema.of_numbers(shape[-1]), shape[-1]

    def _take_edits(self) -> None:
        state = self.__dict__
        plane = state.get("representation_")
        slopes: Any = state.get("coef_", plane and plane.coefficients)
        levels = state.get("intercept_", plane.origin_intercepts if plane else 0.0)
        if plane and _same(slopes, plane.coefficients) and _same(levels, plane.origin_intercepts):
            return
        with as_data_errors():
            slopes = np.array(slopes, np.float64, ndmin=2)
            plane = Hyperplane.of(slopes, np.full(len(slopes), np.ravel(levels), np.float64))
        state.update(representation_=plane, information_="the coefficients were set by hand")


def _same(given: Any, held: Array) -> bool:
    given = np.asarray(given)
    return given.size == held.size and bool((given.ravel() == held.ravel()).all())


class EditableRegressor(_Editable, LinearRegressorBase):
    _assigned_link = "identity"

    def _expect_coefficients(self, shape: tuple[int, ...]) -> None:
        super()._expect_coefficients(shape)
        self.has_target_columns_ = len(shape) == 2


class EditableClassifier(_Editable, LinearClassifierBase):
    def sparsify(self) -> Self:
        """Give `coef_` as a sparse matrix, until `densify` or the next fit."""
        self.coef_ = as_csr(self.coef_)
        return self

    def densify(self) -> Self:
        """Give `coef_` as an array."""
        self.coef_ = self._plane.coefficients.copy()
        return self
