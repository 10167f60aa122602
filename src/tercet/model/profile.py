"""What the training rows were like, without holding any of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tercet.core.arrays import Indices, Mask, Matrix, Vector, expect_array
from tercet.tables.notes import tally
from tercet.tables.schema import UNSEEN, Column, Values

N_BINS = 20
# No summary is of fewer rows than this, so that none gives a row's own value away.
LEAST_ROWS = 5
_TYPICAL_ROWS = 16
_MOST_ROWS = 50_000
_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Profile:
    """Summaries of each column, one to a row of each array.

    The `edges` of a number, or of a text's count of known terms, lie between its values. A
    category's are its commonest levels, and its last bin has all others. A date has one edge, long
    before the training dates, as later ones are to be expected. Unused edges are infinite.
    """

    n_rows: int
    gap_shares: Vector
    new_shares: Vector  # of later rows, that can be expected to bring a new category
    edges: Matrix
    counts: Indices  # in each bin, of a sample of the rows
    magnitudes: Matrix  # as `magnitudes_of` gives them
    typical: Matrix  # made-up rows: each column's quantiles, shuffled apart from the others'

    def __post_init__(self) -> None:
        expect_array("gap_shares", self.gap_shares, np.float64, None)
        width = len(self.gap_shares)
        expect_array("new_shares", self.new_shares, np.float64, width)
        expect_array("edges", self.edges, np.float64, width, N_BINS - 1)
        expect_array("counts", self.counts, np.int64, width, N_BINS)
        expect_array("magnitudes", self.magnitudes, np.float64, width, 4)
        expect_array("typical", self.typical, np.float64, None, width)

    @classmethod
    def of(cls, values: Values) -> Self:
        generator, sample, width = np.random.default_rng(0), values, values.matrix.shape[1]
        if len(values) > _MOST_ROWS:
            sample = values[np.sort(generator.choice(len(values), _MOST_ROWS, replace=False))]
        edges, counts = np.full((width, N_BINS - 1), np.inf), np.zeros((width, N_BINS), np.int64)
        new_shares, magnitudes = np.zeros(width), np.zeros((width, 4))
        typical = np.full((_TYPICAL_ROWS, width), np.nan)
        for at, column in enumerate(values.schema.columns):
            cells = measured(sample, at)
            if column.kind == "text" and sample is values:
                cells = cells - _n_vouched_terms(values, at)
            ordered = np.sort(cells)
            known = ordered[: np.searchsorted(ordered, np.nan)]
            own = _edges(column, known[np.isfinite(known)])
            edges[at, : len(own)] = own
            counts[at] = bin_counts(column, known, edges[at])
            if column.kind == "number":
                magnitudes[at] = magnitudes_of(known)
            if column.kind == "category":  # Good and Turing: as many as have been seen just once
                codes = values.matrix[:, at]
                new_shares[at] = np.sum(np.bincount(codes[codes >= 0].astype(np.int64)) == 1)
            if column.kind != "text":
                typical[:, at] = generator.permutation(_quantiles(column, ordered))
        gap_shares = np.asarray(np.isnan(values.matrix).mean(axis=0))
        new_shares /= len(values)
        return cls(len(values), gap_shares, new_shares, edges, counts, magnitudes, typical)

    @cached_property
    def has_gaps(self) -> Mask:
        return self.gap_shares > 0

    def novelties(self, values: Values) -> list[str]:
        """Count the new categories, and the gaps in columns that had none."""
        notes: list[str] = []
        for at, column in enumerate(values.schema.columns):
            cells = values.matrix[:, at]
            if column.kind == "category" and (count := np.count_nonzero(cells == UNSEEN)):
                form = "{name!r} has a category not seen in training in {count}."
                notes.append(tally(int(count), "row", form, name=column.name))
            if not self.has_gaps[at] and (count := np.count_nonzero(np.isnan(cells))):
                form = "{name!r} is empty in {count}, and never was in training."
                notes.append(tally(int(count), "row", form, name=column.name))
        return notes


def measured(values: Values, at: int) -> Vector:
    """Return a column's cells, with the number of its known terms in place of each text."""
    cells = values.matrix[:, at]
    if values.schema.columns[at].kind != "text":
        return cells
    n_terms = np.append(np.diff(values.documents.starts), np.nan)
    return np.asarray(n_terms[np.nan_to_num(cells, nan=-1).astype(np.int64)])


def bin_counts(column: Column, known: Vector, edges: Vector) -> Indices:
    """Count sorted values, none of them a gap, into a column's bins."""
    ends = np.searchsorted(known, edges, "right")
    if column.kind != "category":
        return np.diff(ends, prepend=0, append=len(known))
    common = ends - np.searchsorted(known, edges)
    return np.append(common, len(known) - common.sum())


def magnitudes_of(
    numbers: Vector, least_rows: int = LEAST_ROWS
) -> tuple[float, float, float, float]:
    """Return the count, the mean and deviation of log |x|, and the negative share, of all but 0."""
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    if len(numbers) < least_rows:
        return 0.0, 0.0, 0.0, 0.0
    logs = np.log(np.abs(numbers))
    return len(logs), float(logs.mean()), float(logs.std()), float(np.mean(numbers < 0))


def _n_vouched_terms(values: Values, at: int) -> Indices | int:
    """Count the terms of each text that are known only thanks to it, as a new text's never are."""
    cells, starts, terms = values.matrix[:, at], values.documents.starts, values.documents.terms
    if np.isnan(cells).all():
        return 0
    first, last = int(np.nanmin(cells)), int(np.nanmax(cells))
    own = terms[starts[first] : starts[last + 1]]
    n_texts = np.bincount(own)
    if np.any(n_texts == 1):  # a vocabulary of these texts would have only terms that two share
        return 0
    totals = np.append(0, np.cumsum((n_texts == 2)[own]))
    counts = np.diff(totals[starts[first : last + 2] - starts[first]])
    return np.asarray(counts[np.nan_to_num(cells - first).astype(np.int64)])


def _edges(column: Column, known: Vector) -> Vector:
    if len(known) < 2 * LEAST_ROWS:
        return np.zeros(0)
    if column.kind == "category":
        counts = np.bincount(known[known >= 0].astype(np.int64))
        commonest = np.argsort(-counts, kind="stable")[: N_BINS - 1]
        return commonest[counts[commonest] >= LEAST_ROWS].astype(np.float64)
    if column.kind == "date":
        early, late = np.quantile(known, [0.05, 0.95]) // _DAY
        return np.array([(early - max(late - early, 365)) * _DAY])
    n_bins = min(N_BINS, len(known) // LEAST_ROWS)
    ranks = np.arange(1, n_bins) * len(known) // n_bins
    starts, stops = (np.searchsorted(known, known[ranks], side) for side in ("left", "right"))
    cuts = np.unique(np.where(ranks - starts <= stops - ranks, starts, stops))
    cuts = cuts[(cuts >= LEAST_ROWS) & (cuts <= len(known) - LEAST_ROWS)]
    return np.asarray(known[cuts - 1] / 2 + known[cuts] / 2)


def _quantiles(column: Column, ordered: Vector) -> Vector:
    """Return evenly spaced quantiles. A rare number gives way to the mean of those around it."""
    ranks = ((np.arange(_TYPICAL_ROWS) + 0.5) * len(ordered) / _TYPICAL_ROWS).astype(np.int64)
    picked, known = ordered[ranks], ordered[: np.searchsorted(ordered, np.nan)]
    if column.kind == "category":
        return picked
    if len(known) < LEAST_ROWS:
        return picked * np.nan
    starts = np.clip(ranks - LEAST_ROWS // 2, 0, len(known) - LEAST_ROWS)
    means = known[starts[:, None] + np.arange(LEAST_ROWS)].mean(axis=1)
    n_alike = np.searchsorted(known, picked, "right") - np.searchsorted(known, picked)
    return np.where((n_alike >= LEAST_ROWS) | np.isnan(picked), picked, means)
