"""The workflow's parts inside scikit-learn's own tools."""

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import tercet


def reviews(n_rows):
    generator = np.random.default_rng(0)
    words = [*(f"w{number}x" for number in range(200)), *["broken"] * 15]
    texts = [" ".join(generator.choice(words, 8)) for _ in range(n_rows)]
    shop = generator.integers(50, size=n_rows)
    y = np.array(["broken" in text for text in texts]) | (shop < 10)
    return pl.DataFrame({"review": texts, "shop": shop.astype(str)}).to_pandas(), y


def test_the_encoder_feeds_text_and_many_categories_to_any_estimator(tmp_path):
    X, y = reviews(1200)
    pipeline = make_pipeline(tercet.TableEncoder(), LogisticRegression())
    assert cross_val_score(pipeline, X, y, cv=2).min() > 0.93
    encoder = tercet.TableEncoder().fit(X, y)
    names = ["frequency of shop", "mean target of shop", "size of review", "score of review"]
    assert sorted(encoder.get_feature_names_out()) == sorted(names)
    tercet.save(encoder, tmp_path / "encoder.tercet")
    assert_allclose(
        tercet.load(tmp_path / "encoder.tercet").transform(X[:2]), encoder.transform(X)[:2]
    )


def test_the_encoders_training_rows_do_not_know_their_own_target():
    X, _ = reviews(1200)
    noise = np.random.default_rng(1).normal(size=1200)
    design = tercet.TableEncoder().fit_transform(X, noise)
    assert np.abs(np.corrcoef(design.T, noise)[-1, :-1]).max() < 0.1


def test_the_auto_estimators_blend_their_candidates(customers):
    X, y = reviews(900)
    model = tercet.AutoClassifier(models="linear,boosting", folds=3).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.93
    assert model.leaderboard_[-1].name == "baseline"
    table = customers(1000).drop("churned")
    model = tercet.AutoRegressor(folds=2).fit(table.drop("spend")[:700], table["spend"][:700])
    assert model.score(table[700:], table["spend"][700:]) > 0.92
