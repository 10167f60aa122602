"""Learning a network's edges and tables."""

import datetime
import itertools
import math
from dataclasses import replace

import networkx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import cross_val_score

import tercet
from tercet import BayesianNetwork, BayesianNetworkClassifier, DataError, ParameterError
from tercet.core.deadline import deadline
from tercet.objectives import BIC, BDeu
from tercet.optimizers import Adam, BeamSearch, BranchAndBound, GreedySearch, TabuSearch
from tercet.tables.reading import TableWarning

OPTIMIZERS = [TabuSearch(), GreedySearch(), BeamSearch(3), BranchAndBound()]


def skeleton(network):
    return set(map(frozenset, network.edges_))


def family_score(objective, frame, child, parents):
    """The textbook formulas, from a pandas count."""
    counts = pd.crosstab([frame[name] for name in parents] or [np.zeros(len(frame))], frame[child])
    counts, n_states = counts.to_numpy(), frame[child].nunique()
    n_configurations = math.prod(frame[name].nunique() for name in parents)
    if isinstance(objective, BIC):
        fit = sum(n * math.log(n / row.sum()) for row in counts for n in row if n)
        return fit - math.log(len(frame)) / 2 * n_configurations * (n_states - 1)
    prior = objective.equivalent_sample_size / n_configurations
    return sum(
        math.lgamma(prior)
        - math.lgamma(prior + row.sum())
        + sum(math.lgamma(prior / n_states + n) - math.lgamma(prior / n_states) for n in row)
        for row in counts
    )


def with_gaps(frame, share, seed=0):
    frame = frame.to_pandas()
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share)


@pytest.mark.parametrize("objective", [BIC(), BDeu(4)], ids=repr)
@pytest.mark.parametrize("seed", [1, 2, 4])
def test_the_exact_search_finds_the_best_of_all_graphs(truth, objective, seed):
    frame = truth.random_network(seed, 4).sample(400, random_state=0).to_pandas()
    scores = {
        (child, parents): family_score(objective, frame, child, parents)
        for child in frame
        for size in range(4)
        for parents in itertools.combinations(frame.columns.drop(child), size)
    }
    best = max(
        sum(
            max(
                s
                for (c, parents), s in scores.items()
                if c == child and {*parents} <= {*order[:at]}
            )
            for at, child in enumerate(order)
        )
        for order in itertools.permutations(frame.columns)
    )
    for optimizer in OPTIMIZERS:
        model = BayesianNetwork(objective, optimizer).fit(frame)
        own = sum(scores[name, tuple(model.parents(name))] for name in frame)
        assert model.structure_score_ == pytest.approx(own, abs=1e-8)
        assert own <= best + 1e-8
    assert model.is_proved_
    assert own == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_the_search_keeps_its_constraints(truth, optimizer):
    frame = truth.random_network(7, 8).sample(3000, random_state=0)
    free = BayesianNetwork(optimizer=optimizer).fit(frame)
    forbidden = [*free.edges_[:3], free.edges_[0][::-1]]
    required = [e for e in itertools.combinations(frame.columns, 2) if {*e} not in skeleton(free)][
        :1
    ]
    model = BayesianNetwork(
        optimizer=optimizer, required=required, forbidden=forbidden, max_parents=1
    ).fit(frame)
    graph = networkx.DiGraph(model.edges_)
    assert networkx.is_directed_acyclic_graph(graph)
    assert max(degree for _, degree in graph.in_degree) == 1
    assert set(required) <= set(model.edges_) <= set(model.edges_) - set(forbidden)
    assert len(model.edges_) > 2


def test_a_deadline_leaves_a_valid_unproved_network(sprinkler):
    frame = sprinkler.sample(500, random_state=0)
    with deadline(0):
        model = BayesianNetwork(optimizer=BranchAndBound(), required=[("rain", "grass")]).fit(frame)
    assert (model.edges_, model.is_proved_) == ([("rain", "grass")], False)


def test_alarm_is_all_but_recovered(real_data):
    alarm = BayesianNetwork.read_bif(real_data / "bayesnets" / "alarm.bif")
    frame, unseen = alarm.sample(20_000, random_state=0), alarm.sample(5000, random_state=1)
    for table in frame, with_gaps(frame, 0.1):
        model = BayesianNetwork().fit(table)
        assert len(skeleton(model) ^ skeleton(alarm)) <= 6
        assert model.score(unseen) > alarm.score(unseen) - 0.08


@pytest.mark.parametrize("alpha", [0, 8])
def test_tables_are_counts_plus_the_prior(sprinkler, alpha):
    frame = sprinkler.sample(300, random_state=0).to_pandas()
    model = BayesianNetwork(edges=sprinkler.edges_, alpha=alpha).fit(frame)
    counts = pd.crosstab([frame.sprinkler, frame.rain], frame.grass).to_numpy() + alpha / 8
    assert_allclose(model.table("grass").reshape(4, 2), counts / counts.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_em_never_lowers_the_likelihood(truth, seed, alpha):
    network = truth.random_network(seed, zeros=0.2)
    frame = with_gaps(network.sample(800, random_state=0), 0.35)
    model = BayesianNetwork(edges=network.edges_, alpha=alpha, tol=1e-7, max_iter=5000).fit(frame)
    assert model.n_iter_ > 5
    assert np.diff(model.history_).min() > -1e-12
    if not alpha:
        assert model.score(frame) == pytest.approx(model.history_[-1], abs=1e-6)
        assert model.score(frame) > network.score(frame)


def test_em_is_right_where_dropping_rows_is_wrong(sprinkler):
    frame = sprinkler.sample(20_000, random_state=0).to_pandas()
    is_hidden = (frame.grass == "wet") & (np.random.default_rng(0).random(len(frame)) < 0.8)
    frame["rain"] = frame.rain.mask(is_hidden)
    assert (frame.rain.dropna() == "yes").mean() < 0.3
    assert BayesianNetwork().fit(frame).query("rain")["yes"] == pytest.approx(0.5, abs=0.015)


def test_a_hidden_class_is_found():
    generator = np.random.default_rng(0)
    group = generator.random(4000) < 0.3
    frame = pd.DataFrame({name: group ^ (generator.random(4000) < 0.1) for name in "abcd"})
    model = BayesianNetwork(edges=[("h", name) for name in "abcd"], hidden={"h": 2}).fit(frame)
    assert_allclose(np.sort(model.table("h")), [0.3, 0.7], atol=0.03)
    assert_allclose(np.sort(model.table("a")), [[0.1, 0.9]] * 2, atol=0.03)
    assert model.score(frame) == pytest.approx(model.history_[-1], abs=0.01)


def test_a_file_is_binned_and_says_so(penguins):
    with pytest.warns(TableWarning, match="Cut 'bill_length_mm'.* into up to 4 bins"):
        model = BayesianNetwork().fit(penguins)
    assert model.states_["year"] == ["2007", "2008", "2009"]
    assert model.query("species", {"flipper_length_mm": 225})["Gentoo"] > 0.95
    heavy = model.states_["body_mass_g"][-1]
    assert model.query("sex", {"body_mass_g": heavy}) == model.query("sex", {"body_mass_g": 1e4})
    with pytest.raises(DataError, match="'year' has no state 2011"):
        model.query("sex", {"year": 2011})
    assert -8 < model.score(penguins) < -4


def test_samples_come_back_in_the_tables_types():
    generator, day = np.random.default_rng(0), datetime.date(2024, 1, 1)
    age = generator.integers(18, 80, 3000)
    frame = pl.DataFrame(
        {
            "id": [f"secret {at}" for at in range(3000)],
            "age": age,
            "price": (age * generator.lognormal(0, 0.1, 3000)).round(2),
            "is_old": age > 64,
            "joined": [
                day + datetime.timedelta(int(at)) for at in generator.integers(400, size=3000)
            ],
            "plan": [None if value < 30 else "pro" for value in age],
            "empty": pl.Series([None] * 3000, dtype=pl.String),
        }
    )
    with pytest.warns(TableWarning, match="Pooled the rarer values of 'id'"):
        model = BayesianNetwork(missing="state").fit(frame)
    rows = model.sample(6000, random_state=0)
    assert rows.schema == frame.schema
    assert rows.equals(model.sample(6000, random_state=0))
    assert set(rows["id"]) == {"other"}
    assert rows["empty"].is_null().all()
    assert rows["plan"].is_null().mean() == pytest.approx(np.mean(age < 30), abs=0.02)
    assert day <= rows["joined"].min() < rows["joined"].max() <= frame["joined"].max()
    assert_allclose(rows["price"], rows["price"].round(2))
    assert rows["age"].mean() == pytest.approx(age.mean(), abs=1)
    assert np.corrcoef(rows["age"], rows["price"])[0, 1] > 0.85
    assert model.query("is_old", {"age": 20, "joined": "2024-03-01"})[False] > 0.99


def test_a_files_own_words_are_its_states(sprinkler, tmp_path):
    sprinkler.sample(500, random_state=0).write_csv(tmp_path / "lawn.csv")
    model = BayesianNetwork().fit(tmp_path / "lawn.csv")
    assert model.states_["rain"] == ["no", "yes"]
    frame = pl.read_csv(tmp_path / "lawn.csv")
    shouted = frame.with_columns(pl.all().str.to_uppercase())
    assert_allclose(
        sprinkler.score_samples(shouted), sprinkler.score_samples(tmp_path / "lawn.csv")
    )
    with pytest.warns(TableWarning, match="'grass' has no state for 'mown'"):
        found = model.score_samples(frame.with_columns(grass=pl.lit("mown")))
    assert_allclose(found, model.score_samples(frame.with_columns(grass=None)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"edges": [("rain", "grass"), ("grass", "rain")]}, "cycle.*rain -> grass -> rain"),
        ({"required": [("rain", "rain")]}, "cycle.*rain -> rain"),
        ({"required": [("rain", "grass")], "forbidden": [("rain", "grass")]}, "and forbidden"),
        ({"required": [("rain", "grass")], "max_parents": 0}, "more required parents"),
        ({"forbidden": [("rian", "grass")]}, "forbidden: There is no variable 'rian'"),
        ({"edges": ("rain", "grass")}, "list of pairs"),
        ({"optimizer": Adam()}, "These tercet.optimizers can: TabuSearch"),
        ({"objective": "bic"}, "BIC"),
        ({"hidden": {"h": 2}}, "need edges"),
        ({"missing": "drop"}, "'random' or 'state'"),
    ],
)
def test_faults_are_named(sprinkler, settings, message):
    with pytest.raises((DataError, ParameterError), match=message):
        BayesianNetwork(**settings).fit(sprinkler.sample(50, random_state=0))


def test_an_exact_search_refuses_many_variables_at_once():
    with pytest.raises(ParameterError, match="up to 18 variables"):
        BayesianNetwork(optimizer=BranchAndBound()).fit(np.eye(25))


def test_a_network_is_checked_when_it_is_built(sprinkler, tmp_path):
    tercet.save(sprinkler, tmp_path / "lawn.tercet")
    assert tercet.load(tmp_path / "lawn.tercet").query("rain") == sprinkler.query("rain")
    model, graph = sprinkler.representation_, sprinkler.representation_.graph
    for field, values in {
        "sizes": graph.sizes + 1,
        "scopes": graph.scopes[::-1].copy(),
        "offsets": graph.offsets + 1,
        "scope_starts": graph.scope_starts - 1,
        "logs": graph.logs[:-1],
    }.items():
        with pytest.raises(ValueError, match=r"range|own"):
            replace(graph, **{field: values})
    with pytest.raises(ValueError, match="do not match"):
        replace(model, variables=model.variables[1:])


def test_the_classifier_takes_the_tree_of_most_conditional_information(truth):
    frame = truth.random_network(5, 7).sample(2000, random_state=0).to_pandas()
    y, graph = frame.pop("v0"), networkx.Graph()
    for first, second in itertools.combinations(frame, 2):
        shared = [len(g) * mutual_info_score(g[first], g[second]) for _, g in frame.groupby(y)]
        graph.add_edge(first, second, weight=sum(shared))
    model = BayesianNetworkClassifier(alpha=1e-9).fit(frame, y)
    assert skeleton(model) == set(map(frozenset, networkx.maximum_spanning_tree(graph).edges))
    edges = [*model.edges_, *(("v0", name) for name in frame)]
    network = BayesianNetwork(edges=edges, alpha=0).fit(frame.assign(v0=y))
    rows = with_gaps(pl.from_pandas(frame.head(20)), 0.3)
    expected = [network.query("v0", row).probabilities for row in rows.to_dict("records")]
    assert_allclose(model.predict_proba(rows), expected, atol=1e-6)


def test_the_classifier_takes_a_table_as_it_is(penguins):
    frame = pd.read_csv(penguins)
    y = frame.pop("species")
    assert cross_val_score(BayesianNetworkClassifier(), frame, y).mean() > 0.93
