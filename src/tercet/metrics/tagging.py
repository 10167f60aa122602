"""Measures of tagged sequences: token by token, and by whole spans such as names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tercet.core.errors import DataError

_BEGINNING, _ENDING = frozenset("BSU"), frozenset("ELSU")


@dataclass(frozen=True)
class TagScores:
    """Scores of the pooled counts, and in `by_label` each label's own. 0 / 0 counts as 0."""

    precision: float
    recall: float
    f1: float
    support: int  # how many true tokens or spans there are
    by_label: dict[Any, "TagScores"] = field(default_factory=dict, repr=False)


def token_scores(y_true: Iterable[Sequence[Any]], y_pred: Iterable[Sequence[Any]]) -> TagScores:
    """Score each token's tag. Pooled, all three measures are the accuracy.

    >>> token_scores([["DET", "NOUN"]], [["DET", "VERB"]]).f1
    0.5
    """
    pairs = [pair for both in _paired(y_true, y_pred) for pair in zip(*both, strict=True)]
    right = Counter(truth for truth, guess in pairs if truth == guess)
    return _scores(
        right, Counter(guess for _, guess in pairs), Counter(truth for truth, _ in pairs)
    )


def span_scores(y_true: Iterable[Sequence[str]], y_pred: Iterable[Sequence[str]]) -> TagScores:
    """Score spans, each right only if its label and both its ends are, as in the CoNLL tasks.

    Tags are O, or a label after B-, I-, E-, S-, L- or U-. An I- that continues nothing begins one.

    >>> span_scores([["B-PER", "I-PER", "O", "B-LOC"]], [["B-PER", "O", "O", "B-LOC"]])
    TagScores(precision=0.5, recall=0.5, f1=0.5, support=2)
    """
    right, predicted, actual = Counter[str](), Counter[str](), Counter[str]()
    for truth, guess in _paired(y_true, y_pred):
        wanted, found = set(_spans(truth)), set(_spans(guess))
        for counter, spans in (right, wanted & found), (predicted, found), (actual, wanted):
            counter.update(label for label, _, _ in spans)
    return _scores(right, predicted, actual)


def _paired(y_true: Iterable[Any], y_pred: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    truths, guesses = list(y_true), list(y_pred)
    if len(truths) != len(guesses) or not truths:
        raise DataError(f"There are {len(truths)} true sequences and {len(guesses)} predicted.")
    for index, (truth, guess) in enumerate(zip(truths, guesses, strict=True)):
        if any(isinstance(tags, str) or not hasattr(tags, "__len__") for tags in (truth, guess)):
            raise DataError("Give a list of tags for each sequence, such as [['B-PER', 'O']].")
        if len(truth) != len(guess):
            raise DataError(f"Sequence {index} has {len(truth)} tags, and {len(guess)} predicted.")
        yield truth, guess


def _spans(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    current, start = None, 0
    for at, tag in enumerate([*tags, "O"]):
        prefix, _, label = str(tag).partition("-")
        if tag != "O" and prefix not in {"I", *_BEGINNING, *_ENDING}:
            raise DataError(
                f"The tag {tag!r} marks no span, as O, B-PER and I-PER do. Use token_scores."
            )
        if current is not None and (tag == "O" or prefix in _BEGINNING or label != current):
            yield current, start, at
            current = None
        if current is None and tag != "O":
            current, start = label, at
        if prefix in _ENDING:
            yield label, start, at + 1
            current = None


def _scores(right: Counter[Any], predicted: Counter[Any], actual: Counter[Any]) -> TagScores:
    def measures(n_right: int, n_predicted: int, n_actual: int) -> tuple[float, float, float, int]:
        wholes = n_predicted, n_actual, (n_predicted + n_actual) / 2
        precision, recall, f1 = (n_right / whole if whole else 0.0 for whole in wholes)
        return precision, recall, f1, n_actual

    by_label = {
        label: TagScores(*measures(right[label], predicted[label], actual[label]))
        for label in sorted(predicted.keys() | actual.keys(), key=str)
    }
    return TagScores(*measures(right.total(), predicted.total(), actual.total()), by_label)
