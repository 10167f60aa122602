"""From one text to another."""

import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import has_validation
from tercet.deep.base import DeepEstimator, Recipe, expect_pairs
from tercet.deep.batches import Dataset, Padded, Ragged
from tercet.deep.beam import beam_search
from tercet.deep.inputs.texts import END, UNITS, Vocabulary, texts_in
from tercet.deep.networks.sequences import PretrainedSequences, SequenceTransformer
from tercet.deep.networks.transformer import HEAD_WIDTH
from tercet.deep.pretrained import PretrainedLayout, Repository
from tercet.deep.scores import bleu
from tercet.deep.training import Trainable
from tercet.optimizers.first_order import Adam

_SCRATCH = Recipe(
    Adam(0.004, 0.9, 0.98, schedule="one_cycle", weight_decay=0.05), 64, 6000, (4, 200)
)
_FINE_TUNING = Recipe(Adam(3e-4, schedule="one_cycle"), 32, 500, (1, 10))
_MOST_TOKENS = 1024


@dataclass(frozen=True)
class TranslatorLayout:
    """`architecture` is a pretrained model's, or our own transformer's width and depth."""

    source: Vocabulary
    target: Vocabulary
    architecture: PretrainedLayout | tuple[int, int]
    prefix: str = ""

    def module(self, dropout: float, model: Any = None) -> Trainable:
        if isinstance(self.architecture, PretrainedLayout):
            model = model or self.architecture.build()
            return PretrainedSequences(model, [model.config.pad_token_id])
        return SequenceTransformer(
            (self.source.size, self.target.size), *self.architecture, dropout
        )

    def read(self, texts: list[str], is_source: bool) -> Ragged:
        vocabulary, prefix = (self.source, self.prefix) if is_source else (self.target, "")
        is_own = isinstance(self.architecture, tuple)
        end = END if is_own else self.architecture.config().eos_token_id  # type: ignore[union-attr]
        found = Ragged([[*each, end] for each in vocabulary.encode([prefix + t for t in texts])])
        if found.lengths.max() > _MOST_TOKENS:
            raise DataError(
                f"Text {found.lengths.argmax():,} has {found.lengths.max():,} tokens, and the "
                f"limit is {_MOST_TOKENS:,}. Split it into sentences."
            )
        return found


@dataclass(eq=False, repr=False, kw_only=True)
class Translator(DeepEstimator):
    """A transformer that learns from pairs of texts, and decodes by beam search.

    `DeepEstimator` describes the other parameters.

    Parameters
    ----------
    pretrained : Start from a T5 model, by its name on the Hugging Face hub or its folder, or from
        a fitted `Translator` or its file. With `max_iter=0` it is used as it is.
    prefix : What a pretrained model expects before each source: "translate English to French: ".
    source_units, target_units : "characters", "words" (between spaces) or "subwords". "auto" takes
        words if a few recur, characters if most texts are one word, and else subwords.
    width, depth, dropout : A new network's units (a multiple of 32), layers a side, and dropout.
    beam_size, length_penalty : The hypotheses kept, which are ranked by their log probability
        over their length to this power.

    >>> X, y = ["one", "two", "one two", "two one"], ["un", "deux", "un deux", "deux un"]
    >>> Translator(width=32, depth=1, max_iter=80, dropout=0).fit(X, y).predict(["two one"])
    ['deux un']
    """

    pretrained: Any = None
    prefix: str = ""
    source_units: str = "auto"
    target_units: str = "auto"
    width: int = 128
    depth: int = 2
    dropout: float = 0.1
    beam_size: int = 4
    length_penalty: float = 1.0

    _takes_tables = False
    _ranges: ClassVar = {
        "width": "[32, 1e5]",
        "depth": "[1, 100]",
        "dropout": "[0, 1)",
        "beam_size": "[1, 1e4]",
        "length_penalty": "[0, inf)",
    }
    _choices: ClassVar = {"source_units": UNITS, "target_units": UNITS}

    def fit(self, X: Any, y: Any, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Learn to turn each text of X into that of y. Validation pairs turn early stopping on."""
        with self._fitting() as seed:
            module, recipe = self._start(texts_in(X, "X", False), texts_in(y, "y", False))
            examples = self._dataset(X, y)
            held_out = self._dataset(X_val, y_val) if has_validation(X_val, y_val) else None
            sources, targets = (part.lengths for part in examples.parts)  # type: ignore[attr-defined]
            self.length_ratio_ = max(2.0, float(np.quantile(targets / sources, 0.99)))
            self._train(module, examples, held_out, recipe, seed)
        return self

    def predict(self, X: Any) -> list[str]:
        check_is_fitted(self)
        self._check_parameters()

        def translate(sources: Padded) -> list[list[int]]:
            limits = (self.length_ratio_ * sources.is_real.sum(dim=1) + 16).clamp(max=_MOST_TOKENS)
            decoding = self.module_.decoding(sources)
            return beam_search(decoding, limits, self.beam_size, self.length_penalty)

        found = self._answers(
            translate, self.layout_.read(texts_in(X), True), 256 // self.beam_size + 1
        )
        return self.layout_.target.decode(found.tolist())

    def score(self, X: Any, y: Any) -> float:
        """Return the BLEU of the translations, from 0 to 100."""
        return bleu(y, self.predict(X))

    def _start(self, sources: list[str], targets: list[str]) -> tuple[Trainable, Recipe]:
        self.layout_: TranslatorLayout
        if earlier := self._source():
            if not isinstance(earlier, Translator):
                raise ParameterError(f"pretrained is a {type(earlier).__name__}, not a Translator.")
            self.layout_ = replace(earlier.layout_, prefix=self.prefix or earlier.layout_.prefix)
            return copy.deepcopy(earlier.weights_.restore(self._build)), _FINE_TUNING
        if self.pretrained is not None:
            repository = Repository(self.pretrained, "translation")
            vocabulary = Vocabulary.of(repository)
            self.layout_ = TranslatorLayout(vocabulary, vocabulary, repository.layout, self.prefix)
            return self.layout_.module(self.dropout, repository.module()), _FINE_TUNING
        if self.width % HEAD_WIDTH:
            raise ParameterError(f"width must be a multiple of {HEAD_WIDTH}, got {self.width}.")
        source = Vocabulary.learn(sources, self.source_units)
        target = Vocabulary.learn(targets, self.target_units)
        self.layout_ = TranslatorLayout(source, target, (self.width, self.depth))
        # A wider network needs smaller steps.
        rate = _SCRATCH.optimizer.learning_rate * min(1, 128 / self.width)
        return self._build(), _SCRATCH._replace(
            optimizer=replace(_SCRATCH.optimizer, learning_rate=rate)
        )

    def _dataset(self, X: Any, y: Any) -> Dataset:
        sources, targets = texts_in(X, "X", False), texts_in(y, "y", False)
        expect_pairs(sources, targets)
        return Dataset.of(self.layout_.read(sources, True), self.layout_.read(targets, False))

    def _build(self) -> Trainable:
        return self.layout_.module(self.dropout)
