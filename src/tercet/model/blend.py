"""Several learners as one: a weighted sum of their scores."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tercet.core.arrays import Matrix, Vector, expect_array
from tercet.objectives.links import LINKS, invert_link
from tercet.representations.base import Representation
from tercet.tables.encoding import Encoding
from tercet.tables.schema import Values

# Votes can be unanimous. This much doubt, shared among the classes, keeps their logs finite.
DOUBT = 0.01
_MOST_BATCH_CELLS = 2**23


def logits_of_votes(shares: Matrix) -> Matrix:
    """Return each class's logit, or for two classes the log odds of the second."""
    scores = shares[:, int(shares.shape[1] == 2) :]
    floor = DOUBT / max(2, scores.shape[1])
    logs = np.log(scores + floor)
    return logs - np.log(1 - scores + floor) if scores.shape[1] == 1 else logs


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted learner. Its scores are `offset + scale * representation(encoding(row))`."""

    name: str
    encoding: Encoding
    representation: Representation
    link: str
    weight: float = 1.0
    offset: float = 0.0
    scale: float = 1.0
    ceiling: float = math.inf  # of a log, whose exponential could otherwise run away

    def __post_init__(self) -> None:
        if self.representation.n_features != len(self.encoding.outputs):
            raise ValueError(f"The encoding of {self.name!r} does not fit its representation.")

    @property
    def outputs(self) -> slice:
        """Return the scores that count. Of two classes' probabilities, the second says all."""
        is_pair = self.link == "probability" and self.representation.n_outputs == 2
        return slice(int(is_pair), None)

    def on_scale(self, link: str, raw_scores: Matrix) -> Matrix:
        """Bring the representation's scores to the scale of a blend with this link."""
        if self.link == "probability":
            return logits_of_votes(raw_scores)
        scores = raw_scores
        if (self.offset, self.scale) != (0, 1):
            scores = self.offset + self.scale * scores
        is_log = (self.link, link) == ("log", "identity")
        return np.exp(np.minimum(scores, self.ceiling)) if is_log else scores

    def scores(self, link: str, values: Values) -> Matrix:
        design = self.encoding(values.matrix, values.documents)
        return self.on_scale(link, self.representation.scores(design))


@dataclass(frozen=True, eq=False)
class Blend:
    """score = bias + the weighted sum of the members' scores. With none, it is the baseline.

    Classes are blended as log odds, so the weights and the bias calibrate the probabilities too.
    """

    link: str
    bias: Vector
    members: tuple[Member, ...] = ()

    def __post_init__(self) -> None:
        expect_array("bias", self.bias, np.float64, None)
        if self.link not in LINKS:
            raise ValueError(f"{self.link!r} is not a link.")
        for member in self.members:
            if len(range(member.representation.n_outputs)[member.outputs]) != len(self.bias):
                raise ValueError(f"{member.name!r} has the wrong number of scores.")

    @property
    def n_parameters(self) -> int:
        return len(self.bias) + sum(member.representation.n_parameters for member in self.members)

    @property
    def holds_training_rows(self) -> bool:
        parts = [member.representation for member in self.members]
        return any(getattr(part, "holds_training_rows", False) for part in parts)

    @cached_property
    def weights(self) -> dict[str, float]:
        """Return each candidate's weight, which its fits on different rows share."""
        totals: dict[str, float] = {}
        for member in self.members:
            totals[member.name] = totals.get(member.name, 0) + member.weight
        return dict(sorted(totals.items(), key=lambda entry: -entry[1]))

    def scores(self, values: Values) -> Matrix:
        scores = np.empty((len(values), len(self.bias)))
        scores[:] = self.bias
        for encoding, members in self.by_encoding:
            size = _MOST_BATCH_CELLS // max(1, len(encoding.outputs))
            for start in range(0, len(values), size):
                design = encoding(values.matrix[start : start + size], values.documents)
                for member in members:
                    own = member.on_scale(self.link, member.representation.scores(design))
                    scores[start : start + size] += member.weight * own
        return scores

    def expected(self, values: Values) -> Matrix:
        """Return a probability for each class, or one column of predicted numbers."""
        return invert_link(self.link, self.scores(values))

    def lean(self) -> Self:
        """Return a quicker likeness, with only the first fit of each candidate."""
        first = {member.name: member for member in reversed(self.members)}
        members = [replace(first[name], weight=weight) for name, weight in self.weights.items()]
        return replace(self, members=tuple(members))

    @cached_property
    def by_encoding(self) -> list[tuple[Encoding, list[Member]]]:
        groups: dict[Encoding, list[Member]] = {}
        for member in self.members:
            groups.setdefault(member.encoding, []).append(member)
        return list(groups.items())
