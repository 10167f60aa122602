"""The multilayer perceptrons, and the targets that each takes."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if

from tercet import objectives
from tercet.core.arrays import Array, Matrix
from tercet.core.errors import DataError, ParameterError
from tercet.learners.base import as_data_errors
from tercet.learners.neural.base import MultilayerPerceptron
from tercet.learners.neural.settings import NetworkSettings
from tercet.learners.neural.task import Task
from tercet.learners.streaming import declare_classes
from tercet.learners.supervised import ProbabilisticClassifier, Regressor
from tercet.learners.unsupervised import check_choice, row_weights
from tercet.objectives.base import Loss, Objective, link_of
from tercet.objectives.links import invert_link

_CLASS_LINKS = ("logit", "margin")


class MLPClassifier(MultilayerPerceptron, ProbabilisticClassifier):
    __doc__ = f"""A feed-forward network for classes. Rumelhart, Hinton and Williams (1986).

    `y` holds labels, or a column of 0 and 1 for each of several labels, or under `KLDivergence` a
    probability for each class.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> MLPClassifier((16,), solver="lbfgs", random_state=0).fit(X, y).predict(X).tolist()
    ['same', 'differ', 'differ', 'same']
    {NetworkSettings.__doc__}"""

    _losses = (
        objectives.LogLoss(),
        objectives.KLDivergence(),
        objectives.Hinge(),
        objectives.SquaredHinge(),
        objectives.CostMatrix([[0, 1], [1, 0]]),
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(MultilayerPerceptron._can_fit_in_parts)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Take one epoch over these rows. The first call must list all the `classes`."""
        is_new = not hasattr(self, "representation_")
        declare_classes(self, classes)
        if is_new and _as_columns(y) is None:
            self._learn_columns(X)
            self.n_outputs_ = len(self.classes_) if len(self.classes_) > 2 else 1
            self.is_multilabel_, is_new = False, False
        return self._partial_fit(*self._examples(X, y, sample_weight, is_new))

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class, or for several labels a 0 or 1 for each."""
        if getattr(self, "is_multilabel_", False):
            return (self._scores(X) > 0).astype(np.int64)
        return super().predict(X)

    def _has_probabilities(self) -> bool:
        loss = self.objective.loss if isinstance(self.objective, Objective) else self.objective
        return loss is None or link_of(loss) == "logit"

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Matrix:
        """Return the probability of each class or label, in the order of `classes_`."""
        scores = self._scores(X)
        if self.is_multilabel_:
            return invert_link("logit", scores.reshape(-1, 1))[:, 1].reshape(scores.shape)
        return invert_link("logit", scores)

    predict_log_proba = available_if(_has_probabilities)(ProbabilisticClassifier.predict_log_proba)

    @available_if(lambda self: not self._has_probabilities())  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """Return the margins, under a loss that gives no probabilities."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _task(self, y: Any, sample_weight: Any, n_rows: int, loss: Loss, is_new: bool) -> Task:
        if link_of(loss) not in _CLASS_LINKS:
            raise ParameterError(
                f"MLPClassifier cannot use {loss!r}. A classifier's loss has link = 'logit', as "
                "LogLoss does, or 'margin', as Hinge does."
            )
        columns, is_soft = _as_columns(y, n_rows), isinstance(loss, objectives.KLDivergence)
        is_multilabel, weights = (
            columns is not None and not is_soft,
            row_weights(sample_weight, n_rows),
        )
        if is_new:
            self.is_multilabel_ = is_multilabel
        elif self.is_multilabel_ != is_multilabel:
            raise DataError("y must have the form that it had when the network was first fitted.")
        if columns is None:
            target = (self._learn_target if is_new else self._known_target)(y, weights, n_rows)
            return Task(target.y, weights, loss, target.n_outputs, False, True)
        if is_multilabel and not np.isin(columns, (0, 1)).all():
            raise DataError(
                "A y of several columns must hold only 0 and 1, a column for each label. "
                "For probabilities as targets, use objective=KLDivergence()."
            )
        n_columns = columns.shape[1]
        self.classes_ = np.arange(n_columns) if is_new else self.classes_
        n_outputs = 1 if is_soft and n_columns == 2 else n_columns
        return Task(columns, weights, loss, n_outputs, is_multilabel, True)


class MLPRegressor(MultilayerPerceptron, Regressor):
    __doc__ = f"""A feed-forward network for one or several numbers.

    `loss` is "squared_error" or "poisson", unless there is an `objective`. With
    `standardize_target`, the last layer learns the target's deviation from its best constant, in
    units of its spread, so the target's own unit does not matter.

    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> network = MLPRegressor(solver="lbfgs", standardize_target=True, random_state=0)
    >>> network.fit(X, 1e6 * np.abs(X[:, 0])).score(X, 1e6 * np.abs(X[:, 0])) > 0.999
    True
    {NetworkSettings.__doc__}"""

    _losses = (
        objectives.SquaredError(),
        objectives.Poisson(),
        objectives.AbsoluteError(),
        objectives.Huber(),
        objectives.Quantile(),
        objectives.EpsilonInsensitive(),
    )

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        objective: Loss | Objective | None = None,
        optimizer: Any = None,
        dropout: float = 0.0,
        average: bool = False,
        n_knots: int | None = None,
        embedding_rate: float = 1.0,
        scoring: str | None = None,
        standardize_target: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        # scikit-learn reads an estimator's parameters from this signature, so it lists them all.
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @available_if(MultilayerPerceptron._can_fit_in_parts)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take one epoch over these rows."""
        is_new = not hasattr(self, "representation_")
        return self._partial_fit(*self._examples(X, y, sample_weight, is_new))

    def predict(self, X: Any) -> Array:
        """Return each row's predicted value, or its row of them."""
        scores = self._scores(X)
        values = invert_link(self.link_, scores)
        return values[:, 0] if values.shape[1] == 1 else values

    def _default_loss(self) -> Loss:
        names = ("squared_error", "poisson")
        check_choice("loss", self.loss, names)
        return self._losses[names.index(self.loss)]

    def _task(self, y: Any, sample_weight: Any, n_rows: int, loss: Loss, is_new: bool) -> Task:
        if link_of(loss) in _CLASS_LINKS:
            raise ParameterError(f"MLPRegressor cannot use {loss!r}, which is a loss for classes.")
        columns, weights = _as_columns(y, n_rows), row_weights(sample_weight, n_rows)
        if columns is None:
            return Task(self._learn_target(y, None, n_rows).y, weights, loss, 1, False, False)
        return Task(columns, weights, loss, columns.shape[1], True, False)


def _as_columns(y: Any, n_rows: int | None = None) -> Matrix | None:
    """Return a target of several columns as numbers, and None for any other."""
    with as_data_errors():
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        if len(shape) != 2 or shape[1] < 2:
            return None
        columns = y.toarray() if hasattr(y, "toarray") else y
        columns = check_array(columns, dtype=np.float64, order="C", input_name="y")
    if n_rows not in (None, len(columns)):
        raise DataError(f"X has {n_rows} rows, but y has {len(columns)}.")
    return columns  # type: ignore[no-any-return]
