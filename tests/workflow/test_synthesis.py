import datetime
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import tercet
from tercet.cli import app
from tercet.workflow.particulars import particular_columns
from tercet.workflow.synthesis.appraisal import Appraiser


@pytest.fixture(scope="module")
def people(customers):
    frame, generator = customers(1000), np.random.default_rng(0)
    return frame.with_columns(
        id=pl.int_range(1, 1001),
        contact=pl.format("person{}@example.org", pl.int_range(1000) % 40),
        remark=pl.format("called about bill number {}", pl.int_range(1000)),
        town=pl.Series(["Oslo", "Bergen"] * 499 + ["Vardø", None]),
        joined=pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days=pl.col("age") * 7),
        is_active=pl.Series(generator.random(1000) < 0.7),
        fee=pl.when(pl.col("plan") != "basic").then(pl.col("age") // 10 * 5),
        unused=pl.lit(None, pl.Float64),
    )


# A network can hold an exact rule between categories. Gaussians only come near one.
@pytest.mark.parametrize(("method", "least"), [("network", 0.98), ("mixture", 0.8)])
def test_rows_have_the_inputs_types_and_laws_and_none_of_its_particulars(people, method, least):
    found = tercet.generate(people, rows=1500, method=method, target="churned")
    rows = found.frame
    assert (rows.schema, len(rows)) == (people.schema, 1500)
    for name in ("id", "contact", "remark"):
        assert not set(rows[name].drop_nulls()) & set(people[name])
    assert rows["id"].n_unique() == 1500
    assert "Vardø" not in set(rows["town"])
    assert (rows["fee"].is_null() == (rows["plan"] == "basic")).mean() > least
    assert rows["spend"].equals(rows["spend"].round(2))
    assert rows["spend"].mean() == pytest.approx(people["spend"].mean(), abs=2)
    assert found.usefulness.scores.synthetic > found.usefulness.scores.real - 0.08
    assert found.closeness.copied_share.synthetic == 0
    assert "no privacy guarantee" in found.notes[-1]
    assert rows.equals(tercet.generate(people, rows=1500, method=method).frame)


def test_the_report_tells_copies_and_shuffles_from_fresh_rows(customers):
    learned, held_out, fresh = (customers(800, seed) for seed in range(3))
    shuffled = learned.select(cells.shuffle(seed) for seed, cells in enumerate(fresh))
    appraiser = Appraiser(learned, held_out, 0)
    assert appraiser.detection_auc(fresh) == pytest.approx(0.5, abs=0.06)
    assert appraiser.detection_auc(shuffled) > 0.8
    good, bad = (appraiser.fidelity(rows, 0.5) for rows in (fresh, shuffled))
    assert good.columns == bad.columns
    assert bad.pairs.synthetic > 1.3 * good.pairs.synthetic
    assert appraiser.usefulness(shuffled, "churned").scores.synthetic < 0.7
    assert appraiser.usefulness(fresh, "spend").scores.synthetic > 0.85
    copied, new = appraiser.closeness(learned), appraiser.closeness(fresh)
    assert (copied.copied_share.synthetic, copied.copied_share.real) == (1, 0)
    assert copied.median_distance.synthetic == 0
    assert new.median_distance.synthetic == pytest.approx(new.median_distance.real, rel=0.1)


def test_identifiers_are_found_by_name_and_by_form():
    count = np.arange(400)
    frame = pl.DataFrame(
        {
            "patient_nbr": count % 100 * 7,
            "Full name": [f"Person {chr(65 + at % 26)}{chr(97 + at % 5)}" for at in count],
            "x": 4_700_000_000 + count % 200 * 1013,
            "y": [f"+47 555 01{at % 10}0 00" for at in count],
            "remarks": ["wrote to say thank you", "will not pay this"] + [None] * 398,
            "type_id": count % 5,
            "salary": 20_000 + count * 311,
            "level": ["a long name of a level", "another one just as long"] * 200,
        }
    )
    assert list(particular_columns(frame, {})) == frame.columns[:5]
    assert list(particular_columns(frame, {"level": "text"}, frame.columns[:5])) == ["level"]


@pytest.mark.parametrize("method", ["vae", "gan"])
def test_the_deep_methods_give_the_same_types(people, method, monkeypatch):
    from tercet.deep.base import DeepEstimator

    plan = DeepEstimator._plan
    monkeypatch.setattr(DeepEstimator, "_plan", lambda s, r, *a: plan(s, r._replace(n_steps=1), *a))
    assert tercet.generate(people[:200], rows=9, method=method).frame.schema == people.schema


def test_the_command_writes_and_reports(penguins, tmp_path):
    out = tmp_path / "new.csv"
    done = CliRunner().invoke(app, ["generate", str(penguins), "--rows", "50", "--out", str(out)])
    for words in ("Fidelity", "Usefulness", "Closeness", "no privacy guarantee"):
        assert words in done.stdout
    assert pl.read_csv(out).shape == (50, 8)


def test_generate_and_denoise_need_no_torch(penguins):
    calls = f"tercet.generate({str(penguins)!r}); tercet.denoise({str(penguins)!r})"
    script = f"import sys, tercet; {calls}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_cannot_work_is_refused(people, penguins):
    for table, options, message in [
        (people[:10], {}, "needs 20"),
        (people.select("id", "remark"), {}, "none is left"),
        (people, {"target": "age", "hide": ["age"]}, "withheld"),
        (people, {"method": "copula"}, "--method"),
        (people, {"rows": 0}, "--rows"),
        (people, {"rows": 10**12}, "memory"),
        (penguins, {"out": penguins}, "replace an input"),
    ]:
        with pytest.raises(tercet.TercetError, match=message):
            tercet.generate(table, **options)
