"""How far rows have moved from those of training, and how much of that chance can explain.

Each test takes `chance`: how often it may go off on rows that come from the training distribution.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.model.profile import Profile, bin_counts, magnitudes_of, measured
from tercet.model.reference import Reference, slice_means
from tercet.model.results import figure
from tercet.tables.schema import UNSEEN, Values

# A column with this much more of its cells empty, or new, is broken and not just drifting.
_BROKEN_SHARE = 0.5
_LEAST_UNIT_ROWS = 10


@dataclass(frozen=True, eq=False)
class ColumnDrift:
    """A distance is a share of the rows: Kolmogorov's for numbers, total variation for categories.

    `shift` is the largest sure change: in that distance, in the gaps or in the new categories.
    """

    name: str
    counts: Indices  # in the profile's bins
    distance: float
    gap_share: float
    new_share: float
    shift: float
    fault: tuple[str, str] | None  # its kind, and the words for it


def column_drift(
    profile: Profile, values: Values, at: int, chance: float, is_clock: bool = False
) -> ColumnDrift:
    """Compare a column with its profile. Of a clock, which always moves on, only the gaps count."""
    column, n_rows = values.schema.columns[at], len(values)
    ordered = np.sort(measured(values, at))
    known = ordered[: np.searchsorted(ordered, np.nan)]
    counts = bin_counts(column, known, profile.edges[at])
    distance, noise = 0.0, 0.0
    if not is_clock:
        distance, noise = _distance(profile.counts[at], counts, column.kind == "category", chance)
    gap_share, usual_gaps = 1 - len(known) / n_rows, float(profile.gap_shares[at])
    new_share = np.count_nonzero(known == UNSEEN) / n_rows if column.kind == "category" else 0.0
    gaps, new = (
        _sure_change(share, n_rows, usual, profile.n_rows, chance)
        for share, usual in ((gap_share, usual_gaps), (new_share, float(profile.new_shares[at])))
    )
    fault = None
    if gaps >= _BROKEN_SHARE or (gaps > 0 and 1 - gap_share <= (1 - usual_gaps) / 10):
        fault = "gaps", f"is empty in {gap_share:.0%} of rows, against {usual_gaps:.0%} in training"
    elif new >= _BROKEN_SHARE:
        fault = "categories", f"has a category not seen in training in {new_share:.0%} of rows"
    elif column.kind == "number" and not is_clock:
        fault = _changed_unit(profile.magnitudes[at], known, chance)
    shift = max(distance - noise / 2 if distance > noise else 0.0, abs(gaps), new)
    return ColumnDrift(column.name, counts, distance, gap_share, float(new_share), shift, fault)


def prediction_shift(reference: Reference, outputs: Matrix, chance: float) -> tuple[float, float]:
    """Return the earth mover's distance from the usual answers, and what chance could give.

    Those are the held-out answers or, if nearer, the surer ones for rows that the model knows. The
    unit is the target's mean absolute deviation. Chance goes by the spread of the target, not of
    the answers: that also covers how a model differs from its own fits on the folds.
    """
    if not reference.deviation > 0:
        return 0.0, 0.0
    levels = slice_means(np.sort(outputs, axis=0), len(reference.levels))
    known = [each for each in (reference.levels, reference.learned_levels) if each is not None]
    distance = min(np.abs(levels - each).mean(axis=0).sum() for each in known)
    # Each output's distance is about |a normal error|, whose mean is 0.8 and deviation 0.6.
    spread = 0.8 * reference.spreads.sum() + 0.6 * z_for(chance) * math.hypot(*reference.spreads)
    noise = spread * math.sqrt(1 / len(outputs) + 1 / reference.n_rows)
    return float(distance / reference.deviation), float(noise / reference.deviation)


def z_for(chance: float) -> float:
    """Return the number of standard deviations that a normal error exceeds by this chance."""
    return -NormalDist().inv_cdf(chance)


def _distance(
    usual: Indices, counts: Indices, is_unordered: bool, chance: float
) -> tuple[float, float]:
    """Return the distance between two histograms, and a bound on what chance gives."""
    n_usual, n_rows = int(usual.sum()), int(counts.sum())
    if not (n_usual and n_rows):
        return 0.0, 0.0
    changes, variance = counts / n_rows - usual / n_usual, 1 / n_rows + 1 / n_usual
    # The inequality of Dvoretzky, Kiefer and Wolfowitz; about the mean, that of McDiarmid.
    noise = math.sqrt(math.log(2 / chance) * variance / 2)
    if not is_unordered:
        return float(np.abs(np.cumsum(changes)).max()), noise
    shares = (usual + counts) / (n_usual + n_rows)
    mean = np.sqrt(shares * (1 - shares) * variance / (2 * math.pi)).sum()
    return float(np.abs(changes).sum() / 2), float(mean + noise)


def _sure_change(share: float, n_rows: int, usual: float, n_usual: int, chance: float) -> float:
    """Return how much a share has changed, or 0 if Chernoff's bound allows that it is chance."""
    pooled = (share * n_rows + usual * n_usual) / (n_rows + n_usual)
    if share == usual or not 0 < pooled < 1:
        return 0.0
    evidence = sum(
        count * part * math.log(part / expected)
        for count, own in ((n_rows, share), (n_usual, usual))
        for part, expected in ((own, pooled), (1 - own, 1 - pooled))
        if part > 0
    )
    return float(share - usual) if evidence > math.log(2 / chance) else 0.0


def _changed_unit(usual: Vector, known: Vector, chance: float) -> tuple[str, str] | None:
    """Look for a new unit: it moves the logs of all the numbers alike, and keeps their signs."""
    n_usual, usual_mean, usual_spread, usual_negatives = usual.tolist()
    n_rows, mean, spread, negatives = magnitudes_of(known, least_rows=3)
    if not (n_rows and n_usual):
        return None
    move, error = abs(mean - usual_mean), math.sqrt(1 / n_rows + 1 / n_usual)
    least = float(np.clip(usual_spread, math.log(2), math.log(5)))
    is_large = move >= max(least, 1.5 * z_for(chance) * error * max(spread, usual_spread))
    is_alike = abs(spread - usual_spread) <= 0.4 * usual_spread + 1e-6
    # A few numbers, or nearly all one, have no steady spread: there only a gross factor counts.
    is_alike = (is_alike and min(n_rows, n_usual) >= _LEAST_UNIT_ROWS) or move > math.log(30)
    if not (is_large and is_alike and abs(negatives - usual_negatives) < 0.15 + error):
        return None
    factor = figure(float(f"{math.exp(min(move, 700)):.2g}"))
    size = "larger" if mean > usual_mean else "smaller"
    return "unit", f"is about {factor} times {size} than in training, as if its unit had changed"
