"""A linear layer on a body's features, and its loss from `tercet.objectives`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.deep.networks.layers import Body
from tercet.deep.training import Trainable
from tercet.objectives import LogLoss, Objective, SquaredError
from tercet.objectives.penalties import split_penalties


class Head(Trainable):
    """Scores are `offset + unit * outputs`, so that the network itself works at the scale of 1."""

    center: Tensor
    gain: Tensor

    def __init__(self, width: int, n_outputs: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("gain", torch.ones(()))
        self.linear = nn.Linear(width, n_outputs)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)
        # These matter only in training.
        self.objective, self.offset, self.unit = Objective(LogLoss()), np.zeros(n_outputs), 1.0

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.linear((features - self.center) * self.gain)  # type: ignore[no-any-return]

    def loss(self, *batch: Tensor) -> Tensor:
        """The targets come less the offset and in the unit, as the outputs do."""
        features, targets, weights = batch
        outputs, loss = self(features), self.objective.loss
        if type(loss) is SquaredError:
            losses = (outputs[:, 0] - targets).square() / 2
        elif type(loss) is LogLoss:
            logits = outputs + outputs.new_tensor(self.offset)
            logits = functional.pad(logits, (int(logits.shape[1] == 1), 0))
            losses = functional.cross_entropy(logits, targets.long(), reduction="none")
        else:
            losses = self._by_numpy(outputs, targets)
        return torch.mean(losses * weights)

    def _by_numpy(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return a tensor that has the value and the gradient of a loss written in NumPy."""
        scores = self.offset + self.unit * outputs.detach().cpu().double().numpy()
        scores = scores[:, 0] if scores.shape[1] == 1 else scores
        y, loss = targets.cpu().double().numpy(), self.objective.loss
        y = y if hasattr(loss, "link") else self.offset[0] + self.unit * y
        slopes = outputs.new_tensor(loss.gradient(y, scores)).view(outputs.shape)
        values = outputs.new_tensor(loss.value(y, scores) / self.unit)
        return values + (slopes * (outputs - outputs.detach())).sum(dim=1)


class Predictor(Trainable):
    def __init__(self, body: Body, n_outputs: int) -> None:
        super().__init__()
        self.body, self.head = body, Head(body.width, n_outputs)
        self.augment: Callable[[Any], Any] | None = None
        self.keeps_statistics = False

    def train(self, mode: bool = True) -> "Predictor":
        super().train(mode)
        # A few small batches would spoil the statistics that a pretrained body came with.
        for module in self.modules() if self.keeps_statistics else ():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, batch: Any) -> Tensor:
        return self.head(self.body(batch))  # type: ignore[no-any-return]

    def loss(self, *batch: Any) -> Tensor:
        inputs, targets, weights = batch
        inputs = self.augment(inputs) if self.augment and self.training else inputs
        loss = self.head.loss(self.body(inputs), targets, weights)
        l1, l2, _ = split_penalties(self.head.objective)
        for each in self.parameters() if self.training and (l1 or l2) else ():
            if each.ndim > 1:
                loss = loss + l1 * each.abs().sum() + l2 / 2 * each.square().sum()
        return loss
