"""A module's tensors as plain arrays, which a model file can hold."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Self, TypeVar

import torch
from torch import nn

from tercet.core.arrays import Array, kernel_array
from tercet.core.errors import ModelFileError

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """`positions` finds each tensor among `arrays` by its name. Tied tensors share a position."""

    positions: dict[str, int]
    arrays: tuple[Array, ...]

    def __post_init__(self) -> None:
        if set(self.positions.values()) != set(range(len(self.arrays))):
            raise ValueError("The names of the weights do not fit their arrays.")

    @classmethod
    def of(cls, module: nn.Module) -> Self:
        named = _tensors(module)
        distinct = {id(tensor): tensor for tensor in named.values()}
        position = {key: at for at, key in enumerate(distinct)}
        arrays = tuple(as_array(tensor) for tensor in distinct.values())
        return cls({name: position[id(tensor)] for name, tensor in named.items()}, arrays)

    def restore(self, build: Callable[[], Module]) -> Module:
        """Build a module around these arrays, which it shares. Nothing else takes memory."""
        try:
            with torch.device("meta"):
                module = build()
            tensors = [torch.from_numpy(kernel_array(array, array.dtype)) for array in self.arrays]
            for name, empty in _tensors(module).items():
                at, (path, _, leaf) = self.positions[name], name.rpartition(".")
                if (tensors[at].shape, tensors[at].dtype) != (empty.shape, empty.dtype):
                    raise ValueError(f"{name} has the wrong shape")
                if isinstance(empty, nn.Parameter) and not isinstance(tensors[at], nn.Parameter):
                    tensors[at] = nn.Parameter(tensors[at], empty.requires_grad)
                setattr(module.get_submodule(path), leaf, tensors[at])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ModelFileError(
                f"The model's weights do not fit its network ({error}). Train it again."
            ) from error
        return module.eval()


def as_array(tensor: torch.Tensor) -> Array:
    """Return a C-order copy."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


def _tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    parameters = module.named_parameters(remove_duplicate=False)
    return dict(chain(parameters, module.named_buffers(remove_duplicate=False)))
