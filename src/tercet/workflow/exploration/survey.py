"""A whole exploration of a table."""

import logging
from dataclasses import dataclass

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import DataError, listing
from tercet.learners.density.restoration import MixtureImputer
from tercet.learners.embedding.pca import PCA
from tercet.learners.embedding.tsne import TSNE
from tercet.metrics import silhouette_score
from tercet.model.exploration import Exploration, points_with_gaps, tamed
from tercet.model.profile import Profile
from tercet.representations.base import Representation
from tercet.representations.centers import Centers
from tercet.tables.frames import schema_of, values_of
from tercet.tables.options import ReadOptions
from tercet.tables.reading import Table
from tercet.tables.schema import Column, Values
from tercet.tables.words import with_rare_gaps
from tercet.workflow.exploration.clusters import find_clusters, given_clusters
from tercet.workflow.exploration.oddities import fit_oddity
from tercet.workflow.exploration.portraits import Portrait, portraits_of
from tercet.workflow.exploration.reasons import reasons_for
from tercet.workflow.exploration.space import common_levels, space_of
from tercet.workflow.findings import Finding
from tercet.workflow.preparation import LEAST_ROWS, inputs_of, with_real_names
from tercet.workflow.quiet import allowing_short_fits
from tercet.workflow.settings import Settings

logger = logging.getLogger(__name__)

_MOST_FITTED_ROWS, _MOST_FITTED_CELLS = 20_000, 4_000_000
_MOST_MAPPED_ROWS, _MOST_COMPONENTS = 8000, 30
_UNCLUSTERED_SHARE = 0.01  # the oddest rows could take a centre, or bridge a valley
_MOST_ODD_ROWS, _MOST_SILHOUETTE_ROWS = 20, 5000


@dataclass(frozen=True)
class OddRow:
    """`row` counts the table's data rows from 1."""

    row: int
    cluster: int
    anomaly_score: float
    reason: str


@dataclass(frozen=True, eq=False)
class Survey:
    table: Table
    model: Exploration
    answers: dict[str, Array]
    portraits: list[Portrait]
    silhouette: float | None
    odd_rows: list[OddRow]
    variance_shares: Vector  # of the principal components
    findings: list[Finding]


@allowing_short_fits()
def survey(
    table: Table, settings: Settings, options: ReadOptions, n_clusters: int | None
) -> Survey:
    findings = [Finding("reading", "note", note) for note in table.notes]
    values, seed = _values(table, settings, options, findings), settings.seed
    generator, space = np.random.default_rng(seed), space_of(values)
    n_fitted = min(_MOST_FITTED_ROWS, _MOST_FITTED_CELLS // len(space.encoding.outputs))
    fitted = generator.permutation(len(values))[:n_fitted]
    with_gaps = points_with_gaps(space.encoding, values[fitted])
    logger.info("Looking for unusual rows")
    filler = _filler(with_gaps, seed)
    oddity = fit_oddity(points := filler.scores(with_gaps), seed)
    logger.info("Looking for clusters")
    if n_clusters is None:
        scores, drawn = oddity.scores(points), _with_gaps_drawn(values[fitted], generator)
        is_usual = scores <= np.quantile(scores, 1 - _UNCLUSTERED_SHARE, method="higher")
        centers, clusters = find_clusters(tamed(space.encoding(drawn[is_usual])), space, seed)
    else:
        centers, clusters = given_clusters(tamed(points), n_clusters, seed)
    logger.info("Drawing the maps")
    pca = PCA(min(_MOST_COMPONENTS, *points.shape), random_state=seed).fit(points := tamed(points))
    mapped = pca.transform(points[:_MOST_MAPPED_ROWS])
    tsne = TSNE(perplexity=min(30, (len(mapped) - 1) / 3), max_iter=600, random_state=seed)
    model = Exploration(
        schema=values.schema,
        spelling=table.spelling,
        profile=Profile.of(values),
        encoding=space.encoding,
        filler=filler,
        centers=centers,
        clusters=_by_size(centers, clusters, points),
        oddity=oddity,
        components=pca.representation_,
        neighbor_map=tsne.fit(mapped).representation_,
    )
    logger.info("Describing")
    answers, portraits, silhouette = model.answers(values), [], None
    labels = answers["cluster"]
    judged = labels[fitted[:_MOST_SILHOUETTE_ROWS]]
    if 1 < len(np.unique(judged)) < len(fitted):
        portraits = portraits_of(values, labels)
        silhouette = float(silhouette_score(points[: len(judged)], judged))
    odd_rows = _odd_rows(model, values, answers)
    message = "The model file holds training rows, as the t-SNE map places new rows beside them."
    findings.append(Finding("holds rows", "warning", message))
    shares = pca.explained_variance_ratio_
    return Survey(table, model, answers, portraits, silhouette, odd_rows, shares, findings)


def _values(
    table: Table, settings: Settings, options: ReadOptions, findings: list[Finding]
) -> Values:
    if len(table.frame) < LEAST_ROWS:
        raise DataError(
            f"There are {len(table.frame)} rows, and Tercet needs {LEAST_ROWS} or more."
        )
    settings = with_real_names(settings, (), table.frame.columns)
    inputs, text = inputs_of(table.frame, (), settings, options.types, findings)
    # Free text is left out below, so it is blanked here and never split into terms.
    inputs = inputs.with_columns(pl.lit(None, pl.String).alias(name) for name in text)
    # A few rows of NA or ? lack a value. They are not unusual for having a rare one.
    inputs = pl.DataFrame({cells.name: with_rare_gaps(cells) for cells in inputs})
    values = values_of(inputs, schema_of(inputs, text=text))
    faults = [_fault(*pair) for pair in zip(values.schema.columns, values.matrix.T, strict=True)]
    for fault in dict.fromkeys(filter(None, faults)):
        names = tuple(n for n, own in zip(values.schema.names, faults, strict=True) if own == fault)
        findings.append(
            Finding("left out", "note", f"Left out for {fault}: {listing(names, 12)}.", names)
        )
    if all(faults):
        raise DataError(f"No column is left to explore. {findings[-1].message}")
    usable = values.select([at for at, fault in enumerate(faults) if not fault])
    return Values(usable.schema, usable.matrix)


def _fault(column: Column, cells: Vector) -> str | None:
    if column.kind == "text":
        return "being free text"
    if not np.fmax.reduce(cells) > np.fmin.reduce(cells):
        return "having one value besides gaps"
    is_scattered = column.kind == "category" and not len(common_levels(cells))
    return "having no common level" if is_scattered else None


def _filler(with_gaps: Matrix, seed: int) -> Representation:
    points = tamed(with_gaps)
    points[:, np.isnan(points).all(axis=0)] = 0  # known only in rows outside the sample
    imputer = MixtureImputer(1, standardize=False, max_iter=8, random_state=seed).fit(points)
    filler: Representation = imputer.representation_
    return filler


def _with_gaps_drawn(values: Values, generator: np.random.Generator) -> Matrix:
    """Fill each gap from its column at random. One value for all would look like a cluster."""
    matrix = values.matrix.copy()
    for cells in matrix.T:
        if 0 < (n_gaps := np.count_nonzero(is_gap := np.isnan(cells))) < len(cells):
            cells[is_gap] = generator.choice(cells[~is_gap], n_gaps)
    return matrix


def _by_size(centers: Centers, clusters: Indices, points: Matrix) -> Indices:
    sizes = np.bincount(clusters[centers.nearest(points)], minlength=clusters.max() + 1)
    return 1 + np.argsort(np.argsort(-sizes, kind="stable"))[clusters]


def _odd_rows(model: Exploration, values: Values, answers: dict[str, Array]) -> list[OddRow]:
    scores, count = answers["anomaly_score"], min(_MOST_ODD_ROWS, max(3, len(values) // 20))
    rows = np.argsort(-scores, kind="stable")[:count]
    return [
        OddRow(row + 1, int(answers["cluster"][row]), float(scores[row]), reason)
        for row, reason in zip(rows.tolist(), reasons_for(model, values, rows), strict=True)
    ]
