"""The learners of a stream, and what is done when it drifts.

Each family has one learner at first. When the error rises, a new one starts beside the better of
its old ones, and whichever of the two has lately done better speaks for the family. So a false
alarm loses nothing, and the result does not depend on how the rows are batched.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from tercet.core.arrays import Mask, Matrix, Vector, expect_array, kernel_array
from tercet.learners.online.drift import ADWIN, MEAN_AFTER, MEAN_BEFORE
from tercet.learners.online.growing_tree import GrowingTree, TreeSettings
from tercet.learners.online.judging import FIRST_FAMILY, N_ROWS, USUAL, Scoreboard, judge
from tercet.learners.online.moving_plane import MovingPlane
from tercet.model.blend import logits_of_votes
from tercet.objectives.base import Objective
from tercet.objectives.classification import LogLoss
from tercet.objectives.regression import SquaredError
from tercet.representations.hyperplane_kernels import Compressed

FAMILIES = ("linear", "tree", "bayes")
MOST_DEVIATIONS = 8.0
_TREES = {
    "tree": TreeSettings(max_size=32.0),
    "bayes": TreeSettings(leaf_prediction="naive_bayes", max_depth=0),
}
_FALSE_ALARMS = 1e-5
_KEPT_DRIFTS, _KEPT_STRETCHES, _FIRST_STRETCH = 100, 16, 100
_LEAST_ROWS, _MOST_CELLS = 1024, 2**17


@dataclass(frozen=True)
class Drift:
    """At this row it showed that the error had risen. For numbers, 0.5 is the baseline's error."""

    row: int
    before: float
    after: float


class Inputs(NamedTuple):
    """A tree reads the dense columns. A linear model reads the numbers among them, and `sparse`."""

    dense: Matrix
    sparse: Compressed
    n_sparse: int

    def between(self, start: int, stop: int) -> "Inputs":
        sparse = self.sparse._replace(starts=self.sparse.starts[start : stop + 1])
        return Inputs(self.dense[start:stop], sparse, self.n_sparse)


@dataclass(eq=False)
class Committee:
    is_coded: Mask
    families: dict[str, list[GrowingTree | MovingPlane]]
    adapts: bool
    counts: Vector  # the rest of these arrays are as `Scoreboard` has them
    marks: Vector
    totals: Matrix
    leads: Vector
    mixing: Matrix
    detector: ADWIN = field(default_factory=lambda: ADWIN(_FALSE_ALARMS))
    drifts: list[Drift] = field(default_factory=list)  # the latest
    n_drifts: int = 0
    stretch: int = _FIRST_STRETCH
    history: list[Matrix] = field(default_factory=list)  # the totals after each `stretch` of rows

    def __post_init__(self) -> None:
        n_families = len(self.families)
        expect_array("is_coded", self.is_coded, np.bool_, None)
        expect_array("counts", self.counts, np.float64, None)
        expect_array("marks", self.marks, np.float64, 3)
        expect_array("totals", self.totals, np.float64, FIRST_FAMILY + n_families, 2)
        expect_array("leads", self.leads, np.float64, n_families)
        expect_array("mixing", self.mixing, np.float64, 2, n_families + self.n_scores)
        is_sound = n_families > 0 and self.stretch > 0 and set(self.families) <= set(FAMILIES)
        is_sound &= bool(np.isfinite(self.marks).all())
        is_sound &= not len(self.counts) or 0 <= self.marks[USUAL] < len(self.counts)
        for learner in (learner for own in self.families.values() for learner in own):
            if isinstance(learner, GrowingTree):
                shape = learner.leaves.n_features, learner.leaves.priors.shape[1]
                is_sound &= shape == (len(self.is_coded), len(self.counts))
            else:
                is_sound &= (learner.n_features, learner.n_outputs) == (
                    len(self.is_coded),
                    self.n_scores,
                )
        if not is_sound:
            raise ValueError("The learners do not fit the stream.")

    @classmethod
    def new(cls, names: list[str], is_coded: Mask, n_classes: int, adapts: bool) -> Self:
        mixing = np.zeros((2, len(names) + (n_classes if n_classes > 2 else 1)))
        mixing[0, : len(names)], mixing[1] = 1 / len(names), 0.1
        totals, leads = np.zeros((FIRST_FAMILY + len(names), 2)), np.zeros(len(names))
        arrays = np.zeros(n_classes), np.zeros(3), totals, leads, mixing
        committee = cls(is_coded, {name: [] for name in names}, adapts, *arrays)
        committee._start_learners()
        return committee

    @property
    def n_rows(self) -> int:
        return int(self.marks[N_ROWS])

    @property
    def n_scores(self) -> int:
        return len(self.counts) if len(self.counts) > 2 else 1

    @property
    def leaders(self) -> dict[str, GrowingTree | MovingPlane]:
        pairs = zip(self.families.items(), self.leads, strict=True)
        return {name: learners[-1 if lead > 0 else 0] for (name, learners), lead in pairs}

    def learn(self, inputs: Inputs, y: Vector) -> Matrix:
        """Return the blend's scores for each row from before it was learned."""
        blended, start = np.empty((len(y), self.n_scores)), 0
        while start < len(y):
            # A drift wastes the loser's work on the rest of the span, so spans are short after one.
            calm = self.n_rows - (self.drifts[-1].row if self.drifts else 0)
            stop = start + min(max(calm, _LEAST_ROWS), _MOST_CELLS // self.n_scores + 1)
            stop = min(stop, len(y), start + self.stretch - self.n_rows % self.stretch)
            blended[start:stop] = self._learn_span(inputs.between(start, stop), y[start:stop])
            if self.n_rows % self.stretch == 0:
                self.history.append(self.totals.copy())
                if len(self.history) == _KEPT_STRETCHES:
                    self.history, self.stretch = self.history[1::2], 2 * self.stretch
            start = stop
        return blended

    def add_class(self) -> None:
        n_families, was_pair = len(self.families), len(self.counts) == 2
        for learner in (learner for own in self.families.values() for learner in own):
            learner.add_class()
        self.counts = np.append(self.counts, 0.0)
        self.mixing = np.hstack([self.mixing, [[0.0] * (1 + was_pair), [0.1] * (1 + was_pair)]])
        if was_pair:
            self.mixing[0, n_families:] = self.mixing[0, n_families] * np.array([-0.5, 0.5, 0])

    def _learn_span(self, inputs: Inputs, y: Vector) -> Matrix:
        scores = np.empty((2 * len(self.families) + 1, len(y), self.n_scores))
        for at, learners in enumerate(self.families.values()):
            for age, learner in enumerate(learners):
                scores[2 * at + age] = self._scores_of(learner, inputs, y)
        blended, work = [], (np.empty(len(self.families), np.int64), np.empty(self.n_scores))
        while len(y):
            n_done, has_drifted = judge(self._board(), self.detector.window(), scores, y, *work)
            blended.append(scores[-1, :n_done])
            inputs, y, scores = (
                inputs.between(n_done, len(y)),
                y[n_done:],
                scores[:, n_done:].copy(),
            )
            if has_drifted:
                self._note_drift()
            if has_drifted and self.adapts:
                scores[:-1:2][self.leads > 0] = scores[1::2][self.leads > 0]
                self.families = {name: [leader] for name, leader in self.leaders.items()}
                self._start_learners()
                for at, learners in enumerate(self.families.values()):
                    scores[2 * at + 1] = self._scores_of(learners[1], inputs, y)
        return np.concatenate(blended)

    def _note_drift(self) -> None:
        levels = self.detector.marks[[MEAN_BEFORE, MEAN_AFTER]].tolist()
        self.drifts = [*self.drifts[1 - _KEPT_DRIFTS :], Drift(self.n_rows, *levels)]
        self.n_drifts, self.detector = self.n_drifts + 1, ADWIN(_FALSE_ALARMS)

    def _start_learners(self) -> None:
        self.leads[:] = 0
        for name, learners in self.families.items():
            if name in _TREES:
                learners.append(GrowingTree.new(_TREES[name], self.is_coded, len(self.counts)))
            else:
                numeric, link = np.flatnonzero(~self.is_coded), self.link
                shape = len(self.is_coded), numeric, 0, self.n_scores
                learners.append(MovingPlane.new(*shape, link, reach=MOST_DEVIATIONS))

    @property
    def link(self) -> str:
        return "logit" if len(self.counts) else "identity"

    def _scores_of(self, learner: GrowingTree | MovingPlane, inputs: Inputs, y: Vector) -> Matrix:
        weights = np.ones(len(y))
        if isinstance(learner, GrowingTree):
            return logits_of_votes(learner.learn(inputs.dense, y, weights))
        learner.add_columns(inputs.n_sparse)
        objective = Objective(LogLoss() if len(self.counts) else SquaredError())
        return learner.learn(objective, None, inputs.dense, inputs.sparse, y[:, None], weights)

    def _board(self) -> Scoreboard:
        names = "counts", "marks", "totals", "leads", "mixing"
        for name in names:  # the kernel writes in place, so it must get the arrays that are kept
            setattr(self, name, kernel_array(getattr(self, name)))
        n_learners = min(map(len, self.families.values()))
        return Scoreboard(n_learners, *(getattr(self, name) for name in names))
