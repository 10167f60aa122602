"""What classifiers that learn in parts share."""

from typing import Any

from tercet.core.errors import ParameterError
from tercet.learners.supervised import Classifier


def declare_classes(classifier: Classifier, classes: Any) -> None:
    """Take the `classes` of a call to `partial_fit`. The first call's become `classes_`."""
    if hasattr(classifier, "representation_"):
        if classes is not None and set(classes) != set(classifier.classes_):
            raise ParameterError(
                f"classes={classes!r} differs from the first call's {classifier.classes_!r}."
            )
    elif classes is None:
        raise ParameterError("classes must be passed on the first call to partial_fit.")
    else:
        classifier._learn_target(list(classes), None, len(classes))
