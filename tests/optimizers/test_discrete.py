import itertools
import math
import time

import numpy as np
import pytest

from tercet.core.deadline import deadline
from tercet.core.errors import ParameterError
from tercet.optimizers import BeamSearch, BranchAndBound, GreedySearch, TabuSearch
from tercet.optimizers.discrete import Candidate


class Knapsack:
    """A state is a rising tuple of items, and costs minus their worth."""

    def __init__(self, seed, n_items=10, pause=0.0):
        self.worth, self.size = np.random.default_rng(seed).integers(1, 30, (2, n_items))
        self.room, self.pause = self.size.sum() // 2, pause

    def candidate(self, items):
        cost = -self.worth[list(items)].sum()
        return Candidate(items, cost, cost - self.worth[max(items, default=-1) + 1 :].sum())

    def start(self):
        return self.candidate(())

    def expand(self, items, ceiling, most):
        time.sleep(self.pause)
        for item in range(max(items, default=-1) + 1, len(self.size)):
            if self.size[[*items, item]].sum() <= self.room:
                yield self.candidate((*items, item))

    def least_cost(self):
        choices = np.array(list(itertools.product((0, 1), repeat=len(self.size))))
        return -(choices @ self.worth)[choices @ self.size <= self.room].max()


class Graph:
    """Each node has a cost and its successors. Keys are names without their primes."""

    def __init__(self, **nodes):
        self.nodes = nodes

    def start(self):
        return Candidate("start", 0.0)

    def expand(self, name, ceiling, most):
        return [Candidate(*step, key=step[0].rstrip("'")) for step in self.nodes.get(name, [])]


@pytest.mark.parametrize("seed", range(20))
def test_branch_and_bound_and_a_full_beam_equal_exhaustive_search(seed):
    problem = Knapsack(seed)
    found = BranchAndBound().search(problem)
    assert found.cost == found.bound == problem.least_cost() == problem.candidate(found.best).cost
    assert found.is_proved
    assert found.stop == "converged"
    assert found.n_expanded < 2**9
    assert BeamSearch(2**10).search(problem).cost == found.cost


@pytest.mark.parametrize("seed", range(10))
def test_a_search_that_is_cut_short_brackets_the_best(seed):
    problem = Knapsack(seed)
    for optimizer in GreedySearch(), BeamSearch(2), *(BranchAndBound(None, n) for n in (1, 5, 20)):
        found = optimizer.search(problem)
        assert found.bound <= problem.least_cost() <= found.cost
        assert found.is_proved == (found.bound == found.cost)
    assert BranchAndBound(max_steps=1).search(problem).stop == "iterations"


@pytest.mark.parametrize("kind", [GreedySearch, BeamSearch, BranchAndBound])
def test_time_limits_and_deadlines_give_the_best_found(kind):
    problem = Knapsack(0, pause=0.02)
    with deadline(0.01):
        outcomes = [kind().search(problem)]
    for found in *outcomes, kind(time_limit=0.01).search(problem):
        assert found.stop == "deadline"
        assert not found.is_proved
        assert found.bound <= problem.least_cost() <= found.cost < math.inf


def test_an_incumbent_is_kept_on_a_tie_and_saves_work():
    problem = Knapsack(3)
    cold = BranchAndBound().search(problem)
    warm = BranchAndBound().search(problem, Candidate("known", cold.cost))
    assert (warm.best, warm.is_proved) == ("known", True)
    assert warm.n_expanded < cold.n_expanded


def test_a_beam_escapes_the_greedy_step_and_holds_no_key_twice():
    problem = Graph(start=[("a", -3), ("a'", -3), ("b", -1)], a=[("worse", -2)], b=[("best", -9)])
    assert GreedySearch().search(problem).best == "a"
    assert BeamSearch(2).search(problem).best == "best"
    assert not BeamSearch(2).search(problem).is_proved


@pytest.mark.parametrize(
    "make",
    [
        lambda: BeamSearch(0),
        lambda: BeamSearch(2.5),
        lambda: GreedySearch(time_limit=0),
        lambda: BranchAndBound(time_limit=math.nan),
        lambda: BranchAndBound(max_steps=0),
    ],
)
def test_bad_parameters_are_refused(make):
    with pytest.raises(ParameterError, match="must be"):
        make()


class Ridge:
    """A state is a place on a line, and a move is named by the gap that it crosses."""

    costs = (5, 3, 4, 6, 7, 2, 8, 9)

    def start(self):
        return Candidate(0, self.costs[0])

    def neighbors(self, place, barred, record):
        places = [other for other in (place - 1, place + 1) if 0 <= other < len(self.costs)]
        steps = [Candidate(other, self.costs[other], move=other + place) for other in places]
        return sorted(steps, key=lambda step: step.cost)


def test_tabu_search_climbs_out_of_a_hollow_as_far_as_its_patience_allows():
    assert TabuSearch(tenure=1, patience=3).search(Ridge()).best == 1
    found = TabuSearch(tenure=1, patience=4).search(Ridge())
    assert (found.best, found.cost, found.stop, found.is_proved) == (5, 2, "converged", False)
    with deadline(0):
        assert TabuSearch().search(Ridge()).stop == "deadline"
