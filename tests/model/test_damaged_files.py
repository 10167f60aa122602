"""A model file that was changed, and given a checksum to match, never takes the interpreter down.

Each model is saved and then forged, loaded and used in another process. For a long run, set
FUZZ_SEEDS=5000, and NUMBA_BOUNDSCHECK=1 to catch a kernel that reads out of bounds.
"""

import inspect
import json
import os
import pickle
import random
import subprocess
import sys
import tomllib
import warnings
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors
import safetensors.numpy

import tercet
from tercet.core.model_file import _checksum

N_FORGERIES = int(os.environ.get("FUZZ_SEEDS", "15"))
METHODS = ("predict", "predict_proba", "transform", "score_samples", "kneighbors")


def numbers():
    X = np.abs(np.random.default_rng(0).normal(size=(130, 4))).round(1) * 2
    return X, np.searchsorted([2, 4], X[:, 0] + X[:, 1])


def table():
    X, y = numbers()
    columns = {
        "size": np.where(X[:, 2] > 3, np.nan, X[:, 0]),
        "cost": X[:, 1],
        "town": np.array(["Lyon", "Graz", "Bath"])[np.maximum(y, X[:, 3] > 2)],
        "day": (X[:, 2] * 100).astype("datetime64[D]"),
        "note": [f"a fine {a} and {b} thing" for a, b in X[:, 1:3]],
        "kind": np.array(["low", "mid", "top"])[y],
        "worth": X[:, 0] * X[:, 1] + X[:, 3],
    }
    return pl.DataFrame(columns, nan_to_null=True)


def estimator(name, X=None, **settings):
    """Return a fitted estimator, and the calls that use it."""
    from sklearn.base import is_classifier

    for file in Path(__file__).parents[1].glob("learners/*/properties.toml"):
        notes = tomllib.loads(file.read_text(encoding="utf-8")).get(name, {})
        settings = notes.get("settings", {}) | settings
    model, (plain, y) = getattr(tercet, name)(**settings), numbers()
    X, y = plain if X is None else X, y if is_classifier(model) else y * 1.0
    small = {"random_state": 0, "n_estimators": 3}
    model.set_params(**{key: small[key] for key in small.keys() & model.get_params()}).fit(X, y)
    methods = [method for method in METHODS if hasattr(model, method)]
    calls = [methodcaller(method, X[:size]) for method in methods[:2] for size in (1, 12, 130)]
    return model, calls + [methodcaller("partial_fit", X, y)] * hasattr(model, "partial_fit")


def trained(target, **options):
    rows = table().drop({"kind": "worth", "worth": "kind"}[target])
    model = tercet.train(rows, target, folds=2, **options)
    calls = [methodcaller("predict", rows.row(0, named=True)), methodcaller("predict", rows)]
    return model, [*calls, partial(tercet.predict, table=rows[:2], explain=True)]


def streamed():
    from tercet.workflow.online.session import continued

    rows = table().drop("worth")
    model = tercet.stream(pl.concat([rows] * 8), "kind", models="linear,tree,bayes").model
    return model, [methodcaller("predict", rows), partial(continued, rows=rows)]


def explored():
    return tercet.explore(table()), [partial(tercet.predict, table=table()[:20])]


def used(model, *calls):
    return model, [methodcaller(*call) for call in calls]


def others():
    from scipy.sparse import csr_array

    from tercet.reinforcement import ContextualBandit, DecisionProcess, ValueIteration

    X, y = numbers()
    levels, steps = pl.DataFrame(X.astype(int) % 3), y.tolist()
    words, tags = [["dogs", "bark"], ["the", "bark"]], [["N", "V"], ["D", "N"]]
    facts = {"edge": [(1, 2), (2, 3), (3, 4), (4, 5), (6, 7), (7, 8)]}
    paths = {"path": [(1, 2), (1, 3), (1, 5), (2, 5), (3, 4), (6, 8)]}
    process = DecisionProcess.of_arrays([[[1.0], [0.0]]], rewards=[[1.0, 5.0]])
    queries = ("query", "column_0"), ("sample", 5), ("score", levels)
    return {
        "ADWIN": lambda: used(tercet.ADWIN(), ("update", X[:, 0] > 1)),
        "BayesianNetwork": lambda: used(tercet.BayesianNetwork().fit(levels), *queries),
        "MarkovRandomField": lambda: used(
            tercet.MarkovRandomField.from_scores([(0, 1)], np.zeros((2, 2)), np.eye(2)),
            ("query", 1),
            ("sample", 5),
        ),
        "MarkovChain": lambda: used(
            tercet.MarkovChain().fit(steps), ("score", steps), ("sample", 5)
        ),
        "HiddenMarkovModel": lambda: used(
            tercet.HiddenMarkovModel().fit(X, y), ("predict", X), ("score", X), ("sample", 5)
        ),
        "hidden symbols": lambda: used(
            tercet.HiddenMarkovModel().fit(list("abcab" * 26), y), ("predict", list("abd"))
        ),
        "ConditionalRandomField": lambda: used(
            tercet.ConditionalRandomField().fit(words, tags), ("predict", words)
        ),
        "LogicProgramLearner": lambda: used(
            tercet.LogicProgramLearner().fit(facts, paths), ("predict", [(2, 4), (4, 2)])
        ),
        "ContextualBandit": lambda: used(
            ContextualBandit().partial_fit(X, y, X[:, 0]), ("act", X[0])
        ),
        "ValueIteration": lambda: used(ValueIteration().fit(process), ("act", 0)),
        "sparse SVC": partial(estimator, "SVC", csr_array(X)),
        "sparse neighbours": partial(estimator, "KNeighborsClassifier", csr_array(X)),
        "neighbours by tree": partial(estimator, "KNeighborsRegressor", algorithm="kd_tree"),
        "booster of a table": partial(estimator, "BoostedTreesClassifier", table().drop("kind")),
        "trained booster": partial(trained, "kind", models="boosting"),
        "trained network": partial(trained, "worth", models="neural"),
        "trained linear": partial(trained, "kind", models="linear", costs="0,1,1;2,0,1;1,1,0"),
        "streamed": streamed,
        "explored": explored,
    }


def makers():
    kinds = {name: getattr(tercet, name) for name in tercet.__all__}
    fitting = [
        name for name, kind in kinds.items() if inspect.isclass(kind) and hasattr(kind, "fit")
    ]
    return {name: partial(estimator, name) for name in fitting} | others()


def changed_arrays(array):
    yield from (array[..., None], array.reshape(-1)[:0], array.astype(np.int16))
    for axis, length in enumerate(array.shape):
        for picks in (range(length - 1), [*range(length)] * 2, range(length)[::-1], []):
            yield array.take(np.array(picks, int), axis)
    if array.size:
        wild = [np.nan, np.inf, -1e30, 1e30, 0, -1] if array.dtype.kind == "f" else []
        for value in wild or [-1, 0, int(array.max()) + 1, 127, 2**31 - 1, 2**62, -(2**62)]:
            for places in (0, -1, slice(None)):
                copy = array.copy()
                copy.reshape(-1)[places] = np.array(value).astype(array.dtype)
                yield copy


def changed_values(tree):
    yield from (None, {"again": 0}, "other", [])
    if isinstance(tree, bool):
        yield not tree
    elif isinstance(tree, int):
        yield from (0, -1, tree - 1, tree + 1, 1000, 2**31, 2**62, 2**70, 0.5)
    elif isinstance(tree, float):
        yield from (0.0, -1.0, 1e300, 1e-300, {"float": "nan"})
    elif isinstance(tree, list):
        yield from (tree[:-1], tree * 2, tree[::-1])


def forgeries(tree, arrays, where="model"):
    """Yield each small change: where it is, the new tree, and the arrays that it replaces."""
    yield from ((f"{where}={str(new)[:20]}", new, {}) for new in changed_values(tree))
    match tree:
        case {"array": name}:
            for at, new in enumerate(changed_arrays(arrays[name])):
                yield f"{where}#{at}", tree, {name: new}
        case {"kind": ["Sealed", fields]}:
            names = {key: value["array"] for key, value in fields["arrays"]["dict"]}
            own = {key: arrays[name] for key, name in names.items()}
            for label, new, changed in forgeries(json.loads(fields["tree"]), own, where):
                sealed = {"kind": ["Sealed", fields | {"tree": json.dumps(new)}]}
                yield label, sealed, {names[key]: array for key, array in changed.items()}
        case {"kind": [name, fields]}:
            for key, part in fields.items():
                for label, new, changed in forgeries(part, arrays, f"{where}/{name}.{key}"):
                    yield label, {"kind": [name, fields | {key: new}]}, changed
        case {"items": [items, dtype, _]}:
            for new in (items[:-1], items * 2, []):
                yield f"{where}={len(new)} items", {"items": [new, dtype, [len(new)]]}, {}
        case dict():
            ((tag, part),) = tree.items()
            for label, new, changed in forgeries(part, arrays, where):
                yield label, {tag: new}, changed
        case list():
            for at, part in enumerate(tree[:5]):
                for label, new, changed in forgeries(part, arrays, f"{where}.{at}"):
                    yield label, [*tree[:at], new, *tree[at + 1 :]], changed


def forgeries_of(path):
    """Return each change's label, and a function that writes the file with it."""
    with safetensors.safe_open(path, framework="numpy") as file:
        entry = json.loads(file.metadata()["tercet"])
    arrays = safetensors.numpy.load_file(path)

    def write(tree, changed, forged):
        own = {name: np.asarray(each, order="C") for name, each in (arrays | changed).items()}
        text = json.dumps(entry | {"model": tree, "checksum": _checksum(tree, own)})
        forged.write_bytes(safetensors.numpy.save(own, {"tercet": text}))

    return [(label, partial(write, *rest)) for label, *rest in forgeries(entry["model"], arrays)]


def outcome(path, calls):
    """Return the first error that is not a `TercetError`, or None."""
    try:
        model = tercet.load(path)
    except tercet.ModelFileError:
        return None
    errors = []
    for call in calls:
        try:
            call(model)
        except tercet.TercetError:
            pass
        except Exception as error:
            errors.append(error)
    return next(filter(is_grave, errors), errors[0] if errors else None)


def is_grave(error):
    return isinstance(error, MemoryError) or str(error) == "index is out of bounds"


def keep(name, model, calls, folder):
    tercet.save(model, folder / f"{name}.tercet")
    (folder / f"{name}.calls").write_bytes(pickle.dumps(calls))
    loaded = tercet.load(folder / f"{name}.tercet")
    for call in calls:
        call(loaded)


@pytest.mark.filterwarnings("ignore")
def test_no_forged_file_crashes_hangs_or_exhausts_memory(tmp_path):
    for name, make in makers().items():
        keep(name, *make(), tmp_path)
    done = subprocess.run(
        [sys.executable, __file__, tmp_path], capture_output=True, text=True, timeout=3000
    )
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-2000:]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for path in sorted(Path(sys.argv[1]).glob("*.tercet")):
        calls, every = pickle.loads(path.with_suffix(".calls").read_bytes()), forgeries_of(path)
        for label, write in random.Random(0).sample(every, min(N_FORGERIES, len(every))):
            print(path.stem, label, flush=True)
            write(forged := path.with_suffix(".forged"))
            if (error := outcome(forged, calls)) and is_grave(error):
                raise error
