"""Examples in memory, and their mini-batches."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from tercet.core.arrays import Array, Indices

# Sequences are sorted by length within pools of this many batches, so that little is padding.
_POOL_BATCHES = 64


class Part(Protocol):
    """One side of the examples. Indexing gives an array, or anything that has `to(device)`."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Indices, /) -> Any: ...


class Padded(NamedTuple):
    """Sequences (batch, length, ...) filled up with zeros, and where they are real."""

    values: Tensor
    is_real: Tensor

    def to(self, device: torch.device) -> "Padded":
        return Padded(self.values.to(device), self.is_real.to(device))


class Ragged:
    """Sequences of different lengths, end to end."""

    def __init__(self, sequences: Sequence[Any], dtype: type = np.int64) -> None:
        self.lengths = np.array([len(each) for each in sequences], np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths
        self.items: Array = np.concatenate(sequences, dtype=dtype, casting="unsafe")

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Indices) -> Padded:
        steps = np.arange(max(1, self.lengths[rows].max()))
        is_real = steps < self.lengths[rows, None]
        values = np.zeros(is_real.shape + self.items.shape[1:], self.items.dtype)
        values[is_real] = self.items[(self._starts[rows, None] + steps)[is_real]]
        return Padded(torch.from_numpy(values), torch.from_numpy(is_real))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Some `rows` of parts that stand side by side, such as inputs, targets and weights."""

    parts: tuple[Part, ...]
    rows: Indices

    @classmethod
    def of(cls, *parts: Part) -> Self:
        return cls(parts, np.arange(len(parts[0])))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: Indices) -> Self:
        return replace(self, rows=self.rows[positions])

    def batches(self, size: int, generator: np.random.Generator | None = None) -> list[Indices]:
        """Cut the rows into batches of even size: at random, or else by length if they have one."""
        n_batches = -(-len(self) // size)
        rows = generator.permutation(self.rows) if generator and n_batches > 1 else self.rows
        if lengths := [part.lengths[rows] for part in self.parts if isinstance(part, Ragged)]:
            pools = np.arange(len(rows)) // (_POOL_BATCHES * size if generator else len(rows))
            rows = rows[np.lexsort([*lengths, pools])]
        batches = np.array_split(rows, n_batches)
        return [batches[at] for at in generator.permutation(n_batches)] if generator else batches

    def take(self, rows: Indices, device: torch.device) -> list[Any]:
        found = (part[rows] for part in self.parts)
        return [(torch.from_numpy(x) if isinstance(x, np.ndarray) else x).to(device) for x in found]

    def digest(self) -> str:
        """Stand for the content, so that a checkpoint is never resumed on other examples."""
        digest = hashlib.sha256()
        for rows in self.batches(1024):
            for taken in self.take(rows, torch.device("cpu")):
                for tensor in taken if isinstance(taken, tuple) else [taken]:
                    digest.update(tensor.numpy().tobytes() if isinstance(tensor, Tensor) else b"")
        return digest.hexdigest()


def answers(
    answer: Callable[..., Any],
    part: Part,
    batch_size: int,
    device: torch.device,
    chosen: Indices | None = None,
) -> Array:
    """Apply a function to batches, and return its rows (of a tensor, or objects) in order."""
    dataset, found = Dataset.of(part) if chosen is None else Dataset((part,), chosen), None
    places = np.zeros(len(part), np.int64)
    places[dataset.rows] = np.arange(len(dataset))
    with torch.no_grad():
        for rows in dataset.batches(batch_size):
            own = answer(*dataset.take(rows, device))
            own = own.cpu().numpy() if torch.is_tensor(own) else np.fromiter(own, object)
            if found is None:
                found = np.empty((len(dataset), *own.shape[1:]), own.dtype)
            found[places[rows]] = own
    assert found is not None
    return found
