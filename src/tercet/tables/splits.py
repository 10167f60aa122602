"""The one source of train and validation rows, so that every split obeys the same rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Vector
from tercet.core.random import random_bits


def drawn_fractions(keys: Array, *seeds: int) -> Vector:
    """Give each whole number a fraction, uniform on [0, 1), that only the seeds can change."""
    seed = np.random.SeedSequence(seeds).generate_state(1, np.uint64)
    in_numpy: Callable[..., Array] = getattr(random_bits, "py_func", random_bits)
    return np.asarray((in_numpy(seed, keys.astype(np.uint64)) >> np.uint64(11)) * 2.0**-53)


class Split(NamedTuple):
    train: Indices
    held_out: Indices


@dataclass(frozen=True, eq=False)
class Splitter:
    """Splits rows evenly by their target, and keeps each group on one side.

    `strata` is a class or a number for each row. The rows are sorted by it, with ties shuffled,
    and dealt out in turn, so each side gets its share of every class or range of values. With
    `times`, the held-out rows are instead later than all the training rows.
    """

    strata: Vector
    seed: int
    groups: Indices | None = None
    are_classes: bool = False
    times: Vector | None = None

    def __getitem__(self, rows: Indices) -> Self:
        """Return the splitter for some of the rows. Its splits are positions within `rows`."""
        groups = None if self.groups is None else self.groups[rows]
        times = None if self.times is None else self.times[rows]
        return replace(self, strata=self.strata[rows], groups=groups, times=times)

    def hold_out(self, share: float) -> Split:
        """Set about `share` of the rows aside."""
        if self.times is not None:
            return self._period(self.times, 1 - share, 1)
        turns, unit_of_row = self._turns()
        count = min(max(1, round(share * len(turns))), len(turns) - 1)
        offset = np.random.default_rng([self.seed, 1]).integers(len(turns))
        is_held = (turns * count + offset) % len(turns) < count
        return self._split(is_held[unit_of_row])

    def folds(self, n_folds: int) -> list[Split]:
        """Hold out each of `n_folds` parts in turn, or each group if there are fewer."""
        if self.times is not None:  # the parts cover the later half, and the latest comes first
            cuts = np.linspace(1, 0.5, n_folds + 1)
            splits = [self._period(self.times, start, stop) for stop, start in pairwise(cuts)]
        else:
            turns, unit_of_row = self._turns()
            fold = (turns % n_folds)[unit_of_row]
            splits = [self._split(fold == index) for index in range(min(n_folds, len(turns)))]
        return [split for split in splits if len(split.held_out) and len(split.train)]

    def learning_turns(self, seed: int) -> Indices | None:
        """Order the rows so that none comes after a later row, or after one of its own group."""
        if self.groups is None:
            return None if self.times is None else np.unique(self.times, return_inverse=True)[1]
        groups = np.unique(self.groups, return_inverse=True)[1]
        if self.times is None:
            return np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
        last_times = np.full(groups.max() + 1, -np.inf)
        np.maximum.at(last_times, groups, self.times)
        return np.unique(last_times, return_inverse=True)[1][groups]

    def _period(self, times: Vector, start: float, stop: float) -> Split:
        """Hold out the rows between two quantiles of time, and train on those before."""
        first, last = np.quantile(times, [start, stop], method="inverted_cdf")
        is_train = times <= first if first < times.max() else times < first
        is_held = ~is_train & (times <= last) & (first < last or stop == 1)
        if self.groups is not None:
            # A group on both sides gives up its earlier rows or its later ones, half of them each.
            both = np.intersect1d(self.groups[is_train], self.groups[is_held])
            later = np.random.default_rng(self.seed).permutation(both)[::2]
            is_train &= ~np.isin(self.groups, later)
            is_held &= ~np.isin(self.groups, self.groups[is_train])
        return Split(np.flatnonzero(is_train), np.flatnonzero(is_held))

    def _turns(self) -> tuple[Indices, Indices]:
        """Return each unit's turn in the deal, and each row's unit: its group, or itself."""
        strata, unit_of_row = self.strata, np.arange(len(self.strata))
        if self.groups is not None:
            _, first, unit_of_row = np.unique(self.groups, return_index=True, return_inverse=True)
            strata = strata[first]
        generator = np.random.default_rng(self.seed)
        shuffled = generator.permutation(len(strata))
        if not self.are_classes:
            # Dealing by exact value would make the sides more alike than fresh data is.
            edges = np.quantile(strata, np.linspace(0, 1, 6)[1:-1])
            strata = np.searchsorted(edges, strata).astype(np.float64)
        turns = np.empty(len(strata), np.int64)
        turns[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata))
        return turns, unit_of_row

    def _split(self, is_held: Mask) -> Split:
        if self.are_classes:  # a class that is held out whole could never be learned
            classes = self.strata.astype(np.int64)
            is_lost = is_held & (np.bincount(classes, ~is_held)[classes] == 0)
            if self.groups is not None:
                is_lost = np.isin(self.groups, self.groups[is_lost])
            is_held = is_held & ~is_lost
        return Split(np.flatnonzero(~is_held), np.flatnonzero(is_held))
