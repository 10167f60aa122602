"""Ridge regression from a text's terms or its embedding to the target: the text as a number."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from tercet.core.arrays import Indices, Vector
from tercet.tables.features import Target
from tercet.tables.schema import Values
from tercet.tables.splits import Split, Splitter

_FOLDS = 4
_PENALTY = 0.3
# Conjugate gradients fit the common terms first, so stopping early is a second penalty.
_STEPS = 15
_VECTOR_PENALTIES = 10.0 ** np.arange(-1.5, 2, 0.5)  # for embeddings of length 1
_AXES = 8


def fit_term_scores(
    values: Values, column: int, target: Target, splitter: Splitter
) -> Iterator[tuple[Vector, Vector]]:
    """Yield, for each signal, the parameters of a TERMS step and the rows' out-of-fold scores."""
    starts, terms, _ = values.documents
    cells, n_terms = values.matrix[:, column], values.schema.columns[column].n_terms
    known = np.flatnonzero(~np.isnan(cells))
    folds = _folds(splitter, known)
    if not (folds and n_terms):
        return
    shape = len(starts) - 1, max(n_terms, terms.max() + 1)
    present = sparse.csr_array((np.ones(len(terms), np.bool_), terms, starts), shape)
    present = present[cells[known].astype(np.int64)]
    counts, sizes = np.bincount(present.indices, minlength=n_terms), np.diff(present.indptr)
    rarity = np.where(counts > 1, 1 + np.log(len(known) / np.maximum(counts, 1)), 0)
    rarity /= np.sqrt(counts @ rarity**2 / max(present.nnz, 1)) or 1.0
    entries = rarity[present.indices] / np.sqrt(sizes.repeat(sizes))
    design = sparse.csr_array((entries, present.indices, present.indptr), (len(known), n_terms))
    weights = np.ones(len(known)) if target.weights is None else target.weights[known]
    roots = np.sqrt(weights / weights.mean())
    for signal in target.signals():
        parameters, held_out = np.zeros(n_terms + 2), np.full(len(cells), np.nan)
        for train, held in folds:
            rows, own = design[train], signal[known[train]]
            rows.data *= roots[train].repeat(sizes[train])
            mean = np.average(own, weights=roots[train] ** 2)
            slopes = lsqr(rows, (own - mean) * roots[train], _PENALTY**0.5, iter_lim=_STEPS)[0]
            held_out[known[held]] = mean + np.asarray(design[held] @ slopes)
            parameters += np.concatenate([[mean, 0], slopes * rarity]) / len(folds)
        yield parameters, held_out


def fit_vector_scores(
    values: Values, column: int, target: Target, splitter: Splitter
) -> Iterator[tuple[Vector, Vector]]:
    """Do likewise for EMBEDDING steps: a score for each signal, then the principal axes."""
    cells = values.matrix[:, column]
    known = np.flatnonzero(~np.isnan(cells))
    if not (folds := _folds(splitter, known)):
        return
    vectors = values.documents.vectors[cells[known].astype(np.int64)].astype(np.float64)
    weights = np.ones(len(known)) if target.weights is None else target.weights[known]
    weights, signals = weights / weights.mean(), np.column_stack(target.signals())[known]
    width, shape = vectors.shape[1], (len(_VECTOR_PENALTIES), signals.shape[1])
    parameters, scores = np.zeros((*shape, 1 + width)), np.zeros((*shape, len(known)))
    for train, held in folds:
        center, mean = (np.average(each[train], 0, weights[train]) for each in (vectors, signals))
        weighted = (vectors[train] - center).T * weights[train]
        variances, axes = np.linalg.eigh(weighted @ (vectors[train] - center))
        along = (axes.T @ (weighted @ signals[train])).T
        slopes = along / (variances + _VECTOR_PENALTIES[:, None, None]) @ axes.T
        intercepts = (mean - slopes @ center)[..., None]
        scores[..., held] = intercepts + slopes @ vectors[held].T
        parameters += np.concatenate([intercepts, slopes], axis=2) / len(folds)
    judged = np.concatenate([held for _, held in folds])
    best = np.argmin(((scores - signals.T)[..., judged] ** 2 @ weights[judged]).sum(axis=1))
    fitted = list(zip(parameters[best], scores[best], strict=True))
    fitted += [(np.append(0, axis), vectors @ axis) for axis in axes.T[::-1][:_AXES]]
    for own, own_scores in fitted:
        held_out = np.full(len(cells), np.nan)
        held_out[known] = own_scores
        yield own, held_out


def _folds(splitter: Splitter, known: Indices) -> list[Split]:
    return replace(splitter, times=None)[known].folds(_FOLDS) if len(known) > _FOLDS else []
