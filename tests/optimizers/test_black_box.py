import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.evolution import FUNCTIONS, knapsack, tour
from tercet import ParameterError
from tercet.core.deadline import deadline
from tercet.optimizers import (
    Binary,
    EvolutionStrategy,
    GeneticAlgorithm,
    Integers,
    Permutation,
    Reals,
    breeding,
)

both = pytest.mark.parametrize("kind", [EvolutionStrategy, GeneticAlgorithm])


def bowl(x):
    return float(np.sum((x - [1.5, -2.0, 0.25]) ** 2))


@pytest.mark.parametrize(
    ("name", "usual_evaluations"), [("sphere", 1500), ("ellipsoid", 4300), ("Rosenbrock", 6000)]
)
def test_the_strategy_takes_about_the_usual_number_of_evaluations(name, usual_evaluations):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
    counts = []
    for seed in range(5):
        optimizer = EvolutionStrategy(step_size=2, target=1e-8, random_state=seed)
        found = optimizer.minimize(
            lambda X: FUNCTIONS[name](X @ rotation), np.full(10, 2.0), vectorized=True
        )
        assert (found.stop, found.value <= 1e-8) == ("converged", True)
        counts.append(found.n_evaluations)
    assert np.median(counts) < 1.2 * usual_evaluations


def test_restarts_get_out_of_local_optima():
    problem = {"function": FUNCTIONS["Rastrigin"], "space": np.full(5, 3.0), "vectorized": True}
    once = EvolutionStrategy(step_size=2, target=1e-8, restarts=0).minimize(**problem)
    often = EvolutionStrategy(step_size=2, target=1e-8).minimize(**problem)
    assert (once.stop, often.stop) == ("stalled", "converged")
    assert once.value > 0.9 > 1e-8 > often.value
    assert often.n_restarts > 0


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-20, 0), (1e20, 0), (1, 1e6)])
def test_it_stops_by_itself_whatever_the_units_of_the_function(scale, offset):
    found = EvolutionStrategy().minimize(lambda x: offset + scale * bowl(x), np.zeros(3))
    assert_allclose(found.solution, [1.5, -2.0, 0.25], atol=1e-4)
    assert (found.stop, found.n_restarts) == ("converged", 1)


@both
@pytest.mark.parametrize("high", [[1.0, 5.0, 5.0], [1.0, np.inf, np.inf]])
def test_bounds_are_kept_and_reached(kind, high):
    genome, start, seen = Reals([-3, -1, -3], high), [0.99, -1.0, 0.0], []
    found = kind(restarts=1).minimize(lambda x: seen.append(x) or bowl(x), genome, start)
    assert np.all((np.array(seen) >= genome.low) & (np.array(seen) <= genome.high))
    assert_array_equal(seen[0], start)
    assert_allclose(found.solution, [1.0, -1.0, 0.25], atol=1e-4)


@both
def test_whole_genes(kind):
    best = np.array([-7, 0, 13, 20, 4])
    found = kind().minimize(lambda x: np.abs(x - best).sum(), Integers(-10, 20, 5))
    assert (found.solution.tolist(), found.solution.dtype) == (best.tolist(), np.int64)
    mixed = kind().minimize(lambda x: bowl(x + 0.1), Reals(-5, 5, whole=[True, True, False]))
    assert_allclose(mixed.solution, [1, -2, 0.15], atol=1e-4)
    flags = kind().minimize(lambda x: np.sum(x != (np.arange(20) % 3 == 0)), Binary(20))
    assert (flags.value, flags.solution.dtype) == (0, np.bool_)


@both
def test_genomes_of_one_gene_or_one_value(kind):
    assert kind().minimize(lambda x: -1.0 * x[0], Binary(1)).solution.tolist() == [True]
    found = kind(restarts=0).minimize(bowl, Reals([2, -5, 0], [2, 5, 0]))
    assert_allclose(found.solution, [2, -2, 0], atol=1e-4)


@both
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize(
    "is_bad",
    [lambda x: x[0] > 1.5, lambda x: hash(x.tobytes()) % 3 == 0, lambda x: np.abs(x).max() < 0.9],
    ids=["beside the optimum", "here and there", "around the start"],
)
def test_a_function_that_fails_in_places(kind, bad, is_bad):
    found = kind(restarts=1).minimize(lambda x: bad if is_bad(x) else bowl(x), np.zeros(3))
    assert_allclose(found.solution, [1.5, -2.0, 0.25], atol=1e-3)
    assert found.value == bowl(found.solution)


def test_steps_shrink_into_a_small_region_that_has_values():
    found = EvolutionStrategy().minimize(
        lambda x: bowl(1e4 * x) if np.abs(x).max() < 1e-3 else math.nan, np.zeros(3)
    )
    assert found.value < 1e-10


@both
def test_a_function_with_no_values_or_no_floor_ends(kind):
    found = kind(restarts=1).minimize(lambda x: math.nan, [1.0, 2.0])
    assert (found.stop, found.value, found.solution.tolist()) == ("stalled", math.inf, [1, 2])
    assert kind(restarts=1).minimize(lambda x: 7, [1.0, 2.0]).stop == "converged"
    falling = kind(max_evaluations=20_000).minimize(np.sum, [0.0, 0.0])
    assert falling.stop in ("stalled", "iterations")
    assert np.isfinite(falling.solution).all()


@both
def test_ask_and_tell_is_the_loop_of_minimize(kind):
    optimizer = kind(max_evaluations=333, random_state=3)
    search = optimizer.start(np.zeros(3))
    while not search.stop:
        candidates = search.ask()
        assert_array_equal(search.ask(), candidates)
        values = [bowl(x) for x in candidates]
        candidates[:] = 0
        search.tell(values)
    found, again = search.outcome(), optimizer.minimize(bowl, np.zeros(3))
    assert (found.stop, found.n_evaluations) == ("iterations", 333)
    assert_array_equal(found.history, again.history)
    assert np.all(np.diff(found.history) <= 0)
    assert found.value == found.history[-1] == bowl(found.solution)
    assert kind(max_evaluations=333).minimize(bowl, np.zeros(3)).value != found.value


@both
def test_time_limits(kind):
    assert kind(time_limit=0).minimize(bowl, np.zeros(3)).stop == "deadline"
    with deadline(0):
        assert kind().minimize(bowl, np.zeros(3)).n_iterations == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("problem", "size"), [(knapsack, 25), (tour, 12)])
def test_the_genetic_algorithm_finds_exact_optima(problem, size, seed):
    function, genome, least = problem(size, seed)
    found = GeneticAlgorithm(random_state=seed).minimize(function, genome, vectorized=True)
    assert found.value == least


def test_the_exact_optima_agree_with_brute_force():
    function, _, least = knapsack(10, 0)
    assert least == function(np.array(list(itertools.product([0, 1], repeat=10)))).min()
    function, _, least = tour(7, 0)
    assert least == function(np.array(list(itertools.permutations(range(7))))).min()


@pytest.mark.parametrize(
    ("problem", "role", "name"),
    [(knapsack, "selection", name) for name in breeding.SELECTIONS]
    + [(knapsack, "crossover", name) for name in breeding.NUMBER_CROSSOVERS]
    + [(knapsack, "mutation", name) for name in breeding.NUMBER_MUTATIONS]
    + [(tour, "mutation", name) for name in breeding.ORDER_MUTATIONS],
)
def test_every_operator_breeds_sound_candidates(problem, role, name):
    function, genome, least = problem(10, 1)
    search = GeneticAlgorithm(target=least, **{role: name}).start(genome)
    while not search.stop:
        candidates = search.ask()
        assert all(map(genome.holds, candidates))
        search.tell(function(candidates))
    assert search.value == least


def test_order_crossover_keeps_a_stretch_of_one_parent_and_the_order_of_the_other():
    rising = np.tile(np.arange(9), (50, 1))
    cross = breeding.ORDER_CROSSOVERS["order"]
    for child in cross(rising, rising[:, ::-1], Permutation(9), np.random.default_rng(0)):
        assert any(
            np.array_equal(child[first:end], range(first, end))
            and np.all(np.diff(np.delete(child, range(first, end))) < 0)
            for first, end in itertools.combinations(range(10), 2)
            if end - first >= 2
        )


@pytest.mark.parametrize(("elitism", "is_kept"), [(0.0, False), (0.01, True)])
def test_elitism_keeps_the_best_as_a_parent(elitism, is_kept):
    least_costs = []

    def selection(costs, count, generator):
        least_costs.append(costs[0])
        return generator.integers(len(costs), size=count)

    optimizer = GeneticAlgorithm(selection=selection, elitism=elitism, max_evaluations=2000)
    optimizer.minimize(bowl, Reals(-5, 5, 3))
    assert np.all(np.diff(least_costs) <= 0) == is_kept


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: EvolutionStrategy().start(Permutation(4)), r"Permutation\(4\). GeneticAlgorithm"),
        (lambda: EvolutionStrategy().start(np.zeros(5000)), "up to 4,000"),
        (lambda: EvolutionStrategy(step_size=[1, 2]).start([0, 0, 0]), "2 entries for 3"),
        (lambda: EvolutionStrategy(step_size=0), "step_size must be positive"),
        (lambda: EvolutionStrategy(population_size=1), "4 or more"),
        (lambda: GeneticAlgorithm(elitism=5), "from 0 to 1"),
        (lambda: GeneticAlgorithm(crossover="order").start(Binary(3)), "no crossover 'order'"),
        (lambda: GeneticAlgorithm().start(Permutation(3), [0, 0, 1]), "start is not one"),
        (lambda: GeneticAlgorithm().start(Reals(0, 1, 2), [0, 2]), "start is not one"),
        (lambda: GeneticAlgorithm().start("binary"), "needs a genome"),
        (lambda: GeneticAlgorithm().start([0.0]).tell([1]), "Call that first"),
        (lambda: GeneticAlgorithm().minimize(lambda x: x, [0, 0]), "one number for each"),
        (lambda: GeneticAlgorithm().minimize(lambda x: None, [0, 0]), "one number for each"),
        (lambda: Reals(1, 0, 3), "No value lies"),
        (lambda: Reals(0, 1), "needs a size"),
        (lambda: Reals([0, 0], [1, 1, 1]), "do not fit"),
        (lambda: Integers(0, np.inf, 2), "finite bounds"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(ParameterError, match=message):
        attempt()
