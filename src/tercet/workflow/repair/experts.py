"""For one column: what the rest of each row says that its cell should hold."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.learners.boosting.estimators import BoostedTreesClassifier, BoostedTreesRegressor
from tercet.tables.schema import Values

LEAST_KNOWN_ROWS = 10
_LEAST_JUDGED_ROWS = 100
_MOST_LEARNED_ROWS = 10_000
_MOST_CLASSES, _LEAST_CLASS_ROWS = 16, 5
_HIDDEN_SHARE = 0.05
_CERTAINTY = 0.95
# A number is unlikely at this many times the error that one cell in ten exceeds, under the default
# rate of errors. Errors have long tails, whose density falls about as the fourth power.
_USUAL_RATE, _USUAL_REACH = 0.005, 7.0


class Opinion(NamedTuple):
    """The likeliest cells, and the rate of errors above which each row's own would be doubted."""

    guesses: Vector
    rates: Vector


class Expert:
    """Two boosters, each of which judges the half of the rows that it did not learn from."""

    def __init__(self, values: Values, at: int, halves: Indices, seed: int) -> None:
        self._at, self._halves, self._seed = at, halves, seed
        self._others = [other for other in range(len(values.schema.columns)) if other != at]
        cells, self._generator = values.matrix[:, at], np.random.default_rng([seed, at])
        known = self._generator.permutation(np.flatnonzero(~np.isnan(cells)))
        self._prepare(cells[known])
        self._models: list[Any] = []
        for half in (0, 1):
            rows = known[halves[known] != half][:_MOST_LEARNED_ROWS]
            inputs, y = (
                self._with_gaps(values[rows]).select(self._others),
                self._targets(cells[rows]),
            )
            is_learnable = self._others and len(np.unique(y)) > 1
            self._models.append(self._booster(len(rows)).fit(inputs, y) if is_learnable else None)
        self._can_judge = len(known) >= _LEAST_JUDGED_ROWS
        sample = known[: 2 * _MOST_LEARNED_ROWS]
        self._calibrate(values[sample], sample)

    def opinion(self, values: Values, rows: Indices) -> Opinion:
        """Judge some rows, or altered copies of them. `rows` are their places in the table."""
        cells = values.matrix[:, self._at]
        guesses, rates = self._judge(values, rows, cells)
        return Opinion(guesses, np.where(np.isnan(cells) | (not self._can_judge), np.inf, rates))

    def _with_gaps(self, values: Values) -> Values:
        """Hiding some cells teaches a booster to do without them, as it must beside a gap."""
        is_hidden = self._generator.random(values.matrix.shape) < _HIDDEN_SHARE
        return Values(values.schema, np.where(is_hidden, np.nan, values.matrix))

    def _parts(self, values: Values, rows: Indices) -> Iterator[tuple[Indices, Any, Values]]:
        for half, model in enumerate(self._models):
            if model is not None and len(places := np.flatnonzero(self._halves[rows] == half)):
                yield places, model, values[places].select(self._others)

    def _prepare(self, known: Vector) -> None:
        raise NotImplementedError

    def _targets(self, cells: Vector) -> Vector:
        raise NotImplementedError

    def _booster(self, n_rows: int) -> Any:
        raise NotImplementedError

    def _calibrate(self, values: Values, rows: Indices) -> None:
        raise NotImplementedError

    def _judge(self, values: Values, rows: Indices, cells: Vector) -> tuple[Vector, Vector]:
        raise NotImplementedError


class LevelExpert(Expert):
    """If wrong cells were drawn from their column at the rate e, then a cell is likelier wrong than
    right once p(cell | rest of the row) / p(cell) is below about e.
    """

    def _prepare(self, known: Vector) -> None:
        levels, counts = np.unique(known, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:_MOST_CLASSES]
        self._levels = levels[order[: max(1, np.sum(counts[order] >= _LEAST_CLASS_ROWS))]]
        self._shares = np.bincount(
            self._targets(known).astype(np.int64), minlength=len(self._levels) + 1
        ) / len(known)

    def _targets(self, cells: Vector) -> Vector:
        """Number the common levels, and give all the others the next number."""
        is_level = cells[:, None] == self._levels
        return np.where(is_level.any(axis=1), is_level.argmax(axis=1), len(self._levels)) * 1.0

    def _booster(self, n_rows: int) -> Any:
        least = min(20, n_rows // 10 + 1)
        return BoostedTreesClassifier(
            30,
            learning_rate=0.25,
            max_leaf_nodes=12,
            min_samples_leaf=least,
            random_state=self._seed,
        )

    def _chances(self, values: Values, rows: Indices) -> Matrix:
        chances: Matrix = np.tile(self._shares, (len(rows), 1))
        for places, model, inputs in self._parts(values, rows):
            chances[np.ix_(places, model.classes_.astype(np.int64))] = model.predict_proba(inputs)
        return chances

    def _calibrate(self, values: Values, rows: Indices) -> None:
        """A booster's smallest chances are not to be trusted, so the ratio is also counted."""
        chances, own = self._chances(values, rows), self._targets(values.matrix[:, self._at])
        self._curves = []
        for level in range(len(self._levels)):
            order = np.argsort(chances[:, level])
            seen = np.maximum(np.cumsum(own[order] == level), 1)
            ratios = seen / (self._shares[level] * np.arange(1, len(rows) + 1))
            self._curves.append((chances[order, level], np.minimum.accumulate(ratios[::-1])[::-1]))

    def _judge(self, values: Values, rows: Indices, cells: Vector) -> tuple[Vector, Vector]:
        chances, own = self._chances(values, rows)[:, :-1], self._targets(cells)
        best, rates = chances.argmax(axis=1), np.full(len(rows), np.inf)
        # A cell is only replaced by a level that is all but certain.
        is_contradicted = (chances.max(axis=1) > _CERTAINTY) & (own != best)
        for level, curve in enumerate(self._curves):
            places = np.flatnonzero(is_contradicted & (own == level))
            given = chances[places, level]
            rates[places] = np.maximum(given / self._shares[level], np.interp(given, *curve))
        return self._levels[best], rates


class NumberExpert(Expert):
    """Judges on a scale that is linear among the usual values and logarithmic far from them."""

    def _prepare(self, known: Vector) -> None:
        distinct, counts = np.unique(known, return_counts=True)
        self._center = float(np.median(known))
        away = np.abs(known[known != self._center] - self._center)
        self._unit = 4 * float(np.median(away)) if len(away) else 1.0
        self._range = np.quantile(self._bent(known), [0.005, 0.995])
        self._common = distinct[counts >= max(_LEAST_CLASS_ROWS, len(known) / 250)]
        # Where most cells are one value, such as 0, the others' own spread is what is usual.
        is_spiked = counts.max() > len(known) / 2 and len(away)
        self._least_error = (
            np.quantile(np.arcsinh(away / self._unit), 0.9) / 2 if is_spiked else 0.05
        )

    def _bent(self, cells: Vector) -> Vector:
        return np.arcsinh((cells - self._center) / self._unit)

    def _targets(self, cells: Vector) -> Vector:
        return np.clip(self._bent(cells), *self._range)

    def _booster(self, n_rows: int) -> Any:
        least = min(20, n_rows // 20 + 2)
        return BoostedTreesRegressor(
            60,
            learning_rate=0.12,
            max_leaf_nodes=24,
            min_samples_leaf=least,
            random_state=self._seed,
        )

    def _expected(self, values: Values, rows: Indices) -> Vector:
        expected = np.zeros(len(rows))
        for places, model, inputs in self._parts(values, rows):
            expected[places] = model.predict(inputs)
        return expected

    def _calibrate(self, values: Values, rows: Indices) -> None:
        """Learn how large the error usually is for such a row, and beside such gaps."""
        bent = self._bent(values.matrix[:, self._at])
        whole = np.abs(bent - self._expected(values, rows))
        self._least_error = max(self._least_error, np.quantile(whole, 0.9))
        gapped = self._with_gaps(values)
        errors = np.abs(bent - self._expected(gapped, rows))
        errors = np.minimum(errors, np.quantile(errors, 0.995))
        self._errors = None
        if self._others and self._can_judge:
            booster = BoostedTreesRegressor(
                25, learning_rate=0.25, max_leaf_nodes=8, random_state=self._seed
            )
            self._errors = booster.fit(gapped.select(self._others), errors)

    def _judge(self, values: Values, rows: Indices, cells: Vector) -> tuple[Vector, Vector]:
        expected, bent = self._expected(values, rows), self._bent(cells)
        # One error in ten is over about twice their mean.
        usual = (
            2 * self._errors.predict(values.select(self._others))
            if self._errors and len(rows)
            else 0
        )
        excess = np.abs(bent - expected) / np.maximum(usual, self._least_error)
        rates = _USUAL_RATE * (_USUAL_REACH / np.maximum(excess, 1e-9)) ** 4
        guesses = self._center + self._unit * np.sinh(expected)
        return guesses, np.where(np.isin(cells, self._common), 16 * rates, rates)
