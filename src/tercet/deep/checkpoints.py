"""How far a fit has come, and the file from which it can go on."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tercet.core.arrays import Array
from tercet.core.deadline import clock
from tercet.core.errors import ParameterError
from tercet.core.model_file import load, save
from tercet.deep.devices import random_states, set_random_states
from tercet.deep.weights import as_array

_SECONDS_BETWEEN = 30.0


@dataclass
class Progress:
    n_steps: int = 0
    epoch_loss: float = 0.0  # summed over the steps of the epoch under way
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    n_idle: int = 0  # epochs since the best one
    cut: float = 1.0  # what plateaus have left of the learning rate
    stop: str | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    identity: str
    progress: dict[str, Any]
    weights: dict[str, Array]
    optimizer: dict[int, dict[str, Array]]
    device: str
    random_states: list[Array]


class Checkpoints:
    """Writes the whole state of one fit, so that a resumed fit ends as an unbroken one would."""

    def __init__(
        self, path: Path, identity: str, module: nn.Module, optimizer: torch.optim.Optimizer
    ) -> None:
        self._path, self._module, self._optimizer = path, module, optimizer
        shapes = [(name, tuple(each.shape)) for name, each in module.state_dict().items()]
        self._identity = hashlib.sha256(repr((identity, shapes)).encode()).hexdigest()
        self._device, self._written = next(module.parameters()).device, clock.now()

    def resume(self) -> Progress:
        if not self._path.exists():
            self.write(Progress())  # a path that cannot be written shows now, and not after hours
            return Progress()
        found = load(self._path)
        if not isinstance(found, Checkpoint) or found.identity != self._identity:
            raise ParameterError(
                f"{self._path} is not a checkpoint of this fit: the examples or the settings "
                "differ. Delete it, or name another file."
            )
        self._module.load_state_dict(_tensors(found.weights))
        state = {at: _tensors(arrays) for at, arrays in found.optimizer.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
        usable = found.random_states[: None if found.device == self._device.type else 1]
        set_random_states([torch.tensor(each) for each in usable], self._device)
        progress = Progress(**found.progress)
        progress.best_weights = _tensors(found.progress["best_weights"])
        return progress

    def write_if_due(self, progress: Progress) -> None:
        if clock.now() > self._written + _SECONDS_BETWEEN:
            self.write(progress)

    def write(self, progress: Progress) -> None:
        checkpoint = Checkpoint(
            self._identity,
            vars(progress) | {"best_weights": _arrays(progress.best_weights)},
            _arrays(self._module.state_dict()),
            {at: _arrays(state) for at, state in self._optimizer.state_dict()["state"].items()},
            self._device.type,
            [as_array(state) for state in random_states(self._device)],
        )
        save(checkpoint, self._path)
        self._written = clock.now()


def _arrays(tensors: dict[str, Tensor]) -> dict[str, Array]:
    return {name: as_array(tensor) for name, tensor in tensors.items()}


def _tensors(arrays: dict[str, Array]) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
