"""The candidates, in order of their usual worth, each sized for the seconds that a fit may take.

The estimates of time come from profiles on one core. They need only be right within a factor of 2.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import tercet
from tercet.objectives import L1, L2
from tercet.optimizers import Adam
from tercet.workflow.candidates import Candidate
from tercet.workflow.designs import View
from tercet.workflow.shape import Shape

Proposer = Callable[[Shape, float], Candidate | None]

_MOST_FOREST_BYTES = 22_000_000
_MOST_TREES = 8000
_MOST_DRAWS = 60
_MOST_READABLE_TERMS = 16


class _Entry(NamedTuple):
    family: str
    claim: float  # on the work, beside the other entries'
    propose: Proposer


def _estimator(shape: Shape, stem: str, **parameters: Any) -> Any:
    ending = "Regressor" if shape.goal.task.kind == "regression" else "Classifier"
    return getattr(tercet, stem + ending)(**parameters)


def _booster(
    name: str,
    shape: Shape,
    seconds: float,
    view: View = "trees",
    log: bool = False,
    **parameters: Any,
) -> Candidate | None:
    operands = shape.operands if view == "arithmetic" else ()
    if (log and not shape.is_skewed) or (view == "arithmetic" and len(operands) < 2):
        return None
    leaves, subsample = parameters["max_leaf_nodes"], parameters["subsample"]
    each = shape.round_seconds(leaves, subsample, shape.n_arithmetic_columns if operands else 0)
    path = shape.boosting_path * (31 / leaves) ** 0.5
    rounds = int(np.clip(seconds / each, 20, max(100, min(2000, _MOST_TREES / shape.n_outputs))))
    rate = float(np.clip(1.3 * path / rounds, 0.02 if shape.importances else 0.05, 0.3))
    parameters["min_samples_leaf"] = min(parameters["min_samples_leaf"], 1 + shape.n_rows // 40)
    estimator = _estimator(
        shape,
        "BoostedTrees",
        n_estimators=rounds,
        learning_rate=rate,
        n_iter_no_change=int(max(20, 2 / rate)),
        objective=shape.goal.loss,
        **parameters,
    )
    scale: Any = "log" if log else shape.goal.target_scale
    return Candidate(name, estimator, view, rounds * each, ({},), "n_estimators", scale, operands)


def _boosted(
    name: str, claim: float, leaves: int, least: int, columns: float, **more: Any
) -> _Entry:
    settings = {"max_leaf_nodes": leaves, "min_samples_leaf": least, "max_features": columns}
    return _Entry(
        "boosting", claim, partial(_booster, name, **{"subsample": 0.8, **settings, **more})
    )


def _forest(name: str, stem: str, shape: Shape, seconds: float) -> Candidate | None:
    if not shape.goal.has_usual_loss:
        return None
    n, n_classes = shape.n_rows, len(shape.goal.task.classes)
    share = max(shape.n_tree_columns**-0.5, 0.3 if n_classes else 0.5)
    each = 1e-9 * n * math.log2(n + 2) * (4 * share * shape.n_tree_columns + 10) + 2e-5
    n_trees = int(np.clip(seconds / each, 30, 150))
    # Each leaf holds every class's share, so with many classes no good forest fits the file.
    if shape.importances and n * n_classes > 200_000:
        return None
    leaves = _MOST_FOREST_BYTES / shape.growth / n_trees / (37 + 8 * max(1, n_classes))
    least = max(1 if n_classes else 2, round(0.6 * n / leaves))
    estimator = _estimator(
        shape, stem, n_estimators=n_trees, max_features=share, min_samples_leaf=least
    )
    return Candidate(name, estimator, "trees", n_trees * each)


def _linear(shape: Shape, seconds: float, log: bool = False) -> Candidate | None:
    n, p, goal = shape.n_rows, shape.n_scaled_columns, shape.goal
    if log and not shape.is_skewed:
        return None
    strengths = (100.0, 10.0, 1.0, 0.1, 0.01)
    pass_seconds = 1e-9 * n * (0.3 * p * (1 + shape.n_outputs / 4) + 10 * shape.n_outputs)
    if goal.task.kind != "regression":
        estimator, variants = (
            tercet.LogisticRegression(max_iter=200),
            [{"C": 1 / s} for s in strengths],
        )
        return Candidate(
            "logistic regression", estimator, "linear", 60 * pass_seconds, tuple(variants)
        )
    if goal.has_usual_loss:
        name, alphas = (
            "ridge, log target" if log else "ridge",
            tuple({"alpha": s} for s in strengths),
        )
        view: View = "scaled" if log else "linear"
        work = pass_seconds * (5 + p / 20)
        return Candidate(name, tercet.Ridge(), view, work, alphas, None, "log" if log else "own")
    estimator = tercet.LinearRegressor(objective=goal.loss + L2(1e-3 / n))
    return Candidate("linear model", estimator, "linear", 500 * pass_seconds)


def _network(
    name: str,
    shape: Shape,
    seconds: float,
    log: bool = False,
    rate: float = 0.006,
    decay: float = 0.15,
    depth: int = 2,
    **parameters: Any,
) -> Candidate:
    n, parameters = shape.n_rows, {"n_knots": 64, **parameters}
    n_embedded = shape.n_tree_columns * bool(parameters["n_knots"])

    def epoch_seconds(width: int) -> float:
        n_ends = shape.n_scaled_columns + 3 * n_embedded + shape.n_outputs
        n_weights = width * (n_ends + (depth - 1) * width)
        return n * (3.2e-11 * n_weights + 8e-9 * n_embedded + 1e-7) + 3e-4

    patience = 2 if parameters.get("dropout") else 1  # with dropout it learns for longer
    wanted = patience * (12 if n > 10_000 else 25)
    widths = (384, 256, 192, 128, 96)[2 * (n < 1000) + (n < 8000) :]
    width = next((width for width in widths if epoch_seconds(width) * wanted <= seconds), 64)
    n_epochs = int(np.clip(seconds / epoch_seconds(width), 3, 80 * patience))
    rate, batch = rate * min(1, (128 / width) ** 0.6), int(np.clip(n // 16, 16, 128))
    estimator = _estimator(
        shape,
        "MLP",
        hidden_layer_sizes=(width,) * depth,
        alpha=0.0,
        max_iter=n_epochs,
        tol=0.0,
        n_iter_no_change=patience * (6 if n < 10_000 else 4),
        objective=shape.goal.loss,
        optimizer=Adam(
            rate, beta_2=0.99, weight_decay=decay, schedule="constant", batch_size=batch
        ),
        average=True,
        **parameters,
    )
    if shape.goal.task.kind == "regression":
        estimator.standardize_target = True
    scale: Any = "log" if log and shape.is_skewed else "own"
    work = n_epochs * epoch_seconds(width)
    return Candidate(name, estimator, "scaled", work, ({},), "max_iter", scale)


def _student(name: str, spreads: bool, shape: Shape, seconds: float) -> Candidate | None:
    """Propose a network that also learns from the rows with no target, as a teacher labels them."""
    n, p = shape.n_rows, shape.n_scaled_columns
    pair_seconds = shape.pair_seconds * spreads
    most = min(math.sqrt(seconds / 2 / (pair_seconds or 1e-99)), seconds / (1e-7 * p + 1e-5))
    if (n_more := min(shape.n_unlabelled, int(most) - n)) < n / 4:
        return None
    teacher: Any = tercet.LabelSpreading()
    if not spreads:
        teacher = tercet.SelfTrainingClassifier(tercet.LogisticRegression(C=0.1), max_iter=5)
    grown, teaching = replace(shape, n_rows=n + n_more), pair_seconds * (n + n_more) ** 2
    student = _network(name, grown, seconds - teaching, n_knots=None, dropout=0.15)
    work = student.seconds + teaching
    student = replace(student, seconds=work, teacher=teacher, n_unlabelled=n_more)
    # Standardizing would make a pixel that is nearly always blank count as much as any other.
    return replace(student, teaches_unscaled=spreads and shape.has_one_unit)


def _svm(shape: Shape, seconds: float) -> Candidate | None:
    n, p = shape.n_rows, shape.n_scaled_columns
    # The noisier the target, the more rows become support vectors.
    work = 1e-9 * n * n * (1 + 0.02 * p) * (1 + 10 / (1 + shape.boosting_path)) + 0.002
    work *= max(1, shape.growth / 1.5)  # the last fit's time grows as the square of its rows
    if not shape.goal.has_usual_loss or work > seconds * shape.leeway:
        return None
    variants = tuple(
        {"C": C, "gamma": width / p} for C, width in ((1, 0.5), (3, 1), (10, 2), (10, 4))
    )
    if shape.goal.task.kind == "regression":
        scale: Any = "log" if shape.is_skewed else "standard"
        return Candidate("support vectors", tercet.SVR(), "scaled", work, variants, None, scale)
    return Candidate("support vectors", tercet.SVC(), "scaled", work, variants)


def _neighbors(shape: Shape, seconds: float) -> Candidate | None:
    n = shape.n_rows
    work = shape.pair_seconds * n * n / 5 + 0.002
    if not shape.goal.has_usual_loss or shape.is_weighted or work > 3 * seconds * shape.leeway:
        return None
    variants = tuple({"n_neighbors": min(k, n // 2)} for k in (40, 15, 6))
    estimator = _estimator(shape, "KNeighbors", weights="distance")
    return Candidate("nearest neighbours", estimator, "scaled", work, variants)


def _bayes(shape: Shape, seconds: float) -> Candidate | None:
    n, p = shape.n_rows, shape.n_scaled_columns
    if shape.goal.task.kind == "regression" or shape.is_weighted or p > 500:
        return None
    estimator = tercet.LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1)
    return Candidate(
        "linear discriminant", estimator, "scaled", 1e-10 * p * p * (n + 10 * p) + 0.002
    )


def _small_tree(shape: Shape, seconds: float) -> Candidate | None:
    if not shape.goal.has_usual_loss:
        return None
    least = int(np.clip(shape.n_rows / 50, 2, 50))
    estimator = _estimator(shape, "DecisionTree", min_samples_leaf=least, max_depth=6)
    variants = tuple({"max_leaf_nodes": leaves} for leaves in (3, 5, 8, 12, 16))
    return Candidate(
        "small tree", estimator, "raw", 1e-7 * shape.n_rows * shape.n_tree_columns, variants
    )


def _rules(shape: Shape, seconds: float) -> Candidate | None:
    if shape.goal.task.kind == "regression":
        return None
    work = 1e-6 * shape.n_rows * shape.n_tree_columns
    estimator = tercet.RuleSetClassifier(max_rules=max(12, 2 * shape.n_outputs), n_tiers=2)
    return Candidate("rule set", estimator, "raw", work, ({"pruning": 2}, {"pruning": 1}))


def _sparse_linear(shape: Shape, seconds: float) -> Candidate | None:
    """Loosen the penalty for as long as that gains, and the model stays short enough to read."""
    kind = (
        tercet.LinearRegressor if shape.goal.task.kind == "regression" else tercet.LinearClassifier
    )
    strengths = (0.2, 0.1, 0.05, 0.025, 0.012, 0.006, 0.003)
    variants = tuple({"objective": shape.goal.loss + L1(strength)} for strength in strengths)
    work = 2e-8 * shape.n_rows * shape.n_scaled_columns * shape.n_outputs
    candidate = Candidate("sparse linear model", kind(), "plain", work, variants)
    most = _MOST_READABLE_TERMS + 4 * shape.n_outputs
    return replace(candidate, target_scale=shape.goal.target_scale, most_parameters=most)


_USUAL = (
    _boosted("boosted trees", 2, 31, 20, 0.5),
    _Entry("linear", 0.3, _linear),
    _Entry("neural", 4, partial(_network, "network", embedding_rate=2.0)),
    _boosted("boosted random cuts", 2, 48, 8, 0.5, max_thresholds=4),
    _boosted("boosted small trees", 1.5, 6, 10, 0.3),
    _boosted("boosted trees with arithmetic", 2, 31, 10, 0.3, view="arithmetic"),
    _Entry("forest", 1, partial(_forest, "extra trees", "ExtraTrees")),
    _Entry("svm", 1, _svm),
    _boosted("boosted trees, log target", 1.5, 20, 10, 0.4, log=True),
    _Entry("linear", 0.1, partial(_linear, log=True)),
    _boosted("boosted large trees", 2, 127, 5, 0.3, l2_regularization=5.0, max_thresholds=24),
    _Entry("neural", 2, partial(_network, "smooth network", log=True, embedding_rate=0.2)),
    _Entry("neural", 1, partial(_network, "deep network", n_knots=None, depth=3, dropout=0.15)),
    _Entry("neighbors", 0.3, _neighbors),
    _Entry("forest", 1, partial(_forest, "random forest", "RandomForest")),
    _Entry("bayes", 0.1, _bayes),
)
_SEMI_SUPERVISED = (
    _Entry("neural", 12, partial(_student, "network on spread labels", True)),
    _Entry("neural", 4, partial(_student, "self-trained network", False)),
)
_READABLE = (
    _Entry("tree", 1, _small_tree),
    _Entry("rules", 1, _rules),
    _Entry("linear", 1, _sparse_linear),
)


def portfolio(shape: Callable[[], Shape], is_timed: bool) -> Iterator[tuple[Proposer, float]]:
    """Yield each proposer, with the share of the remaining work that it may use.

    `shape` gives what is known by then. The more networks weigh in the blend, the more they get.
    """
    settings = shape().goal.settings
    readable = () if shape().is_all_text else _READABLE  # they use only the table's own columns
    entries: tuple[_Entry, ...] = readable if settings.interpretable else _USUAL
    if shape().n_unlabelled:
        entries = (*entries[:3], *_SEMI_SUPERVISED, *entries[3:])
    if settings.models:
        entries += () if settings.interpretable else readable[:2]
        entries = tuple(entry for entry in entries if entry.family in settings.models)
    for at, entry in enumerate(entries):
        favour = 1 + 16 * shape().network_share ** 4
        claims = [each.claim * (favour if each.family == "neural" else 1) for each in entries[at:]]
        # Many entries stop early or do not apply, so each may overdraw.
        yield entry.propose, min(1.0, 1.6 * claims[0] / sum(claims))
    if is_timed and not settings.interpretable:
        for entry in _drawn_entries(shape):
            if not settings.models or entry.family in settings.models:
                yield entry.propose, 0.3


def _drawn_entries(shape: Callable[[], Shape]) -> Iterator[_Entry]:
    """Draw more boosters and networks, for the time that a deadline leaves."""
    generator = np.random.default_rng(shape().goal.settings.seed)

    def between(low: float, high: float) -> float:
        return float(np.exp(generator.uniform(np.log(low), np.log(high))))

    for number in range(2, _MOST_DRAWS + 2):
        if generator.random() < np.clip(shape().network_share, 0.25, 0.85):
            drawn: dict[str, Any] = {
                "log": generator.random() < 0.3,
                "rate": between(0.003, 0.01),
                "decay": between(0.05, 0.5),
                "depth": int(generator.integers(2, 4)),
                "embedding_rate": between(0.1, 3),
            }
            if generator.random() < 0.35:
                drawn |= {"n_knots": None, "depth": 3, "dropout": between(0.05, 0.25)}
            yield _Entry("neural", 1, partial(_network, f"network {number}", **drawn))
            continue
        yield _boosted(
            f"boosted trees {number}",
            1,
            leaves=int(between(4, 128)),
            least=int(between(2, 40)),
            columns=between(0.12, 0.7),
            log=shape().is_skewed and generator.random() < 0.4,
            view="arithmetic" if generator.random() < 0.5 and shape().operands[1:] else "trees",
            l2_regularization=between(0.3, 20),
            max_thresholds=int(between(2, 256)),
            subsample=between(0.5, 1),
        )
