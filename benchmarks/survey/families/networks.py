"""Graphical models. A network's answers are posteriors of one variable, each given four others."""

import tempfile

import numpy as np
import pyagrum as gum
from pyagrum import skbn

import tercet
from benchmarks.networks import ours
from benchmarks.survey.cases import Case, Data, cross_entropy, two_classes
from tercet.core.pool import thread_count

gum.setNumberOfThreads(thread_count())


def drawn_network(generator):
    """Return 20 to 40 variables, of 2 to 4 states and up to 3 parents."""
    sizes = generator.integers(2, 5, generator.integers(20, 41))
    states, parents, tables = {}, {}, {}
    for child, size in enumerate(sizes):
        name, own = f"v{child}", generator.permutation(child)[: generator.integers(1, 4)]
        states[name], parents[name] = [f"s{at}" for at in range(size)], [f"v{at}" for at in own]
        tables[name] = generator.dirichlet(np.full(size, 0.5), tuple(sizes[own]))
    return tercet.BayesianNetwork.from_tables(states, parents, tables)


def samples(n_rows, generator, is_real):
    """Return a pandas frame, evidence to ask by, and held-out rows."""
    network = ours("alarm") if is_real else drawn_network(generator)
    frame = network.sample(n_rows + 2000, random_state=generator.integers(2**31))
    frame = frame.select(generator.permutation(frame.columns).tolist())
    questions = [(frame.columns[-1], row) for row in frame[:100, :4].to_dicts()]
    return Data(frame[:n_rows].to_pandas(), None, questions, frame[n_rows:])


class AgrumNetwork:
    def __init__(self, method):
        self.method = method

    def fit(self, X, y):
        learner = gum.BNLearner(X)
        getattr(learner, f"use{self.method}")()
        learner.useScoreBIC()
        learner.useSmoothingPrior(0.1)
        self.network = learner.learnBN()
        self.engine = gum.VariableElimination(self.network)
        self.engine.setNumberOfThreads(1)  # which is quicker on tables this small
        return self

    def query(self, variable, evidence):
        self.engine.setEvidence(evidence)
        self.engine.setTargets({variable})
        return self.engine.posterior(variable).toarray()

    def score(self, X):
        with tempfile.TemporaryDirectory() as folder:
            gum.saveBN(self.network, f"{folder}/learned.bif")
            return tercet.BayesianNetwork.read_bif(f"{folder}/learned.bif").score(X)


def posteriors(model, questions):
    return [model.query(variable, evidence) for variable, evidence in questions]


def surprise(model, data):
    return -model.score(data.y_test)


def few_tested(*arguments):
    data = two_classes(*arguments)
    return Data(data.X, data.y, data.X_test[:500], data.y_test[:500])


NETWORKS = {
    "Tercet": tercet.BayesianNetwork,
    "pyAgrum, greedy": lambda: AgrumNetwork("GreedyHillClimbing"),
    "pyAgrum, tabu": lambda: AgrumNetwork("LocalSearchWithTabuList"),
}
CLASSIFIERS = {
    "Tercet": lambda: tercet.BayesianNetworkClassifier(max_bins=5),  # as many as pyAgrum's
    "pyAgrum": lambda: skbn.createBNClassifier(
        learningMethod="TAN", prior="Smoothing", discretizationThreshold=2
    ),
}
FIELDS = {"Tercet": tercet.MarkovRandomField}
CASES = [
    Case("BayesianNetwork", NETWORKS, samples, (2000, 15_000), surprise, posteriors),
    Case(
        "BayesianNetworkClassifier",
        CLASSIFIERS,
        few_tested,
        (1000, 5000),
        cross_entropy,
        lambda model, X: model.predict_proba(X),
    ),
    Case("MarkovRandomField", FIELDS, samples, (2000, 15_000), surprise, posteriors),
]
