"""From speech to text."""

import copy
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import has_validation
from tercet.deep.base import DeepEstimator, Recipe, expect_pairs
from tercet.deep.batches import Dataset, Padded, Ragged
from tercet.deep.inputs.sounds import Wave, spectrograms, waves_in
from tercet.deep.inputs.texts import UNITS, Vocabulary, texts_in
from tercet.deep.networks.speech import STACKED_FRAMES, SpeechNetwork, likeliest_tokens
from tercet.deep.pretrained import Repository
from tercet.deep.scores import word_error_rate
from tercet.deep.training import Trainable
from tercet.deep.whisper import WhisperLayout
from tercet.optimizers.first_order import Adam

_SCRATCH = Recipe(
    Adam(0.004, 0.9, 0.98, schedule="one_cycle", weight_decay=0.05), 32, 1500, (20, 300)
)
_FINE_TUNING = Recipe(Adam(1e-4, schedule="one_cycle"), 16, 120, (2, 10))
_HIGHEST_RATE = 16_000


@dataclass(frozen=True)
class SpeechLayout:
    vocabulary: Vocabulary
    rate: int
    width: int
    depth: int

    batch_size = 64

    def module(self, dropout: float) -> SpeechNetwork:
        return SpeechNetwork(self.vocabulary.size, self.width, self.depth, dropout)

    def read(self, waves: list[Wave]) -> Ragged:
        return Ragged(spectrograms(waves, self.rate), np.float32)

    def targets(self, texts: list[str]) -> Ragged:
        return Ragged(self.vocabulary.encode(texts))

    def search(self, module: Any, frames: Padded, width: int) -> list[list[int]]:
        logs, is_real = (each.cpu().numpy() for each in module(frames))
        return [likeliest_tokens(own[real], width) for own, real in zip(logs, is_real, strict=True)]


@dataclass(eq=False, repr=False, kw_only=True)
class Transcriber(DeepEstimator):
    """Learns speech to text by connectionist temporal classification. Graves and others (2006).

    X is a folder of WAV files, or a list of WAV files, of pairs (samples, rate), or of samples at
    `sample_rate`. `DeepEstimator` describes the other parameters.

    Parameters
    ----------
    pretrained : Start from a Whisper model, by its name on the Hugging Face hub or its folder, or
        from a fitted `Transcriber` or its file. With `max_iter=0` it is used as it is.
    language : The code of the language that Whisper is to write.
    max_seconds : The longest recording that Whisper will take. By default it is twice the longest
        in training, up to the model's own 30 s, which it stays if there is no training.
    units : "characters", "words" or "subwords". "auto" takes words if a few recur, else characters.
    width, depth, dropout : A new network's units, layers and dropout.
    beam_size : The hypotheses that the search keeps.
    """

    pretrained: Any = None
    language: str = "en"
    max_seconds: float | None = None
    sample_rate: int | None = None
    units: str = "auto"
    width: int = 128
    depth: int = 6
    dropout: float = 0.1
    beam_size: int = 4

    _takes_tables = False
    _ranges: ClassVar = {
        "max_seconds": "(0.1, inf)",
        "width": "[1, 1e5]",
        "depth": "[1, 100]",
        "dropout": "[0, 1)",
        "beam_size": "[1, 1e4]",
    }
    _choices: ClassVar = {"units": UNITS}

    def fit(self, X: Any, y: Any, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Learn each recording's transcript. Validation recordings turn early stopping on."""
        with self._fitting() as seed:
            waves = waves_in(X, self.sample_rate)
            module, recipe = self._start(waves, texts_in(y, "y", False))
            held_out = None
            if has_validation(X_val, y_val):
                held_out = self._dataset(waves_in(X_val, self.sample_rate), y_val)
            self._train(module, self._dataset(waves, y), held_out, recipe, seed)
        return self

    def predict(self, X: Any) -> list[str]:
        check_is_fitted(self)
        self._check_parameters()
        layout, module = self.layout_, self.module_
        found = self._answers(
            lambda batch: layout.search(module, batch, self.beam_size),
            layout.read(waves_in(X, self.sample_rate)),
            layout.batch_size,
        )
        return layout.vocabulary.decode(found.tolist())

    def score(self, X: Any, y: Any) -> float:
        """Return 1 less the word error rate, whatever the case and the punctuation."""
        return 1 - word_error_rate(y, self.predict(X), normalize=True)

    def _start(self, waves: list[Wave], texts: list[str]) -> tuple[Trainable, Recipe]:
        self.layout_: SpeechLayout | WhisperLayout
        if earlier := self._source():
            if not isinstance(earlier, Transcriber):
                raise ParameterError(
                    f"pretrained is a {type(earlier).__name__}, not a Transcriber."
                )
            self.layout_ = earlier.layout_
            return copy.deepcopy(earlier.weights_.restore(self._build)), _FINE_TUNING
        if self.pretrained is not None:
            repository = Repository(self.pretrained, "speech")
            layout, model = WhisperLayout.of(repository, self.language), repository.module()
            usual = (
                math.ceil(2 * max(wave.seconds for wave in waves)) if self.max_iter else math.inf
            )
            self.layout_ = layout.shortened(model, self.max_seconds or usual)
            return self.layout_.module(self.dropout, model), _FINE_TUNING
        rate = min(_HIGHEST_RATE, *(wave.rate for wave in waves))
        vocabulary = Vocabulary.learn(texts, self.units, open_units="characters")
        self.layout_ = SpeechLayout(vocabulary, rate, self.width, self.depth)
        return self._build(), _SCRATCH

    def _dataset(self, waves: list[Wave], y: Any) -> Dataset:
        texts = texts_in(y, "y", False)
        expect_pairs(waves, texts)
        sounds, targets = self.layout_.read(waves), self.layout_.targets(texts)
        if isinstance(sounds, Ragged):
            excess = targets.lengths - -(-sounds.lengths // STACKED_FRAMES)
            if excess.max() > 0:
                raise DataError(
                    f"Recording {excess.argmax():,} is too short for its transcript. Check that X "
                    "and y are in the same order, and the sample rate."
                )
        return Dataset.of(sounds, targets)

    def _build(self) -> Trainable:
        return self.layout_.module(self.dropout)
