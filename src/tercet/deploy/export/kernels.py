"""Kernel expansions, and the contest of one class against one."""

import itertools

import numpy as np

from tercet.core.arrays import Indices, Mask, Matrix, Vector
from tercet.deploy.export.graph import ExportError, Tensor, in_blocks, joined
from tercet.deploy.export.scores import scores_of
from tercet.representations.kernel_expansion import (
    SHARPNESS,
    KernelExpansion,
    KernelFunction,
    OneVersusOne,
    center_for,
)
from tercet.representations.sparse_rows import SparseRows


def dense(rows: Matrix | SparseRows, what: str) -> Matrix:
    if isinstance(rows, SparseRows):
        raise ExportError(f"The {what} are sparse, and the graph takes dense rows. Fit on those.")
    return rows


def squared_distances(queries: Tensor, rows: Matrix) -> Tensor:
    """Measure by products, which keep their digits if both sides are centred."""
    lengths = (queries * queries).sum(axis=1, keeps_axis=True)
    row_lengths: Vector = np.square(rows).sum(axis=1)
    return (queries @ (-2 * rows.T) + row_lengths + lengths).at_least(0)


@scores_of.register
def _expansion(expansion: KernelExpansion, design: Tensor) -> Tensor:
    if expansion.function.kind == "precomputed":
        raise ExportError("A kernel that is precomputed, or your own, has no form in ONNX.")
    vectors, bounds = dense(expansion.vectors, "support vectors"), expansion.bounds.tolist()
    if not len(vectors):
        return design.for_each_row(expansion.intercepts)
    center, n_terms = center_for(expansion.function, vectors), len(expansion.coefficients)

    def sums(rows: Tensor) -> Tensor:
        groups = [
            _similarities(expansion.function, rows, vectors[low:high] - center)
            @ expansion.coefficients[:, low:high].T
            if high > low
            else rows.for_each_row(np.zeros(n_terms))
            for low, high in itertools.pairwise(bounds)
        ]
        places = _places_by_output(expansion.outputs.ravel(), expansion.n_outputs)
        return joined([*groups, rows.for_each_row(0.0)]).columns(places).sum(axis=2)

    largest_group = int(np.diff(bounds).max())
    return (
        in_blocks(design - center, expansion.n_outputs, largest_group, sums) + expansion.intercepts
    )


def _similarities(function: KernelFunction, rows: Tensor, vectors: Matrix) -> Tensor:
    if function.kind == "rbf":
        return (squared_distances(rows, vectors) * -function.gamma).op("Exp")
    products = rows @ vectors.T
    if function.kind == "linear":
        return products
    base = products * function.gamma + function.coef0
    return base.op("Tanh") if function.kind == "sigmoid" else base.op("Pow", function.degree)


def _places_by_output(outputs: Indices, n_outputs: int) -> Indices:
    """List the terms that each output adds up. Spare places name the term after the last."""
    counts, order = np.bincount(outputs, minlength=n_outputs), np.argsort(outputs, kind="stable")
    places = np.full((n_outputs, counts.max()), len(outputs))
    places[np.arange(counts.max()) < counts[:, None]] = order
    return places


@scores_of.register
def _soft_minima(contest: OneVersusOne, design: Tensor) -> Tensor:
    margins = _margins_by_class(contest, design)[0]
    return (margins * -SHARPNESS).op("ReduceLogSumExp", [2], keepdims=0) / -SHARPNESS


def votes_of(contest: OneVersusOne, design: Tensor, break_ties: bool) -> Tensor:
    """Mirror `contest.votes`. A margin of 0 goes to the second of its pair."""
    margins, is_first = _margins_by_class(contest, design)
    wins = margins.equals(0).where(~is_first, (margins > 0).to(float)).sum(axis=2)
    sums = margins.sum(axis=2)
    return wins + sums / (3 * (sums.op("Abs") + 1)) if break_ties else wins


def _margins_by_class(contest: OneVersusOne, design: Tensor) -> tuple[Tensor, Mask]:
    """Return each class's margin over each rival, and whether it is the first of that pair."""
    count = contest.n_outputs
    pairs, is_first = np.zeros((count, count), np.int64), ~np.tri(count, dtype=bool)
    pairs[is_first] = np.arange(is_first.sum())
    is_rival = ~np.eye(count, dtype=bool)
    pairs = (pairs + pairs.T)[is_rival].reshape(count, -1)
    is_first = is_first[is_rival].reshape(count, -1)
    return scores_of(contest.margins, design).columns(pairs) * np.where(is_first, 1, -1), is_first
