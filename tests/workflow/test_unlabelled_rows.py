"""`tercet.train` on tables where most rows have no target."""

import numpy as np
import polars as pl
from sklearn.datasets import load_digits

import tercet

OPTIONS = {"models": "linear,neural", "folds": 3}


def messages(model):
    return " ".join(finding["message"] for finding in model.report.data["findings"])


def test_unlabelled_rows_are_used_where_they_gain_and_count_in_no_score():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    table = pl.DataFrame(X[order], orient="row").with_columns(
        digit=pl.Series(y[order]).replace_strict(dict(enumerate("abcdefghij")))
    )
    known, fresh = (
        table[:1400].with_columns(pl.when(pl.row_index() < 100).then("digit")),
        table[1400:],
    )
    model, alone = (tercet.train(rows, "digit", **OPTIONS) for rows in (known, known[:100]))
    errors = [np.mean(each.predict(fresh) != fresh["digit"].to_numpy()) for each in (model, alone)]
    assert errors[0] < 0.75 * errors[1]
    assert "also learned from 1,300 rows with no target" in messages(model)
    assert "Left out 1,300 rows" not in messages(model)
    assert len(model.report.test) + len(model.report.out_of_fold) == 100


def test_unlabelled_rows_that_tell_nothing_are_left_out(customers):
    table = (
        customers(1200).drop("spend").with_columns(pl.when(pl.row_index() < 600).then("churned"))
    )
    model = tercet.train(table, "churned", **OPTIONS)
    assert "Left out 600 rows with no value for the target" in messages(model)
    assert "gained nothing in cross-validation" in messages(model)
    assert model.leaderboard.filter(pl.col("name").str.contains("spread|self"))[
        "weight"
    ].to_list() == [0, 0]
