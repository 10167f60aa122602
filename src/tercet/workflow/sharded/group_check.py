"""The question of groups, which a sample of single rows cannot show."""

from dataclasses import replace

import numpy as np
import polars as pl

from tercet.core.pool import single_threaded_blas
from tercet.core.sharded import Sharded
from tercet.tables.frames import schema_of
from tercet.tables.schema import Schema
from tercet.workflow.run import Checked
from tercet.workflow.sharded.rows import TEST, Labeller, cell_keys
from tercet.workflow.sharded.sampling import Drawn, drawn_rows, is_sampled, stacked
from tercet.workflow.sharded.source import Shard
from tercet.workflow.split_checks import grouped_rows, name_evidence
from tercet.workflow.study import prober_for


def ask_about_groups(
    shards: Sharded[Shard], sample: pl.DataFrame, labeller: Labeller, checked: Checked, share: float
) -> None:
    """Draw whole groups by the column that is most named like a person or an identifier."""
    if any(finding.kind == "groups" for finding in checked.findings):
        return
    counters = {n for each in checked.findings if each.kind == "row count" for n in each.columns}
    taken = {*counters, *(task.target for task in labeller.tasks), labeller.time_column}
    # A column with few values has shown its groups in the sample already.
    names = [
        cells.name
        for cells in sample
        if name_evidence(cells.name)
        and cells.name not in taken
        and cells.n_unique() > len(cells) / 4
    ]
    if not names:
        return
    name, examples = max(names, key=name_evidence), checked.prepared.examples[0]
    frame, numbers = stacked(shards.sum(_whole_groups, name, share, labeller.seed))
    if frame[name].n_unique() > 0.95 * len(frame):
        return
    columns = [column for column in examples.values.schema.columns if column.name != name]
    schema = Schema((*columns, *schema_of(frame[:, [name]]).columns))
    is_seen = np.isin(numbers, (rows := labeller.rows(frame, numbers)).numbers[rows.parts != TEST])
    wider = replace(labeller, schema=schema, common=None)
    examples = wider.examples(wider.rows(frame.filter(is_seen), numbers[is_seen]))[0]
    with single_threaded_blas():
        grouped_rows(
            examples, prober_for(checked.goals[0], examples, checked.work), checked.findings
        )


def _whole_groups(shard: Shard, name: str, share: float, seed: int) -> Drawn:
    cells = shard.table.frame[name]
    is_drawn = is_sampled(cell_keys(cells, shard.numbers.astype(np.uint64)), share, seed)
    # One very large group must not make the sample so.
    return drawn_rows(shard, is_drawn & (np.cumsum(is_drawn) <= 3 * share * len(cells) + 100))
