"""Beam search over a batch of sources, for any decoder."""

from typing import Protocol

import torch
from torch import Tensor


class Decoding(Protocol):
    """A decoder part-way through its hypotheses. Each source's stand together, as many for each."""

    first: int  # the token that it starts from
    end: int

    def step(self, tokens: Tensor) -> Tensor:
        """Take each hypothesis's latest token, and return the logits of its next."""

    def keep(self, hypotheses: Tensor, sources: Tensor) -> None:
        """Go on with these hypotheses, which belong to these sources."""


def beam_search(
    decoding: Decoding, limits: Tensor, width: int, length_penalty: float = 1.0
) -> list[list[int]]:
    """Return for each source the tokens of highest log probability / length ** `length_penalty`.

    `limits` is the most tokens for each. A source is done once its best hypothesis has ended.
    """
    device, found = limits.device, dict[int, list[int]]()
    sources = torch.arange(len(limits), device=device)
    tokens = torch.full((len(limits), 1, 1), decoding.first, device=device)  # source, beam, step
    totals, lengths = torch.zeros(2, len(limits), 1, device=device)
    has_ended = torch.zeros_like(totals, dtype=torch.bool)
    while len(sources):
        n_beams = tokens.shape[1]
        logs = decoding.step(tokens[:, :, -1].flatten()).float().log_softmax(dim=1)
        logs, offered = logs.view(len(sources), n_beams, -1).topk(min(width, logs.shape[1]))
        # A hypothesis that has ended, or must, has one way on, at no cost.
        is_over = has_ended | (limits[sources, None] < tokens.shape[2])
        logs[is_over], offered[is_over] = -torch.inf, decoding.end
        logs[:, :, 0].masked_fill_(is_over, 0)
        logs, lengths = logs + totals[..., None], lengths + ~is_over
        ranks = (logs / lengths[..., None].clamp(min=1) ** length_penalty).flatten(1)
        best = ranks.topk(min(width, ranks.shape[1])).indices
        parents, latest = best // logs.shape[2], offered.flatten(1).gather(1, best)
        totals, lengths = logs.flatten(1).gather(1, best), lengths.gather(1, parents)
        tokens = torch.cat([tokens.take_along_dim(parents[..., None], 1), latest[..., None]], dim=2)
        has_ended = latest == decoding.end
        is_done = has_ended[:, 0]
        for source, own in zip(
            sources[is_done].tolist(), tokens[is_done, 0, 1:].tolist(), strict=True
        ):
            found[source] = own[: own.index(decoding.end)]
        kept = (~is_done).nonzero()[:, 0]
        decoding.keep((kept[:, None] * n_beams + parents[kept]).flatten(), kept)
        sources, tokens, totals, lengths, has_ended = (
            each[kept] for each in (sources, tokens, totals, lengths, has_ended)
        )
    return [found[source] for source in range(len(limits))]
