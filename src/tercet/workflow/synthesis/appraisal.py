"""How like the real rows the synthetic ones are, how useful, and how near to them."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.learners.boosting.estimators import BoostedTreesClassifier, BoostedTreesRegressor
from tercet.learners.graphical.coding import Coding
from tercet.learners.neighbors.estimators import NearestNeighbors
from tercet.metrics import r2_score, roc_auc_score
from tercet.tables.frames import schema_of, values_of
from tercet.tables.schema import Values
from tercet.workflow.row_checks import row_hashes

_BINS = 10
_MOST_PAIRS = 300
_MOST_QUERIES = 2000
_MOST_FLAGS = 32
_MOST_CLASSES = 30


@dataclass(frozen=True)
class Compared:
    """A figure for the synthetic rows, and the same for real ones, as a yardstick."""

    synthetic: float
    real: float


@dataclass(frozen=True)
class Fidelity:
    """Distances to the rows learned from, by total variation: from 0 if alike, up to 1."""

    columns: Compared
    pairs: Compared | None
    worst_column: str
    detection_auc: float  # of a booster that tells synthetic rows from held-out ones; 0.5 cannot


@dataclass(frozen=True)
class Usefulness:
    """The scores on held-out real rows of a booster trained on synthetic rows, and on real ones."""

    target: str
    metric: str
    scores: Compared


@dataclass(frozen=True)
class Closeness:
    """How near rows lie to the nearest one learned from. The yardstick is held-out real rows."""

    median_distance: Compared
    fifth_percentile: Compared
    copied_share: Compared


class Appraiser:
    """Compares synthetic rows with those that a generator learned from, and with others."""

    def __init__(self, learned: pl.DataFrame, held_out: pl.DataFrame, seed: int) -> None:
        self._schema, self._seed = schema_of(pl.concat([learned, held_out])), seed
        self._learned, self._held_out = self._values(learned), self._values(held_out)
        self._coding = Coding.of(self._learned, _BINS)

    def detection_auc(self, synthetic: pl.DataFrame) -> float:
        """Each half of the rows is judged by a booster that learned from the other."""
        count = min(len(synthetic), len(self._held_out))
        rows = np.concatenate(
            [self._held_out.matrix[:count], self._values(synthetic).matrix[:count]]
        )
        is_synthetic, is_odd = np.arange(2 * count) >= count, np.tile(np.arange(count) % 2 == 1, 2)
        values, scores = Values(self._schema, rows), []
        for is_held in (is_odd, ~is_odd):
            judge = BoostedTreesClassifier(60, random_state=self._seed)
            judge.fit(values[~is_held], is_synthetic[~is_held])
            scores.append(
                roc_auc_score(is_synthetic[is_held], judge.decision_function(values[is_held]))
            )
        return float(np.mean(scores))

    def fidelity(self, synthetic: pl.DataFrame, detection_auc: float) -> Fidelity:
        # Chance alone makes a smaller sample seem farther, so both have the same size.
        learned, *others = (
            self._coding.codes(values.matrix) + 1
            for values in (
                self._learned,
                self._values(synthetic[: len(self._held_out)]),
                self._held_out,
            )
        )
        singles = [[at] for at in range(learned.shape[1])]
        pairs = np.random.default_rng(0).permutation(list(combinations(range(len(singles)), 2)))
        by_column, by_pair = (
            np.array(
                [[_variation(learned[:, at], each[:, at]) for at in groups] for each in others]
            )
            for groups in (singles, pairs[:_MOST_PAIRS])
        )
        worst = self._schema.names[int(np.argmax(by_column[0] - by_column[1]))]
        of_pairs = Compared(*by_pair.mean(axis=1).tolist()) if len(pairs) else None
        return Fidelity(Compared(*by_column.mean(axis=1).tolist()), of_pairs, worst, detection_auc)

    def usefulness(self, synthetic: pl.DataFrame, target: str) -> Usefulness | None:
        """Return None if there is nothing to predict, or nothing to predict it from."""
        at = self._schema.names.index(target)
        others = [other for other in range(len(self._schema.columns)) if other != at]
        sides = [
            (known.select(others), known.matrix[:, at])
            for values in (self._held_out, self._values(synthetic), self._learned)
            for known in [values[~np.isnan(values.matrix[:, at])]]
        ]
        if not others or min(len(np.unique(y)) for _, y in sides) < 2:
            return None
        classes, counts = np.unique(np.concatenate([y for _, y in sides]), return_counts=True)
        has_classes = self._schema.columns[at].kind == "category" or len(classes) == 2
        if has_classes and len(classes) > _MOST_CLASSES:
            common = classes[np.argsort(-counts)[: _MOST_CLASSES - 1]]
            sides = [(X, np.where(np.isin(y, common), y, -1)) for X, y in sides]
        metric = "R²" if not has_classes else "AUC" if len(classes) == 2 else "accuracy"
        scores = [self._score(metric, *side, *sides[0]) for side in sides[1:]]
        return Usefulness(target, metric, Compared(*scores))

    def closeness(self, synthetic: pl.DataFrame) -> Closeness:
        """A distance is Euclidean, over each number's rank from 0 to 1, and 1 for another level."""
        search = NearestNeighbors(n_neighbors=1).fit(self._points(self._learned.matrix))
        known, figures = row_hashes(self._learned.matrix), []
        for values in (self._values(synthetic), self._held_out):
            distances = search.kneighbors(self._points(values.matrix[:_MOST_QUERIES]))[0]
            copies = np.isin(row_hashes(values.matrix), known)
            figures.append([*np.quantile(distances, [0.5, 0.05]).tolist(), float(copies.mean())])
        return Closeness(*(Compared(*pair) for pair in zip(*figures, strict=True)))

    def _values(self, frame: pl.DataFrame) -> Values:
        return values_of(frame, self._schema)

    def _score(self, metric: str, X: Values, y: Vector, X_test: Values, y_test: Vector) -> float:
        kind: Any = BoostedTreesRegressor if metric == "R²" else BoostedTreesClassifier
        model = kind(100, min_samples_leaf=min(20, len(y) // 10 + 1), random_state=self._seed)
        if metric == "AUC":
            model.fit(X, y == y.max())
            return float(roc_auc_score(y_test == y_test.max(), model.decision_function(X_test)))
        predicted = model.fit(X, y).predict(X_test)
        return float(
            r2_score(y_test, predicted) if metric == "R²" else np.mean(predicted == y_test)
        )

    def _points(self, matrix: Matrix) -> Matrix:
        parts: list[Array] = []
        for column, cells, real in zip(
            self._schema.columns, matrix.T, self._learned.matrix.T, strict=True
        ):
            if column.kind == "category":
                levels, counts = np.unique(np.nan_to_num(real, nan=-2), return_counts=True)
                common = levels[np.argsort(-counts, kind="stable")[:_MOST_FLAGS]]
                parts.append((np.nan_to_num(cells, nan=-2)[:, None] == common) * 0.5**0.5)
            else:
                ordered = np.sort(real)  # gaps come last
                ranks = np.searchsorted(ordered, cells) + np.searchsorted(ordered, cells, "right")
                parts.append(ranks / (2 * len(real)))
        return np.column_stack(parts)


def _variation(first: Indices, second: Indices) -> float:
    """Return the total variation between two samples of one code a row, or of two."""
    stride = max(first.max(), second.max()) + 1
    cells = [codes @ stride ** np.arange(codes.shape[1]) for codes in (first, second)]
    size = max(each.max() for each in cells) + 1
    shares = [np.bincount(each, minlength=size) / len(each) for each in cells]
    return float(np.abs(shares[0] - shares[1]).sum() / 2)
