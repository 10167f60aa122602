"""`tercet.explore` on tables whose clusters and odd rows are planted."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import tercet

ADDED = ["cluster", "anomaly_score", "pca_1", "pca_2", "tsne_1", "tsne_2"]


def frame_of(matrix):
    return pl.DataFrame(matrix, [f"c{at}" for at in range(matrix.shape[1])], orient="row")


def shops(n_rows=900, seed=0):
    """Three kinds of shop, in columns of very different units. The rent follows the area."""
    generator = np.random.default_rng(seed)
    kind = generator.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    area = np.array([60, 200, 200])[kind] + 15 * generator.normal(size=n_rows)
    table = pl.DataFrame(
        {
            "shop_id": np.arange(n_rows) + 1000 * seed,
            "area": area.round(1),
            "rent": (1000 * area + 3000 * generator.normal(size=n_rows)).round(),
            "margin": (np.array([0.1, 0.1, 0.3])[kind] + 0.02 * generator.normal(size=n_rows)),
            "region": generator.choice(["north", "south", "east"], n_rows),
            "noise": generator.normal(size=n_rows),
        }
    )
    return table, kind


@pytest.fixture(scope="module")
def explored():
    table, kind = shops()
    table[10, "rent"], table[20, "noise"] = 260_000 - table[10, "rent"], 1e6
    table = table.with_columns(pl.when(pl.col("shop_id") % 15 != 3).then("area"))
    return table, kind, tercet.explore(table)


def test_planted_clusters_are_found_and_numbered_by_size(explored):
    table, kind, model = explored
    assert model.n_clusters == 3
    assert model.report.rows.columns == table.columns + ADDED
    assert np.mean(model.report.rows["cluster"].to_numpy() == kind + 1) > 0.99
    assert "shop_id" not in model.schema.names


def test_a_rule_fits_the_rows_that_it_says_it_does(explored):
    rows = explored[2].report.rows
    for each in explored[2].report.data["clusters"]:
        fits = rows.filter(pl.sql_expr(each["rule"]))["cluster"] == each["cluster"]
        assert each["n_rows"] == (rows["cluster"] == each["cluster"]).sum()
        assert_allclose(
            [fits.mean(), fits.sum() / each["n_rows"]], [each["precision"], each["recall"]]
        )
        assert min(each["precision"], each["recall"]) > 0.97


def test_a_wild_cell_and_a_contradiction_come_first_with_their_reasons(explored):
    wild, clash = explored[2].report.data["unusual_rows"][:2]
    assert (wild["row"], clash["row"]) == (21, 11)
    assert wild["reason"].startswith("noise is 1,000,000 (the highest), where rows like it have")
    assert clash["reason"].split()[0] in ("rent", "area")
    assert "where rows like it have about" in clash["reason"]


def test_a_gap_does_not_make_a_row_unusual(explored):
    rows = explored[2].report.rows
    assert rows.filter(pl.col("area").is_null())["anomaly_score"].mean() < 0.2
    assert abs(rows["anomaly_score"].median()) < 0.1


def test_the_saved_model_repeats_the_rows_and_places_new_ones(explored, tmp_path):
    table, _, model = explored
    tercet.save(model, tmp_path / "model.tercet")
    again = tercet.predict(tmp_path / "model.tercet", table[:, ::-1]).frame
    assert_allclose(again[ADDED].to_numpy(), model.report.rows[ADDED].to_numpy(), atol=1e-6)
    new, kind = shops(300, seed=1)
    placed = tercet.predict(model, new).frame
    assert np.mean(placed["cluster"].to_numpy() == kind + 1) > 0.99
    old, fresh = (rows["tsne_1", "tsne_2"].to_numpy() for rows in (again, placed))
    nearest = np.linalg.norm(fresh[:, None] - old, axis=2).argmin(axis=1)
    assert np.mean(again["cluster"].to_numpy()[nearest] == kind + 1) > 0.98
    with pytest.raises(tercet.TercetError, match="tercet explore"):
        tercet.evaluate(model, table)


NO_CLUSTERS = {
    "normal": lambda generator: generator.normal(size=(1500, 3)),
    "wide and short": lambda generator: generator.normal(size=(80, 60)),
    "uniform": lambda generator: generator.random((1500, 2)),
    "correlated": lambda generator: generator.normal(size=(800, 6)) @ generator.normal(size=(6, 6)),
    "skewed": lambda generator: generator.lognormal(0, 1.5, (1500, 4)),
    "ratings": lambda generator: generator.integers(1, 6, (1500, 2)),
    "categories": lambda generator: generator.choice(list("abc"), (1500, 3)),
    "gaps": lambda generator: np.where(
        generator.random((1500, 2)) < 0.3, np.nan, generator.exponential(size=(1500, 2))
    ),
}


@pytest.mark.parametrize("case", NO_CLUSTERS)
def test_one_cloud_has_no_cluster_structure(case):
    model = tercet.explore(frame_of(NO_CLUSTERS[case](np.random.default_rng(0))))
    assert model.report.data["verdict"] == "There is no cluster structure."
    assert model.report.rows["cluster"].unique().to_list() == [1]


def test_clusters_need_not_be_round():
    generator = np.random.default_rng(0)
    band, along = generator.integers(2, size=2000), generator.uniform(-5, 5, 2000)
    across = 1.5 * band + 0.15 * generator.normal(size=2000)
    model = tercet.explore(pl.DataFrame({"x": along + across, "y": along - across}))
    assert adjusted_rand_score(band, model.report.rows["cluster"]) > 0.99


def test_the_count_can_be_given_and_the_threads_do_not_matter():
    table = frame_of(np.random.default_rng(0).random((400, 1)))
    one, many = (tercet.explore(table, clusters=4, n_jobs=n).report.rows for n in (1, 3))
    assert_array_equal(one.to_numpy(), many.to_numpy())
    assert one.sort("c0")["cluster"].rle().len() == 4


def test_the_files_are_written_and_the_users_text_stays_text(penguins, tmp_path):
    name = "<script>$\\frac$"
    table = pl.read_csv(penguins, null_values="NA").rename({"species": name, "year": "cluster"})
    tercet.explore(table, out=tmp_path)
    rows = tercet.read_table(tmp_path / "rows.csv")
    assert rows.columns[-7:] == ["input_cluster", *ADDED]
    assert rows.group_by("cluster").agg(pl.col(name).mode().first())[name].n_unique() >= 2
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("data:image/svg+xml") == 2
    assert json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))["n_rows"] == 344
    with pytest.raises(tercet.ParameterError, match="--overwrite"):
        tercet.explore(table, out=tmp_path)
    with pytest.raises(tercet.ParameterError, match="replace the input"):
        tercet.explore(tmp_path / "rows.csv", out=tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [1.5, 2.5, 3.5]}, {}, "needs 10 or more"),
        ({"a": [1.5, None] * 10}, {}, "No column is left"),
        ({"a": [1.5, 2.5] * 10}, {"clusters": 3}, "2 distinct rows"),
        ({"a": [1.5, 2.5] * 10}, {"clusters": 1}, "--clusters"),
    ],
)
def test_a_table_that_cannot_be_explored_is_told_why(columns, options, message):
    with pytest.raises(tercet.TercetError, match=message):
        tercet.explore(pl.DataFrame(columns), **options)


@pytest.mark.parametrize("n_rows", [10, 200])
def test_few_distinct_rows_give_finite_answers(n_rows):
    table = pl.DataFrame(
        {"a": ["x", "y"] * (n_rows // 2), "b": [1.5, None, 4.0, 1.5, 4.0] * (n_rows // 5)}
    )
    assert np.isfinite(tercet.explore(table).report.rows[ADDED].to_numpy()).all()


def test_known_anomalies_score_high(real_data):
    with np.load(real_data / "anomalies" / "satimage-2.npz") as data:
        rows = tercet.explore(frame_of(data["X"])).report.rows
        assert roc_auc_score(data["y"], rows["anomaly_score"]) > 0.98


def test_free_text_is_left_out_and_changes_nothing():
    table = shops(200)[0]
    notes = pl.Series([f"visit {n} was fine again" for n in range(200)])
    plain, noted = (tercet.explore(each).report for each in (table, table.with_columns(note=notes)))
    assert_array_equal(noted.rows[ADDED].to_numpy(), plain.rows[ADDED].to_numpy())
    assert "Left out for being free text: 'note'." in [f["message"] for f in noted.data["findings"]]
    with pytest.raises(tercet.DataError, match="being free text"):
        tercet.explore(pl.DataFrame({"note": notes}))


def test_a_few_cells_of_na_are_gaps_and_not_a_rare_category():
    table, is_gap = shops(300)[0], pl.int_range(300) % 50 == 0
    found, expected = (
        tercet.explore(table.with_columns(region=pl.when(is_gap).then(gap).otherwise("region")))
        for gap in (pl.lit("NA"), None)
    )
    assert_array_equal(found.report.rows["anomaly_score"], expected.report.rows["anomaly_score"])
