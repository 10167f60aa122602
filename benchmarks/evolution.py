"""CMA-ES against the `cma` package, the genetic algorithm against exact optima, and their uses.

python -m benchmarks.evolution [evaluations] [overhead] [knapsack] [tour] [linear] [tuning]
"""

import time
import warnings
from functools import partial
from statistics import mean, median

import numpy as np

from benchmarks.harness import chosen, duration, print_header, print_row, race
from tercet.core.pool import single_threaded_blas
from tercet.optimizers import Binary, EvolutionStrategy, GeneticAlgorithm, Permutation, Reals

TARGET, STEP, SEEDS = 1e-8, 2.0, range(1, 16)
FUNCTIONS = {
    "sphere": lambda X: (X * X).sum(axis=1),
    "ellipsoid": lambda X: (X * X) @ 1e6 ** np.linspace(0, 1, X.shape[1]),
    "Rosenbrock": lambda X: (100 * (X[:, 1:] - X[:, :-1] ** 2) ** 2 + (1 - X[:, :-1]) ** 2).sum(
        axis=1
    ),
    "Rastrigin": lambda X: (X * X + 10 * (1 - np.cos(2 * np.pi * X))).sum(axis=1),
}


def our_evaluations(function, start, seed):
    optimizer = EvolutionStrategy(
        step_size=STEP, target=TARGET, max_evaluations=10**7, random_state=seed
    )
    found = optimizer.minimize(function, start, vectorized=True)
    return found.n_evaluations, found.value <= TARGET


def peer(start, **options):
    with warnings.catch_warnings(action="ignore"):
        import cma

    return cma.CMAEvolutionStrategy(start, STEP, {"verbose": -9, **options})


def their_evaluations(function, start, seed):
    """Restart with twice the population, as `cma.fmin2(restarts=9)` does."""
    count, size = 0, 4 + int(3 * np.log(len(start)))
    for restart in range(10):
        search = peer(start, ftarget=TARGET, seed=100 * seed + restart, popsize=size << restart)
        while not search.stop():
            candidates = search.ask()
            search.tell(candidates, function(np.array(candidates)).tolist())
        count += search.countevals
        if search.best.f <= TARGET:
            return count, True
    return count, False


def evaluations(sizes=(10,)):
    print_header("Function", "Genes", "Tercet", "cma", "Ratio", "Runs that reach 1e-8")
    for size in sizes:
        for name, function in FUNCTIONS.items():
            starts = {seed: np.random.default_rng(seed).uniform(-4, 4, size) for seed in SEEDS}
            sides = [
                np.array([run(function, start, seed) for seed, start in starts.items()])
                for run in (our_evaluations, their_evaluations)
            ]
            own, other = (side[:, 0].mean() for side in sides)
            reached = " and ".join(str(side[:, 1].sum()) for side in sides)
            print_row(name, size, f"{own:,.0f}", f"{other:,.0f}", f"{own / other:.2f}", reached)


def overhead(n_generations=100):
    """The function costs almost nothing, and is the same on both sides."""
    print_header("Genes", "Bounds", "Tercet, a generation", "cma", "Share")
    function = FUNCTIONS["Rosenbrock"]

    def ours(start, bounds):
        genome = Reals(*bounds or (), size=len(start))
        search = EvolutionStrategy(step_size=STEP).start(genome, start)
        for _ in range(n_generations):
            search.tell(function(search.ask()))

    def theirs(start, bounds):
        search = peer(start, seed=1, **({"bounds": list(bounds)} if bounds else {}))
        for _ in range(n_generations):
            candidates = search.ask()
            search.tell(candidates, function(np.array(candidates)).tolist())
            search.stop()

    theirs(np.ones(2), ())  # the import is left out
    for size, bounds in (3, ()), (10, ()), (10, (-5, 5)), (40, ()), (100, ()), (400, ()):
        runners = {run: partial(run, np.full(size, 3.0), bounds) for run in (ours, theirs)}
        own, other = (taken / n_generations for taken in race(runners, 3, 0.3).values())
        print_row(
            size, "yes" if bounds else "no", *map(duration, (own, other)), f"{own / other:.2f}"
        )


def knapsack(size, seed):
    """Return a function to minimize, its genome, and its least value by dynamic programming."""
    generator = np.random.default_rng(seed)
    weights, values = generator.integers(1, 100, (2, size))
    capacity = weights.sum() // 2
    best = np.zeros(capacity + 1, np.int64)
    for weight, value in zip(weights, values, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)

    def cost(packs):
        excess = packs @ weights - capacity
        return np.where(excess > 0, excess, -(packs @ values))

    return cost, Binary(size), -best[-1]


def tour(size, seed):
    """The shortest round of random cities comes from an integer program."""
    from scipy.optimize import LinearConstraint, milp
    from scipy.sparse.csgraph import connected_components

    cities = np.random.default_rng(seed).random((size, 2))
    distances = np.rint(1e4 * np.linalg.norm(cities[:, None] - cities, axis=2))
    one, other = np.triu_indices(size, 1)
    degrees = LinearConstraint(np.array([(one == at) | (other == at) for at in range(size)]), 2, 2)
    rules, n_loops = [degrees], 2
    while n_loops > 1:
        best = milp(
            distances[one, other],
            constraints=rules,
            integrality=1,
            bounds=(0, 1),
            options={"mip_rel_gap": 0},
        )
        roads = np.zeros((size, size))
        roads[one, other] = best.x.round()
        n_loops, loops = connected_components(roads, directed=False)
        crossings = [(loops[one] == loop) != (loops[other] == loop) for loop in range(n_loops)]
        rules.append(LinearConstraint(np.array(crossings), 2))

    def length(orders):
        return distances[orders, np.roll(orders, 1, axis=1)].sum(axis=1)

    return length, Permutation(size), round(best.fun)


def optima(problem, sizes, **settings):
    print_header("Problem", "Size", "Seeds at the optimum", "Worst gap", "Evaluations", "Time")
    for size in sizes:
        gaps, counts, seconds = [], [], 0.0
        for seed in range(10):
            function, genome, least = problem(size, seed)
            optimizer, began = GeneticAlgorithm(random_state=seed, **settings), time.process_time()
            found = optimizer.minimize(function, genome, vectorized=True)
            seconds += time.process_time() - began
            gaps.append((found.value - least) / abs(least))
            counts.append(found.n_evaluations)
        cells = f"{gaps.count(0)} of 10", f"{max(gaps):.2%}", f"{median(counts):,.0f}"
        print_row(problem.__name__, size, *cells, duration(seconds / 10))


def linear():
    from sklearn.datasets import make_classification

    from tercet import LinearClassifier
    from tercet.metrics import confusion_matrix
    from tercet.objectives import CostMatrix, ErrorRate, FScore

    print_header("Objective", "Rows", "Logistic: train, test", "Searched: train, test", "Time")
    for n_rows in 2000, 100_000:
        X, y = make_classification(
            2 * n_rows, 10, n_informative=5, weights=[0.8], flip_y=0.05, random_state=0
        )
        parts = (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:])
        for objective in ErrorRate(), FScore(), CostMatrix([[0, 1], [5, 0]]):
            models = LinearClassifier().fit(*parts[0]), LinearClassifier(objective)
            seconds = race({"": partial(models[1].fit, *parts[0])}, 2, 1.0)[""]
            cells = [
                ", ".join(
                    f"{objective.of_confusion(confusion_matrix(y, model.predict(X)) / n_rows):.4f}"
                    for X, y in parts
                )
                for model in models
            ]
            print_row(type(objective).__name__, f"{n_rows:,}", *cells, duration(seconds))


def tuning():
    from scipy.stats import loguniform
    from sklearn.datasets import make_friedman1

    from tercet import SVR, EvolutionarySearchCV, RandomizedSearchCV

    X, y = make_friedman1(200, noise=0.5, random_state=0)
    ranges = {name: loguniform(1e-4, 1e3) for name in ("C", "gamma", "epsilon")}
    print_header("Search, 60 settings", "Best R² by cross-validation: mean", "Least")
    for name, kind in {
        "random": RandomizedSearchCV,
        "EvolutionStrategy": EvolutionarySearchCV,
        "GeneticAlgorithm": partial(EvolutionarySearchCV, optimizer=GeneticAlgorithm()),
    }.items():
        searches = [kind(SVR(), ranges, n_iter=60, cv=3, random_state=seed) for seed in range(10)]
        scores = [search.fit(X, y).best_score_ for search in searches]
        print_row(name, f"{mean(scores):.3f}", f"{min(scores):.3f}")


CASES = {
    "evaluations": evaluations,
    "overhead": overhead,
    "knapsack": partial(optima, knapsack, (20, 50)),
    "tour": partial(optima, tour, (12, 20, 30)),
    "linear": linear,
    "tuning": tuning,
}

if __name__ == "__main__":
    with single_threaded_blas():
        for case in chosen(CASES):
            CASES[case]()
