"""Networks from one sequence to another: our own transformer, and pretrained ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.deep.batches import Padded
from tercet.deep.inputs.texts import END
from tercet.deep.networks.layers import Dropout
from tercet.deep.networks.transformer import (
    DecoderLayer,
    Memory,
    TokenEmbedding,
    TokenEncoder,
    sinusoids,
)
from tercet.deep.training import Trainable

_CHUNK_LOGITS = 2**20


def _after(prompt: Sequence[int], targets: Padded) -> Tensor:
    """Return what a decoder reads in training: the prompt, then all the targets but the last."""
    values = targets.values
    return torch.cat([values.new_tensor(prompt).expand(len(values), -1), values[:, :-1]], dim=1)


class _OutputLoss(torch.autograd.Function):
    """A linear layer's mean log loss and its gradients, a few rows at a time.

    All the logits at once would be many megabytes, and moving those takes longer than the products.
    """

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor
    ) -> Tensor:
        step = max(64, _CHUNK_LOGITS // len(bias)) if states.is_cpu else len(states)
        total, found = (
            bias.new_zeros(()),
            [torch.zeros_like(each) for each in (states, weight, bias)],
        )
        for chunk, own, slopes in zip(
            *(torch.split(x, step) for x in (states, labels, found[0])), strict=True
        ):
            excess = functional.linear(chunk, weight, bias).softmax(dim=1)
            shares = excess.gather(1, own[:, None])
            total -= shares.float().clamp(min=1e-30).log().sum()
            excess.scatter_(1, own[:, None], shares - 1)
            slopes += excess @ weight
            found[1] += excess.T @ chunk
            found[2] += excess.sum(dim=0)
        context.gradients = [each / len(labels) for each in found]
        return total / len(labels)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(each * gradients[0] for each in context.gradients), None


class SequenceTransformer(Trainable):
    def __init__(self, n_tokens: Sequence[int], width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.encoder = TokenEncoder(n_tokens[0], width, depth, dropout)
        self.embedding, self.drop = TokenEmbedding(n_tokens[1], width), Dropout(dropout)
        self.layers: Any = nn.ModuleList(DecoderLayer(width, dropout) for _ in range(depth))
        self.norm, self.output = nn.LayerNorm(width), nn.Linear(width, n_tokens[1])

    def loss(self, *batch: Padded) -> Tensor:
        sources, targets = batch
        states, real = self.decoding(sources).states(_after([END], targets)), targets.is_real
        return _OutputLoss.apply(states[real], *self.output.parameters(), targets.values[real])  # type: ignore[no-untyped-call,no-any-return]

    def decoding(self, sources: Padded) -> "_OwnDecoding":
        return _OwnDecoding(self, sources)


class _OwnDecoding:
    first = end = END

    def __init__(self, module: SequenceTransformer, sources: Padded) -> None:
        states = module.encoder.states(sources)
        self._module, self._is_real, self._position = module, sources.is_real, 0
        self._sources: list[Memory] = [layer.source.memory(states) for layer in module.layers]
        self._pasts: list[Any] = [None] * len(module.layers)

    def states(self, tokens: Tensor) -> Tensor:
        module = self._module
        x = module.drop(module.embedding(tokens))
        x = x + sinusoids(self._position, tokens.shape[1], x)
        self._position += tokens.shape[1]
        for at, layer in enumerate(module.layers):
            x, self._pasts[at] = layer(x, self._pasts[at], self._sources[at], self._is_real)
        return module.norm(x)  # type: ignore[no-any-return]

    def step(self, tokens: Tensor) -> Tensor:
        return self._module.output(self.states(tokens[:, None])[:, 0])  # type: ignore[no-any-return]

    def keep(self, hypotheses: Tensor, sources: Tensor) -> None:
        self._pasts = [(keys[hypotheses], values[hypotheses]) for keys, values in self._pasts]
        if len(sources) < len(self._is_real):
            self._sources = [(keys[sources], values[sources]) for keys, values in self._sources]
            self._is_real = self._is_real[sources]


class PretrainedSequences(Trainable):
    """An encoder and a decoder from transformers. Each output follows `prompt`."""

    def __init__(self, model: Any, prompt: Sequence[int], banned: Sequence[int] = ()) -> None:
        super().__init__()
        self.model, self.prompt, self.banned = model, list(prompt), list(banned)

    def inputs(self, sources: Padded | Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the encoder's states, and for tokens where they are real."""
        if isinstance(sources, Tensor):
            return self.model.get_encoder()(sources).last_hidden_state, None
        mask = sources.is_real.long()
        return self.model.get_encoder()(sources.values, attention_mask=mask).last_hidden_state, mask

    def outputs(self, tokens: Tensor, states: Tensor, mask: Tensor | None, **cache: Any) -> Any:
        return self.model(
            encoder_outputs=(states,), attention_mask=mask, decoder_input_ids=tokens, **cache
        )

    def loss(self, *batch: Any) -> Tensor:
        sources, targets = batch
        found = self.outputs(_after(self.prompt, targets), *self.inputs(sources), use_cache=False)
        logits = found.logits[:, len(self.prompt) - 1 :]
        return functional.cross_entropy(logits[targets.is_real], targets.values[targets.is_real])

    def decoding(self, sources: Padded | Tensor) -> "_PretrainedDecoding":
        return _PretrainedDecoding(self, sources)


class _PretrainedDecoding:
    def __init__(self, module: PretrainedSequences, sources: Padded | Tensor) -> None:
        self._module, self._cache = module, None
        self._states, self._mask = module.inputs(sources)
        self._n_sources = len(self._states)
        self.first, self.end = module.prompt[-1], int(module.model.config.eos_token_id)

    def step(self, tokens: Tensor) -> Tensor:
        module = self._module
        is_first = self._cache is None
        read = (
            tokens.new_tensor(module.prompt).expand(len(tokens), -1)
            if is_first
            else tokens[:, None]
        )
        found = module.outputs(read, self._states, self._mask, cache=self._cache, use_cache=True)
        self._cache, logits = found.cache, found.logits[:, -1]
        logits[:, module.banned] = -torch.inf
        return logits  # type: ignore[no-any-return]

    def keep(self, hypotheses: Tensor, sources: Tensor) -> None:
        cache: Any = self._cache
        cache.self_attention_cache.reorder_cache(hypotheses)
        # While no source leaves and no beam is added, each row keeps its source.
        if (len(hypotheses), len(sources)) != (len(self._states), self._n_sources):
            cache.cross_attention_cache.reorder_cache(hypotheses)
            self._states = self._states[hypotheses]
            self._mask = None if self._mask is None else self._mask[hypotheses]
        self._n_sources = len(sources)
