"""An encoding's steps. Those of one kind whose inputs are ready run as one, on a matrix."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.deploy.export.graph import ExportError, Tensor, joined, last_at_most
from tercet.tables.encoding import DatePart, Encoding, Step

# Beyond this, the square of a number would overflow.
_HUGE = 1e150


def encoded(encoding: Encoding, values: Tensor) -> Tensor:
    """Return the design matrix for a matrix of `Values`."""
    steps = encoding.steps.tolist()
    parameters = np.split(encoding.parameters, encoding.steps[:, 2])
    depths = [0] * encoding.n_inputs
    groups: dict[int, dict[Step, list[tuple[int, int, int]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for index, (kind, source, _) in enumerate(steps):
        second = int(parameters[index][0]) if Step(kind) in _BINARY else source
        depths.append(1 + max(depths[source], depths[second]))
        groups[depths[-1]][Step(kind)].append((index, source, second))
    place = {slot: slot for slot in range(encoding.n_inputs)}  # each slot's column in `values`
    for depth in sorted(groups):
        results = []
        for step, members in groups[depth].items():
            indices, sources, seconds = zip(*members, strict=True)
            own = [parameters[index] for index in indices]
            inputs = values.columns([place[slot] for slot in sources])
            if step in _BINARY:
                others = values.columns([place[slot] for slot in seconds])
                results.append(_BINARY[step](inputs, others, own))
            elif step in _UNARY:
                results.append(_UNARY[step](inputs, own))
            else:
                raise ExportError(f"The encoding step {step.name} has no form in ONNX.")
            for index in indices:
                place[encoding.n_inputs + index] = len(place)
        values = joined([values, *results])
    return values.columns([place[slot] for slot in encoding.outputs.tolist()])


def _first(parameters: list[Vector], count: int) -> list[Vector]:
    """Return each of the first parameters, as a vector over the steps."""
    return list(np.array([own[:count] for own in parameters]).T)


def _end_to_end(tables: list[Vector]) -> tuple[Vector, Indices, Indices]:
    """Return the tables as one, with each one's start and length."""
    lengths = np.array(list(map(len, tables)))
    return np.concatenate(tables), np.cumsum(lengths) - lengths, lengths


def _look_up(x: Tensor, parameters: list[Vector]) -> Tensor:
    table, starts, lengths = _end_to_end(parameters)
    is_level = (x >= 0) & (x < lengths - 2)
    return (is_level.where(x.op("Floor") + 2, x.is_nan().where(0, 1)) + starts).look_up(table)


def _standardize(x: Tensor, parameters: list[Vector]) -> Tensor:
    filling, low, high, center, factor = _first(parameters, 5)
    return (x.is_nan().where(filling, x).at_least(low).at_most(high) - center) * factor


def _match(x: Tensor, parameters: list[Vector]) -> Tensor:
    table, starts, lengths = _end_to_end(
        [own if len(own) else np.array([np.nan]) for own in parameters]
    )
    at = last_at_most(x, table, starts, lengths)
    return x.is_nan().where(x, at.look_up(table).equals(x).where((at - starts).to(float), -1))


def _compress(x: Tensor, parameters: list[Vector]) -> Tensor:
    """onnxruntime's own asinh is only for float32."""
    center, factor = _first(parameters, 2)
    scaled = (x - center) * factor
    size = scaled.op("Abs")
    usual = (size + (size * size + 1).op("Sqrt")).op("Log")
    return scaled.op("Sign") * (size > _HUGE).where(size.op("Log") + math.log(2), usual)


def _calendar(x: Tensor, parameters: list[Vector]) -> Tensor:
    """Count in 400-year cycles from 1 March of year 0, in floats that hold whole numbers."""

    def whole(number: Tensor, divisor: int) -> Tensor:
        return (number / divisor).op("Floor")

    def rest(number: Tensor, divisor: int) -> Tensor:
        return number - divisor * whole(number, divisor)

    seconds = (x.op("Abs") < 1e15).where(x, np.nan)
    days = whole(seconds, 86_400)
    day = rest(days + 719_468, 146_097)
    year = whole(day - whole(day, 1460) + whole(day, 36_524) - whole(day, 146_096), 365)
    day = day - (365 * year + whole(year, 4) - whole(year, 100))
    month = whole(5 * day + 2, 153)
    result = day - whole(153 * month + 2, 5) + 1
    for part, value in (
        (DatePart.MONTH, rest(month + 2, 12) + 1),
        (DatePart.WEEKDAY, rest(days + 3, 7)),
        (DatePart.HOUR, seconds / 3600 - 24 * days),
    ):
        result = x.graph.constant(_first(parameters, 1)[0] == part).where(value, result)
    return result


def _sum(x: Tensor, z: Tensor, parameters: list[Vector]) -> Tensor:
    _, x_factor, z_factor = _first(parameters, 3)
    return x * x_factor + z * z_factor


_UNARY: dict[Step, Callable[[Tensor, list[Vector]], Tensor]] = {
    Step.LOOKUP: _look_up,
    Step.EQUALS: lambda x, parameters: x.equals(_first(parameters, 1)[0]).to(float),
    Step.IS_MISSING: lambda x, _: x.is_nan().to(float),
    Step.STANDARDIZE: _standardize,
    Step.CALENDAR: _calendar,
    Step.MATCH: _match,
    Step.COMPRESS: _compress,
}
_BINARY: dict[Step, Callable[[Tensor, Tensor, list[Vector]], Tensor]] = {
    Step.SUM: _sum,
    Step.PRODUCT: lambda x, z, _: x * z,
    Step.RATIO: lambda x, z, _: z.equals(0).where(np.nan, x / z),
}
