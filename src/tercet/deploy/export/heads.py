"""From members to answers: the blend, the decision and the intervals."""

import numpy as np

from tercet.core.arrays import Array
from tercet.deploy.export.calibration import log_odds
from tercet.deploy.export.encoding import encoded
from tercet.deploy.export.graph import ExportError, Tensor
from tercet.deploy.export.scores import inverse_link, scores_of
from tercet.model.blend import DOUBT, Blend, Member
from tercet.model.model import Head
from tercet.model.task import Bands, Decision
from tercet.tables.schema import level_name


def head_tensors(head: Head, values: Tensor) -> list[Tensor]:
    """Mirror `head_arrays`."""
    blend = head.blend
    expected = inverse_link(blend.link, _blended(blend, values), len(blend.bias))
    if head.task.kind != "regression":
        positions = decided(head.decision, expected, head.task.positive)
        return [positions.look_up(exported_labels(head.task.classes)), expected]
    ends = [] if head.bands is None else _ends(head.bands, expected)
    return [expected.columns(0), *ends]


def decided(decision: Decision, probabilities: Tensor, positive: int = 1) -> Tensor:
    if decision.costs is not None:
        return (probabilities @ decision.costs.matrix).best(is_least=True)
    if decision.threshold is None:
        return probabilities.best()
    is_positive = probabilities.columns(positive) >= decision.threshold
    return is_positive.where(positive, 1 - positive, np.int64)


def exported_labels(labels: Array) -> Array:
    """Keep labels that are numbers or booleans, and write any others as text."""
    if labels.dtype == object and not any(isinstance(label, str) for label in labels.tolist()):
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "bif":
        return labels.astype({"b": bool, "i": np.int64, "f": np.float64}[labels.dtype.kind])
    if labels.dtype.kind == "u":
        return labels.astype(np.uint64)
    return np.array(list(map(level_name, labels.tolist())), object)


def _blended(blend: Blend, values: Tensor) -> Tensor:
    scores = values.for_each_row(blend.bias)
    for encoding, members in blend.by_encoding:
        design = encoded(encoding, values)
        for member in members:
            try:
                raw_scores = scores_of(member.representation, design)
            except ExportError as error:
                raise ExportError(
                    f"The blend's {member.name!r} cannot be exported. {error}"
                ) from None
            scores = scores + member.weight * _on_scale(member, blend.link, raw_scores)
    return scores


def _on_scale(member: Member, link: str, raw_scores: Tensor) -> Tensor:
    outputs = range(member.representation.n_outputs)[member.outputs]
    scores = raw_scores.span(outputs.start, outputs.stop) if outputs.start else raw_scores
    if member.link == "probability":
        return log_odds(scores, len(outputs), DOUBT / max(2, len(outputs)))
    if (member.offset, member.scale) != (0, 1):
        scores = member.offset + member.scale * scores
    is_log = (member.link, link) == ("log", "identity")
    return scores.at_most(member.ceiling).op("Exp") if is_log else scores


def _ends(bands: Bands, predictions: Tensor) -> list[Tensor]:
    ranges = (predictions > np.append(bands.edges, np.inf)).to(np.int64).sum(axis=1)
    ends = (predictions + ranges.look_up(bands.reaches)).at_least(predictions.at_most(bands.least))
    return [ends.columns(0), ends.columns(1)]
