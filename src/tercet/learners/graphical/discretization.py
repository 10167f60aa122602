"""A table's columns as discrete variables, and drawn states as a table again."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.errors import ParameterError, listing
from tercet.core.parameters import check_number
from tercet.learners.boosting.binning import find_edges
from tercet.representations.graphical.factors import UNKNOWN, States
from tercet.representations.graphical.variables import DAY, Binning, Kind, Variable
from tercet.tables.schema import Column, Values, level_name

_FEW_VALUES = 12
_LEAST_ROWS_OF_A_KEPT_LEVEL = 5
_QUANTILES = np.linspace(0, 1, 33)


class Discretized(NamedTuple):
    variables: tuple[Variable, ...]
    binning: Binning
    notes: list[str]


class _Coded(NamedTuple):
    variable: Variable
    cuts: Vector
    states: list[int]


@dataclass(frozen=True)
class Discretization:
    max_bins: int | None
    max_states: int
    missing: str = "random"

    def __post_init__(self) -> None:
        if self.max_bins is not None:
            check_number("max_bins", self.max_bins, "[2, 1000]", whole=True)
        check_number("max_states", self.max_states, "[2, inf)", whole=True)
        if self.missing not in ("random", "state"):
            raise ParameterError(f"missing must be 'random' or 'state', got {self.missing!r}.")

    def of(self, values: Values, weights: Vector, booleans: list[str]) -> Discretized:
        coded, pooled = [], []
        for column, cells in zip(values.schema.columns, values.matrix.T, strict=True):
            is_known = np.isfinite(cells)
            has_gaps = not is_known.all()
            known, own = (cells[is_known], weights[is_known]) if has_gaps else (cells, weights)
            keeps_gaps = has_gaps and (self.missing == "state" or not is_known.any())
            if column.kind == "category":
                kind: Kind = "boolean" if column.name in booleans else "category"
                coded.append(self._category(column, kind, known, own, keeps_gaps))
                pooled += [column.name] * (coded[-1].states[0] != UNKNOWN)
            else:
                coded.append(self._number(column, known, own, keeps_gaps, weights.sum()))
        variables, cuts, states = zip(*coded, strict=True)
        notes = []
        if binned := [variable for variable in variables if variable.is_binned]:
            names = listing([variable.name for variable in binned], 8)
            most = max(len(variable.cuts) + 1 for variable in binned)
            notes.append(f"Cut {names} into up to {most} bins of about equal size (max_bins).")
        if pooled:
            notes.append(f"Pooled the rarer values of {listing(pooled)} as 'other' (max_states).")
        return Discretized(variables, Binning.of(cuts, states), notes)

    def _category(
        self, column: Column, kind: Kind, codes: Array, weights: Vector, keeps_gaps: bool
    ) -> _Coded:
        counts = np.bincount(codes.astype(np.int64) + 1, weights, len(column.levels) + 1)[1:]
        kept, other = np.flatnonzero(counts), UNKNOWN
        is_pooled = len(kept) > self.max_states
        if is_pooled:
            commonest = np.sort(np.argsort(-counts, kind="stable")[: self.max_states - 1])
            kept = commonest[counts[commonest] >= _LEAST_ROWS_OF_A_KEPT_LEVEL]
        names = [column.levels[at] for at in kept]
        if is_pooled:
            other = _added(names, "other")
        states = np.full(len(column.levels) + 1, other)
        states[kept + 1] = np.arange(len(kept))
        gap = _added(names, "missing") if keeps_gaps else UNKNOWN
        variable = Variable(column.name, tuple(names), kind, gap=gap)
        return _Coded(variable, cuts_between_codes(len(column.levels)), [*states.tolist(), gap])

    def _number(
        self, column: Column, cells: Array, weights: Vector, keeps_gaps: bool, n_rows: float
    ) -> _Coded:
        kind: Kind = "date" if column.kind == "date" else "number"
        if not len(cells):
            return _Coded(Variable(column.name, ("missing",), gap=0), np.zeros(0), [UNKNOWN, 0])
        if np.all(weights == 1):
            distinct, counts = np.unique(cells.astype(np.float64), return_counts=True)
        else:
            distinct, positions = np.unique(cells.astype(np.float64), return_inverse=True)
            counts = np.bincount(positions, weights)
        starts = np.arange(len(distinct) + 1)
        if len(distinct) > (self.max_bins or _FEW_VALUES):
            edges = np.full(self.max_bins or min(max(round(n_rows**0.25), 3), 16), np.inf)
            n_bins = find_edges(distinct, counts.astype(np.float64), edges) - 1
            starts = np.r_[0, np.searchsorted(distinct, edges[1:n_bins], "right"), len(distinct)]
        quantiles, decimals = _quantiles(distinct, counts, starts), _decimals(distinct, kind)
        names = _bin_names(quantiles[:, 0], quantiles[:, -1], kind, decimals)
        states = list(range(len(names)))
        gap = _added(names, "missing") if keeps_gaps else UNKNOWN
        variable = Variable(column.name, tuple(names), kind, quantiles, decimals, gap)
        return _Coded(variable, variable.cuts, [*states, gap])


def cuts_between_codes(n_levels: int) -> Vector:
    """Give each level a bin, after one for the code of a level that training never saw."""
    return np.arange(n_levels, dtype=np.float64) - np.float64(0.5)


def _added(names: list[str], name: str) -> int:
    while name in names:
        name += "_"
    names.append(name)
    return len(names) - 1


def _quantiles(distinct: Vector, counts: Array, starts: Indices) -> Array:
    below = np.append(0, np.cumsum(counts))
    low, high = below[starts[:-1], None], below[starts[1:], None]
    found = np.searchsorted(below, low + (high - low) * _QUANTILES) - 1
    found[:, -1] = len(distinct)
    return np.asarray(distinct[np.clip(found, starts[:-1, None], starts[1:, None] - 1)])


def _decimals(distinct: Vector, kind: Kind) -> int | None:
    """Count the decimals that write every number; of dates, in days."""
    values = distinct / DAY if kind == "date" else distinct
    if np.abs(values).max() >= 2**53:
        return None
    fitting = (d for d in range(1 if kind == "date" else 7) if np.all(values.round(d) == values))
    return next(fitting, None)


def _bin_names(lows: Vector, highs: Vector, kind: Kind, decimals: int | None) -> list[str]:
    """Name a bin by its least and its most, in as few digits as tell the bins apart."""
    ends = np.unique([lows, highs])
    if kind == "date":
        moments = (ends * 1e6).round().astype("datetime64[us]")
        texts = np.datetime_as_string(moments, "D" if decimals == 0 else "auto").tolist()
    else:
        texts = list(map(level_name, ends.tolist()))
        for digits in range(4, 17 if decimals is None and np.any(lows < highs) else 0):
            if len(set(short := [f"{end:.{digits}g}" for end in ends])) == len(ends):
                texts = short
                break
    text = dict(zip(ends.tolist(), texts, strict=True))
    pairs = zip(lows.tolist(), highs.tolist(), strict=True)
    return [text[low] if low == high else f"{text[low]}..{text[high]}" for low, high in pairs]


def frame_of(variables: tuple[Variable, ...], rows: States, generator: np.random.Generator) -> Any:
    """Return a Polars frame in the training table's types, with numbers drawn within their bins."""
    import polars as pl

    columns = {}
    for variable, states in zip(variables, np.asfortranarray(rows).T, strict=True):
        if variable.quantiles is not None:
            numbers = variable.numbers(states, generator.random(len(states)))
            cells = pl.Series(numbers, nan_to_null=True)
            if variable.kind == "date" and variable.decimals == 0:
                cells = (cells / DAY).round().cast(pl.Int32).cast(pl.Date)
            elif variable.kind == "date":
                cells = (cells.round() * 1e6).cast(pl.Int64).cast(pl.Datetime("us"))
            elif variable.decimals == 0:
                cells = cells.cast(pl.Int64)
        else:
            names = [
                None if at == variable.gap else name for at, name in enumerate(variable.states)
            ]
            cells = pl.Series(names, dtype=pl.String)
            cells = (cells == "true" if variable.kind == "boolean" else cells).gather(states)
        columns[str(variable.name)] = cells
    return pl.DataFrame(columns)
