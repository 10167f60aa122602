"""Ridge regression from a text's terms to the target, which makes the text a number."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from tercet.core.arrays import Vector
from tercet.tables.features import Target
from tercet.tables.schema import Values
from tercet.tables.splits import Splitter

_FOLDS = 4
_PENALTY = 0.3
# Conjugate gradients fit the common terms first, so stopping early is a second penalty.
_STEPS = 15


def fit_term_scores(
    values: Values, column: int, target: Target, splitter: Splitter
) -> Iterator[tuple[Vector, Vector]]:
    """Yield, for each signal, the parameters of a TERMS step and the rows' out-of-fold scores."""
    starts, terms = values.documents
    cells, n_terms = values.matrix[:, column], values.schema.columns[column].n_terms
    known = np.flatnonzero(~np.isnan(cells))
    folds = replace(splitter, times=None)[known].folds(_FOLDS) if len(known) > _FOLDS else []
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
