import numpy as np
import pytest

from tercet.tables.splits import Splitter

generator = np.random.default_rng(0)
CLASSES = generator.choice(3, 1000, p=[0.8, 0.18, 0.02]).astype(float)
GROUPS, TIMES = generator.integers(120, size=1000), generator.integers(300, size=1000).astype(float)


def every_split(splitter):
    return [splitter.hold_out(0.2), *splitter.folds(5)]


def test_folds_hold_each_row_out_once_with_each_class_in_proportion():
    folds = Splitter(CLASSES, 0, are_classes=True).folds(5)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(1000))
    for train, held_out in folds:
        assert len(train) + len(held_out) == 1000
        counts = np.bincount(CLASSES[held_out].astype(int))
        assert np.abs(counts - np.bincount(CLASSES.astype(int)) / 5).max() <= 1


def test_the_seed_alone_decides_the_split():
    first, again, other = (Splitter(TIMES, seed).hold_out(0.2).held_out for seed in (1, 1, 2))
    assert len(first) == 200
    assert list(first) == list(again) != list(other)


def test_a_class_of_one_row_is_always_learned_from():
    classes = np.append(CLASSES, 3)
    assert all(1000 in train for train, _ in every_split(Splitter(classes, 0, are_classes=True)))


@pytest.mark.parametrize("times", [None, TIMES], ids=["any order", "in time"])
def test_a_group_is_never_on_both_sides(times):
    for train, held_out in every_split(Splitter(CLASSES, 0, GROUPS, True, times)):
        assert min(len(train), len(held_out)) > 20
        assert not set(GROUPS[train]) & set(GROUPS[held_out])


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["alone", "grouped"])
def test_held_out_rows_are_later_than_all_training_rows(groups):
    splits = every_split(Splitter(CLASSES, 0, groups, True, TIMES))
    assert len(splits) == 6
    assert all(TIMES[train].max() < TIMES[held_out].min() for train, held_out in splits)


def test_rows_learn_only_from_earlier_rows_of_other_groups():
    turns = Splitter(CLASSES, 0, GROUPS).learning_turns(0)
    assert np.array_equal(turns[:, None] == turns, GROUPS[:, None] == GROUPS)
    turns = Splitter(CLASSES, 0, times=TIMES).learning_turns(0)
    assert np.array_equal(turns[:, None] < turns, TIMES[:, None] < TIMES)
