"""TreeSHAP against the shap package and XGBoost's and LightGBM's own, on the same trees."""

import numpy as np

from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race, summary
from tercet.core.pool import thread_count
from tercet.representations.contributions import contributions, sampled_contributions
from tercet.representations.trees import TreeEnsemble
from tercet.tables.frames import schema_of, values_of
from tercet.tables.reading import load_table


def tree_of(n_features, left, right, feature, threshold, missing_right, values, cover):
    """Convert one tree whose nodes are numbered parents first, with left < 0 at a leaf."""
    splits = left >= 0
    number = np.where(splits, np.cumsum(splits) - 1, -np.cumsum(~splits))
    return TreeEnsemble(
        n_features=n_features,
        base=np.zeros(values.shape[1]),
        n_splits=np.array([splits.sum()]),
        first_output=np.array([0]),
        feature=feature[splits].astype(np.int32),
        rule=missing_right[splits].astype(np.uint8),
        threshold=threshold[splits].astype(np.float64),
        categories=np.zeros(splits.sum(), np.uint64),
        children=number[np.column_stack([left, right])[splits]].astype(np.int32),
        values=np.ascontiguousarray(values[~splits], np.float64),
        cover=cover[~splits].astype(np.float64),
    )


def ensemble_of(forest):
    """Convert a scikit-learn forest."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    return TreeEnsemble.sum_of(
        [
            tree_of(
                forest.n_features_in_,
                *(tree.children_left, tree.children_right, tree.feature, tree.threshold),
                tree.missing_go_to_left == 0,
                tree.value[:, 0] / len(trees),
                tree.weighted_n_node_samples,
            )
            for tree in trees
        ]
    )


def table(file, target):
    frame = load_table(DATA / "tabular" / file).frame
    values = values_of(frame, schema_of(frame))
    at = frame.columns.index(target)
    # The peers round rows to float32.
    X = np.nan_to_num(np.delete(values.matrix, at, axis=1)).astype(np.float32).astype(np.float64)
    return np.ascontiguousarray(X), values.matrix[:, at]


def boosted(library, X, y):
    import shap

    if library == "lightgbm":
        from lightgbm import LGBMRegressor

        model = LGBMRegressor(n_jobs=thread_count(), verbose=-1).fit(X, y)
    else:
        from xgboost import XGBRegressor

        model = XGBRegressor(n_jobs=thread_count()).fit(X, y)
    explainer = shap.TreeExplainer(model)  # it hands the work to the library, on all threads
    parts = [
        tree_of(
            X.shape[1],
            *(tree.children_left, tree.children_right, tree.features, tree.thresholds),
            tree.children_default == tree.children_right,
            *(tree.values, tree.node_sample_weight),
        )
        for tree in explainer.model.trees
    ]
    return TreeEnsemble.sum_of(parts), explainer


def forest(kind, X, y):
    import shap
    from sklearn import ensemble

    model = getattr(ensemble, f"RandomForest{kind}")(10, n_jobs=-1, random_state=0).fit(X, y)
    return ensemble_of(model), shap.TreeExplainer(model)


CASES = {
    "LightGBM, adult": (boosted, "lightgbm", "adult.csv.gz", "income", 2000),
    "LightGBM, adult, one row": (boosted, "lightgbm", "adult.csv.gz", "income", 1),
    "XGBoost, Ames": (boosted, "xgboost", "ames_housing.csv", "SalePrice", 2000),
    "forest, wine": (forest, "Regressor", "winequality_white.csv", "quality", 256),
    "forest, 26 letters": (forest, "Classifier", "letter_recognition.csv", "lettr", 128),
}


def time_trees(build, kind, file, target, n_rows):
    X, y = table(file, target)
    (trees, explainer), rows = build(kind, X, y), X[:n_rows]
    runners = {
        "tercet": lambda: contributions(trees, rows, None)[0],
        "shap": lambda: explainer.shap_values(rows, check_additivity=False),
    }
    ours = runners["tercet"]()
    difference = abs(ours - runners["shap"]().reshape(ours.shape)).max() / abs(ours).max()
    return race(runners, 3, 1.0), difference


def time_sampling():
    """Explain a network with the same number of its evaluations, and compare with a long run."""
    import shap

    random = np.random.default_rng(0)
    first, second = random.normal(size=(20, 32)) / 4, random.normal(size=32)
    rows, background = random.normal(size=(50, 20)), random.normal(size=(16, 20))

    def score(x):
        return np.maximum(x @ first, 0) @ second

    explainer = shap.PermutationExplainer(score, background, seed=0)
    runners = {
        "tercet": lambda: sampled_contributions(score, rows, background)[0][:, :, 0],
        "shap": lambda: explainer(rows, max_evals=41, silent=True).values,
    }
    truth = sampled_contributions(score, rows, background, 1, n_orders=1024)[0][:, :, 0]
    errors = {name: (run() - truth).std() / truth.std() for name, run in runners.items()}
    times = race(runners, 3, 1.0)
    print_header("Sampled, 50 rows of a network", "Time", "Relative error")
    for name in runners:
        print_row(name, duration(times[name]), f"{errors[name]:.3f}")


def main():
    print_header("Trees", "Rows", "Tercet", "shap", "Ratio", "Largest difference")
    ratios = []
    for name in chosen(CASES):
        times, difference = time_trees(*CASES[name])
        ratios.append(times["shap"] / times["tercet"])
        cells = (*map(duration, times.values()), f"{ratios[-1]:.1f}", f"{difference:.0e}")
        print_row(name, f"{CASES[name][-1]:,}", *cells)
    if ratios:
        print(f"\n{summary('TreeSHAP', ratios)}")
    if chosen(["sampled"]):
        time_sampling()


if __name__ == "__main__":
    main()
