"""Contextual bandits: one decision at a time, whose reward comes at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import clone

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, listing, suggestion
from tercet.core.parameters import check_number
from tercet.core.pool import single_threaded_blas
from tercet.reinforcement.arms import ArmSums
from tercet.reinforcement.base import Agent, new_seed
from tercet.reinforcement.environments import Environments
from tercet.reinforcement.logs import (
    Log,
    are_dicts,
    digest,
    space_of_rows,
    with_new_levels,
    without_infinity,
)
from tercet.reinforcement.networks import experience
from tercet.reinforcement.off_policy import OffPolicyValue, estimate
from tercet.representations.policies import Features, LinearPolicy, Policy
from tercet.representations.spaces import Space, one_choice
from tercet.tables.frames import is_frame, values_of_cells
from tercet.tables.schema import level_name

_STRATEGIES = ("thompson", "ucb")
_MOST_PRODUCTS = 2**25
_N_FOLDS = 5
_MOST_DIGESTS = 1000
# In an environment, the posterior is renewed each time the steps have grown by this share.
_ROUND_SHARE = 0.02


class ContextualBandit(Agent):
    """Learns each action's mean reward by Bayesian linear regression, and tries the unsure ones.

    It learns from an environment with `fit`, or from logged decisions with `partial_fit`. `act`
    gives the action that seems best, and `explore` the one to take while there is more to learn.

    >>> bandit = ContextualBandit().partial_fit([[0], [0], [9], [9]], list("abab"), [1, 0, 0, 1])
    >>> bandit.act([0]), bandit.act([9])
    ('a', 'b')

    Parameters
    ----------
    strategy : "ucb" takes the highest upper confidence bound (Li and others, 2010). "thompson"
        takes the highest draw from the posterior (Agrawal and Goyal, 2013).
    exploration : Multiplies the posterior's deviation. For "ucb" the bound lies sqrt(log steps) / 2
        of those above the mean.
    prior_rows : The prior that slopes are 0 weighs as much as this many rows. By default it is
        the number of columns.
    actions : The actions on offer besides those in the logs. An environment brings its own.
    """

    _takes_categories = _takes_missing = True
    representation_: LinearPolicy
    sums_: ArmSums
    digests_: list[str]  # of the logs that were learned

    def __init__(
        self,
        strategy: str = "ucb",
        *,
        exploration: float = 1.0,
        prior_rows: float | None = None,
        actions: Sequence[Any] = (),
        random_state: Any = None,
    ) -> None:
        self.strategy = strategy
        self.exploration = exploration
        self.prior_rows = prior_rows
        self.actions = actions
        self.random_state = random_state

    def partial_fit(
        self,
        log: Any,
        action: Any,
        reward: Any,
        propensity: Any = None,
        *,
        context: Sequence[str] | None = None,
    ) -> Self:
        """Learn from more decisions. `log` is a path, a frame, or contexts as rows or dicts.

        `action` and `reward` are column names, or values. The `context` is by default all other
        columns but the `propensity`, which is not needed here. It must hold only what was known
        before the decision.
        """
        self._check()
        table = Log(log)
        labels, rewards = table.labels("action", action), table.numbers("reward", reward)
        if propensity is not None:
            table.propensities(propensity)
        before = dict(vars(self))
        try:
            with single_threaded_blas():
                self._absorb(table.contexts(context), labels, rewards)
        except BaseException:  # a refused table must leave no trace
            self.__dict__ = before
            raise
        return self

    def explore(self, observation: Any) -> Any:
        """Return the action that the strategy takes for one context. Untried ones come first."""
        self._check()
        if "generator_" not in vars(self):
            self.generator_ = np.random.RandomState(self._seed() % 2**32)
        if "representation_" not in vars(self) and len(self.actions):
            return list(self.actions)[self.generator_.randint(len(self.actions))]
        cells = self._cells([observation])
        return self.actions_[self._pick(self.representation_, cells, self.generator_)[0]]

    def predict(self, observations: Any) -> list[Any]:
        """Return the action that seems best for each row of a table, or each observation."""
        return [self.actions_[arm] for arm in self.expected_rewards(observations).argmax(axis=1)]

    def expected_rewards(self, observations: Any) -> Matrix:
        """Return the posterior mean reward of each of `actions_`, for each context."""
        return self._policy.scores(self._cells(observations))

    def evaluate_log(
        self, log: Any, action: Any, reward: Any, propensity: Any, *, policy: Any = None
    ) -> OffPolicyValue:
        """Estimate what `act` would have earned in place of the logged decisions.

        `propensity` is the chance with which each logged action was taken. `policy`, a column or
        values, gives other decisions to judge. A log that the bandit learned in one call is
        cross-validated, and an unfitted bandit learns a log for that.
        """
        table = Log(log)
        labels, rewards = table.labels("action", action), table.numbers("reward", reward)
        propensities = table.propensities(propensity)
        wanted = None if policy is None else table.labels("policy", policy)
        contexts = table.contexts()
        if len(rewards) < 2 * _N_FOLDS:
            raise DataError(f"An estimate needs at least {2 * _N_FOLDS} logged decisions.")
        bandit = self
        if "representation_" not in vars(self):
            bandit = clone(self).partial_fit(contexts, labels, rewards)
        elif isinstance(propensity, str) and propensity in getattr(self, "feature_names_in_", ()):
            raise DataError(
                f"The bandit took {propensity!r} for context, but it tells of the logged action. "
                f"Learn again, with propensity={propensity!r}."
            )
        cells, arms = bandit._cells(contexts), bandit._arms_of(labels)
        picks = None if wanted is None else bandit._arms_of(wanted)
        if picks is not None and np.any(picks < 0):
            raise DataError(f"policy must take only the actions {listing(bandit.actions_)}.")
        with single_threaded_blas():
            picks, guesses = bandit._held_out(cells, arms, rewards, picks)
        return estimate(picks == arms, rewards, propensities, guesses)

    def _check(self) -> None:
        if self.strategy not in _STRATEGIES:
            advice = suggestion(str(self.strategy), _STRATEGIES)
            raise ParameterError(f"There is no strategy {self.strategy!r}. {advice}")
        check_number("exploration", self.exploration, "[0, inf)")
        if self.prior_rows is not None:
            check_number("prior_rows", self.prior_rows, "(0, inf)")

    def _learn(
        self, environments: Environments, steps: int, generator: np.random.Generator
    ) -> Iterator[Policy]:
        n_arms, actions = environments.expect_discrete_actions(self), environments.actions
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.actions_, self.digests_ = actions.values(actions.low + np.arange(n_arms)[:, None]), []
        environments.reset(new_seed(generator))
        features = self._begin(environments.observations, np.array(environments.now), 0.0)
        policy, picked = self._policy_of(features, actions), list[Indices]()

        def choose(cells: Array, _: int) -> list[Any]:
            picked.append(self._pick(policy, cells, generator))
            return policy.actions_for(picked[-1][:, None])

        while (n_done := environments.n_steps) < steps:
            picked.clear()
            count = min(math.ceil(_ROUND_SHARE * n_done) or 1, steps - n_done)
            seen = experience(environments, count, choose)
            rewards, arms = seen.rewards[seen.real], np.concatenate(picked)[seen.real]
            if not n_done:
                self.sums_ = replace(self.sums_, level=float(rewards[0]))
            self.sums_ = self.sums_.plus(policy.inputs(seen.before[seen.real]), arms, rewards)
            policy = self._policy_of(features, actions)
            yield policy

    def _pick(self, policy: LinearPolicy, cells: Array, generator: Any) -> Indices:
        posterior, counts = policy.posterior, self.sums_.counts
        inputs = np.ones((len(cells), posterior.n_features + 1))
        inputs[:, :-1] = policy.inputs(cells) - posterior.mean.center
        means = inputs[:, :-1] @ posterior.mean.coefficients.T + posterior.mean.intercepts
        deviations = np.sqrt(np.square(inputs @ posterior.factor).sum(axis=2)).T
        if not counts.all():
            return np.asarray((generator.random(means.shape) + (counts == 0)).argmax(axis=1))
        luck = math.sqrt(math.log(counts.sum())) / 2
        if self.strategy == "thompson":
            luck = generator.standard_normal(means.shape)
        return np.asarray((means + self.exploration * luck * deviations).argmax(axis=1))

    def _begin(self, space: Space, cells: Matrix, level: float) -> Features:
        """Start the sums, about a centre among the first rows, so that they keep their digits."""
        features = Features.plain(space, math.inf)
        sizes = features.sizes(cells).astype(np.float64)
        center = np.nansum(sizes, axis=0) / np.maximum(np.isfinite(sizes).sum(axis=0), 1)
        self._expect_room(features)
        self.sums_ = ArmSums.empty(len(self.actions_), features.width, len(center), level)
        return replace(features, center=center)

    def _expect_room(self, features: Features) -> None:
        if len(self.actions_) * (features.width + 2) ** 2 > _MOST_PRODUCTS:
            widest = int(features.space.levels.argmax())
            name = repr(self.schema_.names[widest]) if "schema_" in vars(self) else "a choice"
            raise DataError(
                f"{len(self.actions_):,} actions with {features.width:,} inputs each are too many "
                f"for a full posterior. Use fewer: {name} alone makes "
                f"{max(1, features.space.levels[widest]):,}."
            )

    def _policy_of(self, features: Features, actions: Space) -> LinearPolicy:
        return LinearPolicy(features, actions, self.sums_.posterior(self._prior_rows(features)))

    def _prior_rows(self, features: Features) -> float:
        return float(self.prior_rows or len(features.space.levels))

    def _absorb(self, contexts: Any, labels: list[Any], rewards: Vector) -> None:
        is_first = "representation_" not in vars(self)
        if are_dicts(contexts) and (is_first or "schema_" in vars(self)):
            contexts = pl.from_dicts(contexts, strict=False, infer_schema_length=None)
        known = [] if is_first else self.actions_
        by_name = {level_name(label): label for label in [*labels, *self.actions, *known]}
        new = sorted(
            by_name.keys() - set(map(level_name, known)), key=lambda name: (len(str(name)), name)
        )
        self.actions_ = [*known, *(by_name[name] for name in new)]
        if is_first:
            cells, self.digests_ = self._learn_columns(contexts).matrix, []
            features = self._begin(
                space_of_rows(self.schema_), without_infinity(cells), float(rewards[0])
            )
        else:
            features = self._widen(contexts)
        cells, arms = self._cells_in(features.space, contexts), self._arms_of(labels)
        inputs = np.nan_to_num(features(cells), posinf=np.inf, neginf=-np.inf)
        self.sums_ = self.sums_.plus(inputs, arms, rewards)
        if not np.isfinite(self.sums_.products).all():
            raise DataError("The log holds a number that is too large to square.")
        self.representation_ = self._policy_of(features, one_choice(len(self.actions_)))
        self.n_steps_ = round(self.sums_.counts.sum())
        if len(arms) >= 2 * _N_FOLDS:
            self.digests_ = [*self.digests_[-_MOST_DIGESTS:], digest(cells, arms, rewards)]

    def _widen(self, contexts: Any) -> Features:
        """Make room for the actions and the categories that are new in these rows."""
        features, places = self.representation_.features, list[int]()
        if "feature_names_in_" in vars(self) and is_frame(contexts):
            self.schema_, places = with_new_levels(self.schema_, contexts)
            features = replace(features, space=space_of_rows(self.schema_))
        self._expect_room(features)
        self.sums_ = self.sums_.widened(len(self.actions_), np.array(places, np.int64))
        return features

    def _arms_of(self, labels: list[Any]) -> Indices:
        arms = {level_name(label): arm for arm, label in enumerate(self.actions_)}
        return np.array([arms.get(level_name(label), -1) for label in labels], np.int64)

    def _cells(self, observations: Any) -> Matrix:
        return self._cells_in(self._policy.observations, observations)

    def _cells_in(self, space: Space, contexts: Any) -> Matrix:
        if "schema_" not in vars(self):
            return space.checked(contexts.to_numpy() if is_frame(contexts) else contexts)
        if are_dicts(contexts):
            names = self.schema_.names
            if missing := [name for name in names if any(name not in row for row in contexts)]:
                raise DataError(f"The context lacks {listing(missing)}.")
            rows = [[row[name] for name in names] for row in contexts]
            return without_infinity(values_of_cells(rows, self.schema_).matrix)
        return without_infinity(self._rows(contexts))

    def _held_out(
        self, cells: Matrix, arms: Indices, rewards: Vector, picks: Indices | None
    ) -> tuple[Indices, Vector]:
        """Return each row's decision and a guess at its reward, both made without that row."""
        policy, inputs = self.representation_, self.representation_.inputs(cells)
        prior_rows = self._prior_rows(policy.features)
        was_learned = digest(cells, arms, rewards) in self.digests_
        nothing = replace(self.sums_, products=np.zeros_like(self.sums_.products))
        logged, folds = nothing.plus(inputs, arms, rewards), np.arange(len(arms)) % _N_FOLDS
        decisions = policy.scores(cells).argmax(axis=1) if picks is None else picks
        guesses = np.empty(len(arms))
        for fold in range(_N_FOLDS):
            rows = np.flatnonzero(folds == fold)
            own = inputs[rows], arms[rows], rewards[rows]
            if picks is None and was_learned:
                rest = self.sums_.plus(*own, sign=-1).posterior(prior_rows)
                decisions[rows] = rest.scores(own[0]).argmax(axis=1)
            scores = logged.plus(*own, sign=-1).posterior(prior_rows).scores(own[0])
            guesses[rows] = scores[np.arange(len(rows)), decisions[rows]]
        return decisions, guesses
