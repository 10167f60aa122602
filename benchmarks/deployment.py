"""Python, the command, HTTP and ONNX on the twelve tables: their agreement, and one row's time.

MODELS=folder in the environment takes each model from folder/NAME/model.tercet, if it is there.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import tercet
from benchmarks.accuracy import TERCET, split_tables
from benchmarks.harness import chosen, duration, print_header, print_row, seconds_per_call
from benchmarks.serving import post, running, tercet_command
from tercet.deploy.export.conversion import onnxruntime
from tercet.deploy.export.inputs import feed_of


def numbers_and_labels(answers, model):
    """Return the probabilities or the prediction with its interval, and the labels as text."""
    task = model.heads[0].task
    if task.kind == "regression":
        return np.column_stack([answers[part] for part in ("prediction", "lower", "upper")]), []
    return np.asarray(answers["probabilities"]), list(map(task.position_of, answers["prediction"]))


def in_python(model, test):
    answers = {"prediction": model.predict(test)}
    if model.heads[0].bands is None:
        return answers | {"probabilities": model.predict_proba(test)}
    return answers | dict(zip(("lower", "upper"), model.predict_interval(test).T, strict=True))


def by_command(path, test, folder):
    command = [TERCET, "predict", path, test, "--out", folder / "out.parquet"]
    subprocess.run(command, check=True, capture_output=True)
    frame = pl.read_parquet(folder / "out.parquet")
    return frame.to_dict() | {"probabilities": frame.select("^probability_.*$").to_numpy()}


def over_http(path, records):
    with running(tercet_command(path)) as (_, port):
        batches = (records[start : start + 5000] for start in range(0, len(records), 5000))
        rows = [
            row
            for batch in batches
            for row in json.loads(post(port, json.dumps(batch)))["predictions"]
        ]
    answers = {part: [row[part] for row in rows] for part in rows[0]}
    return answers | {
        "probabilities": [list(row.get("probabilities", {}).values()) for row in rows]
    }


def measure(path, test, folder):
    model, records = tercet.load(path), pl.read_csv(test, infer_schema=False).to_dicts()
    start = time.perf_counter()
    exported = tercet.export(model, folder / "model.onnx")
    export_seconds = time.perf_counter() - start
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    feed = feed_of(model.record_reader.values(records))
    by_onnx = dict(zip(exported.outputs, session.run(None, feed), strict=True))
    wanted, labels = numbers_and_labels(in_python(model, test), model)
    cells, scale = [], 1 if labels else np.ptp(wanted[:, 0])
    for answers in (by_command(path, test, folder), over_http(path, records), by_onnx):
        found, found_labels = numbers_and_labels(answers, model)
        n_other = np.count_nonzero(np.not_equal(found_labels, labels))
        cells.append(
            f"{np.abs(found - wanted).max() / scale:.1g}" + f", {n_other} labels" * bool(n_other)
        )
    rows, one_row = iter(records * 10), {name: cells[:1] for name, cells in feed.items()}
    return (
        f"{len(records):,}",
        *cells,
        duration(seconds_per_call(lambda: model.predict(next(rows)), 100)),
        duration(export_seconds),
        f"{exported.n_bytes / 1e6:.0f} MB",
        duration(seconds_per_call(lambda: session.run(None, one_row), 20)),
    )


def main():
    differences = (f"{way}: largest difference" for way in ("Command", "HTTP", "ONNX"))
    print_header("Table", "Rows", *differences, "One raw row", "Export", "File", "One row in ONNX")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tables = split_tables(folder)
        for name in chosen(tables):
            train, test, target, task = tables[name]
            path = Path(os.environ.get("MODELS", folder)) / name / "model.tercet"
            if not path.exists():
                path = folder / name / "model.tercet"
                tercet.train(train, target, task=task, out=path.parent)
            print_row(name, *measure(path, test, folder))


if __name__ == "__main__":
    main()
