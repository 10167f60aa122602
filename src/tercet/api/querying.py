"""`query`. It imports no scikit-learn."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tercet.core.errors import ModelFileError
from tercet.representations.graphical.answers import Distribution
from tercet.representations.graphical.inference import Inference
from tercet.representations.graphical.model import GraphicalModel


def query(
    model: Any,
    variables: str | Sequence[str],
    *,
    given: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Distribution:
    """Return the posterior of a variable, or the joint posterior of several.

    `model` is a BIF file, or a Bayesian network or Markov random field, live or saved. The options
    are `method`, `max_megabytes`, `n_samples`, `max_sweeps` and `random_state`.
    """
    return Inference(**options).query(graphical_model(model, encoding), variables, given)


def graphical_model(source: Any, encoding: str | None = None) -> GraphicalModel:
    kind, found = type(source).__name__, getattr(source, "representation_", source)
    if isinstance(source, str | os.PathLike):
        if not _is_model_file(Path(source)):
            from tercet.tables.bif import read_bif

            return read_bif(source, encoding)
        from tercet.core.model_file import load_attribute

        kind, found = load_attribute(source, "representation_")
    if not isinstance(found, GraphicalModel):
        raise ModelFileError(
            f"A query needs a BIF file, or a fitted BayesianNetwork or MarkovRandomField, but this "
            f"is a {kind}."
        )
    return found


def _is_model_file(path: Path) -> bool:
    """A safetensors file begins with its header's length in 8 bytes, and then a brace."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file.read(9)[5:] == b"\0\0\0{"
    except OSError:
        pass
    return False
