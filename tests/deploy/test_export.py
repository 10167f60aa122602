"""Exported files, run in onnxruntime on raw columns that the exporter has not seen."""

import datetime
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import tercet
import tercet.deploy.export  # before onnxruntime, whose telemetry it turns off
from tercet import cli, objectives
from tercet.model.task import Decision
from tercet.representations import calibration
from tercet.representations.hyperplane import Hyperplane
from tercet.tables.encoding import EncodingBuilder, Step

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

from tercet.deploy.export.encoding import encoded  # noqa: E402
from tercet.deploy.export.graph import ExportError, Graph  # noqa: E402
from tercet.deploy.export.scores import scores_of  # noqa: E402


def run(path, table):
    """Feed the file as docs/onnx.md says to."""
    session, feed = onnxruntime.InferenceSession(path), {}
    for name in (each.name for each in session.get_inputs()):
        cells = table if isinstance(table, np.ndarray) else table[name]
        if isinstance(cells, pl.Series):
            cells = cells.dt.epoch("s") if cells.dtype.is_temporal() else cells
            cells = (
                cells.fill_null("") if cells.dtype == pl.String else cells.cast(float)
            ).to_numpy()
        feed[name] = cells
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def evaluated(function, rows):
    graph = Graph("_")
    graph.output("y", function(graph.input("x", float, [None, rows.shape[1]])), [None, None])
    session = onnxruntime.InferenceSession(graph.model("0", {}).SerializeToString())
    return session.run(None, {"x": rows})[0]


def shop(n_rows, seed):
    """Make a table with gaps, a long tail, a date, few levels and many, and three targets."""
    generator = np.random.default_rng(seed)
    store, plan = (
        generator.integers(50 + 5 * seed, size=n_rows),
        generator.integers(4 + seed, size=n_rows),
    )
    size, wait = generator.lognormal(0, 2, n_rows), generator.normal(size=n_rows).round(1)
    hours = generator.integers(-(10**5), 10**6, n_rows)
    signal = np.log(size) / 2 + wait + store % 3 + (plan % 2) * 2 + (hours % 24 > 12) - 2.5
    signal += generator.normal(0, 0.5, n_rows)
    table = pl.DataFrame(
        {
            "store": [f"s{code}" for code in store],
            "plan é": [f"p{code}" for code in plan],
            "size": size,
            "_0": wait,
            "when": (hours * 3_600_000).astype("datetime64[ms]"),
            "member": generator.random(n_rows) < 0.5,
        }
    )
    gappy = [each.scatter(generator.choice(n_rows, n_rows // 20), None) for each in table]
    return pl.DataFrame(gappy).with_columns(
        sold=pl.Series(np.where(signal > 0.7, "yes", "no")),
        grade=pl.Series(np.digitize(signal, [-1, 1]) * 10),
        spend=pl.Series(np.exp(signal / 1.5)),
    )


TARGETS, NEW = ["sold", "grade", "spend"], shop(300, seed=1)


def trained(target, **options):
    others = [name for name in TARGETS if name not in target]
    return tercet.train(shop(500, 0).drop(others), target, folds=2, **options)


@pytest.fixture(scope="module")
def sold():
    return trained("sold", models="linear,boosting", min_recall=0.9)


def test_every_step_gives_the_evaluators_own_numbers():
    builder = EncodingBuilder(2)
    add, slots = builder.add, [0, 1]
    slots += [add(Step.CALENDAR, 0, [part]) for part in range(4)]
    slots += [add(Step.MATCH, 1, levels) for levels in ([], [2], [-1, 0, 3, 4.5, 7], range(9))]
    slots += [add(Step.LOOKUP, slots[-2], [5, 6, 7, 8, 9]), add(Step.LOOKUP, 1, [np.nan, 1])]
    slots += [add(Step.EQUALS, 1, [3]), add(Step.IS_MISSING, 1)]
    slots += [add(Step.STANDARDIZE, 1, [0.5, -2, 6, 0.3, 0.7]), add(Step.SUM, 0, [1, 0.1, -3])]
    slots += [add(Step.PRODUCT, 0, [slots[-1]]), add(Step.RATIO, slots[2], [1])]
    builder.outputs = [*slots, add(Step.COMPRESS, 0, [2, 0.3])]
    generator, odd = np.random.default_rng(0), [np.nan, np.inf, -np.inf, 0, -1e200, 1e15, 4.5]
    leap_day = datetime.datetime(2000, 2, 29, tzinfo=datetime.UTC).timestamp()
    seconds = [
        *generator.uniform(-1e11, 1e11, 2000),
        *(leap_day + np.arange(-1, 86402, 86400)),
        *odd,
    ]
    rows = np.column_stack(
        [seconds * 2, generator.choice([*range(-2, 10), *odd], 2 * len(seconds))]
    )
    found, wanted = evaluated(lambda x: encoded(builder.build(), x), rows), builder.build()(rows)
    np.testing.assert_array_equal(found[:, :-1], wanted[:, :-1])
    np.testing.assert_allclose(found[:, -1], wanted[:, -1], rtol=1e-14)


@pytest.mark.parametrize("target", TARGETS)
def test_each_family_that_train_can_blend(target, tmp_path):
    families = ["boosting", "linear", "neural", "forest", "svm", "neighbors", "tree"]
    for family in families + ["bayes", "rules"] * (target != "spend"):
        model = trained(target, models=family)
        assert model.heads[0].blend.members, family
        tercet.export(model, tmp_path / "m.onnx")
        found, tolerance = run(tmp_path / "m.onnx", NEW), 1e-4 if family == "neural" else 1e-9
        if target == "spend":
            ends = np.column_stack([found["lower"], found["upper"]])
            np.testing.assert_allclose(
                found["prediction"], model.predict(NEW), tolerance, tolerance
            )
            np.testing.assert_allclose(ends, model.predict_interval(NEW), tolerance, tolerance)
        else:
            np.testing.assert_allclose(
                found["probabilities"], model.predict_proba(NEW), 0, tolerance
            )
            assert found["prediction"].tolist() == model.predict(NEW).tolist()


def test_a_threshold_or_costs_decide_as_in_the_model(sold, tmp_path):
    costly = replace(
        sold.heads[0], decision=Decision(costs=objectives.CostMatrix([[0, 9], [1, 0]]))
    )
    for model in (sold, replace(sold, heads=(costly,))):
        tercet.export(model, tmp_path / "m.onnx")
        found = run(tmp_path / "m.onnx", NEW)
        assert found["prediction"].tolist() == model.predict(NEW).tolist()
        assert (found["prediction"] != model.classes_[found["probabilities"].argmax(axis=1)]).any()


def test_several_targets_any_number_of_rows_and_a_column_named_as_an_output(tmp_path):
    names = {"size": "prediction_sold"}
    model = tercet.train(shop(400, 0).rename(names), TARGETS, models="linear,svm", folds=2)
    exported = tercet.export(model, tmp_path / "m.onnx", check=NEW.rename(names))
    assert exported.outputs[:2] == ["output_prediction_sold", "probabilities_sold"]
    assert exported.n_checked_rows == 1300
    facts = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(facts["probabilities_grade.classes"]) == ["0", "10", "20"]
    wanted = tercet.predict(model, NEW.rename(names)).frame
    for n_rows in (0, 1, 300):
        found = run(tmp_path / "m.onnx", NEW.rename(names).head(n_rows))
        assert (
            found["prediction_grade"].tolist()
            == model.predict(NEW.rename(names))[:n_rows, 1].tolist()
        )
        np.testing.assert_allclose(found["upper_spend"], wanted["upper_spend"][:n_rows])


def test_the_baseline_exports(sold, tmp_path):
    head = replace(sold.heads[0], blend=replace(sold.heads[0].blend, members=()))
    tercet.export(model := replace(sold, heads=(head,)), tmp_path / "m.onnx")
    np.testing.assert_allclose(
        run(tmp_path / "m.onnx", NEW)["probabilities"], model.predict_proba(NEW)
    )


COSTS = [[0, 1, 5], [9, 0, 1], [1, 3, 0]]
ESTIMATORS = [
    ("LogisticRegression", {}),
    ("LinearSVC", {}),
    ("BayesianLogisticRegression", {}),
    ("GaussianNB", {}),
    ("BernoulliNB", {"binarize": 2}),
    ("MultinomialNB", {}),
    ("CategoricalNB", {}),
    ("QuadraticDiscriminantAnalysis", {}),
    ("LinearDiscriminantAnalysis", {"costs": COSTS}),
    ("DecisionTreeClassifier", {"objective": objectives.ErrorRate(COSTS), "max_depth": 3}),
    ("DecisionTreeClassifier", {"min_samples_split": 999}),
    ("RandomForestClassifier", {"n_estimators": 10}),
    ("BoostedTreesClassifier", {"n_estimators": 10}),
    ("RuleSetClassifier", {}),
    ("KNeighborsClassifier", {}),
    ("SVC", {}),
    ("SVC", {"kernel": "poly", "break_ties": True}),
    ("SVC", {"kernel": "linear", "probability": True}),
    ("MLPClassifier", {"max_iter": 5, "activation": "tanh"}),
    ("MLPClassifier", {"max_iter": 5, "activation": "silu", "n_knots": 8}),
    ("MLPRegressor", {"max_iter": 5, "activation": "logistic", "loss": "poisson"}),
    ("SVR", {"kernel": "sigmoid", "gamma": 0.01}),
    ("KNeighborsRegressor", {"weights": "distance"}),
    ("PolynomialRegression", {"degree": 3}),
    ("BayesianLinearRegression", {}),
    ("Lasso", {"alpha": 0.01}),
]


@pytest.mark.parametrize(("name", "settings"), ESTIMATORS)
def test_fitted_estimators(name, settings, tmp_path):
    generator = np.random.default_rng(0)
    X = generator.integers(6, size=(400, 4)).astype(float)
    y = np.digitize(X[:, 0] - X[:, 1] + generator.normal(size=400), [-1, 1])
    for labels in [y] if "costs" in str(settings) else [y, y > 0]:
        estimator = getattr(tercet, name)(**settings).fit(X[:200], labels[:200])
        tercet.export(estimator, tmp_path / "m.onnx")
        found, tolerance = run(tmp_path / "m.onnx", X), 1e-5 if "MLP" in name else 1e-9
        np.testing.assert_allclose(found["prediction"], estimator.predict(X), 0, tolerance)
        assert ("probabilities" in found) == hasattr(estimator, "predict_proba")
        if "probabilities" in found:
            np.testing.assert_allclose(
                found["probabilities"], estimator.predict_proba(X), 0, tolerance
            )


@pytest.mark.parametrize("width", [3, 16, 21])
def test_neighbours_on_a_grid_break_ties_as_the_search_does(width, tmp_path):
    generator = np.random.default_rng(width)
    X, y = generator.integers(3, size=(3000, width)) * 0.1, generator.normal(size=(3000, 2))
    weights = generator.integers(1, 4, 2000) / 2
    estimator = tercet.KNeighborsRegressor(7).fit(X[:2000], y[:2000], weights)
    tercet.export(estimator, tmp_path / "m.onnx")
    np.testing.assert_allclose(run(tmp_path / "m.onnx", X)["prediction"], estimator.predict(X))


def test_trees_tell_neighbouring_floats_apart_and_take_frames(tmp_path):
    table = NEW.select("plan é", "store", "when", close=1e9 + pl.int_range(300) % 2 * 2**-23)
    y = (np.arange(300) % 2) * 10 + NEW["sold"].eq("yes").to_numpy()
    search = tercet.GridSearchCV(tercet.DecisionTreeRegressor(), {"max_depth": [6]}).fit(table, y)
    tercet.save(search, tmp_path / "m.tercet")
    tercet.export(tmp_path / "m.tercet", tmp_path / "m.onnx", check=table)
    found = run(tmp_path / "m.onnx", table)["prediction"]
    np.testing.assert_allclose(found, search.predict(table), atol=1e-12)
    np.testing.assert_array_equal(found > 5, np.arange(300) % 2)


def test_an_automatic_estimator_exports(tmp_path):
    table = shop(300, 0)
    estimator = tercet.AutoClassifier(models="linear", folds=2).fit(
        table.drop(TARGETS), table["sold"]
    )
    tercet.export(estimator, tmp_path / "m.onnx")
    found = run(tmp_path / "m.onnx", NEW)
    np.testing.assert_allclose(found["probabilities"], estimator.predict_proba(NEW))


@pytest.mark.parametrize("width", [1, 3])
def test_calibrators(width):
    ones, scores = np.ones(width), np.random.default_rng(0).integers(11, size=(200, width)) / 10
    knots, heights = np.tile([0.2, 0.5, 0.75], width), np.tile([0, 0.1, 0.9], width)
    for calibrator in (
        calibration.SigmoidCalibrator(-2000 * ones, ones),
        calibration.IsotonicCalibrator(np.full(width, 3), knots, heights),
        calibration.TemperatureCalibrator(width, 2.0),
        calibration.TemperatureCalibrator(width, 0.5, takes_probabilities=True),
    ):
        plane = Hyperplane.of(np.eye(width), 0 * ones)
        calibrated = calibration.Calibrated(plane, calibrator)
        found = evaluated(lambda x, part=calibrated: scores_of(part, x), scores)
        np.testing.assert_allclose(found, calibrated.scores(scores), atol=1e-12)


def test_what_cannot_be_exported_is_named_and_nothing_is_written(tmp_path):
    X, y = np.random.default_rng(0).random((30, 3)), np.arange(30) % 2
    notes = shop(300, 0).select("sold", note=pl.format("{} was seen at {} today", "size", "store"))
    for model, message in [
        (tercet.train(notes, "sold", models="linear", folds=2), "'note' as free text"),
        (tercet.KNeighborsClassifier(metric="cosine").fit(X, y), "The metric 'cosine'"),
        (tercet.SVC(kernel="precomputed").fit(X @ X.T, y), "kernel that is precomputed"),
        (tercet.DecisionTreeClassifier().fit(X, np.c_[y, y]), "several targets with classes"),
        (tercet.BaggingClassifier().fit(X, y), "This BaggingClassifier cannot"),
        (tercet.Ridge(), "This Ridge cannot"),
    ]:
        with pytest.raises(ExportError, match=message):
            tercet.export(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "wrong", "output"),
    [
        ("decided", lambda decision, chances, positive: chances.best(), "prediction"),
        ("_on_scale", lambda member, link, scores: scores * 1.000001, "probabilities"),
    ],
)
def test_a_graph_that_disagrees_leaves_the_old_file(
    sold, function, wrong, output, tmp_path, monkeypatch
):
    monkeypatch.setattr(f"tercet.deploy.export.heads.{function}", wrong)
    (tmp_path / "m.onnx").write_text("old")
    with pytest.raises(ExportError, match=f"'{output}' differs from the model's"):
        tercet.export(sold, tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_command(sold, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tercet.save(sold, "model.tercet")
    NEW.write_csv("new.csv")
    for line, status, message in [
        ("--onnx m.onnx --check new.csv", 0, "agrees with the model on 1,300 rows"),
        ("--onnx model.tercet", 2, "would replace"),
        ("--onnx nowhere/m.onnx", 2, "there is no folder"),
    ]:
        monkeypatch.setattr("sys.argv", f"tercet export model.tercet {line}".split())
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert (stop.value.code, message in "".join(capsys.readouterr())) == (status, True)
    assert run("m.onnx", NEW)["prediction"].tolist() == sold.predict(NEW).tolist()
