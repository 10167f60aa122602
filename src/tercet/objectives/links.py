"""From raw scores to predictions: the inverse of each link function that a loss can name."""

import numpy as np

from tercet.core.arrays import Matrix, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import exp_of_negative
from tercet.core.pool import map_shards
from tercet.core.simd import Lanes, load, select, store

LINKS = ("identity", "log", "logit", "probability", "margin")


def invert_link(link: str, scores: Matrix) -> Matrix:
    """Return expected values, or under "logit" a probability for each class.

    One column of logits stands for two classes, and holds the log odds of the second. Under
    "probability" the scores are each class's probability already. A "margin" ranks the classes
    but gives no probabilities, and comes back as it is.
    """
    if link in ("identity", "probability", "margin"):
        return scores
    if link == "log":
        return np.exp(scores)
    if not scores.shape[1]:
        raise ValueError("There must be a score for some class.")
    probabilities = np.empty((len(scores), max(2, scores.shape[1])))
    if len(scores) <= 1024:
        _softmax(kernel_array(scores), probabilities)
    else:
        map_shards(
            lambda shard: _softmax(kernel_array(scores[shard]), probabilities[shard]),
            len(scores),
            4 + 1.5 * scores.shape[1],
            32768,
        )
    return probabilities


@inlined
def _exp(values: Lanes) -> Lanes:
    return select(values >= -708.0, exp_of_negative(values), select(values < 0.0, 0.0, values))


@kernel
def _softmax(scores: Matrix, probabilities: Matrix) -> None:
    n_rows, n_classes = np.uint64(len(scores)), np.uint64(probabilities.shape[1])
    for row in range(n_rows):
        if scores.shape[1] == 1:
            probabilities[row, 0] = min(-scores[row, 0], 0.0)
            probabilities[row, 1] = min(scores[row, 0], 0.0)
            continue
        highest = -np.inf
        for output in range(n_classes):
            highest = scores[row, output] if scores[row, output] > highest else highest
        for output in range(n_classes):
            probabilities[row, output] = scores[row, output] - highest
    n_whole = probabilities.size // 16 * 16
    for at in range(0, n_whole, 16):
        store(probabilities, at, _exp(load(probabilities, at, 16)))
    for at in range(n_whole, probabilities.size):
        store(probabilities, at, _exp(load(probabilities, at, 1)))
    for row in range(n_rows):
        normalizer = 0.0
        for output in range(n_classes):
            normalizer += probabilities[row, output]
        for output in range(n_classes):
            probabilities[row, output] /= normalizer
