"""Scoring a model on labelled shards. It imports no scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, listing
from tercet.model.model import Head, Model
from tercet.model.results import Score
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.reading import Batch
from tercet.tables.schema import Column
from tercet.workflow.scoring import Predictions
from tercet.workflow.sharded.rows import N_BLOCKS, Labeller, Rows
from tercet.workflow.sharded.source import Notes, Shard, open_source, reader_of, with_shared
from tercet.workflow.sharded.sums import Scorer, Sums, label_sums, multilabel_scores_from

EVEN_BLOCKS = np.arange(1, N_BLOCKS) / N_BLOCKS
_ROWS_BETWEEN_SHARDS = 2**32


@dataclass(frozen=True, eq=False)
class Matcher:
    """Reads a labelled shard as the training table was read."""

    labeller: Labeller
    spelling: Spelling
    options: ReadOptions

    def __call__(self, numbered: tuple[Any, int]) -> Rows:
        (shard, first_row), labeller = numbered, self.labeller
        schema, reader = labeller.schema, reader_of(shard, self.options)
        wanted = [task.column for task in labeller.tasks]
        wanted += [Column(labeller.weight, "number")] if labeller.weight else []
        extra = [Column(labeller.group, "category")] if labeller.group else []
        batch = reader.whole(schema.names, self.spelling)
        if batch.original.is_empty():
            names = [column.name for column in (*wanted, *schema.columns)]
            batch = Batch(pl.DataFrame(schema=dict.fromkeys(names, pl.String)), Spelling())
        table = reader.matched(batch, schema, self.spelling, [*wanted, *extra])
        if missing := [column.name for column in wanted if column.name not in table.frame.columns]:
            raise DataError(f"{table.name} lacks {listing(missing)}, which scoring needs.")
        rows = labeller(Shard(table, first_row))
        return replace(rows, notes=Notes(reader.notes, table.name) + rows.notes)


class Totals(NamedTuple):
    sums: tuple[Sums, ...]  # of each head
    covered: Vector  # the weight of the rows within each head's intervals
    labels: Array | None


def scorer_of(head: Head) -> Scorer:
    return Scorer(head.task, head.metric, head.decision)


def totals_of(rows: Rows, heads: Sequence[tuple[int, Head]], block_edges: Vector) -> Totals:
    """Score heads, each with the position of its target."""
    blocks, every, covered = np.searchsorted(block_edges, rows.order), [], []
    for at, head in heads:
        expected = np.zeros((0, len(head.task.classes) or 1))
        expected = head.blend.expected(rows.values) if len(rows) else expected
        found = Predictions.of(head.task, rows.target(at, head.task), expected, head.decision)
        every.append(found)
        lower, upper = head.bands(found.decided).T if head.bands else (np.inf, np.inf)
        covered.append(found.weights @ ((lower <= found.y) & (found.y <= upper)))
    sums = (scorer_of(head).sums(own, blocks) for (_, head), own in zip(heads, every, strict=True))
    n_targets = len({at for at, _ in heads})
    return Totals(tuple(sums), np.array(covered), label_sums(every[:n_targets]))


def evaluate_shards(
    model: Model,
    table: Any,
    options: ReadOptions,
    weight: str | None,
    group: str | None,
    client: Any,
) -> tuple[int, dict[str, tuple[Score, ...]], dict[str, float], list[str]]:
    """Return the number of rows, each target's scores, those of all together, and notes."""
    source = open_source(table, options, client)
    labeller = Labeller(model.schema, [head.task for head in model.heads], weight, group)
    firsts = [at * _ROWS_BETWEEN_SHARDS for at in range(len(source.shards))]
    matcher = Matcher(labeller, model.spelling, options)
    shards = with_shared(source.with_each(firsts), (model, matcher), client)
    totals, notes = shards.sum(_evaluated)
    if not (n_rows := int(totals.sums[0].n_rows.sum())):
        raise DataError(f"{source.name} has no rows to score. {' '.join(notes.texts())}".strip())
    scores = {
        head.task.target: scorer_of(head).scores(sums)
        for head, sums in zip(model.heads, totals.sums, strict=True)
    }
    return n_rows, scores, multilabel_scores_from(totals.labels), source.notes + notes.texts()


def _evaluated(shard: tuple[tuple[Any, int], tuple[Model, Matcher]]) -> tuple[Totals, Notes]:
    numbered, (model, matcher) = shard
    rows = matcher(numbered)
    notes = rows.notes + Notes(model.profile.novelties(rows.values))
    return totals_of(rows, list(enumerate(model.heads)), EVEN_BLOCKS), notes
