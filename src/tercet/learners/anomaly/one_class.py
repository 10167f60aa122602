"""The support vector machine of one class."""

from typing import Any, Self

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.anomaly.base import OutlierDetector
from tercet.learners.svm.base import SupportVectorMachine
from tercet.learners.svm.gram import Grams
from tercet.learners.svm.machines import Fit, Machine, combination, support_vectors
from tercet.learners.unsupervised import row_weights
from tercet.objectives import Hinge
from tercet.optimizers.dual import Dual, Gram
from tercet.representations.base import Representation
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.kernel_expansion import KernelExpansion, KernelFunction

_GUESSES, _GUESS_SHARE = 6, 0.02


class OneClassSVM(OutlierDetector, SupportVectorMachine):
    """The plane of widest margin from the origin under a kernel. Schölkopf and others (2001).

    `nu` is at least the share of training rows that fall outside, and at most that of support
    vectors. The other parameters and the attributes are those of `SVC`.

    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit(X).predict([[0, 0], [4, 4]]).tolist()
    [1, -1]
    """

    _loss_kind = Hinge

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from X, or from the training rows' similarities if the kernel is "precomputed"."""
        check_number("nu", self.nu, "(0, 1]")
        rows = self._training_rows(X)
        costs = row_weights(sample_weight, rows.shape[0])
        function, optimizer = self._kernel_and_optimizer(rows, costs)
        counted = costs.nonzero()[0]
        with threads(self.n_jobs):
            gram = Grams(function, rows, costs, self.tol).of(counted, self.cache_size * 2**20)
            dual = Dual(np.zeros(len(counted)), np.zeros(len(counted)), costs[counted])
            found = optimizer.minimize_dual(dual, gram, _likely_start(gram, dual.upper, self.nu))
        used, ending = found.solution[:-1].nonzero()[0], (found.stop, found.n_iterations)
        machine = Machine(counted[used], found.solution[used], found.solution[-1], None, *ending)
        self._keep(_fit_of(machine, function, rows))
        # Rows on the margin are solved only to within tol: that must not make outliers of them.
        self.offset_, self.n_iter_ = np.array([-machine.intercept - self.tol]), machine.n_iterations
        return self

    def score_samples(self, X: Any) -> Vector:
        """Return each row's weighted similarity to the support vectors."""
        return self._scores(X)[:, 0]

    @property
    def intercept_(self) -> Vector:
        """Return minus `offset_`."""
        return np.asarray(-self.offset_)


def _fit_of(machine: Machine, function: KernelFunction, X: Any) -> Fit:
    """Leave the intercept out of the scores: it is the detector's offset."""
    support, zero = machine.support, np.zeros(1)
    terms = machine.coefficients[None], np.array([0, len(support)]), np.zeros((1, 1), np.int64)
    vectors = support_vectors(function, X, support)
    expansion = KernelExpansion(X.shape[1], function, vectors, *terms, zero)
    scorer: Representation = expansion
    if function.kind == "linear":
        scorer = Hyperplane.of(combination(machine.coefficients, X[support])[None], zero)
    return Fit(scorer, expansion, support, [machine])


def _likely_start(gram: Gram, costs: Vector, nu: float) -> Vector:
    """Give the whole sum to the rows that are likely to end outside.

    Those are the rows least like the others outside. Each guess measures that against a few of the
    last guess's rows, and they are averaged as in the method of Frank and Wolfe (1956).
    """
    every = np.arange(len(costs))
    likeness, outside = np.zeros(len(costs)), every
    for guess in range(1, _GUESSES + 1):
        few = outside[:: max(1, round(len(outside) / (32 + _GUESS_SHARE * nu * len(costs))))]
        likeness += guess * gram.multiply(every, few, costs[few] / costs[few].sum())
        start = _filled(likeness.argsort(), costs, nu * costs.sum())
        outside = start.nonzero()[0]
    return start


def _filled(order: Indices, costs: Vector, total: float) -> Vector:
    """Raise coefficients to their bounds in this order, until they sum to the total."""
    coefficients, bounds = np.empty(len(costs)), costs[order]
    coefficients[order] = np.clip(total - (bounds.cumsum() - bounds), 0, bounds)
    return coefficients
