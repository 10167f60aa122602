"""From raw scores to predictions: the inverse of each link function that a loss can name."""

import math

import numpy as np

from tercet.core.arrays import Matrix, kernel_array
from tercet.core.kernel import kernel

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
    probabilities = np.empty((len(scores), max(2, scores.shape[1])))
    _softmax(kernel_array(scores), probabilities)
    return probabilities


@kernel
def _softmax(scores: Matrix, probabilities: Matrix) -> None:
    for row in range(len(scores)):
        if scores.shape[1] == 1:
            odds = math.exp(-abs(scores[row, 0]))
            likelier = np.uint64(scores[row, 0] > 0)
            probabilities[row, likelier] = 1 / (1 + odds)
            probabilities[row, np.uint64(1) - likelier] = odds / (1 + odds)
            continue
        highest, normalizer = -np.inf, 0.0
        for output in range(scores.shape[1]):
            highest = max(highest, scores[row, output])
        for output in range(scores.shape[1]):
            probabilities[row, output] = math.exp(scores[row, output] - highest)
            normalizer += probabilities[row, output]
        for output in range(scores.shape[1]):
            probabilities[row, output] /= normalizer
