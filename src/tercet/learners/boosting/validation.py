"""Held-out rows and their scores so far. On workers they are held as bins, a byte for a cell."""

import numpy as np

from tercet.core.arrays import Matrix
from tercet.core.errors import DataError
from tercet.learners.blocks import Block, Blocks
from tercet.learners.boosting.plan import Plan
from tercet.learners.boosting.portion import BinnedBlock, binned
from tercet.learners.boosting.subsets import is_here
from tercet.representations.trees import TreeEnsemble

_RESTORED_CELLS = 2**20


class Validation:
    """Use it in a `with` block."""

    def __init__(self, blocks: Blocks, plan: Plan) -> None:
        shards = blocks.shards if is_here(blocks) else binned(blocks, plan.bins)
        self._held = shards.hold(_Scored, plan)

    def __enter__(self) -> "Validation":
        return self

    def __exit__(self, *error: object) -> None:
        self._held.__exit__(*error)

    def loss_after(self, trees: TreeEnsemble) -> float:
        """Add more trees to the scores, and return the mean loss."""
        loss, weight = self._held.sum(_Scored.add, trees)
        if not weight:
            raise DataError("The validation rows' weights are all 0.")
        return loss / weight


class _Scored:
    def __init__(self, parts: list[Block | BinnedBlock], plan: Plan) -> None:
        self._parts, self._plan = parts, plan
        self._scores = [np.zeros((len(part.target.y), len(plan.base))) for part in parts]

    def add(self, trees: TreeEnsemble) -> tuple[float, float]:
        loss = weight = 0.0
        for part, scores in zip(self._parts, self._scores, strict=True):
            self._add_to(scores, part, trees)
            y, weights = part.target.y, part.target.weights
            losses = self._plan.loss.value(y, scores[:, 0] if scores.shape[1] == 1 else scores)
            loss += float(np.sum(losses if weights is None else losses * weights))
            weight += len(y) if weights is None else float(weights.sum())
        return loss, weight

    def _add_to(self, scores: Matrix, part: Block | BinnedBlock, trees: TreeEnsemble) -> None:
        if isinstance(part, Block):
            scores += trees.scores(part.values.matrix)
            return
        size = max(1, _RESTORED_CELLS // trees.n_features)
        for start in range(0, len(scores), size):
            rows = slice(start, min(start + size, len(scores)))
            scores[rows] += trees.scores(self._plan.bins.restored(part.by_column[:, rows]))
