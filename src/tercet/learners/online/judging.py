"""The loop that follows a stream's learners: it scores them, blends them and watches for drift."""

import math
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.learners.online.drift import MEAN_AFTER, MEAN_BEFORE, AdaptiveWindow, add_value

# The rows of `totals`, with the families' after them. Its columns are the log loss and the number
# right, or the squared and the absolute error.
BLEND, BASELINE, PERSISTENCE, FIRST_FAMILY = range(4)
N_ROWS, PREVIOUS, USUAL = range(3)
_MEMORY = 0.995  # of the contest between a family's two learners
_MOST_LOSS = 5.0
_RATE, _SLOW_MEMORY = 0.004, 0.999
_MOST_WEIGHT = 2.0


class Scoreboard(NamedTuple):
    n_learners: int  # in each family
    counts: Vector  # of each class, and empty for numbers
    marks: Vector  # USUAL is the commonest class, or the mean
    totals: Matrix
    leads: Vector  # by family: how much less its newer learner has lately lost than its older
    mixing: Matrix  # each family's weight and then each score's bias; their gradients' mean squares


@inlined
def _measured(
    scores: Array, at: int, row: int, y: float, has_classes: bool, residuals: Vector
) -> tuple[float, float]:
    """Return a row's terms of the totals. For classes, also write the loss's gradient."""
    own, n_scores = np.uint64(at), np.uint64(scores.shape[2])
    if not has_classes:
        error = scores[own, row, 0] - y
        return error * error, abs(error)
    if n_scores == 1:
        margin = scores[own, row, 0] * (2 * y - 1)
        odds = math.exp(-abs(margin))
        residuals[0] = (1 - 2 * y) * (odds if margin > 0 else 1.0) / (1 + odds)
        return math.log(1 + odds) + max(-margin, 0.0), np.float64(
            (scores[own, row, 0] > 0) == (y > 0)
        )
    best, whole, label = np.uint64(0), 0.0, np.uint64(y)
    for other in range(n_scores):
        best = np.uint64(other) if scores[own, row, other] > scores[own, row, best] else best
    for other in range(n_scores):
        residuals[other] = math.exp(scores[own, row, other] - scores[own, row, best])
        whole += residuals[other]
    for other in range(n_scores):
        residuals[other] = residuals[other] / whole - np.float64(other == label)
    return math.log(whole) + scores[own, row, best] - scores[own, row, label], np.float64(
        best == label
    )


@inlined
def _count(board: Scoreboard, who: int, terms: tuple[float, float]) -> None:
    if board.marks[N_ROWS] > 0:  # nothing could be known of the first row
        board.totals[np.uint64(who), 0] += terms[0]
        board.totals[np.uint64(who), 1] += terms[1]


@inlined
def _follow_trivial_answers(board: Scoreboard, y: float) -> None:
    marks, counts = board.marks, board.counts
    if len(counts):
        label, usual = np.uint64(y), np.uint64(marks[USUAL])
        surprise = math.log((marks[N_ROWS] + len(counts)) / (counts[label] + 1))
        _count(board, BASELINE, (surprise, np.float64(label == usual)))
        _count(board, PERSISTENCE, (0.0, np.float64(y == marks[PREVIOUS])))
        counts[label] += 1
        marks[USUAL] = y if counts[label] > counts[usual] else marks[USUAL]
    else:
        _count(board, BASELINE, ((y - marks[USUAL]) ** 2, abs(y - marks[USUAL])))
        _count(board, PERSISTENCE, ((y - marks[PREVIOUS]) ** 2, abs(y - marks[PREVIOUS])))
        marks[USUAL] += (y - marks[USUAL]) / (marks[N_ROWS] + 1)
    marks[N_ROWS] += 1
    marks[PREVIOUS] = y


@inlined
def _bounded(board: Scoreboard, error: float) -> float:
    """Bring an absolute error to between 0 and 1. That of the baseline is about a half."""
    usual = board.totals[BASELINE, 1] / max(board.marks[N_ROWS] - 1, 1.0)
    return error / (error + usual) if error > 0 else 0.0


@inlined
def _nudge(mixing: Matrix, at: int, gradient: float) -> None:
    """Take an RMSProp step, whose rate never dies away."""
    own = np.uint64(at)
    mixing[1, own] = _SLOW_MEMORY * mixing[1, own] + (1 - _SLOW_MEMORY) * gradient * gradient
    mixing[0, own] -= _RATE * gradient / math.sqrt(mixing[1, own] + 1e-4)


@kernel
def judge(
    board: Scoreboard,
    window: AdaptiveWindow,
    scores: Array,
    y: Vector,
    chosen: Indices,
    residuals: Vector,
) -> tuple[int, bool]:
    """Go through the rows until the error has risen. Return how many that was, and if it has.

    `scores` is (2 for each family, then the blend's; rows; scores). The blend's are written here.
    """
    n_families, has_classes, mixing = len(board.leads), len(board.counts) > 0, board.mixing
    blend, n_scores = np.uint64(2 * n_families), scores.shape[2]
    for row in range(np.uint64(len(y))):
        terms = (0.0, 0.0)
        for family in range(n_families):
            terms = _measured(scores, 2 * family, row, y[row], has_classes, residuals)
            chosen[family] = 2 * family + (board.leads[family] > 0)
            if board.n_learners > 1:
                newer = _measured(scores, 2 * family + 1, row, y[row], has_classes, residuals)
                if has_classes:
                    gain = min(terms[0], _MOST_LOSS) - min(newer[0], _MOST_LOSS)
                else:
                    gain = _bounded(board, terms[1]) - _bounded(board, newer[1])
                terms = newer if board.leads[family] > 0 else terms
                board.leads[family] = _MEMORY * board.leads[family] + gain
            _count(board, FIRST_FAMILY + family, terms)
        for at in range(np.uint64(n_scores)):
            score = mixing[0, np.uint64(n_families) + at]
            for family in range(n_families):
                score += mixing[0, np.uint64(family)] * scores[np.uint64(chosen[family]), row, at]
            scores[blend, row, at] = score
        if n_families > 1:
            terms = _measured(scores, 2 * n_families, row, y[row], has_classes, residuals)
            for family in range(n_families):
                gradient = 0.0
                for at in range(np.uint64(n_scores)):
                    gradient += residuals[at] * scores[np.uint64(chosen[family]), row, at]
                _nudge(mixing, family, gradient)
                mixing[0, family] = min(max(mixing[0, family], 0.0), _MOST_WEIGHT)
            for output in range(n_scores):
                _nudge(mixing, n_families + output, residuals[np.uint64(output)])
        _count(board, BLEND, terms)
        _follow_trivial_answers(board, y[row])
        has_changed = add_value(window, 1 - terms[1] if has_classes else _bounded(board, terms[1]))
        if has_changed and window.marks[MEAN_AFTER] > window.marks[MEAN_BEFORE]:
            return np.int64(row) + 1, True  # type: ignore[return-value]
    return len(y), False
