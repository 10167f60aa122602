"""The summaries that a model keeps of its training rows."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import tercet
from tercet.model.profile import Profile, measured
from tercet.tables.frames import schema_of, values_of


def profile_of(frame):
    return Profile.of(values_of(frame, schema_of(frame)))


@pytest.mark.parametrize("n_rows", [4, 10, 23, 200, 3000])
def test_no_summary_is_a_rare_value(n_rows):
    generator = np.random.default_rng(0)
    salary = generator.lognormal(10, 1, n_rows)
    frame = pl.DataFrame({"salary": salary})
    kept = np.concatenate([np.ravel(part) for part in vars(profile_of(frame)).values()])
    assert not np.isin(salary, kept).any()


def test_bins_are_even_and_a_common_value_has_one_of_its_own():
    generator = np.random.default_rng(0)
    amounts = generator.normal(size=2000)
    profile = profile_of(pl.DataFrame({"even": amounts, "spike": amounts * (amounts > 0.8)}))
    assert profile.counts[0].tolist() == [100] * 20
    assert profile.counts[1, 0] == np.sum(amounts <= 0.8)
    assert 0 < profile.edges[1, 0] < 0.8


def test_rare_levels_are_pooled_and_foretell_the_new_ones():
    draws = np.random.default_rng(0).zipf(1.3, 40_000).astype(str)
    profile = profile_of(pl.DataFrame({"shop": draws[:20_000]}))
    assert profile.counts.sum() == 20_000
    assert profile.counts.min() >= 5
    unseen = 1 - np.isin(draws[20_000:], draws[:20_000]).mean()
    assert profile.new_shares[0] == pytest.approx(unseen, abs=0.005)


def test_training_texts_are_measured_as_new_ones_would_be():
    generator = np.random.default_rng(0)
    words = ["".join(generator.choice(list("abcdefghijklmnop"), 6)) for _ in range(3000)]
    texts = pl.DataFrame({"note": [" ".join(generator.choice(words, 8)) for _ in range(2300)]})
    schema = schema_of(texts[:300], text=["note"])
    old, new = (values_of(rows, schema) for rows in (texts[:300], texts[300:]))
    median = Profile.of(old).edges[0, 9]
    assert np.mean(measured(new, 0) < median) == pytest.approx(0.5, abs=0.1)
    assert np.mean(measured(old, 0) < median) < 0.1


def test_empty_and_constant_columns_have_a_profile():
    frame = pl.DataFrame({"gone": [None] * 40, "same": [3.0] * 40, "word": [None] * 39 + ["a"]})
    profile = profile_of(frame)
    assert_allclose(profile.gap_shares, [1, 0, 39 / 40])
    assert profile.counts.sum(axis=1).tolist() == [0, 40, 1]
    assert (profile.typical[:, 1] == 3).all()


def test_the_recipe_is_data_that_loading_leaves_unbuilt(customers, tmp_path):
    table = customers().drop("spend").with_row_index("customer_id")
    model = tercet.train(table, "churned", ignore="noise", models="linear", folds=2, min_recall=0.8)
    tercet.save(model, tmp_path / "model.tercet")
    loaded = tercet.load(tmp_path / "model.tercet")
    recipe = loaded.recipe.opened()
    assert recipe.settings.ignore == ("customer_id", "noise")
    assert recipe.settings.min_recall == 0.8
    ((winner,),) = recipe.winners
    assert isinstance(winner.estimator, tercet.LogisticRegression)
    assert [list(variant) for variant in winner.variants] == [["C"]]
    assert loaded.heads[0].reference.importances.argmax() == loaded.schema.names.index("usage")
