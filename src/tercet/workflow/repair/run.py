"""Deciding which cells of a table change, and to what."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.pool import parallel_map
from tercet.tables.schema import Values
from tercet.workflow.repair.experts import LEAST_KNOWN_ROWS, Expert, LevelExpert, NumberExpert
from tercet.workflow.repair.fillers import FILLERS, Filler
from tercet.workflow.repair.spelling import respellings

logger = logging.getLogger(__name__)

METHODS = ("auto", "trees", *FILLERS)
REASONS = ("", "gap", "unlikely", "misspelt", "doubtful")
UNCHANGED, GAP, UNLIKELY, MISSPELT, DOUBTFUL = range(len(REASONS))
_MOST_TRIAL_CELLS = 1000
_ODD = 16  # times the rate of errors: not enough to change a cell, but enough to shield another


class Trial(NamedTuple):
    """How well a method gave back known cells of a column that were hidden from it."""

    method: str
    error_removed: float  # of that of the median, or of the commonest level


@dataclass(frozen=True, eq=False)
class Repair:
    matrix: Matrix
    reasons: Array  # a position in REASONS for each cell
    trials: dict[str, Trial]


def repair(values: Values, fillable: Mask, method: str, error_rate: float, seed: int) -> Repair:
    """Fill the gaps of the `fillable` columns, and with an `error_rate`, replace unlikely cells."""
    values = replace(values, matrix=np.array(values.matrix, np.float64))
    matrix, columns = values.matrix, values.schema.columns
    reasons = np.where(np.isnan(matrix) & fillable, GAP, UNCHANGED).astype(np.uint8)
    for at, column in enumerate(columns):
        for slip, meant in (
            respellings(column.levels, matrix[:, at]).items()
            if error_rate and column.levels
            else ()
        ):
            rows = matrix[:, at] == slip
            matrix[rows, at], reasons[rows, at] = meant, MISSPELT
    is_learnable = np.count_nonzero(~np.isnan(matrix), axis=0) >= LEAST_KNOWN_ROWS
    wanted = np.flatnonzero(
        is_learnable & ((reasons == GAP).any(axis=0) | bool(error_rate))
    ).tolist()
    logger.info("Learning each column from the others")
    halves = np.random.default_rng(seed).permutation(len(values)) % 2
    found = parallel_map(lambda at: _expert(values, at, halves, seed), wanted)
    experts = dict(zip(wanted, found, strict=True))
    if error_rate:
        _mark_unlikely(values, experts, error_rate, reasons)
    is_open = (reasons == GAP) | (reasons == UNLIKELY)
    blanked = replace(values, matrix=np.where(is_open, np.nan, matrix))
    trials = _fill(blanked, is_open, experts, method, seed, matrix) if is_open.any() else {}
    return Repair(matrix, reasons, trials)


def _expert(values: Values, at: int, halves: Indices, seed: int) -> Expert:
    cells = values.matrix[:, at]
    has_levels = values.schema.columns[at].kind == "category"
    has_levels = has_levels or len(np.unique(cells[~np.isnan(cells)])) <= 2
    return (LevelExpert if has_levels else NumberExpert)(values, at, halves, seed)


def _mark_unlikely(values: Values, experts: dict[int, Expert], rate: float, reasons: Array) -> None:
    """One wrong cell makes its neighbours look wrong too, so each odd cell is mended on trial.

    A suspect is wrong if no other's mending clears it, or if only its own clears the whole row.
    """
    guesses, rates = _opinions(values, np.arange(len(values)), experts)
    rates[reasons != UNCHANGED] = np.inf
    is_suspect = rates < rate
    rows, columns = np.nonzero((rates < _ODD * rate) & is_suspect.any(axis=1, keepdims=True))
    trials, own = values[rows], (np.arange(len(rows)), columns)
    trials.matrix[own] = guesses[rows, columns]
    is_cleared = _opinions(trials, rows, experts)[1] >= rate
    is_cleared[own] = False
    is_excused, n_solutions = np.zeros_like(is_suspect), np.zeros(len(values), np.int64)
    np.logical_or.at(is_excused, rows, is_cleared)
    is_cleared[own] = True
    solves = (is_cleared | ~is_suspect[rows]).all(axis=1)
    np.add.at(n_solutions, rows, solves)
    is_excused[rows, columns] &= ~(solves & (n_solutions[rows] == 1))
    is_wrong = is_suspect & ~is_excused
    reasons[is_wrong] = UNLIKELY
    # Cells that only contradict each other stay, since nothing says which is right.
    reasons[is_suspect & ~is_wrong.any(axis=1, keepdims=True)] = DOUBTFUL


def _opinions(values: Values, rows: Indices, experts: dict[int, Expert]) -> Matrix:
    """Return the guesses and the rates, (2, rows, columns)."""
    found = np.full((2, *values.matrix.shape), np.inf)
    for at, expert in experts.items():
        found[:, :, at] = expert.opinion(values, rows)
    return found


def _fill(
    values: Values, is_open: Mask, experts: dict[int, Expert], method: str, seed: int, out: Matrix
) -> dict[str, Trial]:
    """Each column is filled by the method that best gives back its known cells."""
    logger.info("Filling")
    name = "mixture" if method == "auto" else method
    order, trials = np.random.default_rng(seed).permutation(len(values)), {}
    tried, others = np.split(order, [min(_MOST_TRIAL_CELLS, len(values) // 5)])
    filler: Filler | None = FILLERS[name](values[others], seed) if name in FILLERS else None
    for at in np.flatnonzero(is_open.any(axis=0)).tolist():
        expert, cells = experts[at], values.matrix[:, at]
        known = tried[~np.isnan(cells[tried])]
        rows = np.append(known, np.flatnonzero(is_open[:, at]))
        offers = {"trees": expert.opinion(values[rows], rows).guesses}
        if filler:
            hidden = values.matrix[rows]
            hidden[:, at] = np.nan
            if np.isfinite(guesses := filler(hidden)[:, at]).all():
                offers = (offers if method == "auto" else {}) | {name: guesses}
        has_levels = isinstance(expert, LevelExpert)
        distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        usual = np.full(len(rows), distinct[counts.argmax()] if has_levels else np.nanmedian(cells))
        offers |= {"usual value": usual} if method == "auto" else {}
        errors = {k: _error(cells[known], own, distinct, has_levels) for k, own in offers.items()}
        best, before = (
            min(errors, key=errors.__getitem__),
            _error(cells[known], usual, distinct, has_levels),
        )
        out[rows[len(known) :], at] = offers[best][len(known) :]
        trials[values.schema.names[at]] = Trial(best, 1 - errors[best] / before if before else 0.0)
    return trials


def _error(truth: Vector, guesses: Vector, distinct: Vector, has_levels: bool) -> float:
    """Sum the distances from the first guesses, or among levels count those nearer to another."""
    errors = np.abs(truth - guesses[: len(truth)])
    return float(np.sum(errors >= np.diff(distinct).min(initial=1) / 2 if has_levels else errors))
