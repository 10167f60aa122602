"""The feature step of `tercet train`, as a scikit-learn transformer."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Matrix
from tercet.core.errors import DataError, ParameterError
from tercet.learners.base import checked_weights
from tercet.learners.labels import distinct_labels
from tercet.learners.supervised import Supervised
from tercet.tables.construction import construct
from tercet.tables.design_names import design_names
from tercet.tables.features import Target, encode_for_trees, encode_standardized
from tercet.tables.splits import Splitter


class TableEncoder(TransformerMixin, Supervised):  # type: ignore[misc]
    """Turns a frame of numbers, categories, dates and free text into a matrix of numbers.

    Categories with many levels, and text, are scored against the target. `fit_transform` keeps a
    row's own target out of its scores, so it differs from `fit` and then `transform`; a pipeline
    uses it for the training rows, as it should.

    Parameters
    ----------
    scale : Fill gaps, flag levels and standardize, as linear models, networks and neighbours need.
        Without it, numbers and gaps stay as they are and levels get codes, which suits trees.
    random_state : The seed of the orders and folds that keep targets out.

    >>> import polars as pl
    >>> frame = pl.DataFrame({"size": [1.0, None, 3.0, 4.0], "kind": ["a", "b", "a", "b"]})
    >>> TableEncoder().fit(frame, [0, 1, 0, 1]).get_feature_names_out().tolist()
    ['size', 'size is missing', 'kind is a', 'kind is b']
    """

    _takes_missing = _takes_categories = _takes_text = True

    def __init__(self, scale: bool = True, random_state: Any = 0) -> None:
        self.scale = scale
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the encoding."""
        self.fit_transform(X, y, sample_weight, groups)
        return self

    def fit_transform(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Matrix:
        """Learn the encoding. No row's scores use the targets of its own group."""
        values, seed = self._learn_columns(X), self._seed()
        values = replace(values, matrix=np.asarray(values.matrix, np.float64))
        target = _target(self._column(y, len(values)), checked_weights(sample_weight, len(values)))
        codes = None if groups is None else distinct_labels(self._column(groups, len(values)))[1]
        splitter = Splitter(target.y, seed, codes, target.n_classes > 0)
        target = replace(target, turns=splitter.learning_turns(seed))
        first, constructed = construct(values, target, splitter, seed)
        encoded = (encode_standardized if self.scale else encode_for_trees)(
            constructed, target, seed
        )
        self.encoding_ = first.then(encoded.encoding)
        return encoded.design

    def transform(self, X: Any) -> Matrix:
        """Encode new rows."""
        values = self._values(X)
        return self.encoding_(values.matrix, values.documents)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns of `transform`."""
        check_is_fitted(self)
        schema = self.schema_
        if input_features is not None:
            known = getattr(self, "feature_names_in_", input_features)
            if len(input_features) != self.n_features_in_ or list(input_features) != list(known):
                raise ParameterError("input_features is not equal to feature_names_in_.")
            pairs = zip(schema.columns, input_features, strict=True)
            schema = replace(schema, columns=[replace(c, name=str(name)) for c, name in pairs])
        return np.array(design_names(self.encoding_, schema), object)


def _target(y: Array, weights: Any) -> Target:
    """Take text, booleans and up to 30 whole numbers as classes, and all else as amounts."""
    if y.dtype.kind == "f" or (y.dtype.kind in "iu" and len(np.unique(y)) > 30):
        if not np.isfinite(y).all():
            raise DataError("Input y contains NaN or infinity. Drop those rows first.")
        return Target(y.astype(np.float64), 0, weights)
    classes, positions = distinct_labels(y)
    return Target(positions.astype(np.float64), len(classes), weights)
