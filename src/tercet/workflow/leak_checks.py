"""Columns that give the target away, and columns that only might."""

from typing import Any

import numpy as np
from scipy.linalg import qr

from tercet.core.arrays import Matrix, Vector
from tercet.core.errors import listing
from tercet.core.pool import parallel_map
from tercet.model.results import figure
from tercet.workflow.examples import Examples
from tercet.workflow.findings import Finding, option
from tercet.workflow.probe import Prober

_MOST_ROWS = 5000
# With fewer rows than this, an honest column may well separate the classes.
_LEAST_SEPARATED_ROWS = 200
_MOST_TERMS = 5
_MOST_SUMMED_COLUMNS = 300


def restating_columns(examples: Examples, keep: Any, findings: list[Finding]) -> list[str]:
    """Name the columns to leave out for restating the target, alone or as a sum."""
    sample = examples[examples.sample(_MOST_ROWS)]
    columns, y = sample.values.schema.columns, sample.target.y
    found = [
        (f"{column.name!r} restates the target", [column.name])
        for column, cells in zip(columns, sample.values.matrix.T, strict=True)
        if column.kind != "text" and _restates(cells, column.kind, y, sample.target.n_classes)
    ]
    numbers = [at for at, column in enumerate(columns) if column.kind == "number"]
    while sample.target.n_classes != 2 and 1 < len(numbers) <= _MOST_SUMMED_COLUMNS:
        taken = {name for _, names in found for name in names}
        numbers = [at for at in numbers if columns[at].name not in taken]
        if not (signs := _signs_of_sum(sample.values.matrix[:, numbers], _amounts(sample))):
            break
        terms = {
            columns[numbers[at]].name: sign
            for at, sign in sorted(signs.items(), key=lambda t: -t[1])
        }
        formula = " ".join(f"{'+' if sign > 0 else '-'} {name!r}" for name, sign in terms.items())
        found.append((f"The target is {formula.removeprefix('+ ')}", list(terms)))
    leaks = [name for _, names in found for name in names if name not in keep]
    leaks = leaks if len(leaks) < len(columns) else []
    for cause, names in found:
        if dropped := [name for name in names if name in leaks]:
            kept_by = " ".join(option("--keep", name) for name in dropped)
            outcome = f"Left out: {listing(dropped)}. If known at prediction time, pass {kept_by}."
        else:
            outcome = "It is kept, so the score holds only if it is known at prediction time."
        findings.append(Finding("leak", "warning", f"{cause}. {outcome}", tuple(names)))
    return leaks


def _amounts(examples: Examples) -> Vector:
    classes, y = examples.task.classes, examples.target.y
    return (
        classes[y.astype(np.int64)].astype(float)
        if classes.size and classes.dtype.kind in "iuf"
        else y
    )


def _restates(cells: Vector, kind: str, y: Vector, n_classes: int) -> bool:
    is_gap = np.isnan(cells)
    levels, codes = np.unique(np.where(is_gap, np.inf, cells), return_inverse=True)
    if len(levels) < 2:
        return False
    if n_classes:
        y = y.astype(np.int64)
        # Allow one stray in 200 rows outside the commonest class, as a real copy has.
        slack, n_present = (len(y) - np.bincount(y).max()) // 200, len(np.unique(y))
        if len(levels) <= 3 * n_present or (kind == "category" and len(levels) <= len(y) / 50):
            is_enough = len(y) >= (_LEAST_SEPARATED_ROWS if len(levels) > n_present else 10)
            return is_enough and _strays(codes, y) <= slack
        if len(y) < _LEAST_SEPARATED_ROWS:
            return False
        if is_gap.any() and _strays(is_gap.astype(np.int64), y) <= slack:
            return True
        # The classes are cut from this column: they lie in runs, with no room between the runs.
        order = np.argsort(codes, kind="stable")
        cuts = np.flatnonzero(np.diff(y[order]))
        if kind == "category" or is_gap.any() or len(cuts) > n_present - 1 + 2 * slack:
            return False
        if (
            _strays(codes, y) > slack
        ):  # rows that tie lie in the file's order, which may be by class
            return False
        steps = np.diff(cells[order])
        room = max(20 * np.ptp(cells) / len(y), 1.5 * steps[steps > 0].min())
        return bool(np.median(steps[cuts]) <= room)
    if kind == "category" or is_gap.mean() > 0.5 or len(levels) < max(5, len(np.unique(y)) / 2):
        return False
    # The same amount in another unit, or on another scale: the two never move apart.
    for sign in (1, -1):
        known = y[~is_gap][np.lexsort((y[~is_gap], sign * cells[~is_gap]))]
        if (
            len(known) >= 20
            and np.count_nonzero(np.diff(known) < 0) <= len(np.unique(known)) // 200
        ):
            return True
    return False


def _strays(codes: Any, y: Any) -> int:
    """Count the rows that are not of their level's commonest class."""
    size = int(y.max()) + 1
    counts = np.bincount(codes * size + y, minlength=(codes.max() + 1) * size).reshape(-1, size)
    return int(len(y) - counts.max(axis=1).sum())


def _signs_of_sum(numbers: Matrix, y: Vector) -> dict[int, int]:
    """Find a few columns that add up to y, each with its sign, but for rounding and a few rows."""
    rows = np.nan_to_num(numbers[:: len(y) // 1000 + 1], posinf=0, neginf=0)
    amounts = y[:: len(y) // 1000 + 1]
    if not 1 < rows.shape[1] < len(rows) / 2:
        return {}
    lengths = np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    triangle, order = qr(rows / lengths, mode="r", pivoting=True)
    independent = order[np.abs(np.diag(triangle)) > 1e-9]
    scaled, is_typical = (rows / lengths)[:, independent], np.ones(len(rows), np.bool_)
    for _ in range(3):
        slopes = np.linalg.lstsq(scaled[is_typical], amounts[is_typical])[0]
        errors = np.abs(amounts - scaled @ slopes)
        is_typical = errors <= np.quantile(errors, 0.95)
    signs = np.round(slopes / lengths[independent])
    terms = independent[signs != 0]
    if not (1 < len(terms) <= _MOST_TERMS and np.abs(signs).max() == 1):
        return {}
    errors = np.abs(y - np.nan_to_num(numbers[:, terms]) @ signs[signs != 0])
    is_sum = np.quantile(errors, 0.98) <= 1e-3 * y.std()
    return dict(zip(terms.tolist(), signs[signs != 0].tolist(), strict=True)) if is_sum else {}


def suspicious_columns(examples: Examples, prober: Prober, findings: list[Finding]) -> None:
    """Ask about a column that much of the model's skill rests on, or that alone is near perfect."""
    sample = examples[examples.sample(prober.most_rows, examples.splitter.groups)]
    train, held_out = (sample[rows] for rows in sample.splitter.hold_out(0.25))
    kinds = {column.name: column.kind for column in examples.values.schema.columns}
    if len(kinds) < 2 or min(len(train), len(held_out)) < 20:
        return
    whole = prober.between(train, held_out)
    name = max(whole.importances, key=lambda name: whole.importances[name])
    is_asked = any(name in finding.columns for finding in findings if finding.kind == "leak")
    if whole.gain < 0.25 or kinds[name] == "text" or name in prober.goal.settings.keep or is_asked:
        return
    without, alone = parallel_map(
        lambda gone: prober.between(train.without(gone), held_out.without(gone)),
        [[name], [other for other in kinds if other != name]],
    )
    if without.gain < 0.65 * whole.gain or (
        alone.gain > 0.97 and len(sample) > _LEAST_SEPARATED_ROWS
    ):
        message = (
            f"{name!r} is suspiciously predictive. Is it known at prediction time? A quick model's "
            f"{prober.goal.metric.title} is {figure(whole.score)} with it and "
            f"{figure(without.score)} without. It is kept: if it is not known then, pass "
            f"{option('--ignore', name)}; if it is, {option('--keep', name)} settles the matter."
        )
        scores = {"with": whole.score, "without": without.score}
        findings.append(Finding("suspicious", "question", message, (name,), scores))
