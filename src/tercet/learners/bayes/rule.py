"""The rule that every generative classifier shares: prior times likelihood, then least cost."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.learners.base import as_data_errors
from tercet.learners.bayes.classes import Classes
from tercet.learners.bayes.statistics import Labelled
from tercet.learners.blocks import blockwise, is_sharded, learn_blocks
from tercet.learners.supervised import ProbabilisticClassifier
from tercet.objectives import CostMatrix
from tercet.objectives.classification import log_softmax
from tercet.representations.base import Representation
from tercet.representations.posterior import Posterior


class Assignable:
    """A fitted attribute that a user may replace, upon which the model's `_take` rebuilds it.

    A fit writes such attributes straight to `vars(model)`.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        try:
            return self if model is None else vars(model)[self._name]
        except KeyError:
            raise AttributeError(f"{owner.__name__} has no {self._name} before a fit.") from None

    def __set__(self, model: Any, value: Any) -> None:
        check_is_fitted(model, "posterior_")
        before = vars(model)[self._name]
        with as_data_errors():
            if isinstance(before, list):
                value = [kernel_array(part) for part in value]
                fits = list(map(np.shape, value)) == list(map(np.shape, before))
            else:
                fits = (value := kernel_array(value)).shape == before.shape
        if not fits:
            raise DataError(f"A new {self._name} must have the shape of the fitted one.")
        vars(model)[self._name] = value
        model._take(self._name)


class GenerativeClassifier(ProbabilisticClassifier):
    """A subclass fits p(x | class) and draws from it. The rest follows from Bayes' rule.

    `costs[i][j]`, if given, is the cost of predicting class j when the truth is class i. `predict`
    then takes the class of least expected cost, and the probabilities stay as they are.
    """

    costs: Any
    posterior_: Posterior

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"CostMatrix": []}

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class, or with `costs` the one of least expected cost."""
        if self.costs is None:
            return super().predict(X)
        decisions = self._cost_matrix().decide(self.predict_proba(X))
        return self.classes_.take(decisions)

    @blockwise
    def predict_log_proba(self, X: Any) -> Matrix:
        """Return log probabilities, which keep their digits where the probabilities are 0."""
        scores = self._scores(X)
        finite = np.clip(scores, -1e300, 1e300)
        return log_softmax(finite[:, 0] if scores.shape[1] == 1 else finite)

    def sample(
        self, n_samples: int = 1, *, label: Any = None, random_state: Any = None
    ) -> tuple[Matrix, Array]:
        """Draw new rows and their labels: from the prior, or all of the class `label`."""
        check_is_fitted(self, "posterior_")
        check_number("n_samples", n_samples, "[1, inf)", whole=True)
        with as_data_errors():
            generator = check_random_state(random_state)
        if label is None:
            priors = np.exp(self.posterior_.log_priors)
            which = generator.choice(len(priors), n_samples, p=priors / priors.sum())
        elif label in (labels := self.classes_.tolist()):
            which = np.full(n_samples, labels.index(label))
        else:
            raise DataError(f"There is no class {label!r}. The classes are {labels}.")
        return self._draw(which, generator), self.classes_.take(which)

    def _learn_rows(self, X: Any, y: Any, sample_weight: Any) -> Classes:
        if is_sharded(X):
            return Classes.of(learn_blocks(self, X, y, sample_weight))
        rows = self._learn_columns(X).matrix
        return Classes.of(Labelled.of(rows, self._learn_target(y, sample_weight, rows.shape[0])))

    def _draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        """Draw one row from each of the classes at these positions."""
        raise NotImplementedError

    def _apply_rule(self, priors: Vector, likelihood: Representation) -> None:
        if self.costs is not None:
            self._cost_matrix().expect_classes(len(priors))
        with np.errstate(divide="ignore"):
            self.posterior_ = Posterior(np.log(priors), likelihood)
        self.representation_, self.link_ = self.posterior_.simplified(), "logit"

    def _cost_matrix(self) -> CostMatrix:
        return self.costs if isinstance(self.costs, CostMatrix) else CostMatrix(self.costs)


def priors_of(given: Any, counts: Vector) -> Vector:
    """Return the given priors scaled to a sum of 1, or else the classes' shares of the rows."""
    if given is None:
        return np.asarray(counts / counts.sum())
    with as_data_errors():
        priors = np.asarray(given, np.float64)
    if priors.shape != counts.shape:
        raise ParameterError(
            f"Number of priors must match number of classes: {len(counts)}, not {priors.size}."
        )
    if not (np.all(priors >= 0) and 0 < priors.sum() < np.inf):
        raise ParameterError(f"Priors must be non-negative, and not all 0; got {given!r}.")
    return np.asarray(priors / priors.sum())
