"""A product of tables over discrete variables: the form of every network and random field."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tercet.core.arrays import Array, Indices, Vector, expect_array, expect_within, kernel_array
from tercet.core.kernel import inlined

# Rows of each variable's state, or UNKNOWN.
States: TypeAlias = NDArray[np.int32]
UNKNOWN = -1
# Approximate methods take this for log 0, so that they can subtract it again.
LOG_OF_NOTHING = -1e9


class Factors(NamedTuple):
    """A `FactorGraph` as kernels take it. `strides` has an entry for each one of `scopes`."""

    sizes: Indices
    state_starts: Indices
    scope_starts: Indices
    scopes: Indices
    strides: Indices
    offsets: Indices
    logs: Vector


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """log p(x) = the sum of each factor's table at x, less a constant.

    A table is in C order over its scope, and factors may share one. Factor v is variable v's own:
    v is the last of its scope, after any parents.
    """

    sizes: Indices  # each variable's number of states
    scope_starts: Indices  # (factors + 1)
    scopes: Indices  # the variables of each factor in turn
    offsets: Indices  # (factors): where its table begins in `logs`
    logs: Vector

    def __post_init__(self) -> None:
        for name in ("sizes", "scopes", "offsets"):
            expect_array(name, getattr(self, name), np.int64, None)
        expect_array("scope_starts", self.scope_starts, np.int64, len(self.offsets) + 1)
        expect_array("logs", self.logs, np.float64, None)
        expect_within("sizes", self.sizes, 1, 2**31)
        expect_within("scopes", self.scopes, 0, len(self.sizes))
        expect_within("scope_starts", self.scope_starts, 0, len(self.scopes) + 1)
        starts, n_variables = self.scope_starts, len(self.sizes)
        if not (
            0 < n_variables < len(starts)
            and (starts[0], starts[-1]) == (0, len(self.scopes))
            and np.all(np.diff(starts) > 0)
            and np.all(self.scopes[starts[1 : n_variables + 1] - 1] == np.arange(n_variables))
            and np.all(np.diff(np.sort(self.owners * n_variables + self.scopes)))
        ):
            raise ValueError("Each variable needs a factor of its own, and a scope distinct ones.")
        with np.errstate(over="ignore"):
            cells = np.multiply.reduceat(self.sizes[self.scopes].astype(np.float64), starts[:-1])
        expect_within("offsets", self.offsets, 0, len(self.logs) - cells + 1)
        if not np.all(self.logs < np.inf):
            raise ValueError("A table holds NaN or infinity.")

    @classmethod
    def of(cls, scopes: Sequence[Sequence[int]], log_tables: Sequence[Array]) -> Self:
        """Build one whose variables are as many as its factors, such as a network's families."""
        return cls(
            np.array([table.shape[-1] for table in log_tables], np.int64),
            starts_of([len(scope) for scope in scopes]),
            np.array([variable for scope in scopes for variable in scope], np.int64),
            starts_of([table.size for table in log_tables])[:-1],
            np.concatenate([table.ravel() for table in log_tables], dtype=np.float64),
        )

    @cached_property
    def owners(self) -> Indices:
        """Return the factor of each entry of `scopes`."""
        return np.arange(len(self.offsets)).repeat(np.diff(self.scope_starts))

    @cached_property
    def arrays(self) -> Factors:
        strides, ends = np.ones_like(self.scopes), self.scope_starts[1:]
        widths = np.diff(self.scope_starts)
        for back in range(2, widths.max() + 1):
            at = ends[widths >= back] - back
            strides[at] = strides[at + 1] * self.sizes[self.scopes[at + 1]]
        parts = self.sizes, starts_of(self.sizes), self.scope_starts, self.scopes, strides
        integers = [kernel_array(part, np.int64) for part in (*parts, self.offsets)]
        return Factors._make([*integers, kernel_array(self.logs)])

    def scope(self, factor: int) -> Indices:
        return self.scopes[self.scope_starts[factor] : self.scope_starts[factor + 1]]

    def table(self, factor: int) -> Array:
        """Return a factor's logs, with an axis for each variable of its scope."""
        shape, start = self.sizes[self.scope(factor)], self.offsets[factor]
        return self.logs[start : start + shape.prod()].reshape(shape)


def starts_of(lengths: Sequence[int] | Indices) -> Indices:
    """Return where each of some consecutive runs starts, and last where they all end."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


@inlined
def scope_of(factors: Factors, factor: int) -> range:
    """Return the positions of a factor's variables in `scopes` and `strides`."""
    at = np.uint64(factor)
    starts = factors.scope_starts
    return range(np.uint64(starts[at]), np.uint64(starts[at + np.uint64(1)]))


@inlined
def cell_of(factors: Factors, factor: int, states: States) -> int:
    """Return the position in `logs` of a factor's value, with unknown variables at state 0."""
    cell: int = factors.offsets[np.uint64(factor)]
    for entry in scope_of(factors, factor):
        cell += max(states[np.uint64(factors.scopes[entry])], 0) * factors.strides[entry]
    return cell


@inlined
def normalize(values: Vector, start: int, count: int, step: int) -> float:
    """Turn some evenly spaced logs into probabilities, or zeros. Return the log of their sum."""
    peak, total = -np.inf, 0.0
    for index in range(count):
        peak = max(peak, values[np.uint64(start + index * step)])
    for index in range(count):
        at = np.uint64(start + index * step)
        value = values[at]
        values[at] = 0.0 if value == -np.inf else 1.0 if value == peak else np.exp(value - peak)
        total += values[at]
    scale = 1 / total if total else 0.0
    for index in range(count):
        values[np.uint64(start + index * step)] *= scale
    return peak if total == 1 else peak + np.log(total)


@inlined
def pick(values: Vector, start: int, count: int, step: int, fraction: float) -> int:
    """Draw from evenly spaced probabilities, given a uniform number. Never draw one that is 0."""
    chosen = 0
    for index in range(count):
        if values[np.uint64(start + index * step)] > 0:
            chosen = index
            fraction -= values[np.uint64(start + index * step)]
            if fraction < 0:
                break
    return chosen


@inlined
def best_of(values: Vector, start: int, count: int, step: int) -> int:
    """Return which of some evenly spaced values is the first largest."""
    best = 0
    for index in range(1, count):
        if values[np.uint64(start + index * step)] > values[np.uint64(start + best * step)]:
            best = index
    return best
