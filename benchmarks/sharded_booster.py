"""The sharded booster against XGBoost's and LightGBM's, on one cluster of two one-thread workers.

All fit 100 rounds of 31 leaves on data that is already on the workers. LightGBM's own sockets
listen on every interface while it fits.
"""

import logging
import pickle
import warnings
from functools import partial
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import lightgbm.dask
import pandas as pd
import xgboost.dask
from distributed import Client, LocalCluster, wait

import tercet
from benchmarks.booster import LIGHTGBM, XGBOOST, generated, real
from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race, summary
from tercet import metrics
from tercet.cluster.held import HeldOnWorkers

WORKERS, SHARDS = 2, 8
CASES = {
    "500,000 by 40, binary": partial(generated, 500_000, 40, 2),
    "2,000,000 by 20, regression": partial(generated, 2_000_000, 20, 0),
    "flights": partial(real, "nyc_flights_2013.csv.gz", "arr_delay", 0, ["tailnum", "time_hour"]),
}


def on_workers(client, X, y):
    """Give each worker as many shards, as the peers train wherever the shards lie."""
    if isinstance(X, pd.DataFrame):
        X = X.reset_index(drop=True)
        whole = [dd.from_pandas(each, npartitions=SHARDS) for each in (X, pd.Series(y))]
        join = dd.from_delayed
    else:
        whole = [da.from_array(each, (len(y) // SHARDS, -1)[: each.ndim]) for each in (X, y)]
        join = _joined
    workers, found = list(client.nthreads()), []
    for each in whole:
        parts = [part.compute(scheduler="sync") for part in each.partitions]
        placed = [
            client.scatter([part], workers=[workers[at % WORKERS]], hash=False)[0]
            for at, part in enumerate(parts)
        ]
        found.append(
            join(placed, parts[0].iloc[:0] if join is dd.from_delayed else parts).persist()
        )
    wait(found)
    return found


def _joined(futures, parts):
    pairs = zip(futures, parts, strict=True)
    return da.concatenate([da.from_delayed(own, part.shape, part.dtype) for own, part in pairs])


def rivals(has_classes):
    kind = "Classifier" if has_classes else "Regressor"
    on_loopback = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    return {
        "Tercet": getattr(tercet, f"BoostedTrees{kind}")(100),
        "LightGBM": getattr(lightgbm.dask, f"DaskLGBM{kind}")(**LIGHTGBM),
        "XGBoost": getattr(xgboost.dask, f"DaskXGB{kind}")(**XGBOOST, coll_cfg=on_loopback),
    }


def held_out_loss(name, model, X, y):
    if name == "XGBoost":
        answers = model.get_booster().inplace_predict(X)
    else:
        model = model.to_local() if name == "LightGBM" else model
        answers = model.predict_proba(X) if y.dtype.kind == "i" else model.predict(X)
    return (metrics.log_loss if y.dtype.kind == "i" else metrics.root_mean_squared_error)(
        y, answers
    )


def traffic(model, X, y):
    """Return the rounds of a tree, and the bytes that one worker gets and sends for it."""
    sizes, call = [], HeldOnWorkers.map

    def counted(held, function, *shared):
        answers = call(held, function, *shared)
        sizes.append(len(pickle.dumps(shared)) + len(pickle.dumps(answers[0])))
        return answers

    with mock.patch.object(HeldOnWorkers, "map", counted):
        n_trees = model.fit(X, y).representation_.n_trees
    return len(sizes) / n_trees, sum(sizes) / n_trees


def compare(client, case):
    X, y, X_test, y_test = CASES[case]()
    models, shards = rivals(y.dtype.kind == "i"), on_workers(client, X, y)
    few = on_workers(client, X[:4000], y[:4000])
    for model in rivals(y.dtype.kind == "i").values():  # the workers' imports
        model.set_params(n_estimators=2).fit(*few)
    rounds, n_bytes = traffic(models["Tercet"], *shards)
    fits = race({name: partial(model.fit, *shards) for name, model in models.items()}, 3, 5.0)
    losses = {name: held_out_loss(name, model, X_test, y_test) for name, model in models.items()}
    fastest = min(list(fits)[1:], key=fits.get)
    ratio, excess = fits[fastest] / fits["Tercet"], losses["Tercet"] / losses[fastest] - 1
    cells = f"{ratio:.1f}", f"{excess:+.1%}", f"{rounds:.1f}", f"{n_bytes / 1e6:.2f} MB"
    print_row(case, *map(duration, fits.values()), *cells)
    return ratio


def main():
    warnings.simplefilter("ignore")
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": logging.ERROR, **quiet}
    cases = [case for case in chosen(CASES) if DATA.is_dir() or CASES[case].func is generated]
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),  # it slows all three
        LocalCluster(n_workers=WORKERS, **options) as cluster,
        Client(cluster, direct_to_workers=True) as client,
    ):
        titles = "Tercet", "LightGBM", "XGBoost", "Ratio", "Loss", "Rounds a tree", "Bytes a tree"
        print_header("Table", *titles)
        ratios = [compare(client, case) for case in cases]
    print("", summary("Against the faster", ratios), sep="\n")


if __name__ == "__main__":
    main()
