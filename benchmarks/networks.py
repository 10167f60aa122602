"""Bayesian networks against pyAgrum and pgmpy: agreement, repeated queries, structure and EM.

pgmpy is slow, so it runs only in the cases that name it.
"""

import functools
import itertools
import logging
import re
import tempfile
import time
import warnings
from pathlib import Path

import networkx
import numpy as np
import pyagrum as gum

import tercet
from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race, summary
from tercet.core.pool import thread_count
from tercet.optimizers import GreedySearch

NETWORKS = ("asia", "child", "insurance", "alarm", "hepar2", "andes")


@functools.cache
def ours(name):
    return tercet.BayesianNetwork.read_bif(DATA / "bayesnets" / f"{name}.bif")


def agrum(name):
    """pyAgrum's reader refuses states such as 12+, so they go to it by number."""
    text = (DATA / "bayesnets" / f"{name}.bif").read_text()
    if name == "child":
        states = {state for own in ours(name).states_.values() for state in own}
        numbered = {state: f"s{at}" for at, state in enumerate(sorted(states))}
        listed = r"(?<=\] \{ ).*(?= \};)|(?<=  \().*(?=\))"
        text = re.sub(listed, lambda m: ", ".join(map(numbered.get, m[0].split(", "))), text)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "network.bif").write_text(text)
        return gum.loadBN(f"{folder}/network.bif")


def questions(name, count):
    """Each asks for one variable, given 0 to 8 others from a drawn row."""
    network, generator = ours(name), np.random.default_rng(0)
    for row in network.sample(count, random_state=0).iter_rows(named=True):
        asked, *seen = generator.permutation(list(row))[: generator.integers(1, 10)].tolist()
        yield asked, {variable: row[variable] for variable in seen}


def by_number(name, evidence):
    states = ours(name).states_
    return {variable: states[variable].index(state) for variable, state in evidence.items()}


def ask_ours(network, asked, everything):
    if everything:
        return [network.marginals(evidence).probabilities for _, evidence in asked]
    return [network.query(variable, evidence).probabilities for variable, evidence in asked]


def ask_agrum(engine, asked, everything):
    found = []
    for variable, evidence in asked:
        engine.setEvidence(evidence)
        if everything:
            engine.makeInference()
            found.append([engine.posterior(node) for node in engine.BN().nodes()][-1])
        else:
            engine.setTargets({variable})
            found.append(engine.posterior(variable).toarray())
    return found


def largest_gap(first, second):
    return max(np.abs(one - other).max() for one, other in zip(first, second, strict=True))


def queries(everything=False):
    print_header("Network", "Tercet", "pyAgrum", "Its fastest engine", "Ratio", "Largest gap")
    engines = [gum.LazyPropagation, gum.ShaferShenoyInference]
    engines += [] if everything else [gum.VariableElimination]
    ratios = []
    for name in NETWORKS:
        asked, peer = list(questions(name, 10 if everything else 60)), agrum(name)
        numbered = [(variable, by_number(name, evidence)) for variable, evidence in asked]
        runs = {"ours": functools.partial(ask_ours, ours(name), asked, everything)}
        for kind, n_threads in itertools.product(engines, (1, 2)):
            engine = kind(peer)
            engine.setNumberOfThreads(n_threads)
            label = f"{kind.__name__}, {n_threads} thread{'s' * (n_threads > 1)}"
            runs[label] = functools.partial(ask_agrum, engine, numbered, everything)
        theirs = ask_agrum(gum.LazyPropagation(peer), numbered, False)
        if everything:
            own = [ours(name).marginals(given)[at].probabilities for at, given in asked]
        else:
            own = runs["ours"]()
        times = race(runs, 3, 0.05)
        own_time, best = times.pop("ours"), min(times, key=times.get)
        ratios.append(times[best] / own_time)
        each = duration(own_time / len(asked)), duration(times[best] / len(asked))
        print_row(name, *each, best, f"{ratios[-1]:.1f}", f"{largest_gap(own, theirs):.0e}")
    print(summary("Against pyAgrum", ratios))


def pgmpy_queries():
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    print_header("Network", "pgmpy's time for a query", "Largest gap")
    for name in NETWORKS:
        engine = VariableElimination(BIFReader(DATA / "bayesnets" / f"{name}.bif").get_model())
        asked, start = list(questions(name, 20)), time.process_time()
        theirs = [engine.query([at], given, show_progress=False).values for at, given in asked]
        each = duration((time.process_time() - start) / len(asked))
        print_row(name, each, f"{largest_gap(ask_ours(ours(name), asked, False), theirs):.0e}")


def pattern(edges):
    """Give each edge as the equivalence class does: directed only if the data can tell."""
    graph = networkx.DiGraph(list(edges))
    fixed = {
        (parent, child)
        for child in graph
        for parent, other in itertools.permutations(graph.predecessors(child), 2)
        if not graph.has_edge(parent, other) and not graph.has_edge(other, parent)
    }
    near = graph.to_undirected()

    def is_forced(a, b):  # Meek (1995), rules 1 to 3
        into_b = [c for c in near[a] if (c, b) in fixed and {(a, c), (c, a)}.isdisjoint(fixed)]
        return any(
            ((c, a) in fixed and c not in near[b]) or {(a, c), (c, b)} <= fixed for c in near[a]
        ) or any(c not in near[d] for c, d in itertools.combinations(into_b, 2))

    while more := {edge for edge in graph.edges - fixed if is_forced(*edge)}:
        fixed |= more
    return {frozenset(edge): edge if edge in fixed else "either way" for edge in graph.edges}


def distance(edges, truth):
    """Return the structural Hamming distance between the two equivalence classes."""
    found, wanted = pattern(edges), pattern(truth)
    return sum(found.get(pair) != wanted.get(pair) for pair in found.keys() | wanted.keys())


def samples(name, n_rows, seed=0):
    """The columns are shuffled, since their order in the file hints at the edges' directions."""
    frame = ours(name).sample(n_rows, random_state=seed)
    order = np.random.default_rng(seed).permutation(frame.columns).tolist()
    return frame.select(order).to_pandas()


def learn_ours(table, found, optimizer=None):
    found[optimizer] = tercet.BayesianNetwork(optimizer=optimizer).fit(table).edges_


def learn_agrum(table, found, method):
    learner = gum.BNLearner(table)
    getattr(learner, f"use{method}")()
    learner.useScoreBIC()
    learner.useSmoothingPrior(1e-4)
    network = learner.learnBN()
    found[method] = [tuple(network.variable(at).name() for at in arc) for arc in network.arcs()]


def structure():
    """Each time has its distance beside it. pyAgrum's are the best of its two searches."""
    print_header("Samples", "From", "pyAgrum", "Tercet, greedy", "Ratio", "Tercet, tabu", "Ratio")
    methods = "GreedyHillClimbing", "LocalSearchWithTabuList"
    cases = [("alarm", 20_000, "frame"), ("alarm", 20_000, "CSV"), ("alarm", 2000, "CSV")]
    cases += [("insurance", 20_000, "CSV"), ("hepar2", 20_000, "CSV"), ("andes", 5000, "CSV")]
    for name, n_rows, source in cases:
        with tempfile.TemporaryDirectory() as folder:
            table, found = samples(name, n_rows), {}
            if source == "CSV":
                table.to_csv(f"{folder}/rows.csv", index=False)
                table = f"{folder}/rows.csv"
            runs = {
                way: functools.partial(learn_ours, table, found, way)
                for way in (GreedySearch(), None)
            }
            runs |= {way: functools.partial(learn_agrum, table, found, way) for way in methods}
            learn_ours(table, {})
            times = list(race(runs, 3, 0.3).values())
        distances = [distance(edges, ours(name).edges_) for edges in found.values()]
        cells = [f"{duration(min(times[2:]))} ({min(distances[2:])})"]
        for own, far in zip(times[:2], distances, strict=False):
            cells += [f"{duration(own)} ({far})", f"{min(times[2:]) / own:.1f}"]
        print_row(f"{name}, {n_rows:,}", source, *cells)


def recovery():
    methods = "GreedyHillClimbing", "LocalSearchWithTabuList", "MIIC"
    print_header("Seed", "Tercet", *methods)
    gum.setNumberOfThreads(1)
    for seed in range(3):
        frame, found = samples("alarm", 20_000, seed), {}
        learn_ours(frame, found)
        for method in methods:
            learn_agrum(frame, found, method)
        print_row(seed, *(distance(edges, ours("alarm").edges_) for edges in found.values()))
    gum.setNumberOfThreads(thread_count())


def pgmpy_structure():
    from pgmpy.causal_discovery import HillClimbSearch

    frame, start = samples("alarm", 20_000).astype("category"), time.process_time()
    search = HillClimbSearch("bic-d", return_type="dag", show_progress=False).fit(frame)
    print_header("Seed", "pgmpy's time", "Distance")
    taken = duration(time.process_time() - start)
    print_row(0, taken, distance(search.causal_graph_.edges(), ours("alarm").edges_))


def gaps():
    frame, truth, models = samples("alarm", 300), agrum("alarm"), {}
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    model = tercet.BayesianNetwork(edges=ours("alarm").edges_, max_iter=5, tol=0)

    def theirs():
        learner = gum.BNLearner(frame.fillna("?"), truth, ["?"])
        learner.useEM(1e-12, 0)
        learner.EMsetMaxIter(5)
        learner.useSmoothingPrior(1e-2)
        models["theirs"] = learner.learnParameters(truth.dag())

    model.fit(frame)
    own_time, time_of_theirs = race({"": lambda: model.fit(frame), "theirs": theirs}, 3, 1).values()
    with tempfile.TemporaryDirectory() as folder:
        gum.saveBN(models["theirs"], f"{folder}/learned.bif")
        peer = tercet.BayesianNetwork.read_bif(f"{folder}/learned.bif")
    print_header("5 steps of EM", "Tercet", "pyAgrum", "Ratio", "Log likelihood", "pyAgrum's")
    cells = duration(own_time), duration(time_of_theirs), f"{time_of_theirs / own_time:.0f}"
    print_row("alarm, 300, 10% gaps", *cells, *(f"{m.score(frame):.3f}" for m in (model, peer)))


CASES = {
    "queries": queries,
    "marginals": functools.partial(queries, everything=True),
    "structure": structure,
    "recovery": recovery,
    "gaps": gaps,
    "pgmpy-agreement": pgmpy_queries,
    "pgmpy-search": pgmpy_structure,
}


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    gum.setNumberOfThreads(thread_count())
    for case in chosen(CASES):
        CASES[case]()


if __name__ == "__main__":
    main()
