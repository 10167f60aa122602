import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import tercet
from tercet.cli import app


@pytest.fixture(scope="module")
def clean():
    generator = np.random.default_rng(0)
    weight, town = generator.uniform(10, 50, 2000).round(1), generator.integers(0, 4, 2000)
    return pl.DataFrame(
        {
            "id": np.arange(2000),
            "weight": weight,
            "price": (3 * weight + generator.normal(size=2000)).round(2),
            "tax": (weight + generator.normal(size=2000)).round(2),
            "town": np.array(["Bergen", "Oslo", "Malmö", "Stockholm"])[town],
            "country": np.where(town < 2, "Norway", "Sweden"),
            "currency": np.where(town < 2, "NOK", "SEK"),
            "bonus": np.where(
                generator.random(2000) < 0.9, 0, generator.lognormal(7, 1, 2000)
            ).round(),
        }
    )


def spoilt(frame, cells):
    frame = frame.clone()
    for (row, name), value in cells.items():
        frame[row, name] = value
    return frame


def test_a_clean_table_is_left_alone(clean):
    found = tercet.denoise(clean)
    assert found.frame.equals(clean)
    assert found.changes.is_empty()


def test_wrong_cells_are_repaired_and_every_change_is_listed(clean):
    other = {"Norway": "Sweden", "Sweden": "Norway"}[clean[7, "country"]]
    slip = (clean["town"] == "Stockholm").arg_true()[-1]
    cells = {(3, "price"): 1e5, (5, "weight"): None, (7, "country"): other, (9, "currency"): "?"}
    dirty = spoilt(clean, cells | {(slip, "town"): "Stokholm", (11, "id"): None})
    found = tercet.denoise(dirty)
    assert found.changes.select("row", "column", "reason").rows() == [
        (4, "price", "unlikely"),
        (6, "weight", "gap"),
        (8, "country", "unlikely"),
        (10, "currency", "gap"),
        (slip + 1, "town", "misspelt"),
    ]
    assert sum(cells.ne_missing(dirty[cells.name]).sum() for cells in found.frame) == 5
    assert found.frame.schema == clean.schema
    assert found.frame[:, 4:].equals(clean[:, 4:])
    assert found.frame[3, "price"] == pytest.approx(clean[3, "price"], abs=4)
    assert found.frame[5, "weight"] == pytest.approx(clean[5, "weight"], abs=1.5)
    assert set(tercet.denoise(dirty, error_rate=0).changes["reason"]) == {"gap"}


def test_two_cells_that_only_contradict_each_other_stay(clean):
    pair = clean.select("country", "currency")
    dirty = spoilt(pair, {(0, "currency"): {"NOK": "SEK", "SEK": "NOK"}[pair[0, "currency"]]})
    found = tercet.denoise(dirty)
    assert found.frame.equals(dirty)
    assert found.changes["reason"].to_list() == ["doubtful"] * 2


@pytest.mark.parametrize("method", ["trees", "mixture", "autoencoder"])
def test_each_method_fills_better_than_the_median(clean, method, monkeypatch):
    if method == "autoencoder":
        from tercet.deep import denoising

        monkeypatch.setattr(denoising, "_RECIPE", denoising._RECIPE._replace(n_steps=100))
    dirty = spoilt(clean, {(row, "price"): -999 for row in range(100)})
    found = tercet.denoise(dirty, method=method, missing=["-999"], error_rate=0)
    errors = [
        (each - clean["price"])[:100].abs().mean()
        for each in (found.frame["price"], 0 * clean["price"] + clean["price"].median())
    ]
    assert found.trials["price"].method == method
    assert found.trials["price"].error_removed == pytest.approx(1 - errors[0] / errors[1], abs=0.05)
    assert errors[0] < errors[1] / 5


def test_the_command_keeps_the_files_own_spelling(tmp_path):
    lines = [f"{at:05};{at % 9},50 €;{13 + at % 9}.01.2024;{'x' * (at < 12)}" for at in range(90)]
    expected, lines[20] = lines[20].split(";"), "00020;;;"
    (source := tmp_path / "in.csv").write_text("\n".join(["code;cost;due;mark", *lines]), "utf-8")
    done = CliRunner().invoke(app, ["denoise", str(source), "--out", str(tmp_path / "out.csv")])
    assert "Changed 2 cells" in done.stdout
    assert "Left the gaps of 'mark'" in done.stdout
    written, given = (
        pl.read_csv(tmp_path / "out.csv", infer_schema=False),
        pl.read_csv(source, separator=";", infer_schema=False),
    )
    assert written[21:].equals(given[21:])
    assert written[20, "code"] == expected[0]
    assert written[20, "cost"] in given["cost"]
    assert pl.read_csv(tmp_path / "out.changes.csv")["new"].to_list() == list(written.row(20)[1:3])
    for options in ({"out": source}, {"changes": source}, {"out": "a.csv", "changes": "a.csv"}):
        with pytest.raises(tercet.ParameterError, match="replace an input"):
            tercet.denoise(source, **options)
