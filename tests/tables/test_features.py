"""Encodings against NumPy and the calendar, and constructed columns against planted effects."""

import datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tercet.tables.construction import Construction, construct
from tercet.tables.design_names import design_names
from tercet.tables.encoding import DatePart, Encoding, EncodingBuilder, Step
from tercet.tables.features import Target, encode_for_trees, encode_standardized
from tercet.tables.frames import schema_of, text_columns, values_of
from tercet.tables.splits import Splitter


def values(**columns):
    frame = pl.DataFrame(columns)
    return values_of(frame, schema_of(frame, text=text_columns(frame)))


def test_each_step_does_what_it_says():
    builder = EncodingBuilder(2)
    builder.outputs += [
        builder.add(Step.LOOKUP, 0, [-5, -6, 10, 11]),
        builder.add(Step.EQUALS, 0, [1]),
        builder.add(Step.IS_MISSING, 0),
        builder.add(Step.STANDARDIZE, 0, [0.5, 0, 3, 1, 2]),
        builder.add(Step.MATCH, 0, [-4, 1, 7]),
        builder.add(Step.COMPRESS, 0, [1, 2]),
        builder.add(Step.SUM, 0, [1, 2, -1]),
        builder.add(Step.PRODUCT, 0, [1]),
        builder.add(Step.RATIO, 0, [1]),
    ]
    expected = [
        [11, 1, 0, 0, 1, 0, -2, 4, 0.25],
        [-6, 0, 0, 4, 2, np.arcsinh(12), 14, 0, np.nan],
        [10, 0, 0, -2, -1, np.arcsinh(-2), -1, 0, 0],
        [-5, 0, 1, -1, *[np.nan] * 5],
    ]
    assert_allclose(builder.build()(np.array([[1, 4], [7, 0], [0, 1], [np.nan, 1]])), expected)


def test_date_parts_are_the_calendars():
    seconds = np.random.default_rng(0).integers(-(10**10), 10**10, 2000)
    builder = EncodingBuilder(1)
    builder.outputs += [builder.add(Step.CALENDAR, 0, [part]) for part in DatePart]
    moments = [datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=int(s)) for s in seconds]
    expected = [
        (m.month, m.day, m.weekday(), m.hour + m.minute / 60 + m.second / 3600) for m in moments
    ]
    assert_allclose(builder.build()(seconds[:, None].astype(float)), expected, atol=1e-8)


def test_joined_encodings_equal_one_after_the_other_and_share_out_credit():
    first, second = EncodingBuilder(3), EncodingBuilder(2)
    first.outputs += [first.add(Step.COMPRESS, 2, [0, 1]), 0]
    second.outputs += [second.add(Step.RATIO, 1, [0]), 1]
    rows, joined = np.random.default_rng(0).normal(size=(9, 3)), first.build().then(second.build())
    assert_array_equal(joined(rows), second.build()(first.build()(rows)))
    assert joined.by_input(np.eye(2)).T.tolist() == [[0.5, 0, 0.5], [1, 0, 0]]


@pytest.mark.parametrize(
    "steps", [[[99, 0, 1]], [[Step.EQUALS, 1, 1]], [[Step.EQUALS, 0, 2]], [[Step.RATIO, 0, 1]]]
)
def test_an_encoding_that_would_read_out_of_bounds_is_refused(steps):
    with pytest.raises(ValueError, match="out of range"):
        Encoding(1, np.array(steps, np.int64), np.array([5.0]), np.array([1]))


def test_a_rows_own_target_and_its_groups_never_reach_its_level_mean():
    generator = np.random.default_rng(0)
    rows, y = values(level=generator.integers(60, size=600).astype(str)), generator.normal(size=600)
    turns = generator.integers(100, size=600)
    design = encode_for_trees(rows, Target(y, turns=turns), 0).design
    for row in range(0, 600, 37):
        earlier = y[(rows.matrix[:, 0] == rows.matrix[row, 0]) & (turns < turns[row])]
        assert design[row, 1] == pytest.approx((earlier.sum() + 4 * y.mean()) / (len(earlier) + 4))


def test_a_standardized_design_is_finite_and_of_one_scale():
    generator = np.random.default_rng(0)
    gappy = np.where(generator.random(500) < 0.2, np.nan, 1e9 + generator.normal(size=500))
    rows = values(
        gappy=gappy, skewed=generator.lognormal(0, 3, 500), kind=generator.choice(["a", "b"], 500)
    )
    encoded = encode_standardized(rows, Target(generator.normal(size=500)), 0)
    names = ["gappy", "skewed", "gappy is missing", "kind is a", "kind is b"]
    assert design_names(encoded.encoding, rows.schema) == names
    assert_allclose(encoded.design[:, :2].mean(axis=0), 0, atol=1e-6)
    assert_allclose(encoded.design[:, :2].std(axis=0), [0.9, 1], atol=0.03)
    assert np.abs(encoded.design).max() < 5
    assert np.abs(encoded.encoding(np.array([[np.inf, 1e300, -1]]))).max() <= 8 + 1e-6


def test_only_integers_that_act_like_codes_become_categories():
    generator = np.random.default_rng(0)
    code, amount, noise = generator.integers(300, size=(3, 6000))
    y = generator.normal(size=300)[code] + amount / 100 + generator.normal(size=6000)
    assert Construction(
        values(code=code, amount=amount, noise=noise), Target(y), 0
    ).add_integer_levels() == [0]


def test_a_pair_of_categories_is_found_where_neither_alone_says_anything():
    generator = np.random.default_rng(0)
    first, second, other = generator.integers(40, size=(3, 12_000))
    y = generator.normal(size=(40, 40))[first, second]
    rows = values(first=first.astype(str), second=second.astype(str), other=other.astype(str))
    encoding, _ = construct(rows[:9000], Target(y[:9000]), Splitter(y[:9000], 0), 0)
    assert design_names(encoding, rows.schema)[3:] == [
        "frequency of first with second",
        "mean target of first with second",
    ]
    assert np.corrcoef(encoding(rows.matrix[9000:])[:, -1], y[9000:])[0, 1] > 0.9


def sentences(n_rows, seed):
    generator = np.random.default_rng(seed)
    words = [*(f"w{number}x" for number in range(300)), *["Refund"] * 20]
    return [" ".join(generator.choice(words, 8)) for _ in range(n_rows)]


def test_free_text_is_told_from_categories():
    chinese = [
        "".join(map(chr, 0x4E00 + row))
        for row in np.random.default_rng(0).integers(900, size=(200, 12))
    ]
    frame = pl.DataFrame(
        {
            "note": sentences(200, 0),
            "job": sentences(10, 1) * 20,
            "code": [f"A-{n}" for n in range(200)],
            "评论": chinese,
        }
    )
    assert text_columns(frame) == ["note", "评论"]


def test_text_becomes_a_score_that_holds_on_new_rows_and_is_honest_on_old_ones():
    texts = sentences(1500, 0)
    rows, y = (
        values(note=[*texts, None, "REFUND please"]),
        np.array([1.0 * ("Refund" in text) for text in texts]),
    )
    encoding, _ = construct(rows[:1000], Target(y[:1000], 2), Splitter(y[:1000], 0), 0)
    scores = encoding(rows.matrix[1000:], rows.documents)[:, 1]
    assert np.corrcoef(scores[:500], y[1000:])[0, 1] > 0.9
    assert np.isnan(scores[500])
    assert scores[501] > 0.7
    noise = np.random.default_rng(1).normal(size=1000)
    _, design = construct(rows[:1000], Target(noise), Splitter(noise, 0), 0)
    assert abs(np.corrcoef(design.matrix[:, 1], noise)[0, 1]) < 0.12


def test_a_group_statistic_is_the_distance_from_the_levels_shrunken_mean():
    generator = np.random.default_rng(0)
    town, size = generator.choice(list("abc"), 60), generator.normal(size=60)
    table = values(town=town, size=np.where(np.arange(60) == 0, np.nan, size))
    construction = Construction(table, Target(size), 0)
    construction.add_group_statistics([1])
    encoding, widened = construction.result()
    town, size = town[1:], size[1:]
    means = {t: (size[town == t].sum() + 4 * size.mean()) / (np.sum(town == t) + 4) for t in "abc"}
    assert_allclose(widened.matrix[:, 2], [np.nan, *(size - [means[t] for t in town])])
    assert_allclose(encoding(np.array([[-1.0, 2.0]]))[0, 2], 2 - size.mean())
