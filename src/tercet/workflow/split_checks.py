"""Rows that a random split may flatter: those in groups, and those in order of time."""

from dataclasses import replace

import numpy as np

from tercet.core.arrays import Indices, Mask, Matrix, Vector
from tercet.core.pool import parallel_map
from tercet.model.results import figure
from tercet.workflow.examples import Examples
from tercet.workflow.findings import Finding, option
from tercet.workflow.probe import Probe, Prober
from tercet.workflow.row_checks import is_named_like_identifier, name_parts
from tercet.workflow.row_roles import ROW_ORDER

_LEAST_ROWS = 100
_LEAST_GROUPS = 15
_MOST_COMPARED = 200
_ENTITIES = {"patient", "subject", "customer", "client", "user", "person", "participant", "speaker"}
_ENTITIES |= {"account", "member", "household", "student", "device", "session", "individual"}


def grouped_rows(examples: Examples, prober: Prober, findings: list[Finding]) -> None:
    """Ask about the column that most looks as if it names whom several rows are about."""
    if len(examples) < _LEAST_ROWS:
        return
    matrix, columns = examples.values.matrix, examples.values.schema.columns
    sample = matrix[examples.sample(20_000)]
    chances = np.array([_chance_of_agreeing(cells) for cells in sample.T])
    suspects = []
    for at, column in enumerate(columns):
        is_code = column.kind == "category" or np.all(~(np.abs(sample[:, at] % 1) > 0))
        if column.kind in ("category", "number") and is_code and chances[at] < 1.5 / _LEAST_GROUPS:
            is_named = name_evidence(column.name)
            n_shared = _n_shared_columns(matrix, at, chances)
            if n_shared >= 0 and (is_named or n_shared >= 2):
                suspects.append((is_named, n_shared, -chances[at], at))
    if not suspects:
        return
    name, cells = columns[at := max(suspects)[-1]].name, matrix[:, at]
    groups = np.unique(cells, return_inverse=True, equal_nan=False)[1]
    rows = examples.sample(prober.most_rows, groups)
    is_apart = np.random.default_rng(0).random(groups.max() + 1)[groups[rows]] < 0.3
    if probes := _mixed_and_apart(examples[rows], is_apart, prober):
        seen, unseen = probes
        if max(suspects)[0] or unseen.gain < seen.gain - 0.03:
            message = (
                f"Rows look grouped by {name!r}: {groups.max() + 1:,} values in {len(groups):,} "
                f"rows. Will future rows be from new groups? A quick model's "
                f"{prober.goal.metric.title} is {figure(seen.score)} on seen groups and "
                f"{figure(unseen.score)} on unseen ones. If they will, pass "
                f"{option('--group', name)}."
            )
            scores = {"seen": seen.score, "unseen": unseen.score}
            findings.append(Finding("groups", "question", message, (name,), scores))


def name_evidence(name: str) -> int:
    """Rank a name: patient_id above patient, above code_id, above patient_age or any other."""
    parts, is_identifier = name_parts(name), is_named_like_identifier(name)
    is_entity = bool(_ENTITIES & set(parts)) and (
        is_identifier or len(parts) == 1 or "name" in parts
    )
    return 2 * is_entity + is_identifier


def _chance_of_agreeing(cells: Vector) -> float:
    """Return the chance that two rows with a value have the same one."""
    counts = np.unique(cells[~np.isnan(cells)], return_counts=True)[1]
    return float(np.sum((counts / counts.sum()) ** 2)) if len(counts) else 1.0


def _n_shared_columns(matrix: Matrix, at: int, chances: Vector) -> int:
    """Count the varied columns that are fixed within this one's values; -1 if few repeat."""
    order = np.random.default_rng(0).permutation(len(matrix))  # neighbours in a file are alike
    order = order[np.argsort(matrix[order, at], kind="stable")]
    pairs = np.flatnonzero(np.diff(matrix[order, at]) == 0)
    if len(pairs) < max(20, 0.05 * len(matrix)):
        return -1
    pairs = pairs[:: len(pairs) // 2000 + 1]
    matrix, chances = matrix[:, :_MOST_COMPARED], chances[:_MOST_COMPARED]
    agreeing = np.mean(matrix[order[pairs]] == matrix[order[pairs + 1]], axis=0)
    return int(np.sum((agreeing > 0.97) & (chances < 0.7) & (np.arange(len(chances)) != at)))


def ordered_rows(examples: Examples, prober: Prober, findings: list[Finding]) -> None:
    """Ask about time, if the rows are sorted by a date, or the target drifts along one or them."""
    if len(examples) < _LEAST_ROWS:
        return
    dates = {
        column.name: cells
        for column, cells in zip(
            examples.values.schema.columns, examples.values.matrix.T, strict=True
        )
        if column.kind == "date"
        and np.isnan(cells).mean() < 0.05
        and _chance_of_agreeing(cells) < 0.2
    }
    disorder = {
        name: min(np.mean(np.diff(c) < 0), np.mean(np.diff(c) > 0)) for name, c in dates.items()
    }
    name = min(disorder, key=lambda name: disorder[name], default=ROW_ORDER)
    is_sorted = disorder.get(name, 1) < 0.001
    times = np.nan_to_num(dates[name], nan=-np.inf) if dates else examples.numbers
    if not (is_sorted or _drifts(examples.target.signals()[0][np.argsort(times, kind="stable")])):
        return
    rows = examples.sample(prober.most_rows)
    is_late = times[rows] > np.quantile(times[rows], 0.7, method="lower")
    if probes := _mixed_and_apart(examples[rows], is_late, prober):
        mixed, later = probes
        if is_sorted or later.gain < mixed.gain - 0.02:
            order = f"by {name!r}" if dates else "as they stand in the file"
            message = (
                f"Rows look ordered in time, {order}. Is the model for later rows? A quick model's "
                f"{prober.goal.metric.title} on the latest rows is {figure(mixed.score)} with a "
                f"random split, and {figure(later.score)} when it learns only from earlier ones. "
                f"If it is, pass {option('--time-column', name)}."
            )
            scores = {"random": mixed.score, "later": later.score}
            findings.append(
                Finding("time order", "question", message, (name,) * bool(dates), scores)
            )


def _drifts(signal: Vector) -> bool:
    """Say if the target's level wanders, in a table that is not simply sorted by it."""
    steps = np.diff(signal)
    if min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) <= 5:
        return False
    stretches = np.array_split(signal, 20)
    between = sum(len(part) * (part.mean() - signal.mean()) ** 2 for part in stretches)
    return bool(between > 70 * signal.var())  # chi-squared on 19 degrees: 1 in 10 million


def _mixed_and_apart(examples: Examples, is_apart: Mask, prober: Prober) -> list[Probe]:
    """Score some of the rows that are apart, by a model that saw the others and one that did not.

    Both learn from as many rows, and are scored on the same ones.
    """
    apart, rest = np.flatnonzero(is_apart), np.flatnonzero(~is_apart)
    if min(len(apart), len(rest)) < 20:
        return []
    splitter = replace(examples.splitter[apart], are_classes=False, times=None)
    kin, held = (apart[rows] for rows in splitter.hold_out(0.5))
    spare: Indices = np.random.default_rng(0).permutation(rest)[len(kin) :]
    trains = [np.sort(np.concatenate([kin, spare])), rest]
    return parallel_map(lambda rows: prober.between(examples[rows], examples[held]), trains)
