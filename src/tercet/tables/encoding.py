"""A fitted encoding: a list of steps from a closed set, and the one evaluator that runs it."""

import hashlib
import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import (
    Array,
    Indices,
    Matrix,
    Vector,
    expect_array,
    expect_within,
    kernel_array,
)
from tercet.core.kernel import inlined, kernel
from tercet.core.pool import map_shards
from tercet.representations.base import expect_width
from tercet.tables.text import NO_DOCUMENTS, Documents


class Step(IntEnum):
    """What a step makes of its input x, given its parameters p. The numbers are in model files."""

    LOOKUP = 0  # p[0] if x is missing, p[2 + x] for a level's code, and else p[1]
    EQUALS = 1  # 1 if x == p[0], else 0
    IS_MISSING = 2
    STANDARDIZE = 3  # p[0] if x is missing; clip to [p[1], p[2]]; then (x - p[3]) * p[4]
    CALENDAR = 4  # part p[0] of a date
    MATCH = 5  # the position of x in the sorted p, or -1; missing stays missing
    COMPRESS = 6  # asinh((x - p[0]) * p[1]): linear near p[0], and logarithmic far from it
    TERMS = 7  # p[0] + the sum of p[2 + t], or else p[1], over a text's n terms t, / sqrt(n)
    # These read a second input z, from slot p[0].
    SUM = 8  # p[1] * x + p[2] * z
    PRODUCT = 9
    RATIO = 10  # x / z, or missing if z is 0
    # This reads one input again.
    EMBEDDING = 11  # p[0] + the product of p[1:] and a text's embedding


class DatePart(IntEnum):
    MONTH = 0  # 1 to 12
    DAY_OF_MONTH = 1  # 1 to 31
    WEEKDAY = 2  # Monday is 0
    HOUR = 3  # with its fraction


_LEAST_PARAMETERS = np.array([2, 1, 0, 5, 1, 0, 2, 2, 3, 1, 1, 1])


@dataclass(frozen=True, eq=False)
class Encoding:
    """Turns a row of `Values` into a row of a design matrix.

    The row's values fill the first `n_inputs` slots. Each step reads earlier slots and fills the
    next, and `outputs` names the slots that make up the design.
    """

    n_inputs: int
    steps: Indices  # (steps, 3): the Step, the slot that it reads, and where its parameters end
    parameters: Vector
    outputs: Indices

    def __post_init__(self) -> None:
        expect_array("steps", self.steps, np.int64, None, 3)
        expect_array("parameters", self.parameters, np.float64, None)
        expect_array("outputs", self.outputs, np.int64, None)
        expect_within("n_inputs", np.array(self.n_inputs, np.int64), 0, 2**31)
        kinds, sources, ends = self.steps.T
        expect_within("steps", kinds, 0, len(Step))
        expect_within("steps", sources, 0, self.n_inputs + np.arange(len(kinds)))
        least_ends = np.append(0, ends[:-1]) + _LEAST_PARAMETERS[kinds]
        expect_within("steps", ends, least_ends, len(self.parameters) + 1)
        expect_within("outputs", self.outputs, 0, self.n_inputs + len(kinds))
        steps, places = self._second_inputs()
        expect_within("parameters", self.parameters[places], 0, self.n_inputs + steps)

    def __call__(self, values: Matrix, documents: Documents = NO_DOCUMENTS) -> Matrix:
        expect_width(values, self.n_inputs)
        design = np.empty((len(values), len(self.outputs)))
        n_slots = self.n_inputs + len(self.steps)

        def encode_shard(shard: slice) -> None:
            rows = kernel_array(values[shard])
            _evaluate(rows, *documents, *self._program, np.empty(n_slots), design[shard])

        if len(values) == 1:
            encode_shard(slice(None))
        else:
            map_shards(encode_shard, len(values), 4 * n_slots + 1)
        return design

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoding) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @cached_property
    def _digest(self) -> tuple[object, ...]:
        """Stand for the content, so that members which encode alike can share the work."""
        parts = self.steps, self.parameters, self.outputs
        return self.n_inputs, *(hashlib.sha256(part.tobytes()).digest() for part in parts)

    def then(self, later: Self) -> Self:
        """Return the encoding that runs this one, and then `later` on its outputs."""
        first_free = self.n_inputs + len(self.steps)
        moved = np.append(self.outputs, first_free + np.arange(len(later.steps)))
        steps, parameters = later.steps.copy(), later.parameters.copy()
        steps[:, 1], steps[:, 2] = moved[steps[:, 1]], steps[:, 2] + len(self.parameters)
        places = later._second_inputs()[1]
        parameters[places] = moved[parameters[places].astype(np.int64)]
        joined = np.concatenate([self.steps, steps]), np.append(self.parameters, parameters)
        return type(self)(self.n_inputs, *joined, moved[later.outputs])

    @property
    def origins(self) -> Indices:
        """Return the input column that each output comes from."""
        origin = list(range(self.n_inputs))
        for source in self.steps[:, 1]:
            origin.append(origin[source])
        return np.array(origin, np.int64)[self.outputs]

    def by_input(self, credits: Array) -> Array:
        """Hand each output's credit (the first axis) back to the inputs that it was made from."""
        slots = np.zeros((self.n_inputs + len(self.steps), *credits.shape[1:]))
        np.add.at(slots, self.outputs, credits)
        steps, places = self._second_inputs()
        second = dict(zip(steps.tolist(), self.parameters[places].astype(np.int64), strict=True))
        for step, source in reversed(list(enumerate(self.steps[:, 1].tolist()))):
            for slot in (source, second.get(step, source)):
                slots[slot] += slots[self.n_inputs + step] / 2
        return slots[: self.n_inputs]

    def _second_inputs(self) -> tuple[Indices, Indices]:
        """Return the steps that have a second input, and where its slot is among the parameters."""
        steps = np.flatnonzero((self.steps[:, 0] >= Step.SUM) & (self.steps[:, 0] <= Step.RATIO))
        return steps, np.append(0, self.steps[:, 2])[steps]

    @cached_property
    def _program(self) -> tuple[Indices, Vector, Indices]:
        steps, outputs = kernel_array(self.steps, np.int64), kernel_array(self.outputs, np.int64)
        return steps, kernel_array(self.parameters), outputs


class EncodingBuilder:
    """Collects steps, and the slots to output."""

    def __init__(self, n_inputs: int) -> None:
        self._n_inputs = n_inputs
        self._steps: list[tuple[int, int, int]] = []
        self._parameters: list[Vector] = [np.empty(0)]
        self.outputs: list[int] = []

    def add(self, step: Step, source: int, parameters: ArrayLike = ()) -> int:
        """Append a step, and return the slot that it fills."""
        self._parameters.append(np.asarray(parameters, np.float64))
        start = self._steps[-1][2] if self._steps else 0
        self._steps.append((step, source, start + len(self._parameters[-1])))
        return self._n_inputs + len(self._steps) - 1

    def build(self) -> Encoding:
        steps = np.array(self._steps, np.int64).reshape(-1, 3)
        outputs = np.array(self.outputs, np.int64)
        return Encoding(self._n_inputs, steps, np.concatenate(self._parameters), outputs)


@inlined
def _date_part(seconds: float, part: float) -> float:
    if not abs(seconds) < 1e15:
        return math.nan
    days = math.floor(seconds / 86_400)
    if part == DatePart.HOUR.value:
        return seconds / 3600 - 24 * days
    if part == DatePart.WEEKDAY.value:
        return (days + 3) % 7
    # Count in 400-year cycles from 1 March of year 0, so that a leap day ends its year.
    day = (days + 719_468) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    return (
        (month + 2) % 12 + 1 if part == DatePart.MONTH.value else day - (153 * month + 2) // 5 + 1
    )


@inlined
def _position(value: float, parameters: Vector, start: int, end: int) -> float:
    at, length = start, end - start
    while length > 1:
        at += length // 2 * (parameters[np.uint64(at + length // 2)] <= value)
        length -= length // 2
    return float(at - start) if length and parameters[at] == value else -1.0


@inlined
def _term_score(
    document: float, starts: Indices, terms: Array, parameters: Vector, start: int, end: int
) -> float:
    if not 0 <= document < len(starts) - 1:
        return math.nan
    first, stop, total = starts[int(document)], starts[int(document) + 1], 0.0
    for at in range(first, stop):
        place = start + 2 + terms[at]
        total += parameters[np.uint64(place if place < end else start + 1)]
    return float(parameters[start] + total / math.sqrt(max(stop - first, 1)))


@inlined
def _vector_score(
    document: float, vectors: Array, parameters: Vector, start: int, end: int
) -> float:
    if not 0 <= document < len(vectors):
        return math.nan
    row, total = np.uint64(document), parameters[start]
    for at in range(min(vectors.shape[1], end - start - 1)):
        total += parameters[np.uint64(start + 1 + at)] * vectors[row, np.uint64(at)]
    return float(total)


@kernel
def _evaluate(
    rows: Matrix,
    document_starts: Indices,
    terms: Array,
    vectors: Array,
    steps: Indices,
    parameters: Vector,
    outputs: Indices,
    slots: Vector,
    design: Matrix,
) -> None:
    n_inputs = rows.shape[1]
    for row in range(len(rows)):
        for column in range(n_inputs):
            slots[column] = rows[row, column]
        start = 0
        for index in range(len(steps)):
            step, value, end = steps[index, 0], slots[np.uint64(steps[index, 1])], steps[index, 2]
            if step == Step.LOOKUP.value:
                is_level = 0 <= value < end - start - 2
                value = parameters[start + (int(value) + 2 if is_level else int(value == value))]
            elif step == Step.EQUALS.value:
                value = 1.0 if value == parameters[start] else 0.0
            elif step == Step.IS_MISSING.value:
                value = 1.0 if np.isnan(value) else 0.0
            elif step == Step.STANDARDIZE.value:
                value = parameters[start] if np.isnan(value) else value
                value = min(max(value, parameters[start + 1]), parameters[start + 2])
                value = (value - parameters[start + 3]) * parameters[start + 4]
            elif step == Step.CALENDAR.value:
                value = _date_part(value, parameters[start])
            elif step == Step.MATCH.value:
                value = value if np.isnan(value) else _position(value, parameters, start, end)
            elif step == Step.COMPRESS.value:
                value = math.asinh((value - parameters[start]) * parameters[start + 1])
            elif step == Step.TERMS.value:
                value = _term_score(value, document_starts, terms, parameters, start, end)
            elif step == Step.EMBEDDING.value:
                value = _vector_score(value, vectors, parameters, start, end)
            else:
                second = slots[np.uint64(parameters[start])]
                if step == Step.SUM.value:
                    value = parameters[start + 1] * value + parameters[start + 2] * second
                elif step == Step.PRODUCT.value:
                    value *= second
                else:
                    value = value / second if second else math.nan
            slots[n_inputs + index], start = value, end
        for column in range(len(outputs)):
            design[row, column] = slots[np.uint64(outputs[column])]
