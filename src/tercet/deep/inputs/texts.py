"""Texts as sequences of tokens."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch import Tensor, nn

from tercet.core.errors import DataError
from tercet.deep.batches import Padded, Ragged
from tercet.deep.networks.layers import Body, masked_mean
from tercet.deep.networks.transformer import TokenEncoder
from tercet.deep.pretrained import PretrainedLayout, Repository

UNITS = ("auto", "characters", "words", "subwords")
# The first tokens of a vocabulary that is learned here.
PAD, UNKNOWN, END = range(3)
MOST_TOKENS = 256
_SPECIALS = ["<pad>", "<unk>", "</s>"]
_MOST_CLOSED_WORDS = 300
_HIDDEN_SHARE = 0.3


def texts_in(X: Any, name: str = "X", takes_gaps: bool = True) -> list[str]:
    """Return a list, an array, a series or a frame's one column as strings. A gap is empty."""
    if len(getattr(X, "shape", ())) == 2 and X.shape[1] == 1:
        X = (X.to_numpy() if hasattr(X, "to_numpy") else X)[:, 0]
    if isinstance(X, str) or not hasattr(X, "__len__") or len(getattr(X, "shape", "1")) != 1:
        raise DataError(f"{name} must be a list, an array or a series of texts.")
    if not len(X):
        raise DataError(f"{name} holds no texts.")
    for at, item in enumerate(X):
        is_gap = item is None or str(item) in ("nan", "<NA>")
        if not (isinstance(item, str) or (is_gap and takes_gaps)):
            raise DataError(f"{name} must hold texts, but item {at:,} is {item!r:.60}.")
    return [str(item) if isinstance(item, str) else "" for item in X]


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """A tokenizer of the library `tokenizers`, as its JSON.

    >>> vocabulary = Vocabulary.learn(["K AE T", "T AE K"], "words")
    >>> vocabulary.decode(vocabulary.encode(["T AE T"]))
    ['T AE T']
    """

    definition: str

    @classmethod
    def learn(cls, texts: Sequence[str], units: str, open_units: str = "subwords") -> Self:
        """Under "auto", take whole words if they are a few that recur, and else `open_units`."""
        counts = Counter(word for text in texts for word in text.split())
        if units == "auto":
            is_closed = len(counts) <= min(_MOST_CLOSED_WORDS, counts.total() / 10)
            is_unspaced = counts.total() < 1.5 * len(texts)
            units = "words" if is_closed else "characters" if is_unspaced else open_units
        settings: dict[str, Any] = {"special_tokens": _SPECIALS, "show_progress": False}
        if units == "words":
            tokenizer = Tokenizer(models.WordLevel(unk_token=_SPECIALS[UNKNOWN]))
            tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
            trainer: Any = trainers.WordLevelTrainer(vocab_size=len(counts) + 3, **settings)
        else:
            tokenizer = Tokenizer(models.BPE(unk_token=_SPECIALS[UNKNOWN]))
            pieces = [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(pieces)
            tokenizer.decoder = decoders.Metaspace()
            size = min(32_000, round(6 * math.sqrt(counts.total()))) if units == "subwords" else 0
            trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=2, **settings)
            if units == "characters":
                tokenizer.pre_tokenizer, tokenizer.decoder = None, decoders.Fuse()
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer.to_str())

    @classmethod
    def of(cls, repository: Repository) -> Self:
        return cls(repository.required("tokenizer.json").read_text("utf-8"))

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = Tokenizer.from_str(self.definition)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # a "</s>" in a user's text stays text
        return tokenizer

    def __getstate__(self) -> dict[str, str]:
        return {"definition": self.definition}

    @property
    def size(self) -> int:
        return int(self.tokenizer.get_vocab_size())

    def encode(self, texts: Sequence[str], adds_marks: bool = False) -> list[list[int]]:
        """`adds_marks` puts a pretrained model's own tokens around each text."""
        found = self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=adds_marks)
        return [each.ids for each in found]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return [text.strip() for text in self.tokenizer.decode_batch(list(sequences))]


@dataclass(frozen=True)
class TextInput:
    """A text's first `most_tokens` go to a pretrained encoder, or to a new one of this width."""

    vocabulary: Vocabulary
    architecture: int | PretrainedLayout
    most_tokens: int

    @classmethod
    def for_pretrained(cls, repository: Repository, most_tokens: int) -> Self:
        n_positions = repository.layout.config().max_position_embeddings - 2
        return cls(Vocabulary.of(repository), repository.layout, min(most_tokens, n_positions))

    def read(self, X: Any) -> Ragged:
        sequences = self.vocabulary.encode(texts_in(X), adds_marks=True)
        if isinstance(self.architecture, int):
            sequences = [[*tokens, END] for tokens in sequences]
        return Ragged([each[:-1][: self.most_tokens - 1] + each[-1:] for each in sequences])

    def body(self, model: nn.Module | None = None) -> Body:
        if isinstance(self.architecture, int):
            return TokenEncoder(self.vocabulary.size, self.architecture, 1, 0.2)
        return PretrainedTextBody(model or self.architecture.build())

    def view(self, batch: Padded) -> Padded:
        return _without(batch, _hidden_tokens(batch))

    def guesser(self, width: int) -> nn.Module:
        return nn.Linear(width, self.vocabulary.size)

    def masked_loss(self, body: Body, guesser: nn.Module, batch: Padded) -> Tensor:
        """The text's own features must name the missing tokens, so they learn what it is about."""
        is_hidden = _hidden_tokens(batch)
        logs = guesser(body(_without(batch, is_hidden))).float().log_softmax(dim=1)
        return -masked_mean(logs.gather(1, batch.values), is_hidden)


class PretrainedTextBody(Body):
    """The mean of the tokens' last states. Reimers and Gurevych (2019)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.width = model, model.config.hidden_size

    def forward(self, tokens: Padded) -> Tensor:
        states = self.model(tokens.values, attention_mask=tokens.is_real.long()).last_hidden_state
        return masked_mean(states, tokens.is_real[..., None], dim=1)


def _hidden_tokens(batch: Padded) -> Tensor:
    """Choose among each text's tokens but the last, so that one always stays."""
    is_inner = nn.functional.pad(batch.is_real[:, 1:], (0, 1))
    return is_inner & (torch.rand(is_inner.shape, device=is_inner.device) < _HIDDEN_SHARE)


def _without(batch: Padded, is_hidden: Tensor) -> Padded:
    return Padded(batch.values.masked_fill(is_hidden, PAD), batch.is_real & ~is_hidden)
