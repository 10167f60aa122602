"""The one function that turns a representation into nodes. Each kind's file registers with it."""

import functools

from tercet.deploy.export.graph import ExportError, Tensor, joined


@functools.singledispatch
def scores_of(representation: object, design: Tensor) -> Tensor:
    """Mirror `representation.scores(design)`."""
    raise ExportError(f"The representation {type(representation).__name__} has no form in ONNX.")


def inverse_link(link: str, scores: Tensor, width: int) -> Tensor:
    """Mirror `invert_link`, for scores of this many columns."""
    if link != "logit":
        return scores.op("Exp") if link == "log" else scores
    if width == 1:
        scores = joined([scores.op("Neg"), scores]).at_most(0)
    return scores.op("Softmax", axis=1)
