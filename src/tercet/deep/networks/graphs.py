"""Layers that pass messages along a graph's edges, in time linear in their number."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.deep.inputs.graphs import Block, SparseMatrix
from tercet.deep.networks.layers import Dropout
from tercet.deep.training import Trainable


class _SparseProduct(torch.autograd.Function):
    """Both ways are sums of rows, and the transpose is made only once."""

    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: SparseMatrix, values: Tensor) -> Tensor:
        context.matrix, context.values = matrix, values
        return _sums(dense, matrix.starts, matrix.columns, values)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        starts, columns, order = context.matrix.transposed
        return (
            _sums(gradients[0], starts, columns, context.values.index_select(0, order)),
            None,
            None,
        )


def _sums(dense: Tensor, starts: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    return functional.embedding_bag(
        columns,
        dense.detach().float().contiguous(),
        starts,
        mode="sum",
        per_sample_weights=values,
        include_last_offset=True,
    )


class Convolution(nn.Module):
    """A node takes the weighted sum of its neighbours' messages. Kipf and Welling (2017)."""

    def __init__(self, n_inputs: int, n_outputs: int, dropout: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_inputs, n_outputs)))
        self.bias, self.drop = nn.Parameter(torch.zeros(n_outputs)), Dropout(dropout)

    def forward(self, x: Tensor | SparseMatrix, block: Block) -> Tensor:
        if isinstance(x, SparseMatrix):
            messages = _SparseProduct.apply(self.weight, x, self.drop(x.values))  # type: ignore[no-untyped-call]
        else:
            messages = self.drop(x) @ self.weight
        return self.gather(messages.float(), block) + self.bias

    def gather(self, messages: Tensor, block: Block) -> Tensor:
        return _SparseProduct.apply(messages, block.edges, block.edges.values)  # type: ignore[no-untyped-call,no-any-return]


class Attention(Convolution):
    """Each head weighs the neighbours by a learned score. Veličković and others (2018)."""

    def __init__(self, n_inputs: int, n_outputs: int, dropout: float, n_heads: int) -> None:
        super().__init__(n_inputs, n_outputs, dropout)
        shape = 2, n_heads, n_outputs // n_heads
        self.scorers = nn.Parameter(torch.randn(shape) * shape[2] ** -0.5)

    def gather(self, messages: Tensor, block: Block) -> Tensor:
        heads = messages.view(len(messages), *self.scorers.shape[1:])
        rows, columns = block.edges.rows, block.edges.columns
        sent, received = (heads * self.scorers[:, None]).sum(dim=3)
        scores = sent.index_select(0, columns) + received.index_select(0, block.own[rows])
        scores = functional.leaky_relu(scores, 0.2).clamp(-40, 40).exp()
        totals = scores.new_zeros(len(block.own), scores.shape[1]).index_add(0, rows, scores)
        shares = self.drop(scores / totals.index_select(0, rows))
        passed: Tensor = (heads.index_select(0, columns) * shares[..., None]).flatten(1)
        return passed.new_zeros(len(block.own), passed.shape[1]).index_add(0, rows, passed)


class GraphNetwork(Trainable):
    def __init__(self, sizes: list[int], n_heads: int, dropout: float, alpha: float) -> None:
        """With 0 heads the layers are convolutions."""
        super().__init__()
        self.alpha, heads = alpha, [n_heads] * (len(sizes) - 2) + [1]
        self.layers = nn.ModuleList(
            Attention(*pair, dropout, own) if n_heads else Convolution(*pair, dropout)
            for pair, own in zip(pairwise(sizes), heads, strict=True)
        )

    def forward(self, neighborhood: tuple[Any, list[Block]]) -> Tensor:
        x, blocks = neighborhood
        for at, (layer, block) in enumerate(zip(self.layers, blocks, strict=True)):
            x = layer(x.relu() if at else x, block)
        return x  # type: ignore[no-any-return]

    def loss(self, *batch: Any) -> Tensor:
        neighborhood, labels = batch
        loss = functional.cross_entropy(self(neighborhood), labels)
        for layer in self.layers if self.training else ():
            weights = layer.weight.view(-1)  # type: ignore[operator]
            loss = loss + self.alpha / 2 * weights.dot(weights)
        return loss
