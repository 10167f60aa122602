"""Fitting an encoding to training rows, in the form that a family of learners needs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from tercet.core.arrays import Indices, Mask, Matrix, Vector, kernel_array
from tercet.core.kernel import kernel
from tercet.representations.tree_kernels import MOST_CATEGORIES
from tercet.tables.encoding import DatePart, Encoding, EncodingBuilder, Step
from tercet.tables.schema import Schema, Values

# A category with more levels than this is replaced by its levels' mean targets.
MOST_NATIVE_LEVELS = 32
# A level's mean is shrunk toward the overall mean, as if by this many average rows.
PRIOR_ROWS = 4.0
_MOST_CLASS_MEANS = 8
# Standardized values are clipped here, so that one wild cell cannot decide a prediction.
_MOST_DEVIATIONS = 8.0
# In a normal column, one value in 1,000 is 4.9 times as far from the median as a usual one.
_LONG_TAIL = 10.0


@dataclass(frozen=True)
class Target:
    """What the rows are to predict: numbers, or positions among `n_classes` classes.

    A row's level statistics come only from rows of earlier `turns`. By default they are random.
    """

    y: Vector
    n_classes: int = 0
    weights: Vector | None = None
    turns: Indices | None = None

    def __getitem__(self, rows: Indices | Mask) -> "Target":
        weights = None if self.weights is None else self.weights[rows]
        turns = None if self.turns is None else self.turns[rows]
        return Target(self.y[rows], self.n_classes, weights, turns)

    @property
    def n_outputs(self) -> int:
        """Return the number of raw scores for a row. Two classes share one."""
        return self.n_classes if self.n_classes > 2 else 1

    def signals(self, class_weights: Vector | None = None) -> list[Vector]:
        """Return the numbers whose means describe a level: y, or the commonest classes' flags."""
        if self.n_classes <= 2:
            return [self.y]
        own = np.bincount(self.y.astype(np.int64), self.weights)
        commonest = np.argsort(-(own if class_weights is None else class_weights), kind="stable")[
            :_MOST_CLASS_MEANS
        ]
        return [(self.y == label).astype(np.float64) for label in commonest]


@dataclass(frozen=True)
class Encoded:
    """An encoding, and the training rows' design.

    The design is not quite `encoding(rows)`: in it, no row's own target is in its level's mean.
    """

    encoding: Encoding
    design: Matrix
    is_categorical: Mask


class Planner(ABC):
    """Chooses each column's steps. It knows the training rows only by the summaries it asks for."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.builder = schema, EncodingBuilder(len(schema.columns))

    @abstractmethod
    def level_weights(self, column: int) -> Vector:
        """Return the weight at each place of a category's lookup table."""

    @abstractmethod
    def add_level_statistics(self, column: int, counts: Vector) -> list[int]:
        """Add each level's frequency and its mean targets, and return their slots."""

    @abstractmethod
    def has_gaps(self, column: int) -> bool: ...

    @abstractmethod
    def standardize_outputs(self) -> None: ...

    def plan_for_trees(self) -> Mask:
        """Keep numbers and gaps as they are, and split up dates. Mark the categorical outputs."""
        outputs, categorical = self.builder.outputs, set()
        for index, column in enumerate(self.schema.columns):
            if column.kind != "category":
                outputs += [index, *(self._date_parts(index) if column.kind == "date" else ())]
                continue
            counts = self.level_weights(index)
            is_seen = counts[2:] > 0
            if has_many_levels(counts):
                outputs += self.add_level_statistics(index, counts)
            else:  # code 0 is for new levels: no training row has it, so it follows the majority
                codes = [np.nan, 0, *(is_seen * np.cumsum(is_seen))]
                outputs.append(self.builder.add(Step.LOOKUP, index, codes))
                categorical.add(outputs[-1])
        return np.array([slot in categorical for slot in outputs])

    def plan_standardized(self, bends: Mapping[int, tuple[float, float] | None]) -> Mask:
        """Make finite columns of one scale: filled gaps with a flag, and a flag for each level."""
        builder, flags = self.builder, []
        for index, column in enumerate(self.schema.columns):
            if column.kind == "date":
                builder.outputs += [index, *self._date_parts(index)]
            elif column.kind == "number":
                bend = bends.get(index)
                builder.outputs.append(builder.add(Step.COMPRESS, index, bend) if bend else index)
            elif has_many_levels(counts := self.level_weights(index)):
                builder.outputs += self.add_level_statistics(index, counts)
            else:
                seen = np.flatnonzero(counts[2:]).tolist()
                flags += [builder.add(Step.EQUALS, index, [code]) for code in seen]
            if self.has_gaps(index):
                flags.append(builder.add(Step.IS_MISSING, index))
        self.standardize_outputs()
        builder.outputs += flags
        return np.zeros(len(builder.outputs), np.bool_)

    def _date_parts(self, column: int) -> list[int]:
        return [self.builder.add(Step.CALENDAR, column, [part]) for part in DatePart]


def has_many_levels(counts: Vector) -> bool:
    return int(np.count_nonzero(counts[2:])) > min(MOST_NATIVE_LEVELS, MOST_CATEGORIES - 1)


def places_of(values: Values, column: int, weights: Vector | None) -> tuple[Indices, Vector]:
    """Return each row's place in a category's lookup table, and the weight at each place."""
    places = np.nan_to_num(values.matrix[:, column] + 2).astype(np.int64)
    n_places = len(values.schema.columns[column].levels) + 2
    return places, np.bincount(places, weights, n_places).astype(np.float64)


def log_frequencies(counts: Vector, mean_weight: float) -> tuple[Vector, Vector]:
    """Return a table for new rows, and one for training rows, whose count has the row itself."""
    n_rows = counts / min(1.0, mean_weight)
    return np.log(n_rows + 1), np.log(np.maximum(n_rows, 1))


class Encoder(Planner):
    """Plans for rows in memory, and keeps each slot's training values."""

    def __init__(self, values: Values, target: Target, seed: int) -> None:
        super().__init__(values.schema)
        self.values, self.target, self._seed = values, target, seed
        self.weights = np.ones(len(values)) if target.weights is None else target.weights
        self.held_out: dict[int, Vector] = {}
        self.places = lru_cache(1)(partial(places_of, values, weights=self.weights))

    def level_weights(self, column: int) -> Vector:
        return self.places(column)[1]

    def add_level_statistics(self, column: int, counts: Vector) -> list[int]:
        return self.level_statistics(column, self.places(column)[0], counts)

    def has_gaps(self, column: int) -> bool:
        return bool(np.isnan(self.values.matrix[:, column]).any())

    def level_statistics(self, source: int, places: Indices, counts: Vector) -> list[int]:
        """Add the statistics of the levels in any slot, given each row's place."""
        for_new, for_own = log_frequencies(counts, float(self.weights.mean()))
        slots = [self.builder.add(Step.LOOKUP, source, for_new)]
        self.held_out[slots[0]] = for_own[places]
        turns, order = self._turns
        prior_weight = PRIOR_ROWS * float(self.weights.mean())
        for signal in self.target.signals():
            sums = np.full(len(counts), prior_weight * np.average(signal, weights=self.weights))
            totals, means = np.full(len(counts), prior_weight), np.empty(len(places))
            rows = places, kernel_array(signal), kernel_array(self.weights)
            _running_means(order, turns, *rows, sums, totals, means)
            slots.append(self.builder.add(Step.LOOKUP, source, sums / totals))
            self.held_out[slots[-1]] = means
        return slots

    def standardize_outputs(self) -> None:
        outputs = self.builder.outputs
        for position, (slot, cells) in enumerate(zip(outputs[:], self.design()[1].T, strict=True)):
            _, low, high, center, factor = moments = standardization(cells, self.weights)
            outputs[position] = self.builder.add(Step.STANDARDIZE, slot, moments)
            if slot in self.held_out:
                self.held_out[outputs[position]] = (np.clip(cells, low, high) - center) * factor

    @cached_property
    def _turns(self) -> tuple[Indices, Indices]:
        turns = self.target.turns
        if turns is None:
            turns = np.random.default_rng(self._seed).permutation(len(self.values))
        return kernel_array(turns, np.int64), np.argsort(turns, kind="stable")

    def design(self) -> tuple[Encoding, Matrix]:
        encoding = self.builder.build()
        design = encoding(self.values.matrix, self.values.documents)
        for index, slot in enumerate(self.builder.outputs):
            if slot in self.held_out:
                design[:, index] = self.held_out[slot]
        return encoding, design


def encode_for_trees(values: Values, target: Target, seed: int) -> Encoded:
    encoder = Encoder(values, target, seed)
    is_categorical = encoder.plan_for_trees()
    return Encoded(*encoder.design(), is_categorical)


def encode_standardized(
    values: Values, target: Target, seed: int, compresses_skew: bool = True
) -> Encoded:
    encoder, columns = Encoder(values, target, seed), values.schema.columns
    numbers = [at for at, each in enumerate(columns) if each.kind == "number" and compresses_skew]
    bends = {at: compression(values.matrix[:, at]) for at in numbers}
    is_categorical = encoder.plan_standardized(bends)
    return Encoded(*encoder.design(), is_categorical)


def compression(column: Vector) -> tuple[float, float] | None:
    """Return the parameters of a COMPRESS step, if the column has a long tail."""
    known = column[:: len(column) // 20_000 + 1]
    known = known[np.isfinite(known)]
    if not len(known) or not (deviations := known - (median := float(np.median(known)))).any():
        return None
    usual = float(np.median(np.abs(deviations[deviations != 0])))
    is_long = np.quantile(np.abs(deviations), 0.999) > _LONG_TAIL * usual
    return (median, 1 / usual) if is_long else None


def standardization(column: Vector, weights: Vector) -> tuple[float, float, float, float, float]:
    """Return the parameters of a STANDARDIZE step."""
    return Spread.of(column, weights).standardization


@dataclass(frozen=True)
class Spread:
    """The weight, mean and standard deviation of some numbers. `+` pools two sets of them."""

    weight: float = 0.0
    center: float = 0.0
    deviation: float = 0.0

    @classmethod
    def of(cls, column: Vector, weights: Vector) -> "Spread":
        """Sum up the finite numbers."""
        if not (is_known := np.isfinite(column)).all():
            column, weights = column[is_known], weights[is_known]
        if not (total := float(weights.sum())):
            return cls()
        if column.min() == column.max():
            return cls(total, float(column[0]))
        center = float(np.average(column, weights=weights))
        unit = float(np.abs(column - center).max())  # squares of the raw values could overflow
        squares = np.average(((column - center) / unit) ** 2, weights=weights)
        return cls(total, center, unit * math.sqrt(squares))

    def __add__(self, other: "Spread") -> "Spread":
        if not (self.weight and other.weight):
            return self if self.weight else other
        total, shift = self.weight + other.weight, other.center - self.center
        own, new = math.sqrt(self.weight / total), math.sqrt(other.weight / total)
        deviation = math.hypot(own * self.deviation, new * other.deviation, own * new * shift)
        return Spread(total, self.center + shift * (other.weight / total), deviation)

    @property
    def standardization(self) -> tuple[float, float, float, float, float]:
        if not self.deviation:
            return 0.0, 0.0, 0.0, 0.0, 0.0
        center, reach = self.center, _MOST_DEVIATIONS * self.deviation
        return center, center - reach, center + reach, center, 1 / self.deviation


@kernel
def _running_means(
    order: Indices,
    turns: Indices,
    places: Indices,
    signal: Vector,
    weights: Vector,
    sums: Vector,
    totals: Vector,
    means: Vector,
) -> None:
    """Give each row the mean of its level's earlier rows (Prokhorenkova and others, 2018)."""
    n_added = 0
    for position in range(len(order) + 1):
        is_end = position == len(order)
        while n_added < position and (is_end or turns[order[n_added]] < turns[order[position]]):
            row = order[n_added]
            sums[places[row]] += weights[row] * signal[row]
            totals[places[row]] += weights[row]
            n_added += 1
        if not is_end:
            place = places[order[position]]
            means[order[position]] = sums[place] / totals[place]
