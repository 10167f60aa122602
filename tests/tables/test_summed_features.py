"""An encoding from sums over shards, against the one that is fitted to all the rows at once."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tercet.core.sharded import Local
from tercet.learners.blocks import Block
from tercet.tables.features import Spread, Target, encode_for_trees, encode_standardized
from tercet.tables.frames import schema_of, values_of
from tercet.tables.summed_features import encode_shards, turns_of


def table(n_rows, n_classes):
    generator = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "far": np.where(generator.random(n_rows) < 0.1, np.nan, 1e9 + generator.random(n_rows)),
            "few": generator.choice(list("abc"), n_rows),
            "many": generator.integers(0, 200, n_rows).astype(str),
            "day": generator.integers(0, 20_000, n_rows).astype("datetime64[D]"),
        }
    )
    y = np.sort(generator.integers(0, n_classes or 50, n_rows)).astype(float)
    return values_of(frame, schema_of(frame)), Target(y, n_classes, generator.random(n_rows))


def cut(values, target, ends):
    rows = [np.arange(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]
    return [Block(values[own], target[own], int(own[0])) for own in rows]


@pytest.mark.parametrize("n_classes", [0, 2, 11])
@pytest.mark.parametrize("standardizes", [False, True])
def test_shards_give_the_encoding_of_the_whole(n_classes, standardizes):
    values, target = table(900, n_classes)
    blocks = cut(values, target, [1, 300, 900])
    found = encode_shards(Local(blocks), values.schema, 3, standardizes)
    target = replace(target, turns=turns_of(0, 900, 3))
    whole = (
        encode_standardized(values, target, 3, False)
        if standardizes
        else encode_for_trees(values, target, 3)
    )
    assert found.is_categorical.tolist() == whole.is_categorical.tolist()
    assert_allclose(found.encoding(values.matrix), whole.encoding(values.matrix), atol=1e-5)
    assert_allclose(np.vstack([found.design(block) for block in blocks]), whole.design, atol=1e-5)


def test_level_means_tell_nothing_of_a_target_that_the_shards_are_sorted_by():
    values, target = table(6000, 2)
    blocks = cut(values, target, list(range(500, 6001, 500)))
    found = encode_shards(Local(blocks), values.schema, 0)
    means = np.vstack([found.design(block) for block in blocks])[:, 3]
    assert abs(np.corrcoef(means, target.y)[0, 1]) < 0.05
    assert np.corrcoef(found.encoding(values.matrix)[:, 3], target.y)[0, 1] > 0.1


def test_spreads_pool_without_overflow():
    numbers, weights = np.array([1.0, 2, 4, 8, np.nan]) * 1e200, np.array([1.0, 2, 0, 3, 1])
    pooled = sum((Spread.of(numbers[[at]], weights[[at]]) for at in range(5)), Spread())
    assert_allclose([pooled.center, pooled.deviation], np.array([29 / 6, 365**0.5 / 6]) * 1e200)
