"""Fitting an encoding to training rows, in the form that a family of learners needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tercet.core.arrays import Indices, Mask, Matrix, Vector, kernel_array
from tercet.core.kernel import kernel
from tercet.representations.tree_kernels import MOST_CATEGORIES
from tercet.tables.encoding import DatePart, Encoding, EncodingBuilder, Step
from tercet.tables.schema import Values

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

    def signals(self) -> list[Vector]:
        """Return the numbers whose means describe a level: y, or the commonest classes' flags."""
        if self.n_classes <= 2:
            return [self.y]
        counts = np.bincount(self.y.astype(np.int64), self.weights)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CLASS_MEANS]
        return [(self.y == label).astype(np.float64) for label in commonest]


@dataclass(frozen=True)
class Encoded:
    """An encoding, and the training rows' design.

    The design is not quite `encoding(rows)`: in it, no row's own target is in its level's mean.
    """

    encoding: Encoding
    design: Matrix
    is_categorical: Mask


class Encoder:
    """Adds the steps for one column at a time, and keeps each slot's training values."""

    def __init__(self, values: Values, target: Target, seed: int) -> None:
        self.builder = EncodingBuilder(len(values.schema.columns))
        self.values, self.target, self._seed = values, target, seed
        self.weights = np.ones(len(values)) if target.weights is None else target.weights
        self.held_out: dict[int, Vector] = {}

    def places(self, column: int) -> tuple[Indices, Vector]:
        """Return each row's place in a lookup table, and the weight at each place."""
        places = np.nan_to_num(self.values.matrix[:, column] + 2).astype(np.int64)
        n_places = len(self.values.schema.columns[column].levels) + 2
        return places, np.bincount(places, self.weights, n_places).astype(np.float64)

    def level_statistics(self, column: int, places: Indices, counts: Vector) -> list[int]:
        """Add each level's frequency and its mean targets, and return their slots."""
        unit = min(1.0, float(self.weights.mean()))
        # A training row's count takes in the row itself, so a new row's must too.
        slots = [self.builder.add(Step.LOOKUP, column, np.log(counts / unit + 1))]
        self.held_out[slots[0]] = np.log(np.maximum(counts / unit, 1))[places]
        turns, order = self._turns
        prior_weight = PRIOR_ROWS * float(self.weights.mean())
        for signal in self.target.signals():
            sums = np.full(len(counts), prior_weight * np.average(signal, weights=self.weights))
            totals, means = np.full(len(counts), prior_weight), np.empty(len(places))
            rows = places, kernel_array(signal), kernel_array(self.weights)
            _running_means(order, turns, *rows, sums, totals, means)
            slots.append(self.builder.add(Step.LOOKUP, column, sums / totals))
            self.held_out[slots[-1]] = means
        return slots

    @cached_property
    def _turns(self) -> tuple[Indices, Indices]:
        turns = self.target.turns
        if turns is None:
            turns = np.random.default_rng(self._seed).permutation(len(self.values))
        return kernel_array(turns, np.int64), np.argsort(turns, kind="stable")

    def date_parts(self, column: int) -> list[int]:
        return [self.builder.add(Step.CALENDAR, column, [part]) for part in DatePart]

    def design(self) -> tuple[Encoding, Matrix]:
        encoding = self.builder.build()
        design = encoding(self.values.matrix, self.values.documents)
        for index, slot in enumerate(self.builder.outputs):
            if slot in self.held_out:
                design[:, index] = self.held_out[slot]
        return encoding, design


def encode_for_trees(values: Values, target: Target, seed: int) -> Encoded:
    """Keep numbers and gaps as they are, give few levels small codes, and split up dates."""
    encoder, categorical = Encoder(values, target, seed), set()
    outputs = encoder.builder.outputs
    for index, column in enumerate(values.schema.columns):
        if column.kind != "category":
            outputs += [index, *(encoder.date_parts(index) if column.kind == "date" else ())]
            continue
        places, counts = encoder.places(index)
        is_seen = counts[2:] > 0
        if is_seen.sum() > min(MOST_NATIVE_LEVELS, MOST_CATEGORIES - 1):
            outputs += encoder.level_statistics(index, places, counts)
        else:  # code 0 is for new levels: no training row has it, so it follows the majority
            codes = [np.nan, 0, *(is_seen * np.cumsum(is_seen))]
            outputs.append(encoder.builder.add(Step.LOOKUP, index, codes))
            categorical.add(outputs[-1])
    return Encoded(*encoder.design(), np.array([slot in categorical for slot in outputs]))


def encode_standardized(
    values: Values, target: Target, seed: int, compresses_skew: bool = True
) -> Encoded:
    """Make finite columns of one scale: filled gaps with a flag, and a flag for each level."""
    encoder, flags = Encoder(values, target, seed), []
    builder = encoder.builder
    for index, column in enumerate(values.schema.columns):
        if column.kind == "date":
            builder.outputs += [index, *encoder.date_parts(index)]
        elif column.kind == "number":
            bend = compression(values.matrix[:, index]) if compresses_skew else None
            builder.outputs.append(builder.add(Step.COMPRESS, index, bend) if bend else index)
        else:
            places, counts = encoder.places(index)
            if len(seen := np.flatnonzero(counts[2:])) > MOST_NATIVE_LEVELS:
                builder.outputs += encoder.level_statistics(index, places, counts)
            else:
                flags += [builder.add(Step.EQUALS, index, [code]) for code in seen.tolist()]
        if np.isnan(values.matrix[:, index]).any():
            flags.append(builder.add(Step.IS_MISSING, index))
    numbers, builder.outputs = list(builder.outputs), list(builder.outputs)
    for position, column_values in enumerate(encoder.design()[1].T):
        _, low, high, center, factor = moments = standardization(column_values, encoder.weights)
        builder.outputs[position] = builder.add(Step.STANDARDIZE, numbers[position], moments)
        if numbers[position] in encoder.held_out:
            standardized = (np.clip(column_values, low, high) - center) * factor
            encoder.held_out[builder.outputs[position]] = standardized
    builder.outputs += flags
    return Encoded(*encoder.design(), np.zeros(len(builder.outputs), np.bool_))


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
    is_known = np.isfinite(column)
    column, weights = column[is_known], weights[is_known]
    if not len(column) or column.min() == column.max():
        return 0.0, 0.0, 0.0, 0.0, 0.0
    center = float(np.average(column, weights=weights))
    unit = float(np.abs(column - center).max())  # squares of the raw values could overflow
    spread = unit * float(np.sqrt(np.average(((column - center) / unit) ** 2, weights=weights)))
    reach = _MOST_DEVIATIONS * spread
    return center, center - reach, center + reach, center, 1 / spread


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
