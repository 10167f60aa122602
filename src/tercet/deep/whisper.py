"""Whisper as the start of a `Transcriber`. Radford and others (2023)."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from tercet.core.arrays import Array, Indices
from tercet.core.errors import DataError, ParameterError
from tercet.core.extras import needing
from tercet.deep.batches import Ragged
from tercet.deep.beam import beam_search
from tercet.deep.inputs.sounds import Wave
from tercet.deep.inputs.texts import Vocabulary
from tercet.deep.networks.sequences import PretrainedSequences
from tercet.deep.pretrained import PretrainedLayout, Repository

_RATE = 16_000
_POSITIONS_A_SECOND = 50
_TOKENS_A_SECOND = 8


@dataclass(frozen=True)
class WhisperLayout:
    vocabulary: Vocabulary
    architecture: PretrainedLayout
    prompt: tuple[int, ...]
    banned: tuple[int, ...]

    batch_size = 8

    @classmethod
    def of(cls, repository: Repository, language: str) -> Self:
        vocabulary = Vocabulary.of(repository)
        generation = repository.json("generation_config.json", is_required=False)
        marks = ["startoftranscript", language, "transcribe", "notimestamps"]
        marks = marks if generation.get("is_multilingual", True) else marks[::3]
        prompt = [vocabulary.tokenizer.token_to_id(f"<|{mark}|>") for mark in marks]
        if None in prompt:
            raise ParameterError(f"{repository.name} knows no language {language!r}. Try 'en'.")
        # All the tokens after the end of text are marks and times.
        config = repository.layout.config()
        banned = [
            *generation.get("suppress_tokens", []),
            *range(config.eos_token_id + 1, config.vocab_size),
        ]
        return cls(vocabulary, repository.layout, tuple(prompt), tuple(sorted(set(banned))))

    @property
    def seconds(self) -> float:
        """Return the length that every recording is padded to."""
        return float(self.architecture.config().max_source_positions / _POSITIONS_A_SECOND)

    def shortened(self, model: Any, seconds: float) -> Self:
        """Cut the model's window down, in place. It takes time in proportion to the window."""
        n_positions = round(min(seconds, self.seconds) * _POSITIONS_A_SECOND)
        encoder, settings = model.get_encoder(), json.loads(self.architecture.settings)
        places = encoder.embed_positions.weight[:n_positions].clone()
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(places)  # type: ignore[no-untyped-call]
        model.config.max_source_positions = settings["max_source_positions"] = n_positions
        return replace(self, architecture=replace(self.architecture, settings=json.dumps(settings)))

    def module(self, dropout: float, model: Any = None) -> PretrainedSequences:
        return PretrainedSequences(model or self.architecture.build(), self.prompt, self.banned)

    def read(self, waves: list[Wave]) -> "_Windows":
        lengths = [wave.seconds for wave in waves]
        if max(lengths) > self.seconds:
            raise DataError(
                f"Recording {np.argmax(lengths):,} lasts {max(lengths):.1f} s, and this model "
                f"hears {self.seconds:g} s. Cut it, or fit with a larger max_seconds, up to 30."
            )
        return _Windows(waves, self.architecture.config().num_mel_bins, self.seconds)

    def targets(self, texts: list[str]) -> Ragged:
        config = self.architecture.config()
        sequences = self.vocabulary.encode([f" {text}" for text in texts])
        if max(map(len, sequences)) + len(self.prompt) > config.max_target_positions:
            raise DataError(f"A transcript has over {config.max_target_positions} tokens.")
        return Ragged([[*each, config.eos_token_id] for each in sequences])

    def search(self, module: Any, windows: torch.Tensor, width: int) -> list[list[int]]:
        room = module.model.config.max_target_positions - len(self.prompt)
        limit = min(room, 8 + _TOKENS_A_SECOND * windows.shape[2] // (2 * _POSITIONS_A_SECOND))
        return beam_search(module.decoding(windows), windows.new_full([len(windows)], limit), width)


class _Windows:
    """Spectrograms of one length, made a batch at a time: each can take a megabyte."""

    def __init__(self, waves: list[Wave], n_bands: int, seconds: float) -> None:
        with needing("deep"):
            from transformers import WhisperFeatureExtractor
        self._waves, self._n_samples = waves, round(seconds * _RATE)
        self._extractor = WhisperFeatureExtractor(n_bands)  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        return len(self._waves)

    def __getitem__(self, rows: Indices) -> Array:
        samples = [self._waves[row].at(_RATE) for row in rows]
        found = self._extractor(samples, sampling_rate=_RATE, max_length=self._n_samples)
        return np.asarray(found["input_features"], np.float32)
