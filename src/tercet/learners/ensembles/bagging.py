"""Bagging: the mean of one estimator's fits to random samples of the rows and columns."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, thread_count, threads
from tercet.learners.blocks import blockwise
from tercet.learners.ensembles.members import (
    Ensemble,
    Inputs,
    are_plain_trees,
    fitted,
    probabilities,
    seeded_clone,
    takes_weights,
)
from tercet.learners.ensembles.parts import Listing, Remembering
from tercet.learners.ensembles.sampling import (
    OutOfBag,
    RowSampler,
    averaged,
    count_or_share,
    member_seeds,
)
from tercet.learners.refitting import on_pool
from tercet.learners.supervised import ProbabilisticClassifier, Regressor
from tercet.learners.trees.base import output_columns
from tercet.learners.trees.single import DecisionTreeClassifier, DecisionTreeRegressor
from tercet.representations.trees import TreeEnsemble
from tercet.tables.features import Target

_MOST_REDRAWS = 100

_BAGGING = """The mean of an estimator's fits to random samples. Breiman (1996); Ho (1998).

    Parameters
    ----------
    estimator : Any scikit-learn estimator. The default is a decision tree.
    n_estimators : The number of members. Under a deadline, those that were started are kept.
    max_samples, max_features : The rows and the columns for each member: a count or a share.
    bootstrap, bootstrap_features : Draw them with replacement. A row's chance follows its weight.
    oob_score : Score each row by the members that did not draw it.
    warm_start : Keep the members of the last fit, and add more up to `n_estimators`.
    n_jobs : The number of threads, by default one for each core.
    random_state : The seed of the draws and of the members.
    verbose : Accepted for scikit-learn's sake. Nothing is printed.

    Attributes
    ----------
    estimators_, estimators_samples_, estimators_features_ : The members, their rows and columns.
    oob_score_, and oob_decision_function_ or oob_prediction_ : With `oob_score`.
"""


class _Bagging(Listing, Remembering, Ensemble):
    _default: ClassVar[type]
    estimators_: list[Any]
    estimators_features_: list[Indices]

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.bootstrap_features = bootstrap_features
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the members. In a bootstrap, the weights set each row's chance of being drawn."""
        (template,) = self._templates()
        n_kept = len(getattr(self, "estimators_", ())) if self.warm_start else 0
        self._check_parameters(template, n_kept)
        inputs = self._inputs(X) if n_kept else self._learn_inputs(X)
        y, target = self._read_targets(y, sample_weight, len(inputs), is_known=n_kept > 0)
        weights = np.ones(len(y)) if target.weights is None else target.weights
        self.sampler_ = RowSampler.of(weights, self.max_samples, bool(self.bootstrap))
        is_weighted = target.weights is not None and not self.bootstrap
        draw_columns, refit = self._column_sampler(), None

        def fit_member(seed: int) -> tuple[Any, Indices, int] | None:
            if seed != seeds[0] and time_is_up():
                return None
            columns, (row_seed, counts) = draw_columns(seed), self._draw_rows(seed, target)
            own = counts * weights if is_weighted else counts
            if refit:
                return refit(own, seed), columns, row_seed
            member = seeded_clone(template, seed)
            return _fit(member, inputs.columns(columns), y, own, is_weighted), columns, row_seed

        seeds = member_seeds(self._seed(), self.n_estimators).tolist()
        with threads(self.n_jobs):
            if len(draw_columns(0)) == self.n_features_in_ and not self.bootstrap_features:
                refit = inputs.refitter(template, y)
            members = list(filter(None, on_pool(fit_member, seeds[n_kept:])))
        if not n_kept:
            self.estimators_, self.estimators_features_, self.seeds_ = [], [], list[int]()
        self.estimators_ += [member for member, _, _ in members]
        self.estimators_features_ += [columns for _, columns, _ in members]
        self.seeds_ += [row_seed for _, _, row_seed in members]
        for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
            self.__dict__.pop(name, None)
        if self.oob_score:
            self._score_out_of_bag(inputs, y, weights)
        self._forest()
        return self

    @property
    def estimator_(self) -> Any:
        check_is_fitted(self)
        return self._templates()[0]

    @property
    def estimators_samples_(self) -> list[Array]:
        check_is_fitted(self)
        return list(map(self.sampler_.rows, self.seeds_))

    def _templates(self) -> list[Any]:
        return [self._default() if self.estimator is None else self.estimator]

    def _check_parameters(self, template: Any, n_kept: int) -> None:
        self._check_template(template)
        check_number("n_estimators", self.n_estimators, f"[{max(n_kept, 1)}, 1e7]", whole=True)
        if self.oob_score and (self.warm_start or not self.bootstrap):
            raise ParameterError("oob_score needs bootstrap=True and warm_start=False.")
        if n_kept == self.n_estimators:
            warnings.warn("A warm start adds no members unless n_estimators rises.", stacklevel=3)

    def _read_targets(
        self, y: Any, sample_weight: Any, n_rows: int, is_known: bool
    ) -> tuple[Array, Target]:
        """Return what the members learn, and its first column as a target."""
        read = self._known_target if is_known else self._learn_target
        if is_classifier(self):
            target = read(y, sample_weight, n_rows)
            return self.classes_[target.y.astype(np.int64)], target
        columns = output_columns(y)
        targets = [read(each, sample_weight, n_rows) for each in (columns if columns[1:] else [y])]
        self.n_outputs_ = len(targets)
        table = np.stack([target.y for target in targets], axis=1)
        return table if len(targets) > 1 else table[:, 0], targets[0]

    def _draw_rows(self, seed: int, target: Target) -> tuple[int, Vector]:
        """Return a seed whose sample has two classes, as most classifiers need, and its counts."""
        for attempt in range(_MOST_REDRAWS):
            counts = self.sampler_.counts(seed + (attempt << 32))
            if not target.n_classes or np.ptp(target.y[counts > 0]):
                return seed + (attempt << 32), counts
        raise DataError("The samples hold only one class each. Raise max_samples.")

    def _column_sampler(self) -> Callable[[int], Indices]:
        n_columns = self.n_features_in_
        count = max(1, int(count_or_share("max_features", self.max_features, n_columns)))
        if count > n_columns:
            raise ParameterError(f"max_features is {count}, but there are {n_columns} columns.")

        def draw(seed: int) -> Indices:
            if count == n_columns and not self.bootstrap_features:
                return np.arange(count)
            generator = np.random.default_rng([seed, 1])
            return np.sort(generator.choice(n_columns, count, replace=self.bootstrap_features))

        return draw

    def _output(self, member: Any, X: Any) -> Matrix:
        if is_classifier(self):
            return probabilities(member, X, self.classes_)
        return np.reshape(member.predict(X), (-1, self.n_outputs_))

    def _forest(self) -> TreeEnsemble | None:
        """Return the members as one ensemble, if they are trees that can be joined."""

        def join() -> TreeEnsemble | None:
            if not are_plain_trees(self, self.estimators_):
                return None
            trees = [member.representation_ for member in self.estimators_]
            pairs = zip(trees, self.estimators_features_, strict=True)
            features = np.concatenate([columns[tree.feature] for tree, columns in pairs])
            forest = averaged(TreeEnsemble.sum_of(trees))
            return replace(
                forest, n_features=self.n_features_in_, feature=features.astype(np.int32)
            )

        return self._remembered("forest", list(getattr(self, "estimators_", ())), join)

    def _scores(self, X: Any) -> Matrix:
        if (forest := self._forest()) is None:
            return self._mean(X, self._output)
        with threads(self.n_jobs):
            return forest.scores(self._rows(X))

    def _mean(self, X: Any, output: Callable[[Any, Any], Array]) -> Array:
        inputs = self._inputs(X)
        pairs = list(zip(self.estimators_, self.estimators_features_, strict=True))

        def output_of(pair: tuple[Any, Indices]) -> Array:
            return output(pair[0], inputs.columns(pair[1]).for_member(pair[0]))

        with threads(self.n_jobs):  # a few members at a time, so that memory does not grow
            step, total = thread_count(200.0 * len(inputs)), np.zeros(())
            for start in range(0, len(pairs), step):
                total = sum(parallel_map(output_of, pairs[start : start + step]), total)
        return total / len(pairs)

    def _score_out_of_bag(self, inputs: Inputs, y: Array, weights: Vector) -> None:
        out_of_bag = OutOfBag(
            len(y), len(self.classes_) if is_classifier(self) else self.n_outputs_
        )
        members = zip(self.estimators_, self.estimators_features_, self.seeds_, strict=True)
        for member, columns, seed in members:
            X = inputs.columns(columns).for_member(member)
            out_of_bag.add(self._output(member, X), self.sampler_.counts(seed) == 0)
        scores = out_of_bag.means()
        if is_classifier(self):
            self.oob_decision_function_, predicted = scores, self.classes_[scores.argmax(axis=1)]
        else:
            self.oob_prediction_ = predicted = scores.reshape(y.shape)
        self.oob_score_ = out_of_bag.score(self, y, predicted, weights)


def _fit(member: Any, inputs: Inputs, y: Array, weights: Vector, is_weighted: bool) -> Any:
    """Fit a member to its sample: by weights, or by copies of rows if `weights` are only counts."""
    if inputs.suit(member):
        return member.fit(inputs.values, y, sample_weight=weights)
    rows = np.flatnonzero(weights)
    if takes_weights(member) or is_weighted:
        return fitted(member, inputs.rows(rows).given, y[rows], weights[rows])
    rows = rows.repeat(weights[rows].astype(np.int64))
    return fitted(member, inputs.rows(rows).given, y[rows], None)


class BaggingClassifier(_Bagging, ProbabilisticClassifier):
    __doc__ = f"""{_BAGGING}
    >>> BaggingClassifier(random_state=0).fit([[0], [1], [8], [9]], [0, 0, 1, 1]).predict([[9]])
    array([1])
    """
    _default = DecisionTreeClassifier
    link_ = "probability"

    @available_if(lambda self: hasattr(self._templates()[0], "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """Return the mean of the members' raw scores."""

        def raw_scores(member: Any, X: Any) -> Array:
            if len(member.classes_) < len(self.classes_):
                raise DataError(
                    "A member has no score for a class that it never saw. Use predict_proba."
                )
            return np.asarray(member.decision_function(X))

        return self._mean(X, raw_scores)


class BaggingRegressor(_Bagging, Regressor):
    __doc__ = f"""{_BAGGING}
    >>> X, y = [[x] for x in range(20)], [1] * 10 + [5] * 10
    >>> BaggingRegressor(random_state=0).fit(X, y).predict([[0]])
    array([1.])
    """
    _default = DecisionTreeRegressor
    link_ = "identity"

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return each row's predicted value, or a row of them if there are several outputs."""
        scores = self._scores(X)
        return scores if self.n_outputs_ > 1 else scores[:, 0]
