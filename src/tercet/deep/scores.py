"""The usual scores of translations and transcripts, from sacrebleu and jiwer."""

from typing import Any

import jiwer
import sacrebleu

from tercet.core.errors import DataError
from tercet.deep.inputs.texts import texts_in


def bleu(references: Any, hypotheses: Any) -> float:
    """Return the corpus BLEU from 0 to 100, by sacrebleu's defaults. Papineni and others (2002)."""
    references, hypotheses = _pairs(references, hypotheses)
    return float(sacrebleu.corpus_bleu(hypotheses, [references]).score)


def word_error_rate(references: Any, hypotheses: Any, normalize: bool = False) -> float:
    """Return the fewest words to change, drop or add, over the references' number of words.

    Between spaced phonemes this is the phoneme error rate. `normalize` passes over case and
    punctuation.

    >>> word_error_rate(["the cat sat down"], ["The hat sat."], normalize=True)
    0.5
    """
    sides = _pairs(references, hypotheses)
    steps: list[Any] = [jiwer.ToLowerCase, jiwer.RemovePunctuation] if normalize else []
    tidy = jiwer.Compose([step() for step in steps])
    return float(jiwer.wer(*map(tidy, sides)))


def _pairs(references: Any, hypotheses: Any) -> tuple[list[str], list[str]]:
    if len(references) != len(hypotheses):
        raise DataError(f"There are {len(references):,} references for {len(hypotheses):,} texts.")
    return texts_in(references, "references", False), texts_in(hypotheses, "hypotheses")
