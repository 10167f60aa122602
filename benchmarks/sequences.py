"""Hidden Markov models against hmmlearn, and conditional random fields against CRFsuite."""

import copy
import functools
import gzip
import logging
import tempfile
import warnings

import numpy as np
import pycrfsuite
from hmmlearn import hmm

import tercet
from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race, summary
from tercet.metrics import token_scores
from tercet.objectives import L1, L2, LogLoss

N_ITERATIONS = 5
ENGLISH = DATA / "sequences" / "ud_english_ewt"


def parameters(kind, n_states, width, seed):
    generator = np.random.default_rng(seed)
    moves = 0.7 * np.eye(n_states) + 0.3 * generator.dirichlet(np.ones(n_states), n_states)
    found = {"start": np.full(n_states, 1 / n_states), "transitions": moves}
    if kind == "categorical":
        return found | {"emission_probabilities": generator.dirichlet(np.ones(width), n_states)}
    shape = (n_states, 3, width) if kind == "mixture" else (n_states, width)
    spreads = np.tile(np.eye(width), (n_states, 1, 1)) if kind == "full" else np.ones(shape)
    found |= {"means": generator.normal(size=shape) * 2 / width**0.5, "covariances": spreads}
    return found | ({"weights": np.full((n_states, 3), 1 / 3)} if kind == "mixture" else {})


def drawn(kind, n_states, width, n_sequences, length):
    truth = tercet.HiddenMarkovModel.from_parameters(**parameters(kind, n_states, width, 0))
    steps = truth.sample(n_sequences * length, random_state=0)[0]
    return kind, n_states, width, steps.reshape(len(steps), -1), [length] * n_sequences


def letters():
    with gzip.open(DATA / "sequences" / "cmudict" / "cmudict.dict.gz", "rt") as file:
        words = [line.split()[0] for line in file][::5]
    symbols, codes = np.unique(list("".join(words)), return_inverse=True)
    return "categorical", 8, len(symbols), codes[:, None], list(map(len, words))


def demand():
    steps = np.loadtxt(DATA / "tabular" / "electricity.csv.gz", delimiter=",", skiprows=1)
    steps = steps[:, [1, 2]]
    return "full", 4, 2, (steps - steps.mean(axis=0)) / steps.std(axis=0), [len(steps)]


SEQUENCES = {
    "3 states, Gaussian, 2,000 steps": lambda: drawn("diag", 3, 1, 1, 2000),
    "4 states, Gaussian, 1,000,000 steps": lambda: drawn("diag", 4, 1, 1, 1_000_000),
    "4 states, 20 symbols, 1,000,000 steps": lambda: drawn("categorical", 4, 20, 1, 1_000_000),
    "8 states, 13 columns, 500 x 100 steps": lambda: drawn("diag", 8, 13, 500, 100),
    "32 states, 100 symbols, 50 x 1,000 steps": lambda: drawn("categorical", 32, 100, 50, 1000),
    "5 states, mixtures of 3, 20 x 1,000 steps": lambda: drawn("mixture", 5, 4, 20, 1000),
    "4 states, full covariance, electricity": demand,
    "8 states, letters of 27,000 words": letters,
}


def peer_hmm(kind, given, width, n_iterations=N_ITERATIONS):
    """Its "scaling" passes are faster than its default, and its priors are turned off."""
    settings = {
        "n_iter": n_iterations,
        "tol": -np.inf,
        "init_params": "",
        "implementation": "scaling",
    }
    count = len(given["start"])
    if kind == "categorical":
        model = hmm.CategoricalHMM(count, n_features=width, **settings)
        model.emissionprob_ = given["emission_probabilities"]
    else:
        if kind == "mixture":
            model = hmm.GMMHMM(count, 3, **settings)
            model.weights_ = given["weights"]
        else:
            model = hmm.GaussianHMM(count, kind, covars_prior=0, **settings)
        model.means_, model.covars_ = given["means"], given["covariances"]
    model.startprob_, model.transmat_ = given["start"], given["transitions"]
    return model


def compare_hmms(kind, n_states, width, steps, lengths):
    given = parameters(kind, n_states, width, 1)
    starts = (
        tercet.HiddenMarkovModel.from_parameters(**given, max_iter=N_ITERATIONS, tol=0),
        peer_hmm(kind, given, width),
    )
    models = {}

    def fit(at):
        models[at] = copy.deepcopy(starts[at]).fit(steps, lengths=lengths)

    fit(0)
    models[0].predict(steps[:10])
    fits = race({at: functools.partial(fit, at) for at in (0, 1)}, 3, 0.5)
    ratios = [fits[1] / fits[0]]
    for method in "predict_proba", "predict":
        runs = {at: functools.partial(getattr(models[at], method), steps, lengths) for at in (0, 1)}
        own, theirs = race(runs, 3, 0.2).values()
        ratios.append(theirs / own)
    scores = [
        f"{model.score(steps, lengths=lengths) / len(steps):.5f}" for model in models.values()
    ]
    return ratios, [
        *map(duration, fits.values()),
        *(f"{r:.1f}" for r in ratios),
        " / ".join(scores),
    ]


def hidden_markov(cases):
    print_header("Case", "Tercet", "hmmlearn", "Ratio", "Posteriors", "Viterbi", "Log likelihoods")
    ratios = []
    for case in cases:
        found, cells = compare_hmms(*SEQUENCES[case.removeprefix("hmm: ")]())
        ratios.append(found[0])
        print_row(case.removeprefix("hmm: "), *cells)
    print(summary("Fits against hmmlearn", ratios))


TAGGINGS = {
    "17 tags, L2, 200 sentences": ("upos", 0.0, 200),
    "17 tags, L2": ("upos", 0.0, None),
    "17 tags, L1 and L2": ("upos", 0.1, None),
    "49 tags, L2": ("xpos", 0.0, None),
}


def compare_crfs(tag, c1, n_sentences, path):
    train, test = (
        tercet.read_conll(ENGLISH / f"en_ewt-ud-{p}.conllu.gz", tag) for p in ("dev", "test")
    )
    X, X_test = (list(map(tercet.word_features, part.sentences)) for part in (train, test))
    X, y, c2 = X[:n_sentences], train.tags[:n_sentences], 0.1
    model = tercet.ConditionalRandomField(LogLoss() + L1(c1 / len(X)) + L2(2 * c2 / len(X)))
    trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()

    def fit_theirs():
        trainer.clear()
        for features, labels in zip(X, y, strict=True):
            trainer.append(features, labels)
        trainer.set_params({"c1": c1, "c2": c2, "feature.possible_transitions": True})
        trainer.train(path)

    model.fit(X[:5], y[:5]).predict(X[:5])
    fits = race({"ours": lambda: model.fit(X, y), "theirs": fit_theirs}, 3, 1.0)
    tagger.open(path)
    runs = {"ours": lambda: model.predict(X_test), "theirs": lambda: list(map(tagger.tag, X_test))}
    taggings = race(runs, 3, 0.3)
    losses = model.history_[-1] * len(X), trainer.logparser.last_iteration["loss"]
    return [
        *map(duration, fits.values()),
        *(f"{times['theirs'] / times['ours']:.1f}" for times in (fits, taggings)),
        " / ".join(f"{loss:.1f}" for loss in losses),
        " / ".join(f"{token_scores(test.tags, run()).f1:.4f}" for run in runs.values()),
    ]


def conditional_fields(cases):
    print_header("Case", "Tercet", "CRFsuite", "Ratio", "Tagging", "Objectives", "Accuracies")
    for case in (case.removeprefix("crf: ") for case in cases):
        with tempfile.TemporaryDirectory() as folder:
            print_row(case, *compare_crfs(*TAGGINGS[case], f"{folder}/model"))


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if cases := chosen(f"hmm: {case}" for case in SEQUENCES):
        hidden_markov(cases)
    if cases := chosen(f"crf: {case}" for case in TAGGINGS):
        conditional_fields(cases)


if __name__ == "__main__":
    main()
