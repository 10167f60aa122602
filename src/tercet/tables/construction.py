"""New columns made from old ones: scores of text, codes, pairs of categories, and arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.tables.encoding import Encoding, Step
from tercet.tables.features import (
    MOST_NATIVE_LEVELS,
    PRIOR_ROWS,
    Encoded,
    Encoder,
    Target,
    encode_for_trees,
)
from tercet.tables.schema import Column, Schema, Values
from tercet.tables.splits import Splitter
from tercet.tables.text_scores import fit_term_scores, fit_vector_scores

# Evidence is in standard deviations from what chance gives.
_LEAST_EVIDENCE = 4.0
_NEIGHBOURING_LEVELS = 4
_MOST_PAIRED_COLUMNS = 12
_MOST_PAIRS = 16
MOST_GROUPINGS = 4  # of categories, and of the numbers that each one groups
_MOST_EVIDENCE_ROWS = 40_000


class _Category(NamedTuple):
    """A slot that holds codes, and each training row's place in its lookup tables."""

    slot: int
    places: Indices
    n_levels: int


def construct(
    values: Values, target: Target, splitter: Splitter, seed: int
) -> tuple[Encoding, Values]:
    """Return an encoding that leaves no text, and the training rows as it would give new ones."""
    construction = Construction(values, target, seed)
    construction.add_text_scores(splitter)
    construction.add_integer_levels()
    construction.add_category_pairs()
    return construction.result()


def encode_with_pairs(values: Values, target: Target, seed: int) -> Encoded:
    """Encode for trees, with the pairs of categories that matter."""
    construction = Construction(values, target, seed)
    construction.add_category_pairs()
    first, widened = construction.result()
    encoded = encode_for_trees(widened, target, seed)
    return replace(encoded, encoding=first.then(encoded.encoding))


class Construction(Encoder):
    """Passes a table's columns on, text aside, with new number columns after them."""

    def __init__(self, values: Values, target: Target, seed: int) -> None:
        super().__init__(values, target, seed)
        columns = values.schema.columns
        self.builder.outputs += [at for at, column in enumerate(columns) if column.kind != "text"]
        self._categories = [
            _Category(at, self.places(at)[0], len(column.levels))
            for at, column in enumerate(columns)
            if column.kind == "category"
        ]
        self._sample = slice(None, None, len(values) // _MOST_EVIDENCE_ROWS + 1)
        self._signal = target.signals()[0][self._sample]

    def result(self) -> tuple[Encoding, Values]:
        encoding, design = self.design()
        old = self.values.schema.columns
        new = [old[at] if at < len(old) else Column(f"{at}", "number") for at in encoding.outputs]
        return encoding, Values(Schema(tuple(new)), design)

    def add_integer_levels(self) -> list[int]:
        """Also read as categories the integer columns that act like codes, and return them.

        Such a column has many values, which repeat, and the target differs between neighbouring
        values by more than chance allows, and by 4% or more of all its variation among them.
        """
        found = []
        for at, column in enumerate(self.values.schema.columns):
            numbers = self.values.matrix[:, at]
            if column.kind != "number" or np.any(np.abs(numbers - np.round(numbers)) > 0):
                continue
            levels, places = _places(numbers)
            if not MOST_NATIVE_LEVELS < len(levels) <= len(numbers) / 2:
                continue
            neighbours = places // _NEIGHBOURING_LEVELS
            evidence, jumps = self._differences(places, neighbours)
            if evidence > _LEAST_EVIDENCE and jumps > self._differences(places, 0 * places)[1] / 25:
                self._categories.append(self._add_levels(at, levels, places))
                found.append(at)
        return found

    def add_category_pairs(self) -> None:
        """Add the pairs, one with many levels, that say more together than either does alone."""
        largest = sorted(self._categories, key=lambda category: -category.n_levels)
        scored = []
        for first, second in combinations(largest[:_MOST_PAIRED_COLUMNS], 2):
            if first.n_levels > MOST_NATIVE_LEVELS:
                both = first.places * (second.n_levels + 2) + second.places
                evidence = min(self._differences(both, one.places)[0] for one in (first, second))
                scored.append((evidence, first, second))
        for evidence, first, second in sorted(scored, key=lambda entry: -entry[0])[:_MOST_PAIRS]:
            if evidence > _LEAST_EVIDENCE:
                # A new level is -1, so with one code to spare its key matches no known pair.
                stride = second.n_levels + 1
                keys = ((first.places - 2) * stride + (second.places - 2)).astype(np.float64)
                keys[(first.places == 0) | (second.places == 0)] = np.nan
                slot = self.builder.add(Step.SUM, first.slot, [second.slot, stride, 1])
                self._add_levels(slot, *_places(keys))

    def add_arithmetic(self, columns: Sequence[int]) -> None:
        """Add each two columns' ratio and product, and their sum and difference at one scale."""
        matrix = self.values.matrix
        spreads = {at: _spread(matrix[:, at]) for at in columns}
        for first, second in combinations([at for at in columns if spreads[at] > 0], 2):
            # Columns of like size are probably in the same units, as a start and an end are.
            ratio = spreads[first] / spreads[second]
            factor = 1.0 if 0.5 < ratio < 2 else ratio
            self.builder.outputs += [
                self.builder.add(Step.SUM, first, [second, 1, factor]),
                self.builder.add(Step.SUM, first, [second, 1, -factor]),
                self.builder.add(Step.RATIO, first, [second]),
                self.builder.add(Step.PRODUCT, first, [second]),
            ]

    def add_group_statistics(self, columns: Sequence[int]) -> None:
        """Add how far each number is from its mean in a level, for the categories that matter."""
        groupings = sorted(
            (each for each in self._categories if 3 <= each.n_levels <= len(self.values) / 10),
            key=lambda each: -self._differences(each.places, 0 * each.places)[1],
        )
        for category, at in product(groupings[:MOST_GROUPINGS], columns[:MOST_GROUPINGS]):
            if not (is_known := np.isfinite(self.values.matrix[:, at])).any():
                continue
            numbers, weights = self.values.matrix[is_known, at], self.weights[is_known]
            places, n_places = category.places[is_known], category.n_levels + 2
            prior = PRIOR_ROWS * weights.mean()
            sums = np.bincount(places, weights * numbers, n_places)
            sums += prior * np.average(numbers, weights=weights)
            means = sums / (np.bincount(places, weights, n_places) + prior)
            slot = self.builder.add(Step.LOOKUP, category.slot, means)
            self.builder.outputs.append(self.builder.add(Step.SUM, at, [slot, 1, -1]))

    def add_text_scores(self, splitter: Splitter) -> None:
        """Add each text's size, and linear scores of its terms: out of fold for training rows."""
        outputs = self.builder.outputs
        for at, column in enumerate(self.values.schema.columns):
            if column.kind == "text":
                outputs.append(self.builder.add(Step.TERMS, at, [0, 1]))
                for parameters, held_out in fit_term_scores(self.values, at, self.target, splitter):
                    outputs.append(self.builder.add(Step.TERMS, at, parameters))
                    self.held_out[outputs[-1]] = held_out
            if column.embedder:
                for parameters, held_out in fit_vector_scores(
                    self.values, at, self.target, splitter
                ):
                    outputs.append(self.builder.add(Step.EMBEDDING, at, parameters))
                    self.held_out[outputs[-1]] = held_out

    def _add_levels(self, source: int, levels: Vector, places: Indices) -> _Category:
        slot = self.builder.add(Step.MATCH, source, levels)
        counts = np.bincount(places, self.weights, len(levels) + 2).astype(np.float64)
        self.builder.outputs += self.level_statistics(slot, places, counts)
        return _Category(slot, places, len(levels))

    def _differences(self, fine: Indices, coarse: Indices) -> tuple[float, float]:
        """Test if the target differs among the fine levels inside each coarse one: nested ANOVA.

        Return the evidence, and the sum of squares beyond what chance gives.
        """
        n_fine, within_fine = _unexplained(fine[self._sample], self._signal)
        n_coarse, within_coarse = _unexplained(coarse[self._sample], self._signal)
        between, within = n_fine - n_coarse, len(self._signal) - n_fine
        if min(between, within) < 1 or within_coarse <= 0:
            return 0.0, 0.0
        ratio = (within_coarse - within_fine) / between / max(within_fine / within, 1e-300)
        evidence = math.log(max(ratio, 1e-300)) / math.sqrt(2 / between + 2 / within)
        return evidence, within_coarse - within_fine * (1 + between / within)


def _places(numbers: Vector) -> tuple[Vector, Indices]:
    levels, positions = np.unique(numbers, return_inverse=True)
    return levels[~np.isnan(levels)], np.where(np.isnan(numbers), 0, positions + 2)


def _unexplained(codes: Indices, signal: Vector) -> tuple[int, float]:
    """Return the number of levels, and the sum of squares about their means."""
    if codes.max() > 4 * len(codes):
        codes = np.unique(codes, return_inverse=True)[1]
    counts = np.bincount(codes)
    means = np.bincount(codes, signal) / np.maximum(counts, 1)
    return int(np.count_nonzero(counts)), float(np.sum((signal - means[codes]) ** 2))


def _spread(numbers: Vector) -> float:
    known = numbers[np.isfinite(numbers)]
    return float(np.abs(known - np.median(known)).mean()) if len(known) else 0.0
