"""The examples that programs are tried on, and the bits that it takes to explain them.

Besides the labelled examples there are probes: other rows that the target could hold for. The
probes that a program covers measure how much it claims. In a closed world they are negatives.
"""

import math
from collections.abc import Sequence

import numpy as np

from tercet.core.arrays import Array, Mask
from tercet.learners.logic.language import Language

_MOST_EXAMPLES = 3000
_MOST_PROBES = 2000
_STRATUM_PROBES = 800
# Nobody asks for a relation that holds of everything, so a program that says so pays this much.
_VACUOUS_BITS = 24.0


class Evidence:
    """`weights` has a row for each of `goals`: its weight as a positive, a negative and a probe.

    Where there are too many probes to list, each of `strata` and then the rest is sampled apart.
    """

    def __init__(
        self,
        language: Language,
        positives: Array,
        negatives: Array,
        closed_world: bool,
        strata: Sequence[Array],
    ) -> None:
        generator, domains = np.random.default_rng(0), language.domains
        self.universe = float(math.prod(map(len, domains)))
        seen = np.union1d(_codes(positives), _codes(negatives))
        self.is_sampled = self.universe - len(seen) > _MOST_PROBES
        parts: list[tuple[Array, float, int]] = []
        for column, rows in enumerate((positives, negatives)):
            parts.append((generator.permutation(rows)[:_MOST_EXAMPLES], len(rows), column))
        for rows in strata:
            new = rows[~np.isin(_codes(rows), seen)]
            seen = np.union1d(seen, _codes(new))
            parts.append((generator.permutation(new)[:_STRATUM_PROBES], len(new), 2 - closed_world))
        if self.universe <= 50 * _MOST_PROBES + 2 * len(seen):
            rest = np.stack(np.meshgrid(*domains), axis=-1).reshape(-1, len(domains))
        else:
            rest = np.stack([generator.choice(d, 4 * _MOST_PROBES) for d in domains], axis=-1)
        rest = generator.permutation(rest[~np.isin(_codes(rest), seen)])
        most = _STRATUM_PROBES if self.is_sampled else _MOST_PROBES
        parts.append((rest[:most], self.universe - len(seen), 2 - closed_world))
        self.goals = language.database.goals(language.target, np.vstack([p[0] for p in parts]))
        self.weights = np.vstack(
            [np.tile(np.eye(3)[at] * total / max(1, len(r)), (len(r), 1)) for r, total, at in parts]
        )
        self.rows = self.goals[:, 2 : 2 + len(domains)]
        self.is_positive: Mask = self.weights[:, 0] > 0
        self.n_positives, self.n_negatives, _ = self.weights.sum(axis=0).tolist()
        # Positives are taken as drawn evenly from all that is true. They seldom quite are, so that
        # reasoning gives way as negatives come in, until it counts for only 16 positives.
        drawn = min(self.n_positives, 16 + self.n_positives * 0.5 ** (len(negatives) / 2))
        self.drawn_share = drawn / self.n_positives
        # A few examples were picked with care, so to call one wrong takes strong grounds.
        self.doubt_bits = 60 / (1 + (len(positives) + len(negatives)) / 10)

    @property
    def least_bits(self) -> float:
        return float(self.bits(np.array([self.n_positives, 0.0, 0.0])))

    def counts(self, covered: Mask) -> Array:
        return np.asarray(covered @ self.weights)

    def errors(self, counts: Array) -> Array:
        errors = self.n_positives - counts[..., 0] + counts[..., 1]
        return np.where(errors > 0.5, errors, 0.0)

    def bits(self, counts: Array) -> Array:
        """Return the bits to correct a program's errors, and to pick the positives from its claims.

        The second part is Muggleton's (1996) score for learning from positives alone.
        """
        errors, n_labels = self.errors(counts), self.n_positives + self.n_negatives
        most_rate = min(max(self.n_negatives / n_labels, 1 / 64), 1 / 4)
        rate = np.clip(errors / n_labels, 1e-300, most_rate)
        corrections = -errors * np.log2(rate) - (n_labels - errors) * np.log1p(-rate) / math.log(2)
        claims = np.maximum(counts.sum(axis=-1), self.n_positives)
        missed = self.n_positives - counts[..., 0]
        picks = counts[..., 0] * np.log2(claims) + missed * math.log2(self.universe)
        surprise = self.doubt_bits * (errors > 0) + _VACUOUS_BITS * (claims / self.universe) ** 4
        return np.asarray(corrections + surprise + self.drawn_share * picks)


def _codes(rows: Array) -> Array:
    """Return a 64-bit hash of each row."""
    factors = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64)
    return np.asarray(rows.astype(np.uint64) @ factors)
