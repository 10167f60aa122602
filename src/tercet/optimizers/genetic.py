"""The genetic algorithm."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.errors import ParameterError, suggestion
from tercet.optimizers import breeding
from tercet.optimizers.base import Stop
from tercet.optimizers.black_box import BlackBox, Run
from tercet.optimizers.breeding import Crossover, Mutation, Selection
from tercet.optimizers.genomes import Genome, Permutation

_POPULATION_SIZE = 100
_TRIES_FOR_NOVELTY = 3


@dataclass(frozen=True, kw_only=True)
class GeneticAlgorithm(BlackBox):
    """Breeds each generation from the better members of the last. Holland (1975).

    A child that repeats a member is mutated again, which keeps the population varied. By default
    there are 100 members and up to 4 restarts. `BlackBox` describes the other parameters.

    Parameters
    ----------
    selection : "tournament", "roulette" or "truncation".
    crossover : For numbers and flags "blend", "uniform", "one_point" or "two_point", and for a
        permutation "order".
    mutation : For numbers and flags "creep" or "reset", and for a permutation "any", "inversion",
        "insertion" or "swap". Each operator is by default the first named, and may also be a
        function of the form that `tercet.optimizers.breeding` gives.
    crossover_rate : The share of children that have two parents.
    mutation_rate : The chance that a gene mutates. The default changes one in every other child.
    elitism : The share of a generation, its best, that may live on if it beats the children.

    >>> from tercet.optimizers import Permutation
    >>> found = GeneticAlgorithm().minimize(lambda order: order @ [1, 4, 2, 3], Permutation(4))
    >>> found.solution.tolist(), found.value
    ([3, 0, 2, 1], 10.0)
    """

    selection: str | Selection | None = None
    crossover: str | Crossover | None = None
    mutation: str | Mutation | None = None
    crossover_rate: float = 0.9
    mutation_rate: float | None = None
    elitism: float = 0.5
    tol: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("crossover_rate", "mutation_rate", "elitism"):
            self._require(name, name == "mutation_rate" or getattr(self, name) is not None, "set")
            self._require_between(name, 0, 1)

    @property
    def most_restarts(self) -> int:
        return 4 if self.restarts is None else self.restarts

    def new_run(
        self, genome: Genome, start: Array | None, number: int, generator: np.random.Generator
    ) -> Run:
        return _Population(self, genome, start, number == 0, generator)

    def operator(self, role: str, known: Mapping[str, Any], genome: Genome) -> Any:
        chosen = getattr(self, role)
        if chosen is None or callable(chosen):
            return chosen or next(iter(known.values()))
        if not isinstance(chosen, str) or chosen not in known:
            advice = suggestion(str(chosen), known)
            raise ParameterError(f"There is no {role} {chosen!r} for {genome!r}. {advice}")
        return known[chosen]


class _Population:
    """One run. The members stand in the order of their costs."""

    def __init__(
        self,
        settings: GeneticAlgorithm,
        genome: Genome,
        start: Array | None,
        is_first: bool,
        generator: np.random.Generator,
    ) -> None:
        crossovers, mutations = breeding.NUMBER_CROSSOVERS, breeding.NUMBER_MUTATIONS
        if isinstance(genome, Permutation):
            crossovers, mutations = breeding.ORDER_CROSSOVERS, breeding.ORDER_MUTATIONS
        self._select: Selection = settings.operator("selection", breeding.SELECTIONS, genome)
        self._cross: Crossover = settings.operator("crossover", crossovers, genome)
        self._mutate: Mutation = settings.operator("mutation", mutations, genome)
        self.patience = 20 + genome.size
        self._genome, self._generator = genome, generator
        self._size = settings.population_size or _POPULATION_SIZE
        self._n_elite = math.ceil(settings.elitism * self._size)
        self._crossover_rate = settings.crossover_rate
        rate = settings.mutation_rate
        self._mutation_rate = 0.5 / genome.size if rate is None else rate
        self._children = genome.sample(self._size, generator, start)
        self._members, self._costs = self._children[:0], np.empty(0)
        if start is not None and is_first:
            self._children[: self._size // 2] = start
            self._vary_repeats()

    def propose(self) -> Array:
        if len(self._members):
            genome, generator, size = self._genome, self._generator, self._size
            parents = self._members[self._select(self._costs, 2 * size, generator)]
            children = self._cross(parents[:size], parents[size:], genome, generator)
            is_crossed = generator.random((size, 1)) < self._crossover_rate
            children = np.where(is_crossed, children, parents[:size])
            self._children = self._mutate(children, self._mutation_rate, genome, generator)
            self._vary_repeats()
        return self._children

    def select(self, costs: Vector, order: Indices, slack: float) -> Stop | None:
        # Children come first, so that in a tie they win and the population drifts over a plateau.
        costs = np.concatenate([costs, self._costs[: self._n_elite]])
        members = np.concatenate([self._children, self._members[: self._n_elite]])
        survivors = costs.argsort(kind="stable")[: self._size]
        self._members, self._costs = members[survivors], costs[survivors]
        return None

    def is_alike(self, first: Array, second: Array) -> bool:
        return True  # one tour has many spellings, so the same value must do

    def _vary_repeats(self) -> None:
        seen, waiting = set(_spellings(self._members)), np.arange(self._size)
        for _ in range(_TRIES_FOR_NOVELTY if self._mutation_rate else 0):
            repeats = []
            for at, spelling in zip(waiting, _spellings(self._children[waiting]), strict=True):
                if spelling in seen:
                    repeats.append(at)
                seen.add(spelling)
            if not repeats:
                return
            waiting, rate = np.array(repeats), min(1.0, 1.5 / self._genome.size)
            changed = self._mutate(self._children[waiting], rate, self._genome, self._generator)
            self._children[waiting] = changed


def _spellings(candidates: Array) -> list[bytes]:
    return [row.tobytes() for row in candidates]
