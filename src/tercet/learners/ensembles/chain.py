"""A classifier for each label, which also sees the labels before its own."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if

import tercet
from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, listing
from tercet.core.pool import threads
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.ensembles.members import Ensemble, Inputs, fitted
from tercet.learners.labels import distinct_labels
from tercet.learners.refitting import Fold, Params, Routed, Routes, cut_to, folds_of, on_pool, paced
from tercet.tables.frames import is_frame

_METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function"
_SUREST = np.finfo(np.float64).eps
_LEAST_BLOCK_ROWS, _BLOCK_CELLS = 1024, 2**17


def _offers(method: str) -> Any:
    return available_if(lambda chain: hasattr(chain._templates()[0], method))


class ClassifierChain(ClassifierMixin, Ensemble):  # type: ignore[misc]
    """Predicts several labels in turn, each from X and those before it. Read and others (2011).

    >>> X = np.arange(20.0)[:, None]
    >>> ClassifierChain().fit(X, np.c_[X > 5, X > 12].astype(int)).predict([[9], [18]]).tolist()
    [[1, 0], [1, 1]]

    Parameters
    ----------
    estimator : The classifier to copy for each label. The default is `LogisticRegression()`.
    order : The columns of y in the order to predict them, "random", or None for their own.
    cv : None to learn from the true earlier labels, or folds to learn from predictions of them.
    chain_method : The method whose answers are passed on, or a list of which the first that the
        estimator has is used.
    random_state : The seed of a random order.
    n_jobs : The number of threads, by default one for each core.
    verbose : Accepted for scikit-learn's sake. Nothing is printed.

    Attributes
    ----------
    estimators_, classes_ : One for each link, in the order of `order_`. A label that never varies
        has its value in place of an estimator. If y is a vector, the chain is its only link.
    """

    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED, "groups": UNUSED}

    def __init__(
        self,
        estimator: Any = None,
        *,
        order: Any = None,
        cv: Any = None,
        chain_method: Any = "predict",
        random_state: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.order = order
        self.cv = cv
        self.chain_method = chain_method
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Learn from a column for each label. `groups` goes to `cv`, and `params` is routed."""
        self._check_template(template := self._templates()[0])
        self.chain_method_ = self._method_of(template)
        inputs = self._learn_inputs(X)
        weights = checked_weights(sample_weight, len(inputs))
        metadata = self._metadata(self._routes(), params, weights, groups)
        params = metadata.fits["estimator"]
        with as_data_errors():
            table = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        self.has_label_columns_ = table.ndim == 2
        if not self.has_label_columns_:
            self.order_, y = np.zeros(1, np.int64), self._column(y, len(inputs))
            self.estimators_ = [fitted(clone(template), inputs.given, y, None, **params)]
            self.classes_: Any = self.estimators_[0].classes_
            return self
        self.order_ = self._order(table.shape[1])
        labels = [self._column(column, len(inputs)) for column in table.T[self.order_]]
        self.classes_ = [distinct_labels(column)[0] for column in labels]
        earlier = np.empty(table.shape)
        with threads(self.n_jobs):
            for at, column in enumerate(labels[:-1]):
                earlier[:, at] = (
                    self._as_numbers(at, column)
                    if self.cv is None
                    else self._out_of_fold(inputs, earlier[:, :at], column, metadata)
                )
            self.estimators_ = paced(
                lambda at: self._link(_joined(inputs, earlier[:, :at]), labels[at], params),
                range(len(labels)),
                len(inputs),
            )
        return self

    def get_metadata_routing(self) -> Any:
        """Say that the links and the splitter may each ask for metadata."""
        return self._routes().router()

    def predict(self, X: Any) -> Array:
        """Return a column of labels for each of y's."""
        return self._answers(X, "predict")

    @_offers("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Matrix:
        """Return each label's probability, given what was predicted for those before it."""
        return self._answers(X, "predict_proba")

    @_offers("predict_proba")  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Matrix:
        """Return the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    @_offers("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Matrix:
        """Return each link's raw score."""
        return self._answers(X, "decision_function")

    def _templates(self) -> list[Any]:
        return [tercet.LogisticRegression() if self.estimator is None else self.estimator]

    def _routes(self) -> Routes:
        return Routes(type(self).__name__, {"estimator": self._templates()[0]}, self.cv)

    def _method_of(self, template: Any) -> str:
        given = self.chain_method
        offered = [method for method in _METHODS if hasattr(template, method)]
        for method in given if isinstance(given, list | tuple) else [given]:
            if method in offered:
                return str(method)
        raise ParameterError(f"chain_method must be one of {listing(offered)}, got {given!r}.")

    def _order(self, n_labels: int) -> Array:
        if not n_labels:
            raise DataError("y has no columns.")
        if isinstance(self.order, str) and self.order == "random":
            return np.asarray(check_random_state(self.random_state).permutation(n_labels))
        order = np.arange(n_labels) if self.order is None else np.array(self.order, ndmin=1)
        if order.dtype.kind not in "iu" or sorted(order.tolist()) != list(range(n_labels)):
            raise ParameterError(
                f"order must hold each of 0 to {n_labels - 1} once, or be 'random'. "
                f"Got {self.order!r}."
            )
        return order

    def _link(self, X: Any, y: Array, params: Params) -> Any:
        """Fit a classifier, or return the only class: a rare label may be in no training row."""
        weights = params.get("sample_weight")
        counted = y if weights is None else y[np.asarray(weights) > 0]
        if (counted == counted[0]).all():
            return counted[:1].copy()
        return fitted(clone(self._templates()[0]), X, y, None, **params)

    def _out_of_fold(self, inputs: Inputs, earlier: Matrix, y: Array, metadata: Routed) -> Vector:
        def passed_on(fold: Fold) -> Vector:
            train, held_out = (_joined(inputs.rows(rows), earlier[rows]) for rows in fold)
            link = self._link(
                train, y[fold[0]], cut_to(metadata.fits["estimator"], fold[0], len(y))
            )
            at = earlier.shape[1]
            return self._passed_on(at, self._answer(at, link, held_out, self.chain_method_))

        folds = folds_of(self.cv, y, y, True, **metadata.split)
        rows = np.concatenate([held_out for _, held_out in folds])
        if not np.array_equal(np.sort(rows), np.arange(len(y))):
            raise ParameterError("The cv of a chain must hold out each row exactly once.")
        return np.asarray(np.concatenate(paced(passed_on, folds, len(y)))[rows.argsort()])

    def _answers(self, X: Any, method: str) -> Array:
        inputs = self._inputs(X)
        if not self.has_label_columns_:
            return np.asarray(getattr(self.estimators_[0], method)(inputs.given))
        with threads(self.n_jobs):
            size = max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // self.n_features_in_)
            if len(inputs) < 2 * size or not isinstance(inputs.given, np.ndarray):
                return self._along_chain(inputs, method)
            # Each link gets a wider copy of its rows, which is quick while they are in the cache.
            blocks = np.array_split(np.arange(len(inputs)), len(inputs) // size)
            return np.vstack(
                on_pool(lambda rows: self._along_chain(inputs.rows(rows), method), blocks)
            )

    def _along_chain(self, inputs: Inputs, method: str) -> Array:
        earlier, answers = np.empty((len(inputs), len(self.order_))), []
        for at, link in enumerate(self.estimators_):
            rows, names = _joined(inputs, earlier[:, :at]), {method, self.chain_method_}
            found = {name: self._answer(at, link, rows, name) for name in names}
            earlier[:, at] = self._passed_on(at, found[self.chain_method_])
            answers.append(found[method])
        return np.column_stack([answers[at] for at in self.order_.argsort()])

    def _answer(self, at: int, link: Any, X: Any, method: str) -> Array:
        """Return a link's labels, or its scores for the second of its two classes."""
        classes = self.classes_[at]
        if method != "predict" and len(classes) > 2:
            raise DataError(f"{method} needs labels of two values, but one has {len(classes)}.")
        if not isinstance(link, np.ndarray):
            found = np.asarray(getattr(link, method)(X))
            return found if found.ndim == 1 else found[:, 1]
        is_on = link[0] == (classes[1] if len(classes) > 1 else 1)
        chance = 1 - _SUREST if is_on else _SUREST
        certain = link[0], float(is_on), np.log(chance), np.log(chance / (1 - chance))
        return np.full(X.shape[0], certain[_METHODS.index(method)])

    def _passed_on(self, at: int, answers: Array) -> Vector:
        return self._as_numbers(at, answers) if self.chain_method_ == "predict" else answers

    def _as_numbers(self, at: int, labels: Array) -> Vector:
        is_text = labels.dtype.kind not in "biuf"
        return np.asarray(np.searchsorted(self.classes_[at], labels) if is_text else labels, float)


def _joined(inputs: Inputs, earlier: Matrix) -> Any:
    """Put the earlier labels to the right of the columns. A frame stays a frame."""
    X = inputs.given
    if hasattr(X, "tocsr"):
        return scipy.sparse.hstack([X, scipy.sparse.csr_array(earlier)], format="csr")
    if not is_frame(X):
        cells = X if isinstance(X, np.ndarray) and X.dtype.kind == "f" else np.array(X, object)
        return np.hstack([cells, earlier])
    prefix = "label "
    while any(str(name).startswith(prefix) for name in X.columns):
        prefix = f"_{prefix}"
    added = {f"{prefix}{at}": column for at, column in enumerate(earlier.T)}
    if hasattr(X, "iloc"):
        return X.rename(columns=str).assign(**added)
    return X.hstack(type(X)(added)) if added else X
