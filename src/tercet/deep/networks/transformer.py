"""Transformers, with the normalization before each part. Vaswani and others (2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.deep.batches import Padded
from tercet.deep.networks.layers import Body, Dropout, masked_mean

HEAD_WIDTH = 32
# The keys and values (batch, heads, positions, HEAD_WIDTH) that a layer attends to.
Memory = tuple[Tensor, Tensor]


def sinusoids(first: int, n_positions: int, like: Tensor) -> Tensor:
    """Give each position from `first` the sines and cosines of waves of many lengths."""
    half = like.shape[-1] // 2
    rates = 1000.0 ** (-torch.arange(half, device=like.device) / half)
    angles = torch.arange(first, first + n_positions, device=like.device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries, self.pairs = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def memory(self, x: Tensor) -> Memory:
        keys, values = _heads(self.pairs(x)).chunk(2, dim=1)
        return keys, values

    def forward(
        self, x: Tensor, memory: Memory, is_real: Tensor | None = None, is_causal: bool = False
    ) -> Tensor:
        queries, mask = _heads(self.queries(x)), None if is_real is None else is_real[:, None, None]
        with torch.autocast("cpu", enabled=False):
            mixed = functional.scaled_dot_product_attention(queries, *memory, mask, 0.0, is_causal)
        return self.output(mixed.transpose(1, 2).flatten(2))  # type: ignore[no-any-return]


def _heads(x: Tensor) -> Tensor:
    x = x.float() if x.is_cpu else x  # there, attention in bfloat16 is ten times slower
    return x.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)  # type: ignore[no-untyped-call,no-any-return]


class EncoderLayer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.attention, self.drop = (
            nn.LayerNorm(width),
            Attention(width),
            Dropout(dropout),
        )
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.ReLU(inplace=True),
            nn.Linear(4 * width, width),
            self.drop,
        )

    def forward(self, x: Tensor, is_real: Tensor | None = None) -> Tensor:
        normal = self.norm(x)
        x = x + self.drop(self.attention(normal, self.attention.memory(normal), is_real))
        return x + self.feed_forward(x)  # type: ignore[no-any-return]


class DecoderLayer(nn.Module):
    """An encoder's layer that sees only earlier positions, and also attends to a source."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.own = EncoderLayer(width, dropout)
        self.norm, self.source = nn.LayerNorm(width), Attention(width)

    def forward(
        self, x: Tensor, past: Memory | None, source: Memory, is_real: Tensor
    ) -> tuple[Tensor, Memory]:
        own, normal = self.own, self.own.norm(x)
        keys, values = own.attention.memory(normal)
        if past:
            keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        x = x + own.drop(own.attention(normal, (keys, values), is_causal=past is None))
        # The beams of one source stand together, and share its keys and values.
        queries = self.norm(x).reshape(len(is_real), -1, x.shape[2])
        x = x + own.drop(self.source(queries, source, is_real)).view(x.shape)
        return x + own.feed_forward(x), (keys, values)


class Encoder(nn.Module):
    def __init__(self, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(width, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, is_real: Tensor | None = None) -> Tensor:
        x = x + sinusoids(0, x.shape[1], x)
        for layer in self.layers:
            x = layer(x, is_real)
        return self.norm(x)  # type: ignore[no-any-return]


class TokenEmbedding(nn.Embedding):
    """Stored small and scaled up, so that it learns quickly and can also score the outputs."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.embedding_dim**-0.5)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * float(self.embedding_dim**0.5)


class TokenEncoder(Body):
    """A convolution first shows each token its neighbours, which attention is slow to learn."""

    def __init__(self, n_tokens: int, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.width, self.embedding = width, TokenEmbedding(n_tokens, width)
        self.neighbors, self.drop = nn.Linear(3 * width, width), Dropout(dropout)
        self.encoder = Encoder(width, depth, dropout)

    def states(self, tokens: Padded) -> Tensor:
        x = self.drop(self.embedding(tokens.values)) * tokens.is_real[..., None]
        padded = functional.pad(x, (0, 0, 1, 1))
        x = x + self.neighbors(torch.cat([padded[:, :-2], x, padded[:, 2:]], dim=2)).relu()
        return self.encoder(x, tokens.is_real)  # type: ignore[no-any-return]

    def forward(self, tokens: Padded) -> Tensor:
        return masked_mean(self.states(tokens), tokens.is_real[..., None], dim=1)
