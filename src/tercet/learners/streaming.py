"""What estimators that learn in parts share."""

from typing import Any

import numpy as np

from tercet.core.arrays import Vector, kernel_array
from tercet.core.errors import ParameterError
from tercet.learners.supervised import Classifier
from tercet.tables.features import Target


def declare_classes(classifier: Classifier, classes: Any) -> None:
    """Take the `classes` of a call to `partial_fit`. The first call's become `classes_`."""
    if hasattr(classifier, "link_"):
        if classes is not None and set(classes) != set(classifier.classes_):
            raise ParameterError(
                f"classes={classes!r} differs from the first call's {classifier.classes_!r}."
            )
    elif classes is None:
        raise ParameterError("classes must be passed on the first call to partial_fit.")
    else:
        classifier._learn_target(list(classes), None, len(classes))


def weights_with_classes(classifier: Classifier, target: Target) -> Vector:
    """Return each row's weight, times that of its class."""
    weights = np.ones(len(target.y)) if target.weights is None else target.weights
    if (given := classifier.class_weight) is None:
        return kernel_array(weights)
    if not isinstance(given, dict):
        raise ParameterError(
            f"partial_fit sees only some of the rows, so class_weight cannot be {given!r}. Give a "
            "dict of each class's weight."
        )
    factors = np.array([given.get(label, 1.0) for label in classifier.classes_.tolist()], float)
    return kernel_array(weights * factors[target.y.astype(np.int64)])
