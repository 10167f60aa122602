"""From a search's winner to a model: fit it on a whole set of rows, as often as there is room."""

from dataclasses import replace
from itertools import chain

import numpy as np

from tercet.core.crew import crew
from tercet.core.deadline import time_is_up
from tercet.model.blend import Blend, Member
from tercet.workflow.bench import fit_whole
from tercet.workflow.choice import Recipe
from tercet.workflow.footprint import Footprint, footprint_of, lone_row_seconds
from tercet.workflow.goal import Goal
from tercet.workflow.search import Search

_MOST_FITS = 7  # of one candidate


def seats(recipe: Recipe, search: Search, limits: Footprint, work: float) -> list[str]:
    """Name the fits to make: each winner once, the slowest first, and more while there is room."""
    names = sorted(recipe.weights, key=lambda name: -search.attempts[name].fit_work)
    for name in _offers(recipe, search):
        has_room = search.refit_excess((*names, name), limits) <= 1
        if has_room and sum(map(search.refit_work, (*names, name))) <= work:
            names.append(name)
    return names


def refit(names: list[str], search: Search, with_test_rows: bool) -> dict[str, list[Member]]:
    """Fit candidates on all the rows until time is up. A repeated name takes the next seed."""
    jobs = []
    for at, name in enumerate(() if time_is_up() else names):
        seed = (search.bench.goal.settings.seed + names[:at].count(name)) % 2**32
        parameters = search.attempts[name].parameters
        jobs.append((with_test_rows, search.candidates[name], parameters, seed))
    refits: dict[str, list[Member]] = {}
    for member in filter(None, crew().map(fit_whole, search.bench, jobs) if jobs else ()):
        refits.setdefault(member.name, []).append(member)
    return refits


def assemble(
    recipe: Recipe, search: Search, refits: dict[str, list[Member]], goal: Goal, limits: Footprint
) -> Blend:
    """Take as many of each winner's fits as the limits allow: the refits, then those on folds."""
    fits = {name: list(refits.get(name, ())) for name in recipe.weights}
    for name, own in fits.items():
        if search.is_bagged(name):
            own += search.attempts[name].members
        elif not own:  # there was no time to refit it
            own.append(search.attempts[name].members[0])
    chosen = {name: own[:1] for name, own in fits.items()}
    for name in _offers(recipe, search):
        member = fits[name][len(chosen[name]) :][:1]
        if footprint_of([*member, *chain(*chosen.values())]).excess(limits) <= 1:
            chosen[name] += member
    members = []
    for name, own in chosen.items():
        # A refit knows more rows, so it counts double, and the refits have half the weight or more.
        n_refits = min(len(refits.get(name, ())), len(own))
        shares = np.ones(len(own))
        shares[:n_refits] = max(2, (len(own) - n_refits) / max(n_refits, 1))
        weights = (recipe.weights[name] * shares / shares.sum()).tolist()
        members += [replace(each, weight=w) for each, w in zip(own, weights, strict=True)]
    one_copy = {member.encoding: member.encoding for member in members}
    members = [replace(member, encoding=one_copy[member.encoding]) for member in members]
    return Blend(goal.link, recipe.bias, tuple(members))


def _offers(recipe: Recipe, search: Search) -> list[str]:
    """Name each further fit of a winner, first those that gain the most for their time in a row."""
    offers = []
    for name in (name for name in recipe.weights if search.candidates[name].rounds):
        # The variance of a mean of n fits falls as 1 / n, and a network's fits vary most.
        variance = recipe.weights[name] * (4 if search.candidates[name].is_network else 1)
        seconds = lone_row_seconds(search.attempts[name].members[0])
        offers += [(variance / n / (n + 1) / seconds, name) for n in range(1, _MOST_FITS)]
    return [name for _, name in sorted(offers, key=lambda offer: -offer[0])]
