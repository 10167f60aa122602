"""Networks for tables. A row comes as its standardized numbers, then its categories' codes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tercet.core.arrays import Matrix
from tercet.deep.networks.layers import Body, Dropout, masked_mean, perceptron

_CATEGORY_WIDTH = 8
_FARTHEST_LOGIT = 30.0


class TableBody(Body):
    """Each number is also cut into ramps between its quantiles. Gorishniy and others (2022).

    So one layer can draw steps and bumps in a column, as a tree does. NaN is a gap.
    """

    columns: Tensor
    starts: Tensor
    slopes: Tensor
    offsets: Tensor

    def __init__(
        self, knots: Matrix, n_levels: Sequence[int], sizes: Sequence[int], dropout: float
    ) -> None:
        super().__init__()
        self.n_numbers, self.width = len(knots), sizes[-1]
        spans = np.diff(knots, axis=1)
        columns, places = np.nonzero(spans > 1e-4)
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("starts", torch.tensor(knots[columns, places], dtype=torch.float32))
        self.register_buffer(
            "slopes", torch.tensor(1 / spans[columns, places], dtype=torch.float32)
        )
        self.register_buffer("offsets", torch.tensor(np.cumsum([1, *n_levels])[:-1]))
        self.levels = nn.Embedding(1 + sum(n_levels), _CATEGORY_WIDTH, padding_idx=0)
        nn.init.normal_(self.levels.weight[1:], std=0.1)
        n_features = 2 * len(knots) + len(columns) + _CATEGORY_WIDTH * len(n_levels)
        self.scales = nn.Parameter(torch.ones(n_features))
        layers = perceptron(n_features, *sizes, dropout=dropout)
        self.layers = nn.Sequential(*layers, nn.SiLU(), Dropout(dropout))

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.scales.dtype)
        numbers, codes = rows[:, : self.n_numbers], rows[:, self.n_numbers :]
        ramps = ((numbers[:, self.columns] - self.starts) * self.slopes).clamp(0, 1) - 0.5
        levels = self.levels((codes + self.offsets).nan_to_num().long()).flatten(1)
        features = torch.cat([numbers, numbers.isnan(), ramps, 3 * levels], dim=1).nan_to_num()
        return self.layers(features * self.scales)  # type: ignore[no-any-return]


class Choices(nn.Module):
    """Many categorical distributions side by side, with their logits in one row."""

    owners: Tensor
    starts: Tensor

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.width, self.n_columns = sum(sizes), len(sizes)
        self.register_buffer("owners", torch.tensor(np.repeat(np.arange(len(sizes)), sizes)))
        self.register_buffer("starts", torch.tensor(np.cumsum([0, *sizes])[:-1]))

    def log_softmax(self, logits: Tensor) -> Tensor:
        logits = logits.float().clamp(-_FARTHEST_LOGIT, _FARTHEST_LOGIT).T.contiguous()
        totals = logits.new_zeros(self.n_columns, logits.shape[1]).index_add(
            0, self.owners, logits.exp()
        )
        return (logits - totals.log().index_select(0, self.owners)).T

    def surprise(self, logits: Tensor, codes: Tensor) -> Tensor:
        """Return minus the log probability of each code, or 0 for a negative one."""
        return -self.log_softmax(logits).gather(1, self.starts + codes.clamp(min=0)) * (codes >= 0)

    def flags(self, codes: Tensor) -> Tensor:
        flags = torch.zeros(len(codes), self.width, device=codes.device)
        return flags.scatter(1, self.starts + codes.clamp(min=0), (codes >= 0).float())

    def best(self, logits: Tensor) -> Tensor:
        logits, owners = logits.detach().float(), self.owners.expand(logits.shape)
        empty = logits.new_empty(len(logits), self.n_columns)
        highest = empty.scatter_reduce(1, owners, logits, "amax", include_self=False)
        places = torch.arange(self.width, device=logits.device) * (
            logits == highest.gather(1, owners)
        )
        return (
            empty.long().scatter_reduce(1, owners, places, "amax", include_self=False) - self.starts
        )

    @staticmethod
    def perturbed(logits: Tensor) -> Tensor:
        """Add Gumbel noise, after which the best logit is a draw from the softmax."""
        uniform = torch.rand(logits.shape, device=logits.device).clamp_(min=1e-12)
        return logits.float() - uniform.log_().neg_().log_()


class CellPredictor(nn.Module):
    """From features back to a row: a mean for each number, and logits for each category."""

    def __init__(self, width: int, n_numbers: int, n_levels: Sequence[int]) -> None:
        super().__init__()
        self.n_numbers, self.choices = n_numbers, Choices(n_levels)
        self.output = nn.Linear(width, n_numbers + self.choices.width)

    def forward(self, features: Tensor) -> Tensor:
        numbers, logits = self._outputs(features)
        return torch.cat([numbers, self.choices.best(logits)], dim=1)

    def loss(self, features: Tensor, rows: Tensor, counts: Tensor) -> Tensor:
        """Average squared errors and log losses over the known cells where `counts` is true."""
        (numbers, logits), known = self._outputs(features), rows.float().nan_to_num()
        errors = (numbers - known[:, : self.n_numbers]).square()
        surprises = self.choices.surprise(logits, known[:, self.n_numbers :].long())
        return masked_mean(torch.cat([errors, surprises], dim=1), counts & ~rows.isnan())

    def _outputs(self, features: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.output(features).float()
        return outputs[:, : self.n_numbers], outputs[:, self.n_numbers :]


def chosen_cells(rows: Tensor, share: float) -> Tensor:
    return torch.rand(rows.shape, device=rows.device) < share


def swapped(rows: Tensor, share: float) -> Tensor:
    """Replace a share of the cells by others of their column. Bahri and others (2022)."""
    others = rows.gather(0, torch.randint(len(rows), rows.shape, device=rows.device))
    return others.where(chosen_cells(rows, share), rows)
