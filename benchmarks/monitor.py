"""The monitor's false and true alarms on real tables, its speed, and that of an update.

Words on the command line choose the parts (quiet, fires, speed, update, kills) and the tables.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import polars as pl

import tercet
from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race

TABLES = {
    "telco": ("telco_churn.csv", "Churn", ()),
    "adult": ("adult.csv.gz", "income", ()),
    "bank": ("bank_marketing.csv.gz", "y", ("duration",)),
    "amazon": ("amazon_employee_access.csv.gz", "ACTION", ()),
    "sms": ("sms_spam.tsv", "c0", ()),
    "letter": ("letter_recognition.csv", "lettr", ()),
    "ames": ("ames_housing.csv", "SalePrice", ("Order", "PID")),
    "bikes": ("bike_sharing_hour.csv.gz", "cnt", ("instant", "casual", "registered")),
    "wine": ("winequality_white.csv", "quality", ()),
    "diamonds": ("diamonds.csv.gz", "price", ()),
}
# The rows to train on, the rows to monitor, and how many splits there are of each table.
SIZES = ((50, 50, 6), (100, 100, 10), (100, 2000, 5), (1000, 100, 5), (1400, 1400, 5))
FAMILIES = ("linear", "forest", "linear", "tree", "linear", "boosting")  # taken in turn, by seed


def table_named(name):
    file, target, unused = TABLES[name]
    table = tercet.read_table(DATA / "tabular" / file).drop(unused)
    return table, target if target in table.columns else table.columns[0]


def split(table, n_trained, n_new, seed):
    rows = table.sample(n_trained + n_new, shuffle=True, seed=seed)
    return rows[:n_trained], rows[n_trained:]


def trained(name, rows, target, family="linear"):
    task = "regression" if name in ("ames", "bikes", "wine", "diamonds") else "multiclass"
    family = "linear" if (name, family) == ("sms", "tree") else family  # a tree reads no text
    return tercet.train(rows, target, task=task, models=family, folds=3, n_jobs=1)


def quiet():
    """Each split is monitored with its labels, and in periods, which gives every check a chance."""
    print_header("Quiet splits", *(f"{old:,} then {new:,} rows" for old, new, _ in SIZES))
    causes, n_splits = Counter(), 0
    for name in chosen(TABLES) or TABLES:
        (table, target), cells = table_named(name), []
        for n_trained, n_new, n_seeds in SIZES:
            n_quiet = 0
            for seed in range(n_seeds):
                old, new = split(table, n_trained, n_new, seed)
                model = trained(name, old, target, FAMILIES[seed % len(FAMILIES)])
                found = [
                    tercet.monitor(model, t, time_column="row") for t in (new, new.drop(target))
                ]
                kinds = {alarm["kind"] for each in found for alarm in each.data["alarms"]}
                causes.update(f"{name}, {n_trained}: {kind}" for kind in kinds)
                n_quiet += not kinds
            cells.append(f"{n_quiet} of {n_seeds}")
            n_splits += n_seeds
        print_row(name, *cells)
    print(f"\nAlarms in {n_splits} splits: {dict(causes)}")


def fires():
    """Break each column in turn, in rows with no labels."""
    changes = {
        "times 1,000": lambda cells: cells * 1000,
        "times 2.54": lambda cells: cells * 2.54,
        "empty": lambda cells: pl.lit(None).alias(cells.name),
    }
    sizes = (100, 1000)
    print_header("Columns caught", *(f"{change}, {n:,} rows" for change in changes for n in sizes))
    for name in chosen(TABLES) or TABLES:
        table, target = table_named(name)
        old, new = split(table, 1900, max(sizes), 0)
        model, cells = trained(name, old, target), []
        for change, broken in changes.items():
            names = [
                c.name for c in model.schema.columns if change == "empty" or c.kind == "number"
            ]
            for rows in (new[:size].drop(target) for size in sizes):
                found = [tercet.monitor(model, rows.with_columns(broken(rows[n]))) for n in names]
                cells.append(f"{sum(each.needs_attention for each in found)} of {len(names)}")
        print_row(name, *cells)
    table, target = table_named("bank")
    print_header("Bank marketing in time order", "Input drift", "Alarms, with no labels")
    for share in (0.25, 0.5, 0.7, 0.9):
        cut = int(share * len(table))
        found = tercet.monitor(trained("bank", table[:cut], target), table[cut:].drop(target)).data
        kinds = ", ".join(sorted({alarm["kind"] for alarm in found["alarms"]}))
        print_row(f"trained on the first {share:.0%}", f"{found['drift']:.2f}", kinds)


def speed():
    print_header(
        "Rows", "tercet.monitor", "of which predicting", "in 12 periods", "Evidently", "Ratio"
    )
    for name, n_rows in (("telco", 2000), ("ames", 1000), ("adult", 16_000), ("bank", 100_000)):
        table, target = table_named(name)
        old, new = split(table, len(table) // 2, len(table) // 2, 0)
        model, new = trained(name, old, target), new.sample(n_rows, with_replacement=True, seed=0)
        runners = {
            "whole": lambda model=model, new=new: tercet.monitor(model, new).html,
            "predict": lambda model=model, new=new: model.predict(new),
            "periods": lambda model=model, new=new: (
                tercet.monitor(model, new, time_column="row").html
            ),
        }
        runners |= evidently_on(*(rows[model.schema.names].to_pandas() for rows in (old, new)))
        runners["periods"]()
        times = race(runners, 3, 1.0)
        ratio = f"{times['peer'] / times['whole']:.1f}" if "peer" in times else ""
        print_row(f"{name}, {n_rows:,}", *map(duration, times.values()), ratio)


def evidently_on(old, new):
    """The peer only tests the columns for drift, and needs the training rows to do it."""
    os.environ["DO_NOT_TRACK"] = "1"
    try:
        from evidently import Report
        from evidently.presets import DataDriftPreset
    except ImportError:
        return {}
    return {"peer": lambda: Report([DataDriftPreset()]).run(new, old).get_html_str(False)}


def update():
    """Train with defaults on the first half, update with the next third, and score the rest."""
    print_header("Table", "Old model", "Updated", "Trained anew", "Update, CPU", "Anew, CPU")
    for name in ("telco", "bikes"):
        table, target = table_named(name)
        half, most = len(table) // 2, 5 * len(table) // 6
        model, started = tercet.train(table[:half], target), time.process_time()
        updated = tercet.update(model, table[half:most], history=table[:half], force=True).model
        between, anew = time.process_time(), tercet.train(table[:most], target)
        times = between - started, time.process_time() - between
        scores = [
            tercet.evaluate(m, table[most:]).scores[target][0] for m in (model, updated, anew)
        ]
        print_row(name, *(f"{s.metric} {s.value:.4g}" for s in scores), *map(duration, times))


def kills(n_kills=6):
    """Kill each command at a random moment after it has begun to write."""
    table, target = table_named("telco")
    print_header("Killed", "Old model in place", "New model in place", "Lost")
    with tempfile.TemporaryDirectory() as name:
        folder, generator = Path(name), random.Random(0)
        table[:1000].write_csv(folder / "old.csv")
        table[1000:3000].write_csv(folder / "new.csv")
        model = trained("telco", table[:1000], target)
        for words in (
            f"train new.csv --target {target} --models linear --overwrite --out {{}}",
            "update {}/model.tercet new.csv --history old.csv --force",
        ):
            verb, outcomes = words.split()[0], Counter()
            for turn in range(n_kills):
                (out := folder / f"{verb}{turn}").mkdir()
                tercet.save(model, path := out / "model.tercet")
                before = path.read_bytes()
                command = [sys.executable, "-c", "from tercet.cli import main; main()"]
                silent = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
                with subprocess.Popen(
                    command + words.format(out.name).split(), cwd=folder, **silent
                ) as child:
                    while child.poll() is None and not [
                        *out.glob(".*.partial"),
                        *out.glob("kept-*"),
                    ]:
                        time.sleep(0.0005)
                    time.sleep(10 ** generator.uniform(-3, -0.5))
                    child.kill()
                is_new = tercet.load(path).profile.n_rows > 1000
                is_kept = before in [each.read_bytes() for each in out.rglob("*.tercet")]
                outcomes["new" if is_new else "old"] += 1
                outcomes["lost"] += not (is_kept or (is_new and verb == "train"))
            print_row(verb, *(outcomes[key] for key in ("old", "new", "lost")))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (quiet, fires, speed, update, kills)}
    for part in chosen(parts):
        parts[part]()
