import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from tercet import DataError
from tercet.metrics import span_scores, token_scores


def random_spans(generator, length):
    cuts = [0, *np.flatnonzero(generator.random(length - 1) < 0.6) + 1, length]
    labelled = zip(generator.choice(["A", "B-C", ""], len(cuts) - 1), cuts, cuts[1:], strict=False)
    return [span for span in labelled if span[0]]


def tags_of(spans, length, scheme):
    tags = ["O"] * length
    for label, start, stop in spans:
        tags[start:stop] = [f"I-{label}"] * (stop - start)
        if scheme != "IOB1" or tags[start - 1][2:] == label:
            tags[start] = f"B-{label}"
        if scheme in ("BIOES", "BILOU"):
            last, only = "ES" if scheme == "BIOES" else "LU"
            tags[stop - 1] = f"{last if stop - start > 1 else only}-{label}"
    return tags


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "BIOES", "BILOU"])
def test_spans_count_only_when_whole(scheme):
    generator = np.random.default_rng(0)
    truth, guess = ([random_spans(generator, 6) for _ in range(200)] for _ in range(2))
    n_right = sum(len(set(first) & set(second)) for first, second in zip(truth, guess, strict=True))
    n_true, n_guessed = sum(map(len, truth)), sum(map(len, guess))
    found = span_scores(*([tags_of(spans, 6, scheme) for spans in each] for each in (truth, guess)))
    assert (found.precision, found.recall, found.support) == (
        n_right / n_guessed,
        n_right / n_true,
        n_true,
    )
    assert found.f1 == pytest.approx(2 * n_right / (n_true + n_guessed))
    assert list(found.by_label) == ["A", "B-C"]


def test_tokens_are_scored_as_scikit_learn_scores_rows():
    truth, guess = np.random.default_rng(0).choice(list("abc"), (2, 20, 5))
    found = token_scores(truth, guess)
    own = [[s.precision, s.recall, s.f1, s.support] for s in found.by_label.values()]
    expected = precision_recall_fscore_support(truth.ravel(), guess.ravel())
    np.testing.assert_allclose(np.transpose(own), expected)
    assert found.f1 == np.mean(truth == guess)


def test_faults_are_named():
    assert span_scores([["O"]], [["O"]]).f1 == 0
    with pytest.raises(DataError, match="'NOUN' marks no span"):
        span_scores([["NOUN"]], [["O"]])
    with pytest.raises(DataError, match="Sequence 0 has 1 tags, and 2"):
        token_scores([["a"]], [["a", "b"]])
    with pytest.raises(DataError, match="a list of tags for each"):
        span_scores(["B-PER"], ["B-PER"])
