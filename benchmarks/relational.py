"""Made-up relational problems whose right answer is known, for tests and benchmarks.

Each makes a world from a seed: its facts, the rows for which the target holds, and the constants
of each of the target's arguments.
"""

import itertools
import random


def family(seed, n_couples=6, n_generations=4):
    """Return {relation: rows}. Children marry each other's cousins, or people from outside."""
    draw, names = random.Random(seed), (f"p{seed}_{index}" for index in itertools.count())
    facts = {name: [] for name in ("mother", "father", "male", "female", "married")}

    def born(sex):
        facts[sex].append(next(names))
        return facts[sex][-1]

    couples = [(born("male"), born("female")) for _ in range(n_couples)]
    for _ in range(n_generations - 1):
        young = {"male": [], "female": []}
        for father, mother in couples:
            facts["married"] += [(father, mother), (mother, father)]
            for sex in draw.choices(list(young), k=draw.randint(1, 3)):
                young[sex].append(child := born(sex))
                facts["father"].append((father, child))
                facts["mother"].append((mother, child))
        couples = [(man, born("female")) for man in young["male"]]
        couples += [(born("male"), woman) for woman in young["female"]]
        couples = draw.sample(couples, min(n_couples, len(couples)))
    return facts


def joined(first, *others):
    for other in others:
        following = {}
        for start, end in other:
            following.setdefault(start, []).append(end)
        first = {(start, end) for start, middle in first for end in following.get(middle, ())}
    return first


def inverse(pairs):
    return {(end, start) for start, end in pairs}


def closure(pairs):
    found = new = set(pairs)
    while new := joined(new, pairs) - found:
        found = found | new
    return found


def kinship(definition, with_parent=False, n_couples=6):
    def world(seed):
        facts = family(seed, n_couples)
        parent, people = {*facts["mother"], *facts["father"]}, facts["male"] + facts["female"]
        sibling = {(a, b) for a, b in joined(inverse(parent), parent) if a != b}
        men = {(man, man) for man in facts["male"]}
        truth = definition(parent, sibling, men, set(facts["married"]))
        if with_parent:
            facts["parent"] = facts.pop("mother") + facts.pop("father")
        return facts, truth, [people, people]

    return world


def graph(definition, n_nodes=40, n_edges=48):
    def world(seed):
        draw, nodes = random.Random(seed), [f"n{index}" for index in range(n_nodes)]
        edge, link = ({tuple(draw.sample(nodes, 2)) for _ in range(n)} for n in (n_edges, 20))
        red = draw.sample(nodes, 2 * n_nodes // 3)
        facts = {"edge": sorted(edge), "link": sorted(link), "red": red}
        truth = definition(edge, link, {(node, node) for node in red})
        return facts, truth, [nodes] * len(next(iter(truth)))

    return world


def numbers(holds, arity=1, with_zero=True):
    def world(seed):
        domain = range((30 if arity < 3 else 9) + 4 * seed)
        facts = {"next": list(itertools.pairwise(domain)), "number": list(domain)}
        truth = {row for row in itertools.product(domain, repeat=arity) if holds(*row)}
        return facts | ({"zero": [0]} if with_zero else {}), truth, [domain] * arity

    return world


def lists(holds, second):
    def world(seed):
        draw = random.Random(seed)
        longest = [tuple(draw.choices("abcdef", k=5)) for _ in range(12)]
        items = sorted({whole[at:] for whole in longest for at in range(6)})
        facts = {
            "head": [(item, item[0]) for item in items if item],
            "tail": [(item, item[1:]) for item in items if item],
            "empty": [((),)],
            "zero": [0],
            "next": list(itertools.pairwise(range(7))),
        }
        truth = {row for row in itertools.product(items, second) if holds(*row)}
        return facts, truth, [items, second]

    return world


def customers(seed):
    """Wide tables: a customer of Oslo who has an order that was sent back, or any in the trade."""
    draw = random.Random(seed)
    towns, kinds = ["Oslo", "Lima", "São Paulo"], ["home", "trade", "school", "shop"]
    people = [(f"C{at}", draw.choice(towns), draw.choice(kinds), at * 7) for at in range(300)]
    states = ["paid", "open", "sent back"]
    orders = [(f"O{at}", draw.choice(people)[0], draw.choice(states)) for at in range(600)]
    unhappy = {customer for _, customer, state in orders if state == "sent back"}
    truth = {(p[0],) for p in people if (p[1] == "Oslo" and p[0] in unhappy) or p[2] == "trade"}
    return {"customer": people, "order": orders}, truth, [[person[0] for person in people]]


WORLDS = {
    "parent": kinship(lambda parent, *_: parent),
    "grandparent": kinship(lambda parent, *_: joined(parent, parent)),
    "great-grandfather": kinship(lambda parent, _, men, __: joined(men, parent, parent, parent)),
    "sibling": kinship(lambda _, sibling, *__: sibling, with_parent=True),
    "uncle by blood or marriage": kinship(
        lambda parent, sibling, men, married: joined(
            men, sibling | joined(married, sibling), parent
        ),
        with_parent=True,
    ),
    "cousin": kinship(
        lambda parent, sibling, *_: joined(inverse(parent), sibling, parent), with_parent=True
    ),
    "ancestor": kinship(lambda parent, *_: closure(parent)),
    "ancestor among 1,500": kinship(lambda parent, *_: closure(parent), n_couples=150),
    "reachable": graph(lambda edge, *_: closure(edge)),
    "reachable by either": graph(lambda edge, link, _: closure(edge | link), n_edges=24),
    "connected": graph(lambda edge, *_: closure(edge | inverse(edge)), n_edges=20),
    "reachable through red": graph(
        lambda edge, _, red: edge | joined(edge, closure(joined(red, edge)))
    ),
    "in a triangle": graph(
        lambda edge, *_: {(a,) for a, b in joined(edge, edge, edge) if a == b}, 100, 350
    ),
    "even": numbers(lambda n: n % 2 == 0),
    "even, with no zero/1": numbers(lambda n: n % 2 == 0, with_zero=False),
    "less than": numbers(lambda a, b: a < b, 2),
    "sum": numbers(lambda a, b, c: a + b == c, 3),
    "member": lists(lambda items, item: item in items, "abcdef"),
    "last": lists(lambda items, item: items[-1:] == (item,), "abcdef"),
    "length": lists(lambda items, count: len(items) == count, range(6)),
    "customers": customers,
}


def examples(world, n_each, seed=0, noise=0.0):
    """Draw positives, and negatives of which half differ from a positive in one argument."""
    draw, (_, truth, domains) = random.Random(seed), world
    true = sorted(truth)
    positives, negatives = draw.sample(true, min(n_each, 3 * len(true) // 4)), set()
    for turn in range(4 * n_each):
        row, place = list(draw.choice(true)), draw.randrange(len(domains))
        row[place] = draw.choice(domains[place])
        row = tuple(row if turn % 2 else map(draw.choice, domains))
        if row not in truth and len(negatives) < n_each:
            negatives.add(row)
    negatives = draw.sample(sorted(negatives), len(negatives))
    flips = round(noise * min(len(positives), len(negatives)))
    return positives[flips:] + negatives[:flips], negatives[flips:] + positives[:flips]


def mistakes(learner, world):
    """Count the rows that a program gets wrong, among all of a world's or 20,000 and the true."""
    facts, truth, domains = world
    rows = sorted({*itertools.islice(itertools.product(*domains), 20_000), *truth})
    holds = learner.predict(rows, facts)
    return sum(found != (row in truth) for row, found in zip(rows, holds.tolist(), strict=True))
