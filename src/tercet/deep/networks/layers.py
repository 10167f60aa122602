"""Small parts that several networks use."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class Body(nn.Module):
    """Maps a batch of examples to `width` features for each."""

    width: int


class Dropout(nn.Module):
    """Dropout by random bytes, in steps of 1/256. A processor draws them eight at a time."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.threshold = min(round(256 * rate), 255)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.threshold):
            return x
        words = torch.empty(-(-x.numel() // 8), dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: x.numel()].view(x.shape)
        return x * (draws >= self.threshold).to(x.dtype).mul_(256 / (256 - self.threshold))


def perceptron(*sizes: int, dropout: float = 0.0) -> nn.Sequential:
    """Linear layers from the first size to the last, with SiLU between them."""
    layers: list[nn.Module] = []
    for n_inputs, n_outputs in pairwise(sizes):
        layers += [nn.SiLU(), Dropout(dropout), nn.Linear(n_inputs, n_outputs)]
    return nn.Sequential(*layers[2:])


def masked_mean(values: Tensor, counts: Tensor, dim: int | None = None) -> Tensor:
    """Average the values where `counts` is true. With none, the mean is 0."""
    return (values * counts).sum(dim) / counts.sum(dim).clamp(min=1)
