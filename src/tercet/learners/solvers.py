"""scikit-learn's `solver=` strings, as optimizers."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from tercet import optimizers
from tercet.core.errors import ParameterError, suggestion

# None leaves the choice to the learner, which takes the fastest for its objective and its data.
SOLVERS = {
    "adam": "Adam",
    "sgd": "GradientDescent",
    "lbfgs": "QuasiNewton",
    "newton-cg": "Newton",
    "newton-cholesky": "Newton",
    "cholesky": "Newton",
    "svd": "Newton",
    "sparse_cg": "Newton",
    "lsqr": "Newton",
    "auto": None,
    "liblinear": None,
    "sag": None,
    "saga": None,
}


def optimizer_for(solver: Any, allowed: Iterable[str], **settings: Any) -> Any:
    """Build the optimizer that one of the `allowed` strings names, with the settings that it has.

    >>> optimizer_for("lbfgs", ["lbfgs", "adam"], max_iter=50, learning_rate=0.1)
    QuasiNewton(max_iter=50, tol=1e-06, memory=10)
    """
    if not isinstance(solver, str) or solver not in allowed:
        raise ParameterError(f"There is no solver {solver!r}. {suggestion(str(solver), allowed)}")
    name = SOLVERS[solver]
    return None if name is None else configured(getattr(optimizers, name), **settings)


def configured(kind: Any, **settings: Any) -> Any:
    """Build an optimizer, and pass over the settings that it lacks or that are None."""
    known = {field.name for field in dataclasses.fields(kind)}
    return kind(
        **{key: settings[key] for key in known & settings.keys() if settings[key] is not None}
    )
