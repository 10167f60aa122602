"""Stacking: a final estimator that learns from its members' out-of-fold predictions."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import TransformerMixin, clone, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

import tercet
from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, listing
from tercet.core.pool import threads
from tercet.learners.base import Estimator, checked_weights
from tercet.learners.ensembles.members import Ensemble, Inputs, Texts, fitted, probabilities
from tercet.learners.refitting import Fold, Routed, Routes, cut_to, folds_of, on_pool, take
from tercet.learners.supervised import Classifier, Regressor
from tercet.learners.trees.base import output_columns
from tercet.tables.schema import Schema, Values

_METHODS = ("predict_proba", "decision_function", "predict")

_STACKING = """A final estimator over the predictions of others. Wolpert (1992).

    The final estimator learns from predictions for rows that the member had not seen. The members
    that predict new rows are then fitted to all the rows.

    Parameters
    ----------
    estimators : Pairs of a name and an estimator, or "drop". Their parameters can be set as
        `name__parameter`. The default is a random forest and extremely randomized trees.
    final_estimator : By default `LogisticRegression()` or `RidgeCV()`.
    cv : A number of folds (5 by default), a splitter, pairs of row numbers, or "prefit" if the
        members were already fitted to other rows. Rows in no held-out part are left out.
    stack_method : For classes, the members' method to use, or "auto" for the first that exists of
        predict_proba, decision_function and predict.
    passthrough : Give the final estimator the columns of X too.
    n_jobs : The number of threads, by default one for each core.
    verbose : Accepted for scikit-learn's sake. Nothing is printed.
"""


def _of_the_final(method: str) -> Any:
    return available_if(lambda stack: getattr(stack._final(), method))


def _of_ones(found: Any, model: Any) -> Matrix:
    """Of a list with each label's probabilities, keep those of 1, which a fold may have lacked."""
    if isinstance(found, list):
        found = np.transpose(
            [own @ labels for own, labels in zip(found, model.classes_, strict=True)]
        )
    return np.asarray(found, np.float64)


class _Stacking(TransformerMixin, Ensemble):  # type: ignore[misc]
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED, "groups": UNUSED}

    def __init__(
        self,
        estimators: Sequence[tuple[str, Any]] | None = None,
        final_estimator: Any = None,
        *,
        cv: Any = None,
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.final_estimator = final_estimator
        self.cv = cv
        self.n_jobs = n_jobs
        self.passthrough = passthrough
        self.verbose = verbose

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters = super().get_params(deep)
        for name, member in self._given_members().items() if deep else ():
            inner = member.get_params() if hasattr(member, "get_params") else {}
            parameters |= {name: member} | {f"{name}__{key}": inner[key] for key in inner}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        self.estimators = parameters.pop("estimators", self.estimators)
        members = self._given_members()
        if replaced := {name: parameters.pop(name) for name in members.keys() & parameters.keys()}:
            members |= replaced
            self.estimators = list(members.items())
        for key in list(parameters):
            name, _, inner = key.partition("__")
            if name in members:
                members[name].set_params(**{inner: parameters.pop(key)})
        return super().set_params(**parameters)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Learn from X and y. `groups` goes to the splitter in `cv`, and `params` is routed."""
        templates = self._checked_templates()
        inputs = self._learn_inputs(X)
        y, weights = self._read_targets(y, sample_weight, len(inputs))
        metadata = self._metadata(self._routes(), params, weights, groups)
        self.stack_method_ = [self._method_of(template) for template in templates]
        with threads(self.n_jobs):
            if isinstance(self.cv, str) and self.cv == "prefit":
                self.estimators_, rows = templates, np.arange(len(y))
                outputs = self._outputs(inputs)
            else:
                rows, outputs = self._cross_fit(inputs, y, metadata)
            self.n_member_outputs_ = [output.shape[1] for output in outputs]
            features = self._for_final(outputs, inputs.rows(rows) if self.passthrough else inputs)
            self.final_estimator_ = fitted(
                clone(self._final()), features, y[rows], take(weights, rows)
            )
        return self

    def _learn_inputs(self, X: Any) -> Inputs:
        if self.passthrough or (texts := Texts.of(X)) is None:
            return super()._learn_inputs(X)
        for name in ("schema_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        return texts

    def _inputs(self, X: Any) -> Inputs:
        if "schema_" in vars(self) or "final_estimator_" not in vars(self):
            return super()._inputs(X)
        if (texts := Texts.of(X)) is None:
            raise DataError("This stack learned from a list of texts, so X must be one too.")
        return texts

    def get_metadata_routing(self) -> Any:
        """Say that the members and the splitter may each ask for metadata."""
        return self._routes().router()

    def predict(self, X: Any, **params: Any) -> Any:
        """Return the final estimator's predictions. `params` goes to its `predict`."""
        return self._from_final("predict", X, **params)

    def transform(self, X: Any) -> Any:
        """Return the members' predictions side by side, then X's columns under `passthrough`."""
        inputs = self._inputs(X)
        return self._joined(self._outputs(inputs), inputs)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns of `transform`."""
        check_is_fitted(self)
        given = _check_feature_names_in(self, input_features)
        prefix, kept = type(self).__name__.lower(), self._members()
        names = [
            f"{prefix}_{name}{index if count > 1 else ''}"
            for name, count in zip(kept, self.n_member_outputs_, strict=True)
            for index in range(count)
        ]
        return np.array([*names, *(given if self.passthrough else ())], object)

    @property
    def named_estimators(self) -> Bunch:
        """The members as they were given, by name."""
        return Bunch(**(self._given_members() or self._members()))

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members by name, or "drop"."""
        check_is_fitted(self)
        return Bunch(
            **self.named_estimators | dict(zip(self._members(), self.estimators_, strict=True))
        )

    def _routes(self) -> Routes:
        return Routes(type(self).__name__, self._members(), self.cv)

    def _read_targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Array, Vector | None]:
        columns = output_columns(y) if is_classifier(self) else [y]
        if len(columns) == 1:
            target = self._learn_target(y, sample_weight, n_rows)
            labels = self.classes_[target.y.astype(np.int64)] if target.n_classes else target.y
            return labels, target.weights
        table = np.stack([self._column(column, n_rows) for column in columns], axis=1)
        if not np.isin(table, (0, 1)).all():
            raise DataError("With several columns, y must hold only 0 and 1.")
        self.classes_: Any = [np.array([0, 1], table.dtype)] * len(columns)
        return table, checked_weights(sample_weight, n_rows)

    def _given_members(self) -> dict[str, Any]:
        try:
            return dict(self.estimators or ())
        except (TypeError, ValueError):  # `fit` will say what is wrong
            return {}

    def _members(self) -> dict[str, Any]:
        if self.estimators is not None:
            return {name: each for name, each in self._given_members().items() if each != "drop"}
        task = "Classifier" if isinstance(self, Classifier) else "Regressor"
        kinds = {"random_forest": f"RandomForest{task}", "extra_trees": f"ExtraTrees{task}"}
        return {name: getattr(tercet, kind)(random_state=0) for name, kind in kinds.items()}

    def _templates(self) -> list[Any]:
        return list(self._members().values())

    def _checked_templates(self) -> list[Any]:
        names, own = list(self._given_members()), self.get_params(deep=False)
        is_named = all(
            isinstance(name, str) and "__" not in name and name not in own for name in names
        )
        if not (self._members() and is_named and len(names) == len(self.estimators or ())):
            raise ParameterError(
                "estimators must be a list of (name, estimator) pairs, not all dropped. The names "
                f"must differ, hold no '__' and be no parameter's; got {self.estimators!r}."
            )
        for template in (*self._templates(), self._final()):
            self._check_template(template)
        if is_classifier(self) and not is_classifier(self._final()):
            raise ParameterError(f"final_estimator must be a classifier, got {self._final()!r}.")
        return self._templates()

    def _final(self) -> Any:
        if self.final_estimator is not None:
            return self.final_estimator
        return tercet.LogisticRegression() if isinstance(self, Classifier) else tercet.RidgeCV()

    def _method_of(self, member: Any) -> str:
        wanted = getattr(self, "stack_method", "predict")
        offered = [method for method in _METHODS if hasattr(member, method)]
        if not offered or wanted not in ("auto", *offered):
            raise ParameterError(
                f"stack_method is {wanted!r}, but {member!r} has only {listing(offered)}."
            )
        return offered[0] if wanted == "auto" else wanted

    def _cross_fit(
        self, inputs: Inputs, y: Array, metadata: Routed
    ) -> tuple[Indices, list[Matrix]]:
        """Fit the members. Return the held-out rows, and each member's predictions for them."""
        folds, members = (
            folds_of(self.cv, y, y, is_classifier(self), **metadata.split),
            self._members(),
        )
        methods = dict(zip(members, self.stack_method_, strict=True))

        def run(task: tuple[str, Fold | None]) -> Any:
            name, fold = task
            member, params = clone(members[name]), metadata.fits[name]
            if fold is None:
                return fitted(member, inputs.for_member(member), y, None, **params)
            train, held = fold
            params = cut_to(params, train, len(y))
            fitted(member, inputs.rows(train).for_member(member), y[train], None, **params)
            return self._output(member, methods[name], inputs.rows(held))

        count = len(members)
        results = on_pool(run, [(name, fold) for fold in (None, *folds) for name in members])
        self.estimators_ = results[:count]
        outputs = [np.vstack(results[count + at :: count]) for at in range(count)]
        return np.concatenate([held for _, held in folds]), outputs

    def _output(self, member: Any, method: str, inputs: Inputs) -> Matrix:
        X = inputs.for_member(member)
        if isinstance(getattr(self, "classes_", None), list):
            return _of_ones(getattr(member, method)(X), member)
        if method == "predict_proba":  # of two classes, the first says nothing more
            return probabilities(member, X, self.classes_)[:, int(len(self.classes_) == 2) :]
        output = np.asarray(getattr(member, method)(X))
        if method == "predict" and is_classifier(member):
            output = np.searchsorted(self.classes_, output)
        elif method == "decision_function" and len(member.classes_) < len(self.classes_):
            raise DataError(
                "A fold lacks a class, so a member has no score for it. Use fewer folds."
            )
        return np.asarray(output.reshape(len(inputs), -1), np.float64)

    def _outputs(self, inputs: Inputs) -> list[Matrix]:
        pairs = zip(self.estimators_, self.stack_method_, strict=True)
        return [self._output(member, method, inputs) for member, method in pairs]

    def _joined(self, outputs: list[Matrix], inputs: Inputs) -> Any:
        parts: list[Any] = [*outputs, inputs.values.matrix] if self.passthrough else outputs
        is_sparse = scipy.sparse.issparse(parts[-1])
        return scipy.sparse.hstack(parts, format="csr") if is_sparse else np.hstack(parts)

    def _for_final(self, outputs: list[Matrix], inputs: Inputs) -> Any:
        features = self._joined(outputs, inputs)
        if not self.passthrough or self.schema_.is_numeric:
            return features
        if not isinstance(self._final(), Estimator):
            raise ParameterError(
                "With text or dates, passthrough needs a final estimator of Tercet's."
            )
        predictions = Schema.of_numbers(sum(self.n_member_outputs_)).columns
        return Values(Schema((*predictions, *self.schema_.columns)), features)

    def _from_final(self, method: str, X: Any, **params: Any) -> Any:
        with threads(self.n_jobs):
            inputs = self._inputs(X)
            features = self._for_final(self._outputs(inputs), inputs)
            return getattr(self.final_estimator_, method)(features, **params)


class StackingClassifier(_Stacking, Classifier):
    __doc__ = f"""{_STACKING}
    >>> members = [("tree", tercet.DecisionTreeClassifier()), ("bayes", tercet.GaussianNB())]
    >>> stack = StackingClassifier(members).fit([[x] for x in range(20)], [0] * 10 + [1] * 10)
    >>> stack.predict([[2], [17]])
    array([0, 1])
    """

    def __init__(
        self,
        estimators: Sequence[tuple[str, Any]] | None = None,
        final_estimator: Any = None,
        *,
        cv: Any = None,
        stack_method: str = "auto",
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimators,
            final_estimator,
            cv=cv,
            n_jobs=n_jobs,
            passthrough=passthrough,
            verbose=verbose,
        )
        self.stack_method = stack_method

    @_of_the_final("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Matrix:
        """Return each class's probability, or with several labels that of each being 1."""
        return _of_ones(self._from_final("predict_proba", X), self.final_estimator_)

    @_of_the_final("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """Return the final estimator's raw scores."""
        return np.asarray(self._from_final("decision_function", X))


class StackingRegressor(_Stacking, Regressor):
    __doc__ = f"""{_STACKING}
    >>> members = [("tree", tercet.DecisionTreeRegressor()), ("line", tercet.LinearRegression())]
    >>> StackingRegressor(members).fit([[x] for x in range(50)], range(50)).predict([[20]]).round()
    array([20.])
    """
