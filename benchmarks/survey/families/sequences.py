"""Sequence models. A row is a step, or for the conditional random field a sentence."""

import functools
import logging
import tempfile

import numpy as np
import pycrfsuite

import tercet
from benchmarks.sequences import ENGLISH, demand, parameters, peer_hmm
from benchmarks.survey.cases import Case, Data
from tercet.metrics import token_scores

logging.getLogger("hmmlearn").setLevel(logging.ERROR)
N_ITERATIONS = 20


def readings(n_steps, generator, is_real):
    """Return steps, and as y the parameters that both sides start Baum-Welch from."""
    n_states, width = generator.integers(3, 9), generator.integers(1, 7)
    if is_real:
        # The other column is a price, on whose spikes hmmlearn's faster passes underflow.
        steps = demand()[3][generator.integers(30_000) :][: 2 * n_steps, 1:].copy()
    else:
        truth = parameters("diag", n_states, width, generator.integers(2**31))
        model = tercet.HiddenMarkovModel.from_parameters(**truth)
        steps = model.sample(2 * n_steps, random_state=0)[0]
    start = parameters("diag", n_states, steps.shape[1], generator.integers(2**31))
    start["means"] = generator.choice(steps[:n_steps], n_states, replace=False)
    return Data(steps[:n_steps], start, steps[n_steps:], None)


def our_hmm(start):
    return tercet.HiddenMarkovModel.from_parameters(**start, max_iter=N_ITERATIONS, tol=0)


def their_hmm(start):
    return peer_hmm("diag", start, None, N_ITERATIONS)


def surprise(model, data):
    return -model.score(data.X_test) / len(data.X_test)


def surprise_after(model, data):
    """Score the held-out steps as the training steps' sequel, so that the start does not count."""
    return (model.score(data.X) - model.score(np.vstack([data.X, data.X_test]))) / len(data.X_test)


@functools.cache
def english():
    return tercet.read_conll(ENGLISH / "en_ewt-ud-dev.conllu.gz")


def letters(n_steps, generator, is_real):
    if is_real:
        text = " ".join(word for sentence in english().sentences for word in sentence)
        steps = np.array(list(map(ord, text[generator.integers(50_000) :][:n_steps])))
    else:
        moves = generator.dirichlet(np.full(count := generator.integers(10, 60), 0.3), count)
        steps = tercet.MarkovChain.from_transitions(moves).sample(n_steps, random_state=0)
    return Data(steps, None, steps[: n_steps // 2], None)


def sentences(count, generator, is_real):
    """Return the tokens' features, which both sides get ready-made, and their tags."""
    if is_real:
        chosen = generator.permutation(len(english().tags))[: count + 300]
        words, tags = (
            [part[at] for at in chosen] for part in (english().sentences, english().tags)
        )
    else:
        n_tags, length = generator.integers(8, 20), generator.integers(8, 16)
        spellings = ["".join(word) for word in generator.choice(list("aeiklmnorst"), (3000, 6))]
        truth = tercet.HiddenMarkovModel.from_parameters(
            np.full(n_tags, 1 / n_tags),
            generator.dirichlet(np.full(n_tags, 0.3), n_tags),
            emission_probabilities=generator.dirichlet(np.full(3000, 0.02), n_tags),
        )
        codes, states = truth.sample((count + 300) * length, random_state=0)
        words = np.take(spellings, codes).reshape(-1, length).tolist()
        tags = states.astype(str).reshape(-1, length).tolist()
    X = list(map(tercet.word_features, words))
    return Data(X[:count], tags[:count], X[count:], tags[count:])


class SuiteField:
    def fit(self, X, y):
        trainer, self.tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
        for features, labels in zip(X, y, strict=True):
            trainer.append(features, labels)
        trainer.set_params({"c2": 0.1, "feature.possible_transitions": True})
        with tempfile.TemporaryDirectory() as folder:
            trainer.train(f"{folder}/model")
            self.tagger.open(f"{folder}/model")
        return self

    def predict(self, X):
        return list(map(self.tagger.tag, X))


def mistagged(model, data):
    return 1 - token_scores(data.y_test, model.predict(data.X_test)).f1


CASES = [
    Case(
        "MarkovChain",
        {"Tercet": lambda: tercet.MarkovChain(order=2, alpha=0.1)},
        letters,
        (5000, 300_000),
        surprise,
        lambda model, X: model.score(X),
    ),
    Case(
        "HiddenMarkovModel",
        {"Tercet": lambda: our_hmm, "hmmlearn": lambda: their_hmm},
        readings,
        (2000, 40_000),
        surprise_after,
        fit=lambda make, data: make(data.y).fit(data.X),
    ),
    Case(
        "ConditionalRandomField",
        {"Tercet": tercet.ConditionalRandomField, "CRFsuite": SuiteField},
        sentences,
        (60, 200),
        mistagged,
    ),
]
