"""What ensembles over any estimator share: handing each member the rows in a form that it takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.learners.refitting import (
    Params,
    Routed,
    Routes,
    given,
    is_ours,
    is_routing,
    refuse_unrouted,
    take,
)
from tercet.learners.supervised import Supervised
from tercet.learners.trees.base import TreeLearner
from tercet.learners.trees.reading import ReadableTree
from tercet.tables.frames import column_names, is_frame
from tercet.tables.schema import Schema, Values


@dataclass(frozen=True, eq=False)
class Inputs:
    """The same rows as numbers, and as the user gave them: a pipeline may need its frame."""

    values: Values
    given: Any

    def __len__(self) -> int:
        return int(self.values.matrix.shape[0])

    def rows(self, rows: Indices) -> Self:
        values = Values(self.values.schema, take(self.values.matrix, rows), self.values.documents)
        return self._like(values) or type(self)(values, take(self.given, rows))

    def columns(self, columns: Indices) -> Self:
        if columns.tolist() == list(range(len(self.values.schema.columns))):
            return self
        values = self.values.select(columns.tolist())
        if len(set(columns.tolist())) < len(columns):  # a frame cannot repeat a name
            return type(self)(values, values.matrix if values.schema.is_numeric else values)
        return self._like(values) or type(self)(values, _safe_indexing(self.given, columns, axis=1))

    def refitter(self, member: Any, y: Array) -> Callable[[Vector, int], Any] | None:
        """Return a quick way from weights and a seed to a fitted member, if it is a plain tree."""
        is_tree = isinstance(member, ReadableTree) and self.suit(member)
        return member._refitter(self.values, y) if is_tree else None

    def suit(self, member: Any) -> bool:
        """Say whether a member is a tree that can take the numbers, with no second conversion."""
        is_tree = isinstance(member, TreeLearner) and is_ours(member)
        return is_tree and member.categorical_features is None

    def for_member(self, member: Any) -> Any:
        return self.values if self.suit(member) else self.given

    def _like(self, values: Values) -> Self | None:
        if isinstance(self.given, Values):
            return type(self)(values, values)
        return type(self)(values, values.matrix) if self.given is self.values.matrix else None


class Texts(Inputs):
    """A list of documents, which has no columns. Only the members can read it."""

    @classmethod
    def of(cls, X: Any) -> Self | None:
        is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
        if not (is_flat and len(X) and all(isinstance(item, str) for item in X)):
            return None
        return cls(Values(Schema(()), np.empty((len(X), 0))), np.array(list(X), object))

    def suit(self, member: Any) -> bool:
        return False


class Ensemble(Supervised):
    """Takes whatever its members take, and leaves it to them to refuse the rest."""

    _takes_missing = _takes_sparse = _takes_categories = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = [get_tags(member).input_tags for member in self._templates()]
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        return tags

    def _templates(self) -> list[Any]:
        """Return the estimators that are cloned to make the members."""
        raise NotImplementedError

    def _check_template(self, template: Any) -> None:
        if isinstance(template, type) or not hasattr(template, "__sklearn_tags__"):
            raise ParameterError(f"{type(self).__name__} needs estimators, but got {template!r}.")
        if is_classifier(template) and not is_classifier(self):
            raise ParameterError(f"{type(self).__name__} cannot use the classifier {template!r}.")

    def _metadata(self, routes: Routes, params: Params, weights: Any, groups: Any) -> Routed:
        """Without scikit-learn's routing, all members get the weights, and the splitter groups."""
        if is_routing():
            return routes.follow(params | given(sample_weight=weights, groups=groups))
        refuse_unrouted(self, params)
        for member in routes.estimators.values() if weights is not None else ():
            _expect_to_take_weights(member)
        fits = dict.fromkeys(routes.estimators, given(sample_weight=weights))
        return Routed(fits, given(groups=groups), {})

    def _learn_inputs(self, X: Any) -> Inputs:
        return self._with_given(X, self._learn_columns(X))

    def _inputs(self, X: Any) -> Inputs:
        rows = self._rows(X)
        return self._with_given(X, Values(self.schema_, rows))

    def _with_given(self, X: Any, values: Values) -> Inputs:
        if is_frame(X):
            if hasattr(self, "feature_names_in_") and column_names(X) != self.schema_.names:
                X = (
                    X[self.schema_.names]
                    if hasattr(X, "iloc")
                    else _polars_columns(X, self.schema_)
                )
        elif self.schema_.is_numeric:
            X = values.matrix
        return Inputs(values, X)


def _polars_columns(frame: Any, schema: Schema) -> Any:
    return type(frame)([frame.get_column(name) for name in schema.names])  # no name is a pattern


def seeded_clone(template: Any, seed: int) -> Any:
    """Copy an estimator, and give it and each of its parts a seed."""
    member = clone(template)
    names = [name for name in member.get_params() if name.rpartition("__")[2] == "random_state"]
    return member.set_params(**{name: (seed + at) % 2**31 for at, name in enumerate(names)})


def takes_weights(member: Any) -> bool:
    return bool(has_fit_parameter(member, "sample_weight"))


def _expect_to_take_weights(member: Any) -> None:
    if not takes_weights(member):
        raise ParameterError(f"{type(member).__name__} does not take sample_weight.")


def fitted(member: Any, X: Any, y: Array, weights: Vector | None, **params: Any) -> Any:
    if weights is not None:
        _expect_to_take_weights(member)
    member.fit(X, y, **params, **given(sample_weight=weights))
    return member


def are_plain_trees(ensemble: Any, members: Sequence[Any]) -> bool:
    """Say whether the members are single trees that read the ensemble's numbers as they are."""
    return bool(ensemble.schema_.is_numeric) and all(
        isinstance(member, ReadableTree)
        and is_ours(member)
        and not member.encoding_
        and len(getattr(member, "classes_", ())) == len(getattr(ensemble, "classes_", ()))
        for member in members
    )


def probabilities(member: Any, X: Any, classes: Array) -> Matrix:
    """Return a member's probability for each class, of which it may not have seen all.

    A member with no probabilities gives all to the class that it predicts.
    """
    if not hasattr(member, "predict_proba"):
        return np.asarray(np.asarray(member.predict(X))[:, None] == classes, np.float64)
    found: Matrix = member.predict_proba(X)
    if len(member.classes_) == len(classes):
        return found
    spread = np.zeros((len(found), len(classes)))
    spread[:, np.searchsorted(classes, member.classes_)] = found
    return spread
