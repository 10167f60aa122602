import shutil

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import tercet
from tercet.tables import text_scores
from tercet.tables.construction import construct
from tercet.tables.features import Target
from tercet.tables.frames import schema_of, values_of
from tercet.tables.splits import Splitter


def test_embeddings_are_scored_out_of_fold_by_ridge_regression(monkeypatch):
    monkeypatch.setattr(text_scores, "_VECTOR_PENALTIES", np.array([2.0]))
    generator = np.random.default_rng(0)
    vectors = generator.normal(size=(61, 3)).astype(np.float32)
    frame, y = pl.DataFrame({"text": [*map(str, range(60)), None]}), generator.normal(size=61)
    schema = schema_of(
        frame, text=["text"], embedder=lambda texts: vectors[[int(t or 60) for t in texts]]
    )
    values, splitter = values_of(frame, schema), Splitter(y, 0)
    encoding, design = construct(values, Target(y), splitter, 0)
    expected, for_new_rows = np.full(61, np.nan), np.append(np.zeros(60), np.nan)
    for train, held in splitter[np.arange(60)].folds(4):
        peer = Ridge(2.0).fit(vectors[train], y[train])
        expected[held] = peer.predict(vectors[held])
        for_new_rows += peer.predict(vectors) / 4
    assert_allclose(design.matrix[:, -4], expected, atol=1e-5)
    assert_allclose(encoding(values.matrix, values.documents)[:, -4], for_new_rows, atol=1e-5)


def test_the_model_file_holds_the_text_model(reviews, tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    table = pl.DataFrame({"review": reviews[0], "title": reviews[0][::-1], "liked": reviews[1]})
    options = {"types": {"review": "text", "title": "text"}, "models": "linear", "folds": 2}
    model = tercet.train(table, "liked", text_model=folder, **options)
    tercet.save(model, tmp_path / "model.tercet")
    shutil.rmtree(folder)
    loaded, expected = tercet.load(tmp_path / "model.tercet"), model.predict_proba(table)
    assert loaded.schema.columns[0].embedder is loaded.schema.columns[1].embedder is not None
    assert np.mean(loaded.predict(table) == table["liked"].to_numpy()) > 0.9
    assert_allclose(loaded.predict_proba(table), expected, atol=1e-4)
    assert_allclose(loaded.predict_proba(table.row(5, named=True)), expected[5:6], atol=1e-4)
    assert np.isfinite(loaded.predict_proba({"review": None, "title": ""})).all()
    with pytest.raises(tercet.ParameterError, match="needs a column of free text"):
        tercet.train(
            table.with_columns(review=pl.int_range(48) % 3).drop("title"),
            "liked",
            text_model=tiny_bert,
        )
