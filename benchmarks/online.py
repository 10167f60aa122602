"""Online learning against river, and the memory of `tercet stream` and `tercet predict`.

python -m benchmarks.online [library] [command] [adwin] [memory]
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import tercet
from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race
from tercet.objectives import LogLoss
from tercet.tables.reading import load_table

TERCET = [sys.executable, "-c", "from tercet.cli import main; main()"]
OURS = {
    "tree": tercet.HoeffdingTreeClassifier(),
    "linear": tercet.LinearClassifier(LogLoss()),
    "bayes": tercet.GaussianNB(),
}
# `accuracy` is the quickest way to use river: no pipeline object, and no metric object.
RIVER = """
from river import evaluate, linear_model, metrics, naive_bayes, preprocessing, stream, tree

KINDS = {"tree": tree.HoeffdingTreeClassifier, "bayes": naive_bayes.GaussianNB}

def usual_way(name, examples):
    linear = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    model = KINDS[name]() if name in KINDS else linear
    return evaluate.progressive_val_score(examples, model, metrics.Accuracy())

def accuracy(name, examples):
    scaler = preprocessing.StandardScaler() if name == "linear" else None
    model, right, count = KINDS.get(name, linear_model.LogisticRegression)(), 0, -1
    for x, y in examples:
        right += model.predict_one(scaler.transform_one(x) if scaler else x) == y
        count += 1
        if scaler:
            scaler.learn_one(x)
            x = scaler.transform_one(x)
        model.learn_one(x, y)
    return right / count

def from_file(name, path):
    names = open(path).readline().strip().split(",")
    converters = dict.fromkeys(names[:-1], float) | {names[-1]: int}
    return accuracy(name, stream.iter_csv(path, target=names[-1], converters=converters))
"""


def table(name):
    if name == "generated":
        X = np.random.default_rng(0).normal(size=(15_000, 30))
        signal = X[:, :8].sum(axis=1) + 3 * X[:, 0] * X[:, 1] + X[:, -1]
        return pl.DataFrame(X[:, :-1]).with_columns(y=(signal > 0).astype(int))
    frame = load_table(next((DATA / "tabular").glob(f"{name}.*"))).frame
    y = (frame[:, -1].rank("dense") - 1).cast(pl.Int64)
    return frame[:, :-1].cast(pl.Float64).with_columns(y)


def library():
    river = {}
    exec(RIVER, river)
    ratios = "Times river's loop", "Times its progressive_val_score"
    print_header("Data", "Learner", "Accuracy", "river's", "Rows a second", *ratios)
    for name in ("electricity", "phoneme", "generated"):
        frame = table(name)
        frame = frame if name == "electricity" else frame.sample(fraction=1, shuffle=True, seed=0)
        X, y = frame[:, :-1].to_numpy(order="c"), frame[:, -1].to_numpy()
        examples = list(zip(frame[:, :-1].to_dicts(), y.tolist(), strict=True))
        for learner, model in OURS.items():
            scores = {"ours": tercet.prequential(model, X, y).score}

            def theirs(learner=learner, examples=examples, scores=scores):
                scores["river"] = river["accuracy"](learner, examples)

            def ours(model=model, X=X, y=y):
                return tercet.prequential(model, X, y).score

            def usual(learner=learner, examples=examples):
                river["usual_way"](learner, examples)

            own, *others = race({"ours": ours, "loop": theirs, "usual": usual}, 5, 0.3).values()
            accuracies = (f"{score:.4f}" for score in scores.values())
            ratios = (f"{seconds / own:.1f}" for seconds in others)
            print_row(name, learner, *accuracies, f"{len(y) / own:,.0f}", *ratios)


def run(line, stdin=None):
    """Return a process's seconds, its peak memory in megabytes, and its output."""
    start = time.perf_counter()
    process = subprocess.Popen(line, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:  # getrusage would count this process's memory from the fork
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        time.sleep(0.01)
    assert process.returncode == 0, line
    return time.perf_counter() - start, peak / 1024, process.stdout.read().decode()


def electricity(folder, copies):
    header, _, rows = gzip.decompress((DATA / "tabular/electricity.csv.gz").read_bytes()).partition(
        b"\n"
    )
    with (path := Path(folder) / f"{copies}.csv").open("wb") as file:
        file.write(header + b"\n")
        file.writelines([rows] * copies)
    return path, copies * rows.count(b"\n")


def streaming(path, folder, *options):
    return [*TERCET, "stream", path, "--target", "class", "--out", folder, "--overwrite", *options]


def command():
    """River gets one copy, and its time for more is its start plus its time for each row."""
    print_header("Learner", "Rows", "Accuracy", "Seconds", "river's", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        files = [electricity(folder, copies) for copies in (1, 100)]
        few, n_few = files[0]
        run(streaming(files[0][0], folder))
        for learner in (*OURS, "linear,tree"):
            peer = "tree" if "," in learner else learner
            script = f"{RIVER}\nimport time\nstart = time.perf_counter()\n"
            script += f"from_file({peer!r}, {str(few)!r})\nprint(time.perf_counter() - start)"
            whole, _, loop = run([sys.executable, "-c", script])
            options = () if "," in learner else ("--models", learner, "--no-adapt")
            for path, n_rows in files:
                seconds, _, output = run(streaming(path, folder, *options))
                accuracy = next(row for row in output.splitlines() if " all " in row).split()[2]
                theirs = whole + float(loop) * (n_rows / n_few - 1)
                times = f"{seconds:.2f}", f"{theirs:.2f}", f"{theirs / seconds:.1f}"
                print_row(learner, f"{n_rows:,}", accuracy, *times)


def adwin():
    from river import drift

    def rivers(values):
        detector, found = drift.ADWIN(), []
        for at, value in enumerate(values):
            detector.update(value)
            if detector.drift_detected:
                found.append(at)
        return np.array(found, int)

    print_header("Error rate", "Detector", "Found of 50", "Mean delay", "False alarms", "A value")
    for low, high in ((0.2, 0.2), (0.2, 0.25), (0.2, 0.5)):
        values = np.random.default_rng(0).random(510_000) < np.resize([low, high], 51).repeat(
            10_000
        )
        listed, changes = (values * 1.0).tolist(), np.arange(1, 51) * 10_000
        runners = {
            "Tercet": lambda values=values: tercet.ADWIN().update(values),
            "river": lambda listed=listed: rivers(listed),
        }
        alarms = {name: find() for name, find in runners.items()}
        for name, seconds in race(runners, 3).items():
            found = np.append(alarms[name], 10**9)
            delays = (found[np.searchsorted(found, changes)] - changes)[: 50 * (low != high)]
            delays = delays[delays < 10_000]
            delay = f"{delays.mean():.0f}" if len(delays) else ""
            others, each = len(found) - 1 - len(delays), f"{seconds / len(values) * 1e9:.0f} ns"
            print_row(f"{low} and {high}", name, len(delays), delay, others, each)


def memory():
    print_header("Command", "Rows", "Peak MB", "Time")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.tercet"
        for path, n_rows in (electricity(folder, copies) for copies in (20, 200)):
            pl.scan_csv(path).sink_parquet(parquet := path.with_suffix(".parquet"))
            predict = [*TERCET, "predict", model]
            lines = {
                "stream CSV": streaming(path, folder),
                "predict CSV to CSV": [*predict, path, "--out", os.devnull],
                "predict a pipe to CSV": [*predict, "-", "--out", os.devnull],
                "predict Parquet to Parquet": [*predict, parquet, "--out", f"{folder}/out.parquet"],
            }
            for name, line in lines.items():
                with path.open("rb") as file:
                    seconds, peak, _ = run(line, file)
                print_row(name, f"{n_rows:,}", f"{peak:.0f}", duration(seconds))


if __name__ == "__main__":
    for case in chosen(["library", "command", "adwin", "memory"]):
        globals()[case]()
