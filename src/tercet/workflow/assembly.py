"""From a search to a model: choose the winner, and fit it on a whole set of rows."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.deadline import time_is_up
from tercet.core.pool import parallel_map
from tercet.model.blend import Blend, Member
from tercet.model.results import Trial
from tercet.model.task import Decision
from tercet.optimizers.line_search import best_constant
from tercet.workflow.blending import Mix, Mixer
from tercet.workflow.candidates import fit_candidate
from tercet.workflow.designs import Designs
from tercet.workflow.examples import Examples
from tercet.workflow.footprint import Footprint, footprint_of, lone_row_seconds
from tercet.workflow.goal import Goal
from tercet.workflow.journal import Attempt
from tercet.workflow.scoring import Predictions
from tercet.workflow.search import Search

BASELINE, BLEND = "baseline", "blend"
# Of a candidate that keeps its fits on the folds, the fit on all rows has this much of the weight.
_REFIT_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Recipe:
    """The winner: its candidates' weights, and its answers for the rows that each fold held out."""

    name: str
    weights: dict[str, float]
    bias: Vector
    out_of_fold: Predictions
    trials: tuple[Trial, ...]

    @property
    def decision(self) -> Decision:
        return self.out_of_fold.decision


def choose(search: Search, goal: Goal, limits: Footprint) -> Recipe:
    """Rank the baseline, each candidate and their blend by the metric, and take the best."""
    target, finished = search.held_out.target, search.finished
    constant = best_constant(goal.loss, target.y, target.weights, target.n_outputs)
    mixes = {BASELINE: Mix(np.zeros(0), constant, np.tile(constant, (len(target.y), 1)), 0)}
    parts: dict[str, list[Attempt]] = {BASELINE: []}
    for attempt in search.attempts.values():
        parts[attempt.name] = [attempt]
        mixes[attempt.name] = Mix(np.ones(1), 0 * constant, attempt.scores, 0)
        if not goal.settings.interpretable:  # its printed numbers must be the ones that it uses
            rows = np.arange(len(attempt.scores))
            mixes[attempt.name] = Mixer(goal, target[rows]).mix([attempt.scores])

    def excess(attempts: list[Attempt]) -> float:
        """Foresee the fits on all rows, which are larger than those on a fold."""
        powers = [0.5 if search.candidates[each.name].rounds else 1 for each in attempts]
        sizes = np.array([footprint_of(each.members[:1]) for each in attempts])
        return Footprint(*search.growth ** np.array(powers) @ sizes).excess(limits)

    allowed = [each for each in finished if excess([each]) <= 1]
    if len(allowed) > 1 and not goal.settings.interpretable:
        mix = Mixer(goal, target).select(
            [each.scores for each in allowed], lambda kept: excess([allowed[at] for at in kept])
        )
        if np.count_nonzero(mix.weights) > 1:
            mixes[BLEND], parts[BLEND] = mix, allowed
    answers = {
        name: goal.predictions(target[np.arange(len(mix.scores))], mix.scores)
        for name, mix in mixes.items()
    }
    scores = {name: goal.metric(predictions) for name, predictions in answers.items()}

    def rank(name: str) -> tuple[bool, float, float]:
        own = mixes[name].scores
        loss = goal.mean_loss(target[np.arange(len(own))], own)
        return len(own) < len(target.y), goal.metric.shortfall(scores[name]), loss

    ranked = sorted(mixes, key=rank)
    winner = next(n for n in ranked if n in (BASELINE, BLEND, *(each.name for each in allowed)))

    def weights_of(name: str) -> dict[str, float]:
        pairs = zip(parts[name], mixes[name].weights.tolist(), strict=True)
        return {each.name: weight for each, weight in pairs if weight > 0}

    weights = weights_of(winner)
    trials = []
    for name in ranked:
        used = (
            [search.attempts[part] for part in weights_of(name)] if name == BLEND else parts[name]
        )
        trials.append(
            Trial(
                name=name,
                score=scores[name],
                weight=1.0
                if name == winner
                else weights.get(name, 0) / (sum(weights.values()) or 1),
                n_parameters=sum(each.members[0].representation.n_parameters for each in used),
                fit_seconds=sum(each.fit_seconds for each in used),
                row_microseconds=1e6 * sum(each.predict_seconds for each in used),
                n_folds=min([len(search.folds), *(each.n_folds for each in used)]),
            )
        )
    return Recipe(winner, weights, mixes[winner].bias, answers[winner], tuple(trials))


def refit(names: list[str], search: Search, examples: Examples, goal: Goal) -> dict[str, Member]:
    """Fit these candidates on all the examples. Those that run out of time are left out."""
    designs, seed = Designs(examples, goal.settings.seed, keeps_all=True), goal.settings.seed
    names = sorted(names, key=lambda name: -search.attempts[name].fit_work)
    for name in names:  # here, so that the threads only read them
        if not time_is_up():
            designs.get(search.candidates[name].view, search.candidates[name].operands)

    def fit(name: str) -> Member | None:
        if time_is_up():
            return None
        candidate, parameters = search.candidates[name], search.attempts[name].parameters
        done = fit_candidate(candidate, parameters, designs, seed)
        is_nearly = candidate.rounds and done.estimator.n_iter_ > 0.7 * parameters[candidate.rounds]
        return done.member if is_nearly or not time_is_up() else None

    members = dict(zip(names, parallel_map(fit, names), strict=True))
    return {name: member for name, member in members.items() if member is not None}


def assemble(
    recipe: Recipe, search: Search, refits: dict[str, Member], goal: Goal, limits: Footprint
) -> Blend:
    """Add to each refit as many of its candidate's fits on the folds as the limits allow."""
    fits = {name: list(search.attempts[name].members) for name in recipe.weights}
    chosen = {name: [refits.get(name) or fits[name].pop(0)] for name in fits}
    offers = []
    for name in filter(search.is_bagged, fits):
        # The variance of a mean of n fits falls as 1 / n, and a network's fits vary most.
        variance = recipe.weights[name] * (4 if search.candidates[name].rounds == "max_iter" else 1)
        for n, member in enumerate(fits[name], 1):
            offers.append((variance / n / (n + 1) / lone_row_seconds(member), member))
    for _, member in sorted(offers, key=lambda offer: -offer[0]):
        if footprint_of([member, *chain(*chosen.values())]).excess(limits) <= 1:
            chosen[member.name].append(member)
    members = []
    for name, (first, *others) in chosen.items():
        share = max(1 / (1 + len(others)), _REFIT_SHARE if name in refits else 0)
        members.append(replace(first, weight=recipe.weights[name] * share))
        weight = recipe.weights[name] * (1 - share) / max(len(others), 1)
        members += [replace(member, weight=weight) for member in others]
    one_copy = {member.encoding: member.encoding for member in members}
    members = [replace(member, encoding=one_copy[member.encoding]) for member in members]
    return Blend(goal.link, recipe.bias, tuple(members))
