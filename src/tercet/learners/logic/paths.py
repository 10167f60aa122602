"""Clauses that follow a chain of facts between an example's arguments. Richards and Mooney (1992).

No single link of a long chain tells positives from negatives, so a search would not find it.
"""

import itertools
from collections import Counter, defaultdict
from typing import TypeAlias

from tercet.core.arrays import Array
from tercet.learners.logic.language import Language
from tercet.representations.clauses import Clause, Literal, Relation

_MOST_EXAMPLES, _MOST_WALKS, _MOST_MEETINGS, _MOST_OF_A_LENGTH = 12, 600, 8, 16

# A relation, entered at one place and left at another.
Link: TypeAlias = tuple[Relation, int, int]
Walk: TypeAlias = tuple[tuple[Link, ...], tuple[int, ...]]


class PathFinder:
    def __init__(self, language: Language) -> None:
        self._language = language
        self._facts_of: dict[int, list[tuple[Relation, int, list[int]]]] = defaultdict(list)
        for relation in language.relations if language.target.arity > 1 else ():
            for row in language.database.rows(relation).tolist() if relation.arity > 1 else ():
                for place, constant in enumerate(row):
                    self._facts_of[constant].append((relation, place, row))

    def clauses(self, examples: Array, max_length: int) -> list[Clause]:
        """Return the chains of each length that join the most of the first few examples."""
        max_length = min(max_length, 5)
        found: Counter[tuple[int, int, tuple[Link, ...]]] = Counter()
        for example in examples[:_MOST_EXAMPLES].tolist():
            for first, last in itertools.combinations(range(min(len(example), 3)), 2):
                chains = self._chains(example[first], example[last], max_length)
                found.update((first, last, links) for links in chains)
        ranked = sorted(found, key=lambda path: (len(path[2]), -found[path], path))
        groups = itertools.groupby(ranked, key=lambda path: len(path[2]))
        best = [path for _, group in groups for path in itertools.islice(group, _MOST_OF_A_LENGTH)]
        return [self._clause(*path) for path in best]

    def _chains(self, start: int, end: int, max_length: int) -> set[tuple[Link, ...]]:
        returning: dict[int, list[Walk]] = defaultdict(list)
        for links, visited in self._walks(end, max_length // 2):
            backwards = tuple((relation, left, entered) for relation, entered, left in links[::-1])
            returning[visited[-1]].append((backwards, visited[:-1]))
        return {
            links + rest
            for links, visited in self._walks(start, (max_length + 1) // 2)
            for rest, others in returning[visited[-1]][:_MOST_MEETINGS]
            if links and 0 <= len(links) - len(rest) <= 1 and set(visited).isdisjoint(others)
        }

    def _walks(self, start: int, max_length: int) -> list[Walk]:
        walks: list[Walk] = [((), (start,))]
        for links, visited in walks:
            if len(links) == max_length or len(walks) > _MOST_WALKS:
                break
            for relation, entered, row in self._facts_of[visited[-1]][:_MOST_WALKS]:
                for left, constant in enumerate(row):
                    if constant not in visited:
                        walks.append(((*links, (relation, entered, left)), (*visited, constant)))
        return walks

    def _clause(self, first: int, last: int, links: tuple[Link, ...]) -> Clause:
        new, body, current = itertools.count(self._language.target.arity), [], first
        for index, (relation, entered, left) in enumerate(links, 1):
            fixed = {entered: current} | ({left: last} if index == len(links) else {})
            arguments = tuple(fixed[p] if p in fixed else next(new) for p in range(relation.arity))
            body.append(Literal(relation.name, arguments))
            current = arguments[left]
        return (self._language.head, *body)
