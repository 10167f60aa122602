"""`predict` and `evaluate`. Neither imports scikit-learn."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tercet.core.errors import DataError, ParameterError
from tercet.core.files import remove_leftovers
from tercet.core.model_file import load
from tercet.core.sharded import is_dask
from tercet.model.answers import answer_columns, beside, reason_columns
from tercet.model.model import Model, as_trained_model
from tercet.model.results import Score
from tercet.tables.blocks import while_reading
from tercet.tables.folders import TableFile, files_in, is_folder
from tercet.tables.frames import values_of
from tercet.tables.notes import merged
from tercet.tables.options import ReadOptions
from tercet.tables.reading import Reader, Table, reader_for
from tercet.tables.writing import check_out, table_writer

if TYPE_CHECKING:
    from tercet.model.exploration import Exploration

ModelSource = Model | str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Predicted:
    """The input's rows with the answers beside them, and what was new or unreadable in them.

    If the rows were written to `out`, the frame has only their columns.
    """

    frame: pl.DataFrame
    notes: list[str]
    n_rows: int


@dataclass(frozen=True)
class Evaluation:
    n_rows: int
    scores: dict[str, tuple[Score, ...]]  # by target
    multilabel: dict[str, float]
    notes: list[str]


def trained_model(source: ModelSource) -> Model:
    if isinstance(source, str | os.PathLike):
        return as_trained_model(load(source), source)
    return as_trained_model(source, "The model")


def any_model(source: "ModelSource | Exploration") -> "Model | Exploration":
    """Take what `train`, `stream` or `explore` made, or its path."""
    found: Any = load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(found, Model):
        from tercet.model.exploration import Exploration

        if isinstance(found, Exploration):
            return found
    return as_trained_model(found, "The model" if found is source else source)


def predict(
    model: "ModelSource | Exploration",
    table: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    explain: bool = False,
    cluster: Any = None,
    insecure: bool = False,
    **reading: Any,
) -> Predicted:
    """Answer for each row of a table, in order. `reading` takes the options of `read_table`.

    With `out`, a path or "-" for standard output, a file of any size passes through in batches.
    For a folder of files, `out` may be a new folder, and then a `cluster` may do the work.
    """
    destination, options = None if out is None else os.fspath(out), ReadOptions(**reading)
    if is_folder(table):
        from tercet.api.scored_folders import expect_outside, names_a_folder

        expect_outside(destination, table)
        if names_a_folder(destination):
            trained, folder = any_model(model), Path(str(destination)).expanduser()
            return _predict_folder(trained, table, folder, explain, options, cluster, insecure)
    if cluster is not None:
        raise ParameterError("With --cluster, predict takes a folder, and --out names a new one.")
    check_out(destination, model, table)
    frame, notes, n_rows = _answered(
        any_model(model), reader_for(table, options), destination, explain
    )
    return Predicted(frame, list(map(str, notes)), n_rows)


def _answered(
    model: "Model | Exploration", reader: Reader, out: str | Path | None, explain: bool
) -> tuple[pl.DataFrame, list[str], int]:
    frames, notes, sizes = list[pl.DataFrame](), list[str](), [0]
    writer = contextlib.nullcontext(frames.append) if out is None else table_writer(out)
    with writer as write:

        def answer(batch: Table) -> None:
            answers, novelties = _answers(model, batch.frame, explain)
            rows = beside(batch.original.drop(reader.implied), answers, novelties)
            write(rows)
            notes[:], sizes[0] = merged(notes + novelties), sizes[0] + len(rows)
            if not frames:
                frames.append(rows.clear())

        schema, spelling = model.schema, model.spelling
        batches = reader.batches(schema.names, spelling)
        while_reading(answer, (reader.matched(batch, schema, spelling) for batch in batches))
    frame = (
        frames[0]
        if len(frames) == 1
        else pl.concat(frames or [pl.DataFrame()], how="vertical_relaxed")
    )
    return frame, merged(reader.notes + notes), sizes[0]


def _predict_folder(
    model: "Model | Exploration",
    table: Any,
    out: Path,
    explain: bool,
    options: ReadOptions,
    cluster: Any,
    insecure: bool,
) -> Predicted:
    from tercet.api.clusters import on_cluster
    from tercet.api.scored_folders import filling, output_names
    from tercet.workflow.sharded.source import placed, with_shared

    files = files_in(table, notes := list[str]())
    with filling(out) as stage, on_cluster(cluster, insecure) as client:
        jobs = placed(files, client).beside(placed(list(map(str, output_names(files))), client))
        frames, found, n_rows = with_shared(jobs, model, client).sum(
            _predict_file, stage, explain, options
        )
    return Predicted(max(frames, key=lambda frame: frame.width), notes + found.texts(), n_rows)


def _predict_file(
    job: tuple[tuple[TableFile, str], Any], stage: Path, explain: bool, options: ReadOptions
) -> tuple[list[pl.DataFrame], Any, int]:
    from tercet.api.folders import writing_in
    from tercet.tables.folder_reading import PieceReader
    from tercet.tables.pieces import Piece
    from tercet.workflow.sharded.source import Notes

    (file, name), model = job
    if not stage.is_dir():
        raise DataError(f"A worker cannot see {stage.parent}. It must be on a shared disk.")
    with writing_in((path := stage / name).parent):
        remove_leftovers(path)  # of a worker that died
    frame, notes, n_rows = _answered(model, PieceReader(Piece(file), options), path, explain)
    return [frame], Notes(notes, file.name), n_rows


def _answers(
    model: "Model | Exploration", frame: pl.DataFrame, explain: bool
) -> tuple[dict[str, Any], list[str]]:
    """Return the answer columns for one batch of typed rows, and what is new in those."""
    values, answers = values_of(frame, model.schema), dict[str, Any]()
    if not isinstance(model, Model):
        if explain:
            raise ParameterError("--explain is for a model from `tercet train`.")
        return model.answers(values), model.profile.novelties(values)
    for head in model.heads:
        answers |= answer_columns(model, head, head.blend.expected(values))
        answers |= reason_columns(model, head, values, frame) if explain else {}
    return answers, model.profile.novelties(values)


def evaluate(
    model: ModelSource,
    table: Any,
    *,
    weight: str | None = None,
    group: str | None = None,
    cluster: Any = None,
    insecure: bool = False,
    **reading: Any,
) -> Evaluation:
    """Score a labelled table. With `group`, the intervals allow for rows that belong together.

    A folder of files or a Dask frame is scored shard by shard, here or on a `cluster`.
    """
    if is_folder(table) or is_dask(table) or cluster is not None:
        from tercet.api.clusters import on_cluster
        from tercet.workflow.sharded.evaluation import evaluate_shards

        model, options = trained_model(model), ReadOptions(**reading)
        with on_cluster(cluster, insecure) as client:
            return Evaluation(*evaluate_shards(model, table, options, weight, group, client))
    from tercet.workflow.findings import Finding
    from tercet.workflow.labelled import read_labelled
    from tercet.workflow.scoring import (
        Predictions,
        blocks_of,
        metric_named,
        multilabel_scores,
        scores_of,
    )

    model, findings = trained_model(model), list[Finding]()
    tasks, options = [head.task for head in model.heads], ReadOptions(**reading)
    every = read_labelled(
        table, tasks, model.schema, model.spelling, options, weight, group, findings
    )
    values, blocks = every[0].values, blocks_of(len(every[0]), every[0].splitter)
    scores, found = {}, []
    for head, examples in zip(model.heads, every, strict=True):
        found.append(
            Predictions.of(head.task, examples.target, head.blend.expected(values), head.decision)
        )
        scores[head.task.target] = scores_of(found[-1], metric_named(head.metric), blocks)
    notes = [finding.message for finding in findings] + model.profile.novelties(values)
    return Evaluation(len(values), scores, multilabel_scores(found), notes)
