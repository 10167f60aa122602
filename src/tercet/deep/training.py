"""The one training loop. A model is a module with a method `loss`, which takes a batch."""

import logging
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tercet.core.deadline import clock, seconds_left
from tercet.core.errors import DataError
from tercet.deep.batches import Dataset
from tercet.deep.checkpoints import Checkpoints, Progress
from tercet.deep.devices import seeded
from tercet.optimizers.first_order import FirstOrder
from tercet.optimizers.schedules import ANNEALED, schedule_of

logger = logging.getLogger(__name__)

_LONGEST_GRADIENT = 1.0
_PLATEAU_EPOCHS = 10
_REPORT_SECONDS = 5.0


class Trainable(nn.Module):
    def loss(self, *batch: Any) -> Tensor:
        """Return the mean loss of a batch, given one argument for each part of the dataset."""
        raise NotImplementedError


@dataclass(frozen=True)
class Plan:
    name: str
    optimizer: FirstOrder
    n_epochs: int
    batch_size: int
    patience: float
    seed: int
    device: torch.device
    precision: torch.dtype
    checkpoint: Path | None = None
    is_verbose: bool = False
    longest_gradient: float | None = _LONGEST_GRADIENT


def train(module: Trainable, examples: Dataset, held_out: Dataset | None, plan: Plan) -> Progress:
    """Fit the module in place. With held-out examples it ends on the weights of its best epoch."""
    return _Trainer(module, examples, held_out, plan).run()


class _Trainer:
    def __init__(
        self, module: Trainable, examples: Dataset, held_out: Dataset | None, plan: Plan
    ) -> None:
        self.module, self.examples, self.held_out, self.plan = module, examples, held_out, plan
        module.to(plan.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        self.optimizer = _torch_optimizer(self.parameters, plan.optimizer)
        self.scaler = torch.GradScaler(plan.device.type, enabled=plan.precision == torch.float16)
        self.epoch_steps = -(-len(examples) // plan.batch_size)
        self.n_steps = plan.n_epochs * self.epoch_steps
        self.progress, self.checkpoints = Progress(), None
        if plan.checkpoint is not None:
            course = plan.name, plan.n_epochs, plan.batch_size, plan.seed, examples.digest()
            course += (held_out and held_out.digest(), plan.optimizer.rule)  # type: ignore[assignment]
            identity = repr((course, plan.optimizer.learning_rate))
            self.checkpoints = Checkpoints(plan.checkpoint, identity, module, self.optimizer)
            self.progress = self.checkpoints.resume()
        self.started = self.reported = clock.now()

    def run(self) -> Progress:
        progress = self.progress
        while progress.stop is None:
            if progress.n_steps >= self.n_steps:
                progress.stop = "epochs"
            elif progress.n_idle >= self.plan.patience and self.held_out:
                progress.stop = "validation"
            elif not self._run_epoch():
                break
        if self.checkpoints:
            self.checkpoints.write(progress)
        progress.stop = progress.stop or "deadline"
        if progress.best_weights and progress.n_idle:
            self.module.load_state_dict(progress.best_weights)
        if not all(each.isfinite().all() for each in self.parameters):
            raise self._divergence()
        self.module.eval()
        return progress

    def _run_epoch(self) -> bool:
        """Run the rest of an epoch, and say whether time is left."""
        plan, progress = self.plan, self.progress
        epoch, first = divmod(progress.n_steps, self.epoch_steps)
        batches = self.examples.batches(plan.batch_size, np.random.default_rng([plan.seed, epoch]))
        self.module.train()
        for rows in batches[first:]:
            if seconds_left() <= 0 and (progress.n_steps or self.checkpoints):
                if not self.checkpoints and progress.n_steps % self.epoch_steps:
                    self._end_epoch(progress.n_steps % self.epoch_steps)
                return False
            progress.epoch_loss += self._step(self.examples.take(rows, plan.device))
            progress.n_steps += 1
            if not progress.n_steps % self.epoch_steps:
                self._end_epoch(self.epoch_steps)
            elif clock.now() > self.reported + _REPORT_SECONDS:
                self._report(f"step {progress.n_steps:,} of {self.n_steps:,}")
            if self.checkpoints:
                self.checkpoints.write_if_due(progress)
        return True

    def _step(self, batch: list[Any]) -> float:
        rate = self._rate()
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        with self._autocast():
            loss = self.module.loss(*batch)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        if self.plan.longest_gradient:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.plan.longest_gradient, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if not math.isfinite(value := loss.item()):
            raise self._divergence()
        return value

    def _rate(self) -> float:
        optimizer, n_epochs = self.plan.optimizer, self.plan.n_epochs
        done = self.progress.n_steps / self.n_steps
        # Under a deadline, a schedule that falls to 0 hurries, unless the run is to be resumed.
        if optimizer.schedule in ANNEALED and not self.checkpoints:
            spent = clock.now() - self.started
            done = min(max(done, spent / (spent + max(seconds_left(), 1e-9))), 1.0)
        factor = schedule_of(optimizer.schedule)(np.array([done * n_epochs]), n_epochs)
        return optimizer.learning_rate * self.progress.cut * float(np.ravel(factor)[0])

    def _end_epoch(self, n_steps: int) -> None:
        progress = self.progress
        progress.losses.append(progress.epoch_loss / n_steps)
        progress.epoch_loss, watched = 0.0, progress.losses
        news = f"loss {watched[-1]:.4g}"
        if self.held_out:
            watched = progress.validation_losses
            watched.append(self._validation_loss(self.held_out))
            news += f", validation loss {watched[-1]:.4g}"
        is_best = watched[-1] < min(watched[:-1], default=math.inf)
        progress.n_idle = 0 if is_best else progress.n_idle + 1
        if is_best and self.held_out:
            progress.best_weights = {
                name: tensor.clone() for name, tensor in self.module.state_dict().items()
            }
        is_plateau = progress.n_idle and not progress.n_idle % _PLATEAU_EPOCHS
        if is_plateau and self.plan.optimizer.schedule == "adaptive":
            progress.cut /= 2
        self._report(f"epoch {len(watched)} of {self.plan.n_epochs}, {news}")

    def _validation_loss(self, held_out: Dataset) -> float:
        self.module.eval()
        total, device = 0.0, self.plan.device
        # Some losses draw noise. The same noise each time makes the epochs comparable.
        with torch.no_grad(), self._autocast(), seeded(self.plan.seed, device):
            for rows in held_out.batches(4 * self.plan.batch_size):
                total += len(rows) * self.module.loss(*held_out.take(rows, device)).item()
        return total / len(held_out)

    def _autocast(self) -> torch.autocast:
        is_mixed = self.plan.precision != torch.float32
        return torch.autocast(
            self.plan.device.type, self.plan.precision if is_mixed else None, is_mixed
        )

    def _report(self, news: str) -> None:
        self.reported = clock.now()
        logger.info("%s: %s", self.plan.name, news)
        if self.plan.is_verbose:
            print(f"{self.plan.name}: {news}", file=sys.stderr, flush=True)

    def _divergence(self) -> DataError:
        return DataError(
            f"{self.plan.name} diverged: its loss is no longer finite. Lower the learning rate."
        )


def _torch_optimizer(parameters: list[nn.Parameter], settings: FirstOrder) -> torch.optim.Optimizer:
    """Weight decay is for the matrices, and spares biases and scales."""
    rule, rate = settings.rule, settings.learning_rate
    groups = [
        {
            "params": [each for each in parameters if each.ndim > 1],
            "weight_decay": rule.weight_decay,
        },
        {"params": [each for each in parameters if each.ndim <= 1], "weight_decay": 0.0},
    ]
    if rule.is_adam:
        betas = rule.momentum, rule.beta_2
        return torch.optim.AdamW(groups, rate, betas, rule.epsilon, fused=True)
    for group in groups:
        group["shrinkage"], group["weight_decay"] = group["weight_decay"], 0.0
    looks_ahead = rule.looks_ahead and rule.momentum > 0
    optimizer = torch.optim.SGD(groups, rate, rule.momentum, nesterov=looks_ahead)
    optimizer.register_step_pre_hook(_shrink)
    return optimizer


@torch.no_grad()
def _shrink(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Decay apart from the gradient, as `GradientDescent` does and PyTorch's SGD does not."""
    for group in optimizer.param_groups:
        for parameter in group["params"] if group["shrinkage"] else ():
            parameter.mul_(1 - group["lr"] * group["shrinkage"])
