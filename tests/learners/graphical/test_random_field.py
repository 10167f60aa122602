"""Markov random fields, against enumeration."""

import itertools
import runpy
from pathlib import Path

import networkx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import tercet
from tercet import DataError, MarkovRandomField, ParameterError
from tercet.objectives import L1, L2, LogLoss
from tercet.optimizers import ConjugateGradient, QuasiNewton

GRID = MarkovRandomField.grid_edges(3, 3)


def random_field(edges, seed, n_nodes=9, size=2, strength=1.0):
    """Return a field, all rows of states, and each row's log score."""
    generator = np.random.default_rng(seed)
    nodes = generator.normal(size=(n_nodes, size))
    tables = generator.normal(size=(len(edges), size, size)) * strength
    rows = np.array(list(itertools.product(range(size), repeat=n_nodes)))
    logs = nodes[np.arange(n_nodes), rows].sum(axis=1)
    for (first, second), table in zip(edges, tables, strict=True):
        logs += table[rows[:, first], rows[:, second]]
    return MarkovRandomField.from_scores(edges, nodes, tables), rows, logs


def marginals_of(rows, logs):
    return np.einsum("r,rns->ns", np.exp(logs - logsumexp(logs)), np.eye(rows.max() + 1)[rows])


@pytest.mark.parametrize("seed", range(6))
def test_exact_answers_equal_enumeration(seed):
    edges = list(networkx.gnm_random_graph(7, 3 * seed + 2, seed).edges)
    field, rows, logs = random_field(edges, seed, 7, 3, strength=10.0 ** (seed - 2))
    assert field.log_partition() == pytest.approx(logsumexp(logs))
    assert_allclose(field.score_samples(rows), logs - logsumexp(logs), atol=1e-9)
    logs[rows[:, 2] != 1] = -np.inf
    assert_allclose(field.marginals({2: 1}).probabilities, marginals_of(rows, logs), atol=1e-11)
    assert_array_equal(field.most_probable([-1, -1, 1, -1, -1, -1, -1]).codes, rows[logs.argmax()])


@pytest.mark.parametrize("strength", [1, 500])
def test_belief_propagation_is_exact_on_a_tree(strength):
    edges = list(networkx.random_labeled_tree(7, seed=1).edges)
    field, rows, logs = random_field(edges, 0, 7, 3, strength)
    assert field.log_partition(method="loopy") == pytest.approx(logsumexp(logs))
    logs[rows[:, 4] != 2] = -np.inf
    found = field.marginals({4: 2}, method="loopy")
    assert "settled in" in found.note
    assert_allclose(found.probabilities, marginals_of(rows, logs), atol=1e-7)
    assert_array_equal(field.most_probable({4: 2}, method="loopy").codes, rows[logs.argmax()])


def test_approximations_come_near_on_a_grid():
    field, rows, logs = random_field(GRID, 0, strength=0.5)
    for method, name in ("auto", "loopy belief propagation"), ("gibbs", "Gibbs sampling"):
        found = field.marginals(method=method, max_megabytes=0)
        assert found.method == name
        assert_allclose(found.probabilities, marginals_of(rows, logs), atol=0.01)
    with pytest.warns(UserWarning, match="Bethe"):
        assert field.log_partition(max_megabytes=0) == pytest.approx(logsumexp(logs), abs=0.02)
    for method in "exact", "gibbs":
        drawn = field.sample(20_000, random_state=0, method=method)
        shares = np.bincount(drawn @ 2 ** np.arange(9)[::-1], minlength=512) / len(drawn)
        assert_allclose(shares, np.exp(logs - logsumexp(logs)), atol=0.01)


@pytest.mark.parametrize("method", ["exact", "loopy"])
def test_forbidden_pairs_colour_a_graph(method):
    different = np.where(np.eye(2), -np.inf, 0)
    field = MarkovRandomField.from_scores(GRID, np.zeros((9, 2)), different)
    assert_allclose(field.marginals({0: 1}, method=method).probabilities[:, 0], np.arange(9) % 2)
    assert_array_equal(field.most_probable({0: 0}, method=method).codes, np.arange(9) % 2)
    with pytest.raises(DataError, match=r"impossible.*0=0, 8=1"):
        field.marginals({0: 0, 8: 1}, method=method)


@pytest.mark.parametrize("optimizer", [QuasiNewton(), ConjugateGradient()], ids=repr)
@pytest.mark.parametrize("likelihood", ["exact", "pseudo"])
def test_either_likelihood_recovers_a_distribution_from_its_weights(likelihood, optimizer):
    _, rows, logs = random_field(GRID, 1, strength=0.5)
    model = MarkovRandomField(
        GRID, n_states=2, objective=LogLoss(), optimizer=optimizer, likelihood=likelihood
    ).fit(rows, sample_weight=np.exp(logs))
    assert model.likelihood_ == likelihood
    assert_allclose(model.score_samples(rows), logs - logsumexp(logs), atol=2e-3)


def test_gaps_are_summed_out():
    field, rows, logs = random_field(GRID, 2, strength=0.5)
    drawn = field.sample(4000, random_state=0)
    drawn[np.random.default_rng(0).random(drawn.shape) < 0.3] = -1
    model = MarkovRandomField(GRID, n_states=2).fit(drawn)
    assert_allclose(model.marginals().probabilities, marginals_of(rows, logs), atol=0.03)
    assert model.score(drawn) > field.score(drawn)


def test_a_tied_coupling_is_learned_from_a_large_grid(tmp_path):
    edges = MarkovRandomField.grid_edges(60, 60)
    field = MarkovRandomField.from_scores(edges, np.zeros((60, 60, 2)), 0.6 * np.eye(2))
    images = field.sample(4, random_state=0).reshape(4, 60, 60)
    tercet.save(MarkovRandomField(edges, n_states=2, tied=True).fit(images), tmp_path / "f.tercet")
    model = tercet.load(tmp_path / "f.tercet")
    table = model.edge_scores_[-1]
    assert model.likelihood_ == "pseudo"
    assert np.trace(table) / 2 - table[0, 1] == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize("n_rectangles", [1, 6])
def test_the_corners_of_rectangles_do_not_outweigh_the_evidence(n_rectangles):
    clean = np.zeros((40, 120), int)
    for left in range(2, 120, 120 // n_rectangles):
        clean[2:38, left : left + 120 // n_rectangles - 5] = 1
    noisy = clean ^ (np.random.default_rng(0).random(clean.shape) < 0.15)
    prior = MarkovRandomField(MarkovRandomField.grid_edges(40, 120), n_states=2, tied=True)
    posterior = prior.fit([clean]).given(np.log(np.where(noisy[..., None] == [0, 1], 0.85, 0.15)))
    restored = posterior.marginals().probabilities.argmax(axis=1).reshape(clean.shape)
    assert (restored != clean).mean() < 0.04


def test_l1_drops_the_edges_that_are_not_there():
    chain = [(at, at + 1) for at in range(4)]
    drawn = MarkovRandomField.from_scores(chain, np.zeros((5, 2)), np.eye(2)).sample(
        5000, random_state=0
    )
    every = list(itertools.combinations(range(5), 2))
    model = MarkovRandomField(every, n_states=2, objective=LogLoss() + L1(0.02) + L2(1e-3)).fit(
        drawn
    )
    strengths = np.abs(model.edge_scores_).max(axis=(1, 2))
    assert [edge for edge, size in zip(every, strengths, strict=True) if size > 0.2] == chain
    assert np.count_nonzero(strengths == 0) >= 2
    assert MarkovRandomField(n_states=2).fit(drawn).edges_ == chain


def test_a_table_goes_by_names(sprinkler):
    frame = sprinkler.sample(4000, random_state=0)
    graph = networkx.moral_graph(networkx.DiGraph(sprinkler.edges_))
    model = MarkovRandomField(graph).fit(frame)
    assert model.query("rain", {"grass": "wet"})["yes"] == pytest.approx(0.708, abs=0.03)
    assert model.sample(3, random_state=0).columns == frame.columns


def test_faults_are_named():
    with pytest.raises(ParameterError, match="no node 9"):
        MarkovRandomField.from_scores([(0, 9)], np.zeros((3, 2)), np.eye(2))
    with pytest.raises(ParameterError, match="to itself"):
        MarkovRandomField.from_scores([(1, 1)], np.zeros((3, 2)), np.eye(2))
    with pytest.raises(DataError, match="the state 255"):
        MarkovRandomField(GRID, n_states=2).fit(np.full((1, 3, 3), 255))
    with pytest.raises(ParameterError, match=r"can: ProximalGradient\(\)"):
        MarkovRandomField(objective=LogLoss() + L1(), optimizer=QuasiNewton()).fit(np.eye(3))


def test_the_denoising_example_removes_most_of_the_noise(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "denoise.py"))
    errors = example["main"](tmp_path / "denoised.png")
    assert errors.pop("Noisy") > 0.14
    assert max(errors.values()) < 0.03
    assert (tmp_path / "denoised.png").stat().st_size > 5000
