"""Markov chains and hidden Markov models, against enumeration and closed forms."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm
from sklearn.base import clone

import tercet
from tercet import DataError, HiddenMarkovModel, MarkovChain, ParameterError
from tercet.core.pool import threads
from tercet.representations.sequences.chain import Chain, Lattice

MOVES = [[0.9, 0.08, 0.02], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]]
MEANS = np.array([[0.0, 0.0], [3.0, 1.0], [6.0, -2.0]])
KINDS = {
    "categorical": {"emission_probabilities": np.eye(3, 4) * 0.8 + 0.05, "symbols": "acgt"},
    "gaussian": {"means": MEANS, "covariances": [[[1, 0.5], [0.5, 1]]] * 3},
    "mixture": {
        "means": MEANS[:, None] + [[0, -2], [0, 2]],
        "covariances": np.full((3, 2, 2), 0.4),
        "weights": [[0.3, 0.7]] * 3,
    },
}


def known(kind, **settings):
    return HiddenMarkovModel.from_parameters([0.5, 0.3, 0.2], MOVES, **KINDS[kind], **settings)


def all_paths(chain, scores):
    paths = np.array(list(itertools.product(range(chain.n_states), repeat=len(scores))))
    logs = chain.log_start[paths[:, 0]] + scores[np.arange(len(scores)), paths].sum(axis=1)
    return paths, logs + chain.log_moves[paths[:, :-1], paths[:, 1:]].sum(axis=1)


@pytest.mark.parametrize("spread", [1, 60, 2000])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("n_states", "longest"), [(1, 4), (2, 9), (3, 6), (8, 4), (11, 3), (17, 3)]
)
def test_chain_inference_equals_enumeration(n_states, longest, has_zeros, spread):
    generator = np.random.default_rng(n_states + spread)
    moves = generator.normal(size=(n_states, n_states)) * min(spread, 300)
    moves[np.tri(n_states, k=-1, dtype=bool) & has_zeros] = -np.inf
    chain, lengths = (
        Chain(generator.normal(size=n_states), moves),
        np.array([longest, 1, 2, longest]),
    )
    scores = generator.normal(size=(lengths.sum(), n_states)) * spread
    normalizers, posteriors, bests, counts = [], [], [], np.zeros_like(moves)
    for own in np.split(scores, np.cumsum(lengths)[:-1]):
        paths, logs = all_paths(chain, own)
        chances = np.exp(logs - logsumexp(logs))
        normalizers.append(logsumexp(logs))
        posteriors += [np.bincount(states, chances, n_states) for states in paths.T]
        bests += paths[logs.argmax()].tolist()
        np.add.at(counts, (paths[:, :-1], paths[:, 1:]), chances[:, None])
    lattice = Lattice(lengths, n_states)
    smoothed = lattice.smooth(chain, scores.__getitem__, lambda _, found: found.copy())
    assert_allclose(smoothed.log_normalizers, normalizers, rtol=1e-12, atol=1e-11)
    assert_allclose(smoothed.moves, counts, atol=1e-10)
    assert_allclose(np.vstack(smoothed.results), posteriors, atol=1e-10)
    assert_allclose(lattice.log_normalizers(chain, scores.__getitem__), normalizers, atol=1e-9)
    assert_array_equal(lattice.decode(chain, scores.__getitem__)[1], bests)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_emission_has_its_likelihood(kind):
    model, given = known(kind), KINDS[kind]
    steps, _ = model.sample(6, random_state=0)
    if kind == "categorical":
        chances = given["emission_probabilities"].T[["acgt".index(step) for step in steps]]
    elif kind == "gaussian":
        spread = given["covariances"][0]
        chances = np.transpose([multivariate_normal(mean, spread).pdf(steps) for mean in MEANS])
    else:
        chances = norm(given["means"], 0.4**0.5).pdf(steps[:, None, None]).prod(axis=3) @ [0.3, 0.7]
    paths, logs = all_paths(model.representation_.chain, np.log(chances))
    assert model.score(steps) == pytest.approx(logsumexp(logs))
    assert model.decode(steps)[0] == pytest.approx(logs.max())
    assert_array_equal(model.predict(steps), paths[logs.argmax()])
    assert_allclose(
        model.predict_proba(steps)[2], np.bincount(paths[:, 2], np.exp(logs - logsumexp(logs)))
    )


@pytest.mark.parametrize(
    ("kind", "covariance_type"),
    [
        ("categorical", "diag"),
        *(("gaussian", name) for name in ("full", "tied")),
        *(("mixture", name) for name in ("diag", "spherical")),
    ],
)
def test_baum_welch_only_rises_and_passes_the_truth(kind, covariance_type):
    truth = known(kind)
    sequences = [truth.sample(length, random_state=length)[0] for length in (1, 900, 2, 2100, 1000)]
    model = HiddenMarkovModel(3, kind, covariance_type=covariance_type, random_state=0).fit(
        sequences
    )
    assert np.diff(model.history_).min() > -1e-12
    assert model.score(sequences) / 4003 == pytest.approx(model.history_[-1], abs=1e-5)
    assert model.score(sequences) > truth.score(sequences)
    assert_allclose(np.sort(model.transitions_.diagonal()), [0.8, 0.8, 0.9], atol=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_states_that_alternate_are_found_too(seed):
    truth = HiddenMarkovModel.from_parameters(
        [0.5, 0.5],
        [[0.1, 0.9], [0.8, 0.2]],
        emission_probabilities=[[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]],
    )
    steps, _ = truth.sample(3000, random_state=0)
    assert HiddenMarkovModel(random_state=seed).fit(steps).score(steps) > truth.score(steps)


def test_a_million_steps_stay_exact():
    steps = np.random.default_rng(0).normal(size=1_000_000) * 30
    alike = HiddenMarkovModel.from_parameters([1, 0, 0], MOVES, means=[0] * 3, covariances=[1] * 3)
    assert alike.score(steps) == pytest.approx(norm.logpdf(steps).sum(), rel=1e-12)
    posteriors = alike.predict_proba(steps)
    assert_allclose(
        posteriors[[0, 1, 500_000]], [[1, 0, 0], MOVES[0], alike.stationary_distribution()]
    )
    assert np.abs(posteriors.sum(axis=1) - 1).max() < 1e-9


def test_a_state_that_underflows_can_still_win():
    model = HiddenMarkovModel.from_parameters(
        [0.5, 0.5], np.eye(2), means=[0, 2], covariances=[1, 1]
    )
    steps = np.repeat([0.0, 2.0], [1000, 1001])
    assert_allclose(model.predict_proba(steps)[:, 1], 1 / (1 + np.exp(-2)))
    assert model.score(steps) == pytest.approx(
        logsumexp(norm([[0], [2]]).logpdf(steps).sum(1), b=0.5)
    )


@pytest.mark.parametrize("alpha", [None, 0])
def test_unvisited_states_stay_valid_and_zeros_stay_zero(alpha):
    moves = [[0.5, 0.4, 0.1], [0, 0.9, 0.1], [0, 0.5, 0.5]]
    model = HiddenMarkovModel.from_parameters(
        [1, 0, 0], moves, means=[0, 3, 1e6], covariances=[1, 1, 1], alpha=alpha
    ).fit(np.repeat([0.0, 3.0], 50))
    assert_allclose(model.transitions_.sum(axis=1), 1)
    assert_allclose(model.transitions_[1:, 0], 0, atol=0)
    assert_allclose(model.transitions_[2], moves[2])
    assert_allclose([model.means_[2], model.covariances_[2]], [[1e6], [1]])
    assert model.covariances_.min() == pytest.approx(2.25e-6)
    for steps in np.ones(30), np.arange(3.0), "aaaa":
        assert np.isfinite(
            HiddenMarkovModel(5, random_state=0, alpha=alpha).fit(steps).score(steps)
        )


def test_labels_are_counted():
    words = [["the", "dog", "barks"], [], ["dogs", "bark"], ["the", "bark"]]
    tags = [["D", "N", "V"], [], ["N", "V"], ["D", "N"]]
    model = HiddenMarkovModel(alpha=0).fit(words, tags)
    assert_allclose(model.start_, [2 / 3, 1 / 3, 0])
    assert_allclose(model.transitions_, [[0, 1, 0], [0, 0, 1], [1 / 3] * 3])
    assert model.symbols_.tolist() == ["bark", "barks", "dog", "dogs", "the"]
    assert_allclose(model.emission_probabilities_[1], np.array([1, 0, 1, 1, 0]) / 3)
    assert [path.tolist() for path in model.predict([["the", "cat", None], []])] == [
        ["D", "N", "V"],
        [],
    ]
    assert_array_equal(model.score_samples([[], ["barks"]]), [0, -np.inf])
    with pytest.raises(DataError, match="Sequence 1 is impossible"):
        model.predict([[], ["barks"]])


@pytest.mark.parametrize("kind", ["gaussian", "mixture"])
def test_a_few_labels_name_the_states(kind):
    steps, states = known(kind, states=["low", "mid", "high"]).sample(3000, random_state=0)
    model = HiddenMarkovModel(emissions=kind, random_state=0)
    if kind == "gaussian":
        assert_allclose(model.fit(steps, states).means_[0], steps[states == "high"].mean(axis=0))
    some = [state if at % 30 == 0 else None for at, state in enumerate(states.tolist())]
    assert np.mean(model.fit(steps, some).predict(steps) == states) > 0.95


def test_every_form_of_input_gives_the_same_model():
    steps, _ = known("gaussian").sample(600, random_state=0)
    model, frame = HiddenMarkovModel(3, random_state=0), pd.DataFrame(steps, columns=["a", "b"])
    expected = clone(model).fit(steps, lengths=[300, 300]).predict_proba(steps, [300, 300])
    for form in (
        steps.reshape(2, 300, 2),
        steps.reshape(2, 300, 2).tolist(),
        [frame[:300], frame[300:]],
    ):
        assert_allclose(np.vstack(model.fit(form).predict_proba(form)), expected, atol=1e-9)
    assert_allclose(model.predict_proba(frame[["b", "a"]], [300, 300]), expected, atol=1e-9)
    assert_array_equal(model.predict(steps[:9].tolist()), model.predict(frame[:9]))
    moved = steps * [1e-8, 1e8] + [0, 1e9]
    assert_allclose(
        model.fit(moved, lengths=[300] * 2).predict_proba(moved, [300] * 2), expected, atol=1e-6
    )


@pytest.mark.parametrize("kind", KINDS)
def test_threads_and_files_change_nothing(kind, tmp_path):
    steps, _ = known(kind).sample(60_000, random_state=0)
    lengths, models = [30_000, *[100] * 300], []
    for count in 1, 3:
        with threads(count):
            models.append(
                HiddenMarkovModel(3, kind, tol=1e-3, random_state=0).fit(steps, None, lengths)
            )
    tercet.save(models[0], tmp_path / "model.tercet")
    for copy in (
        models[1],
        tercet.load(tmp_path / "model.tercet"),
        pickle.loads(pickle.dumps(models[0])),
    ):
        assert_array_equal(
            copy.predict_proba(steps, lengths), models[0].predict_proba(steps, lengths)
        )
    assert_allclose(copy.predict_proba(steps[-100:]), copy.predict_proba(steps, lengths)[-100:])
    with pytest.raises(ValueError, match="Each state"):
        replace(copy.representation_, chain=Chain(np.zeros(2), np.zeros((2, 2))))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, ([],), "not all empty"),
        ({}, ([[[1.0, 2.0], [3.0]]],), "rows of one length"),
        ({}, ([[0.5, 1.0], [2.0, 3.0]],), "rows of one sequence, or several"),
        ({}, ([0.5, np.nan],), "Step 1 has a gap"),
        ({}, ([0.5, 1.0], None, [1, 2]), "sum to the 2 steps"),
        ({}, ([0.5, 1.0, 2.0], [1, 2]), "lengths by name"),
        ({}, (["a", 1],), "all text or all numbers"),
        ({"emissions": "categorical"}, (np.eye(3),), "one symbol"),
        ({"emissions": "gauss"}, ([0.5],), "Did you mean 'gaussian'"),
        ({"n_states": 0}, ([0.5],), "n_states must be"),
    ],
)
def test_faults_are_named(settings, arguments, message):
    with pytest.raises((DataError, ParameterError), match=message):
        HiddenMarkovModel(**settings).fit(*arguments)


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("order", range(4))
def test_a_markov_chain_is_its_counts(order, alpha, tmp_path):
    text = "".join(np.random.default_rng(order).choice(list("abc"), 60, p=[0.6, 0.3, 0.1]))
    tercet.save(MarkovChain(order, alpha=alpha).fit(text), tmp_path / "chain.tercet")
    chain, counts = tercet.load(tmp_path / "chain.tercet"), np.zeros((3,) * (order + 1)) + alpha
    for at in range(order, len(text)):
        counts[tuple(map("abc".index, text[at - order : at + 1]))] += 1
    counts[counts.sum(axis=-1) == 0] = 1
    assert_allclose(chain.transitions_, counts / counts.sum(axis=-1, keepdims=True))
    every = list(map(list, itertools.product("abc", repeat=4)))
    assert np.exp(chain.score_samples(every)).sum() == pytest.approx(1)
    drawn = chain.sample(60_000, random_state=0)
    shares = [np.mean(drawn == state) for state in chain.states_]
    assert_allclose(chain.stationary_distribution(), shares, atol=0.015)
    assert_allclose(
        MarkovChain(order).fit(drawn).next_probabilities(text),
        chain.next_probabilities(text),
        atol=0.06,
    )


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ([[1 - 1e-6, 1e-6], [3e-6, 1 - 3e-6]], [0.75, 0.25]),
        ([[0, 1, 0], [0.2, 0, 0.8], [0, 1, 0]], [0.1, 0.5, 0.4]),
        ([[1, 0, 0], [0.1, 0.6, 0.3], [0, 0, 1]], [5 / 12, 0, 7 / 12]),
    ],
    ids=["sticky", "periodic", "absorbing"],
)
def test_stationary_distributions_have_their_closed_forms(moves, expected):
    assert_allclose(
        MarkovChain.from_transitions(moves).stationary_distribution(), expected, atol=1e-9
    )


def test_a_markov_chain_keeps_sequences_apart_and_names_faults():
    chain = MarkovChain(2).fit([["sun", "sun", "rain"], ["rain", "sun"]])
    assert_allclose(
        chain.score_samples([["rain", "sun"], ["rain", "rain"]]), [np.log(0.5), -np.inf]
    )
    assert chain.sample(2, history="sun", random_state=0).tolist() == ["sun", "rain"]
    with pytest.raises(DataError, match="unknown state 'snow'"):
        chain.score(["sun", "snow"])
    with pytest.raises(DataError, match="Step 1 is a gap"):
        MarkovChain().fit(["a", np.nan])
    with pytest.raises(ParameterError, match="too high"):
        MarkovChain(40).fit("abc")
    with pytest.raises(ParameterError, match="sum to 1"):
        MarkovChain.from_transitions([[0.5, 0.4], [0, 1]])
