"""From a stream's values to its learners' inputs, and from the learners to a blend's members."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tercet.core.arrays import Indices, Mask, Matrix, expect_array, expect_within, kernel_array
from tercet.learners.online.committee import MOST_DEVIATIONS, Inputs
from tercet.learners.online.growing_tree import GrowingTree
from tercet.learners.online.inputs import dense_encoding
from tercet.learners.online.moving_plane import MovingPlane, no_entries
from tercet.learners.online.plane_steps import INVERSE_SCALE
from tercet.model.blend import Member
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.hyperplane_kernels import Compressed
from tercet.tables.encoding import Encoding, EncodingBuilder, Step
from tercet.tables.features import MOST_NATIVE_LEVELS
from tercet.tables.schema import Schema, Values

_GAP, _FIRST_LEVEL = 0, 2  # between them is the place of levels beyond the limit


@dataclass(eq=False)
class SparseColumns:
    """Numbers a linear model's sparse columns: a flag for each gap and each level, and each term.

    `places` has the numbers for each column of the table, in the order of a LOOKUP or TERMS step.
    """

    places: list[Indices]

    def __post_init__(self) -> None:
        for own in self.places:
            expect_array("places", own, np.int64, None)
            expect_within("places", own, 0, self.count)

    @classmethod
    def new(cls, schema: Schema) -> Self:
        return cls([np.zeros(0, np.int64) for _ in schema.columns])

    @cached_property
    def count(self) -> int:
        return sum(map(len, self.places))

    def extend(self, schema: Schema) -> None:
        for at, (column, own) in enumerate(zip(schema.columns, self.places, strict=True)):
            is_flagged = column.kind in ("category", "text")
            wanted = _FIRST_LEVEL + len(column.levels) + column.n_terms if is_flagged else 1
            if wanted > len(own):
                self.places[at] = np.append(own, self.count + np.arange(wanted - len(own)))
                self.count += wanted - len(own)

    def entries(self, values: Values) -> Compressed:
        matrix, columns = values.matrix, values.schema.columns
        has_gaps = np.isnan(matrix.sum(axis=0))
        flagged = [at for at, c in enumerate(columns) if c.kind == "category" or has_gaps[at]]
        flags = np.empty((len(matrix), len(flagged)), np.int64)
        for to, at in enumerate(flagged):
            if columns[at].kind == "category":
                flags[:, to] = self.places[at][np.fmax(matrix[:, at] + 2, 0).astype(np.int64)]
            else:
                flags[:, to] = np.where(np.isnan(matrix[:, at]), self.places[at][_GAP], -1)
        texts = [self._terms(values, at) for at, c in enumerate(columns) if c.kind == "text"]
        if not flagged and not texts:
            return no_entries(len(matrix))
        is_set = flags >= 0
        counts, indices = is_set.sum(axis=1), flags[is_set]
        amounts = np.ones(len(indices))
        if texts:
            parts = zip((counts, indices, amounts), *texts, strict=True)
            each_counts, indices, amounts = map(np.concatenate, parts)
            rows = np.tile(np.arange(len(matrix)), 1 + len(texts)).repeat(each_counts)
            order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, None, len(matrix))
            indices, amounts = indices[order], amounts[order]
        return Compressed(np.append(0, np.cumsum(counts)), indices.astype(np.uint32), amounts)

    def _terms(self, values: Values, at: int) -> tuple[Indices, Indices, Matrix]:
        """Return each row's count of terms, their columns, and their values: 1 / sqrt(count)."""
        (starts, terms, _), cells = values.documents, values.matrix[:, at]
        documents = np.nan_to_num(cells, nan=-1).astype(np.int64)
        counts = np.append(np.diff(starts), 0)[documents]
        shifts = (starts[documents] - np.cumsum(counts) + counts).repeat(counts)
        found = terms[np.arange(len(shifts)) + shifts]
        amounts = (1 / np.sqrt(np.maximum(counts, 1))).repeat(counts)
        return counts, self.places[at][_FIRST_LEVEL + found], amounts


class Design:
    """A stream's columns, as its learners read them."""

    def __init__(self, schema: Schema, sparse: SparseColumns) -> None:
        self._dense, coded = dense_encoding(schema)
        self.is_coded: Mask = coded
        self._sparse, self._n_inputs = sparse, len(schema.columns)

    def inputs(self, values: Values, needs_sparse: bool) -> Inputs:
        self._sparse.extend(values.schema)
        dense = self._dense(values.matrix) if self._dense else kernel_array(values.matrix)
        entries = self._sparse.entries(values) if needs_sparse else no_entries(len(values))
        return Inputs(dense, entries, self._sparse.count)

    def member(
        self,
        name: str,
        learner: GrowingTree | MovingPlane,
        weight: float,
        link: str,
        schema: Schema,
    ) -> Member:
        if isinstance(learner, MovingPlane):
            return Member(name, *self._linear(learner, schema), link, weight)
        builder, slots = self._builder()
        builder.outputs = slots
        return Member(name, builder.build(), learner.representation(), "probability", weight)

    def _builder(self) -> tuple[EncodingBuilder, list[int]]:
        """Begin an encoding with the steps to the dense columns, and return their slots too."""
        builder = EncodingBuilder(self._n_inputs)
        if self._dense is None:
            return builder, list(range(self._n_inputs))
        for (step, source, _), part in zip(self._dense.steps, self._dense.parameters, strict=True):
            builder.add(step, source, [part])
        return builder, self._dense.outputs.tolist()

    def _linear(self, learner: MovingPlane, schema: Schema) -> tuple[Encoding, Hyperplane]:
        self._sparse.extend(schema)
        learner.add_columns(self._sparse.count)
        (builder, slots), plane, slopes = self._builder(), learner.hyperplane(), []

        def output(slot: int, own_slopes: Matrix) -> None:
            builder.outputs.append(slot)
            slopes.append(own_slopes)

        for at, feature in enumerate(learner.numeric):
            center, inverse = plane.center[at], learner.columns[INVERSE_SCALE, at]
            reach = MOST_DEVIATIONS / inverse if inverse else 0.0
            parameters = center, center - reach, center + reach, center, 1.0
            output(
                builder.add(Step.STANDARDIZE, slots[feature], parameters), plane.coefficients[:, at]
            )
        for at, (column, places) in enumerate(
            zip(schema.columns, self._sparse.places, strict=True)
        ):
            table = plane.coefficients[:, len(learner.numeric) + places]
            if table[:, _GAP].any():
                output(builder.add(Step.IS_MISSING, at), table[:, _GAP])
            if column.kind == "category" and len(column.levels) <= max(
                MOST_NATIVE_LEVELS, len(table)
            ):
                for code in range(len(column.levels)):
                    output(builder.add(Step.EQUALS, at, [code]), table[:, _FIRST_LEVEL + code])
            elif column.kind in ("category", "text"):  # one look-up gives a score's whole term
                for own, unit in zip(table, np.eye(len(table)), strict=True):
                    step = Step.LOOKUP if column.kind == "category" else Step.TERMS
                    slot = builder.add(step, at, np.append(0.0, own[1:]))
                    if column.kind == "text":
                        slot = builder.add(Step.STANDARDIZE, slot, [0, -1e300, 1e300, 0, 1])
                    output(slot, unit)
        coefficients = np.reshape(slopes, (len(slopes), plane.n_outputs)).T
        return builder.build(), Hyperplane.of(coefficients, plane.intercepts)
