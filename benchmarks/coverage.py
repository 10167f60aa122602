"""How often the 95% interval of `tercet.train` covers the saved model's score on fresh rows."""

import numpy as np
import polars as pl

import tercet
from benchmarks.harness import print_header, print_row
from tercet import metrics

TRIALS, ROWS = 150, 1000


def table(n_rows, generator, has_classes):
    X = generator.normal(size=(n_rows, 4))
    y = X[:, 0] + X[:, 1] * X[:, 2] + generator.logistic(size=n_rows) / 2
    return pl.DataFrame(X).with_columns(y=y > 0 if has_classes else y)


def main():
    generator = np.random.default_rng(0)
    print_header("Metric", "Covered", "Shuffled labels called better")
    for has_classes in (True, False):
        covered, fooled = {}, 0
        for _ in range(TRIALS):
            rows, fresh = (table(size, generator, has_classes) for size in (ROWS, 30_000))
            model = tercet.train(rows, "y", models="forest", folds=2)
            if has_classes:
                chances = model.predict_proba(fresh)[:, 1]
                truth = {
                    "log_loss": metrics.log_loss(fresh["y"], chances),
                    "roc_auc": metrics.roc_auc_score(fresh["y"], chances),
                    "accuracy": metrics.accuracy_score(fresh["y"], chances > 0.5),
                }
            else:
                truth = {"rmse": metrics.root_mean_squared_error(fresh["y"], model.predict(fresh))}
            for score in model.heads[0].scores:
                if score.metric in truth:
                    is_inside = score.low <= truth[score.metric] <= score.high
                    covered[score.metric] = covered.get(score.metric, 0) + is_inside
            shuffled = rows.with_columns(pl.col("y").shuffle(0))
            verdict = tercet.train(shuffled, "y", models="linear", folds=2).report.data["targets"][
                0
            ]
            fooled += "no better" not in verdict["verdict"]
        for name, count in covered.items():
            print_row(name, f"{count} of {TRIALS}", f"{fooled} of {TRIALS}")


if __name__ == "__main__":
    main()
