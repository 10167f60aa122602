"""The sets that a black-box optimizer searches. Each member, a candidate, is a vector of genes."""

import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tercet.core.arrays import Array, Mask, Vector
from tercet.core.errors import ParameterError

_LARGEST_WHOLE = 2.0**52


class Reals:
    """Numbers from `low` to `high`, which are one for all genes or one for each, and may be inf.

    `whole` marks genes that take only whole numbers.

    >>> Reals(0, [1, 10], whole=[False, True]).scales.tolist()
    [0.25, 2.75]
    """

    dtype: DTypeLike = np.float64

    def __init__(
        self,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        size: int | None = None,
        *,
        whole: ArrayLike = False,
    ) -> None:
        try:
            bounds = np.asarray(low, np.float64), np.asarray(high, np.float64)
            length = () if size is None else _checked_size(size)
            *both, flags, _ = np.broadcast_arrays(
                *bounds, np.asarray(whole, bool), np.empty(length)
            )
        except (TypeError, ValueError) as error:
            raise ParameterError(f"The bounds and size of a genome do not fit: {error}") from None
        if flags.ndim != 1 or not len(flags):
            raise ParameterError("A genome needs a size, or a list with a bound for each gene.")
        self.size, self.whole = len(flags), flags.copy()
        self.low: Vector = np.where(flags, np.ceil(both[0]), both[0])
        self.high: Vector = np.where(flags, np.floor(both[1]), both[1])
        if not np.all((self.low <= self.high) & (self.low < np.inf) & (self.high > -np.inf)):
            raise ParameterError(f"No value lies between low={low!r} and high={high!r}.")
        if np.any(flags & (np.maximum(-self.low, self.high) > _LARGEST_WHOLE)):
            raise ParameterError("Whole genes need finite bounds, of at most 2**52 in size.")
        # Each whole number owns the half unit on either side of it.
        self.widths: Vector = self.high - self.low + flags
        self.is_bounded: Mask = np.isfinite(self.widths)
        self.scales: Vector = np.where(self.is_bounded & (self.widths > 0), self.widths / 4, 1.0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self.size})"

    def sample(self, count: int, generator: np.random.Generator, near: Array | None) -> Array:
        """Draw bounded genes evenly, and the others from a unit Gaussian about `near`."""
        shape = count, self.size
        around = np.clip(0.0, self.low, self.high) if near is None else near
        low, widths = (np.where(self.is_bounded, part, 0.0) for part in (self.low, self.widths))
        even = low - self.whole / 2 + widths * generator.random(shape)
        return self.nearest(np.where(self.is_bounded, even, around + generator.normal(size=shape)))

    def nearest(self, points: Array) -> Array:
        """Return the candidates that lie nearest to some vectors of numbers."""
        rounded = np.where(self.whole, np.rint(points), points)
        return np.asarray(np.minimum(np.maximum(rounded, self.low), self.high), self.dtype)

    def holds(self, genes: Vector) -> bool:
        return bool(np.isfinite(genes).all() and np.array_equal(self.nearest(genes), genes))


class Integers(Reals):
    """Whole numbers from `low` to `high`, both included."""

    dtype = np.int64

    def __init__(self, low: ArrayLike, high: ArrayLike, size: int | None = None) -> None:
        super().__init__(low, high, size, whole=True)


class Binary(Integers):
    """`size` flags. A candidate is an array of booleans, so it can index another array."""

    dtype = np.bool_  # type: ignore[assignment]

    def __init__(self, size: int) -> None:
        super().__init__(0, 1, size)


class Permutation:
    """The orders of the numbers 0 to `size` - 1."""

    dtype: DTypeLike = np.int64

    def __init__(self, size: int) -> None:
        self.size = _checked_size(size)

    def __repr__(self) -> str:
        return f"Permutation({self.size})"

    def sample(self, count: int, generator: np.random.Generator, near: Array | None) -> Array:
        return generator.permuted(np.tile(np.arange(self.size), (count, 1)), axis=1)

    def holds(self, genes: Vector) -> bool:
        return np.array_equal(np.sort(genes), np.arange(self.size))


Genome: TypeAlias = Reals | Permutation


def genome_and_start(space: Any, start: ArrayLike | None) -> tuple[Genome, Array | None]:
    """Check the arguments of a search. A vector in place of a genome is a start with no bounds."""
    is_genome = isinstance(space, Reals | Permutation)
    if is_genome and start is None:
        return space, None
    try:
        genes = np.array(start if is_genome else space, np.float64)
    except (TypeError, ValueError):
        genes = np.empty(0)
    if not is_genome and (genes.ndim != 1 or not len(genes) or start is not None):
        raise ParameterError(
            "A search needs a genome (Reals, Integers, Binary or Permutation from "
            f"tercet.optimizers), or else only a vector to start from. Got {space!r}."
        )
    genome: Genome = space if is_genome else Reals(size=len(genes))
    if genes.shape != (genome.size,) or not genome.holds(genes):
        raise ParameterError(f"The start is not one of {genome!r}: check its length and bounds.")
    return genome, genes.astype(genome.dtype)


def _checked_size(size: Any) -> int:
    if not (isinstance(size, numbers.Integral) and int(size) >= 1):
        raise ParameterError(f"size must be a whole number, 1 or more, got {size!r}.")
    return int(size)
