"""Fitting an encoding to rows in shards, from sums."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.sharded import Sharded
from tercet.tables.encoding import Encoding, Step
from tercet.tables.features import (
    PRIOR_ROWS,
    Planner,
    Spread,
    Target,
    has_many_levels,
    log_frequencies,
    places_of,
)
from tercet.tables.schema import Schema, Values
from tercet.tables.splits import drawn_fractions

# A row's level means come from the rows of earlier turns, in every shard. The first turns are
# short, so that few rows have little to go on. These are the shares of the rows before each.
N_TURNS = 16
TURN_STARTS = (np.arange(1, N_TURNS) / N_TURNS) ** 2


class Labelled(Protocol):
    """A shard's rows. Its target's `turns`, if it has any, are below `N_TURNS`."""

    @property
    def values(self) -> Values: ...
    @property
    def target(self) -> Target: ...
    @property
    def first_row(self) -> int: ...


Shard = TypeVar("Shard", bound=Labelled)


def turns_of(first_row: int, n_rows: int, seed: int) -> Indices:
    return np.searchsorted(TURN_STARTS, drawn_fractions(first_row + np.arange(n_rows), seed))


@dataclass(frozen=True, eq=False)
class EncodedShards:
    """`tables` gives, for a LOOKUP step, the parameters for the training rows of each turn."""

    encoding: Encoding
    is_categorical: Mask
    tables: dict[int, Matrix]
    seed: int

    def design(self, shard: Labelled) -> Matrix:
        """Encode training rows, so that no row's own target is in its level's mean."""
        matrix, encoding = shard.values.matrix, self.encoding
        if not self.tables:
            return encoding(matrix)
        design, turns = np.empty((len(matrix), len(encoding.outputs))), _turns(shard, self.seed)
        parameters = encoding.parameters.copy()
        for turn in np.unique(turns):
            for step, table in self.tables.items():
                end = encoding.steps[step, 2]
                parameters[end - table.shape[1] : end] = table[turn % len(table)]
            rows = np.flatnonzero(turns == turn)
            design[rows] = replace(encoding, parameters=parameters)(matrix[rows])
        return design


def encode_shards(
    shards: Sharded[Shard], schema: Schema, seed: int, standardizes: bool = False
) -> EncodedShards:
    """Encode as `encode_for_trees` does, or else as `encode_standardized` with no compression."""
    planner = _SummedPlanner(shards, schema, seed)
    is_categorical = planner.plan_standardized({}) if standardizes else planner.plan_for_trees()
    return replace(planner.so_far(), is_categorical=is_categorical)


class _Counts(NamedTuple):
    n_rows: int
    classes: Vector  # each one's weight; numbers are one class
    n_gaps: Indices
    levels: tuple[Vector | None, ...]


class _SummedPlanner(Planner):
    def __init__(self, shards: Sharded[Shard], schema: Schema, seed: int) -> None:
        super().__init__(schema)
        self._shards, self._seed, self._tables = shards, seed, dict[int, Matrix]()
        self._counts = counts = shards.sum(_counts)
        many = [
            at for at, own in enumerate(counts.levels) if own is not None and has_many_levels(own)
        ]
        sums = shards.sum(_level_sums, many, counts.classes, seed) if many else ()
        self._sums = dict(zip(many, sums, strict=True))

    def level_weights(self, column: int) -> Vector:
        return np.asarray(self._counts.levels[column])

    def has_gaps(self, column: int) -> bool:
        return bool(self._counts.n_gaps[column])

    def add_level_statistics(self, column: int, counts: Vector) -> list[int]:
        mean_weight = float(self._counts.classes.sum()) / self._counts.n_rows
        for_new, for_own = log_frequencies(counts, mean_weight)
        slots = [self._add_lookup(column, for_new, for_own[None])]
        # Before each turn, and last of all after the final one.
        weights, *signals = np.pad(self._sums.pop(column).cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        prior = PRIOR_ROWS * mean_weight
        for sums in signals:
            means = (sums + prior * sums[-1].sum() / weights[-1].sum()) / (weights + prior)
            slots.append(self._add_lookup(column, means[-1], means[:-1]))
        return slots

    def standardize_outputs(self) -> None:
        outputs = self.builder.outputs
        for at, spread in enumerate(self._shards.sum(_spreads, self.so_far()) if outputs else ()):
            outputs[at] = self.builder.add(Step.STANDARDIZE, outputs[at], spread.standardization)

    def so_far(self) -> EncodedShards:
        return EncodedShards(self.builder.build(), np.zeros(0, np.bool_), self._tables, self._seed)

    def _add_lookup(self, column: int, for_new: Vector, by_turn: Matrix) -> int:
        slot = self.builder.add(Step.LOOKUP, column, for_new)
        self._tables[slot - len(self.schema.columns)] = by_turn
        return slot


def _turns(shard: Labelled, seed: int) -> Indices:
    turns = shard.target.turns
    return turns_of(shard.first_row, len(shard.values), seed) if turns is None else turns


def _weights(target: Target) -> Vector:
    return np.ones(len(target.y)) if target.weights is None else target.weights


def _counts(shard: Labelled) -> _Counts:
    values, target, weights = shard.values, shard.target, _weights(shard.target)
    classes = target.y.astype(np.int64) if target.n_classes else np.zeros(len(values), np.int64)
    levels = tuple(
        places_of(values, at, weights)[1] if column.kind == "category" else None
        for at, column in enumerate(values.schema.columns)
    )
    class_weights = np.bincount(classes, weights, target.n_classes or 1).astype(np.float64)
    return _Counts(len(values), class_weights, np.isnan(values.matrix).sum(axis=0), levels)


def _level_sums(
    shard: Labelled, columns: list[int], class_weights: Vector, seed: int
) -> tuple[Array, ...]:
    """Return for each column the weights and then each weighted signal, by turn and by place."""
    weights, turns, found = _weights(shard.target), _turns(shard, seed), []
    terms = [weights, *(weights * signal for signal in shard.target.signals(class_weights))]
    for column in columns:
        places, counts = places_of(shard.values, column, None)
        cells = turns * len(counts) + places
        sums = [np.bincount(cells, term, N_TURNS * len(counts)) for term in terms]
        found.append(np.reshape(sums, (len(terms), N_TURNS, len(counts))))
    return tuple(found)


def _spreads(shard: Labelled, encoded: EncodedShards) -> tuple[Spread, ...]:
    weights = _weights(shard.target)
    return tuple(Spread.of(cells.copy(), weights) for cells in encoded.design(shard).T)
