import dataclasses
import datetime
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_classification
from sklearn.metrics import fbeta_score, log_loss, recall_score

import tercet
from benchmarks.rules import split_table
from tercet import RuleSetClassifier
from tercet.core.deadline import deadline
from tercet.core.errors import counted
from tercet.learners.rules.conditions import BinnedRows, Condition
from tercet.objectives import CostMatrix, ErrorRate, GainRatio, Gini, InformationGain
from tercet.objectives.rule_criteria import FoilGain, PrecisionRecall
from tercet.optimizers import BeamSearch, BranchAndBound, GreedySearch
from tercet.representations.rules import Comparison

OBJECTIVES = [FoilGain(), PrecisionRecall(), InformationGain(), GainRatio(), Gini(), ErrorRate()]


def mixed_table(n_rows, seed, noise=0.0):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "größe": generator.normal(size=n_rows) * 1e-3,
            "age": generator.integers(18, 80, n_rows).astype(float),
            "town": generator.choice(np.array(["Oslo", "Lima", "Pune", "Kiel", None]), n_rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n_rows) % 700, "D"),
        }
    )
    X.loc[generator.random(n_rows) < 0.08, "age"] = np.nan
    y = np.select(
        [
            X["age"].isna(),
            (X["town"] == "Lima") & (X["age"] > 50),
            (X["größe"] > 8e-4) & (X["town"] != "Oslo"),
            X["day"] > "2021-09-20",
        ],
        ["ask", "yes", "yes", "late"],
        "no",
    )
    return X, np.where(generator.random(n_rows) < noise, generator.permutation(y), y)


def rows_that_meet(text, X):
    """Read one printed condition as a person would."""
    text = text.replace(" (Monday is 0)", "")
    name, verb, value = re.fullmatch(r"(.+?) (<=|>|is not|is) (.+)", text).groups()
    parts = {"month of day": "month", "day of the month of day": "day"}
    parts["weekday of day"] = "day_of_week"
    column = getattr(X["day"].dt, parts[name]) if name in parts else X[name]
    if verb in ("<=", ">"):
        limit = datetime.datetime.fromisoformat(value) if name == "day" else float(value)
        return column <= limit if verb == "<=" else column > limit
    is_named = column.isin(re.findall("'(.*?)'", value)) | (column.isna() & ("missing" in value))
    return is_named if verb == "is" else ~is_named


@pytest.mark.parametrize("optimizer", [GreedySearch(), BeamSearch(3)], ids=repr)
@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
def test_a_planted_rule_list_is_found_through_noise(objective, optimizer):
    model = RuleSetClassifier(objective=objective, optimizer=optimizer)
    model.fit(*mixed_table(3000, 0, noise=0.1))
    assert model.score(*mixed_table(3000, 1)) > 0.97
    assert len(model.rules_) <= 12


@pytest.mark.parametrize("pruning", [0.1, 1])
def test_the_printed_rules_route_rows_as_the_model_does(pruning):
    X, y = mixed_table(1500, 0, noise=0.3)
    model = RuleSetClassifier(pruning=pruning, n_tiers=1).fit(X, y)
    fresh = mixed_table(5000, 1)[0].replace("Kiel", "Unseen")
    fresh["größe"] = fresh["größe"].round(5)  # so that rows fall on thresholds
    routed = np.full(len(fresh), -1)
    for index, rule in reversed(list(enumerate(model.rules_))):
        fits = np.all([rows_that_meet(text, fresh) for text in rule.conditions], axis=0)
        routed[fits] = index
    assert_array_equal(routed, model.apply(fresh))
    assert_array_equal(np.take([rule.label for rule in model.rules_], routed), model.predict(fresh))


def test_coverage_and_precision_count_the_given_weights():
    X, y = mixed_table(1500, 0, noise=0.3)
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    model = RuleSetClassifier(class_weight="balanced").fit(X, y, weights)
    for index, rule in enumerate(model.rules_):
        own = weights * (model.apply(X) == index)
        assert rule.coverage == own.sum() > 0
        assert rule.precision == pytest.approx(np.average(y == rule.label, weights=own))
        assert f"({counted(own.sum(), 'row')}, precision {rule.precision:.1%})" in model.to_text()


def test_the_listed_conditions_have_true_counts_and_include_the_best():
    generator = np.random.default_rng(0)
    design = generator.integers(0, 7, (200, 4)).astype(float)
    design[generator.random(design.shape) < 0.1] = np.nan
    weights, is_positive = generator.integers(1, 4, 200) * 1.0, generator.random(200) < 0.4
    table = BinnedRows(design, np.array([False, True, False, True]), weights)
    for _ in range(20):
        rows = np.flatnonzero(generator.random(200) < 0.3)
        whole = np.bincount(is_positive[rows], weights[rows], 2)

        def counts(condition, rows=rows):
            met = rows[table.meets(Condition(*condition), rows)]
            return np.bincount(is_positive[met], weights[met], 2)

        found, kept = table.narrowings(rows, is_positive, 1.0)
        assert_array_equal(kept, [counts(condition) for condition in found.tolist()])
        every = [
            (column, comparison, at if comparison < Comparison.IS_MISSING else 0)
            for column in range(4)
            for comparison in ((2, 3, 4, 5) if column % 2 else (0, 1, 4, 5))
            for at in range(1, 9)
        ]
        every = np.array([counts(condition) for condition in every])
        gains = [FoilGain().gain(side, whole - side).max() for side in (kept, every)]
        assert gains[0] == gains[1]


def test_the_f_measure_is_scikit_learns():
    y, kept = np.arange(20) < 8, np.isin(np.arange(20), [0, 1, 2, 3, 4, 10, 11])
    rise = fbeta_score(y, kept, beta=2) - fbeta_score(y, np.ones(20, bool), beta=2)
    assert PrecisionRecall(2).gain(np.array([2, 5]), np.array([10, 3])) == pytest.approx(rise)


def test_noise_gives_no_rules_and_no_pruning_fits_it():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(200, 5)), generator.random(200) < 0.25
    assert RuleSetClassifier().fit(X, y).to_text().startswith("always False (200 rows")
    assert RuleSetClassifier(pruning=0, min_coverage=1).fit(X, y).score(X, y) == 1


def test_limits_are_kept_and_every_class_gets_its_share():
    X, y = load_wine(return_X_y=True)
    model = RuleSetClassifier(max_rules=2, max_conditions=2, n_tiers=2).fit(X, y)
    assert sorted(rule.label for rule in model.rules_) == [0, 1, 2]
    assert max(len(rule.conditions) for rule in model.rules_) <= 2
    assert model.score(X, y) > 0.9


@pytest.fixture(scope="module")
def rare():
    X, y = make_classification(8000, 6, weights=[0.9], class_sep=0.7, random_state=0)
    return X[:4000], y[:4000], X[4000:], y[4000:]


def test_tiers_improve_the_probabilities(rare):
    X, y, X_test, y_test = rare
    plain, tiered = (RuleSetClassifier(n_tiers=n).fit(X, y).predict_proba(X_test) for n in (0, 2))
    assert log_loss(y_test, tiered) < 0.95 * log_loss(y_test, plain)
    assert_allclose(tiered.sum(axis=1), 1)


def test_costs_trade_precision_for_recall(rare):
    X, y, X_test, y_test = rare
    costs = [[0, 1], [10, 0]]
    plain, costed, as_rate = (
        RuleSetClassifier(objective=objective).fit(X, y).predict(X_test)
        for objective in (None, CostMatrix(costs), ErrorRate(costs))
    )
    assert recall_score(y_test, costed) > recall_score(y_test, plain) + 0.1
    assert np.array(costs)[y_test, costed].sum() < np.array(costs)[y_test, plain].sum()
    assert_array_equal(costed, as_rate)


def test_a_level_among_thousands_can_be_named():
    codes = np.r_[np.arange(5000), np.full(40, 4321)]
    model = RuleSetClassifier(categorical_features=[0]).fit(codes[:, None], codes == 4321)
    assert model.rules_[0].conditions == ("x0 is '4321'",)


def test_neighbouring_floats_and_infinities_are_parted():
    values = np.array([-np.inf, 1.0, np.nextafter(1, 2), np.inf]).repeat(30)
    for y in values > 1, values > -np.inf, values == np.inf:
        assert RuleSetClassifier().fit(values[:, None], y).score(values[:, None], y) == 1


def test_a_spent_deadline_gives_the_commonest_class():
    X, y = mixed_table(500, 0)
    with deadline(0):
        assert set(RuleSetClassifier().fit(X, y).predict(X)) == {"no"}


def test_a_reloaded_model_prints_the_same_and_a_damaged_one_is_refused(tmp_path):
    model = RuleSetClassifier().fit(*mixed_table(500, 0))
    tercet.save(model, tmp_path / "rules.tercet")
    assert tercet.load(tmp_path / "rules.tercet").to_text() == model.to_text()
    rules = model.representation_
    for field in "ends", "feature", "comparison":
        for shift in -99, 99:
            with pytest.raises(ValueError, match=field):
                dataclasses.replace(rules, **{field: getattr(rules, field) + shift})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": BranchAndBound()}, r"Use GreedySearch\(\) or BeamSearch"),
        ({"objective": "gini"}, "FoilGain, PrecisionRecall"),
        ({"objective": CostMatrix([[0, 1], [1, 0]])}, "for 2 classes, but there are 3"),
        ({"pruning": -1}, "pruning"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(tercet.ParameterError, match=message):
        RuleSetClassifier(**settings).fit(*mixed_table(500, 0))


@pytest.mark.parametrize(("name", "rippers"), [("spambase", 0.904), ("adult", 0.818)])
def test_real_tables_are_learned_as_well_as_by_ripper(real_data, name, rippers):
    X, X_test, y, y_test = split_table(name)
    assert RuleSetClassifier().fit(X, y).score(X_test, y_test) > rippers
