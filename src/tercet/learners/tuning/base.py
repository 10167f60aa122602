"""What the searches share: the table of results, the choice, the refit and the delegation."""

import copy
import numbers
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

import tercet
from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, TercetError, listing
from tercet.core.pool import threads
from tercet.learners.base import Estimator
from tercet.learners.refitting import (
    Fold,
    Routed,
    Routes,
    given,
    is_routing,
    length_of,
    refuse_unrouted,
)
from tercet.learners.tuning.plan import Settings, configured
from tercet.learners.tuning.scoring import Part, Scoring
from tercet.learners.tuning.trials import Trials

SEARCH_PARAMETERS = """\
    estimator : Any scikit-learn-compatible estimator. The default is `LogisticRegression()`.
    scoring : A measure's name or a scorer, or by default the estimator's `score`.
    cv : A number of folds (5 by default), a splitter, or pairs of row numbers.
    refit : Fit the best setting to all the rows. A function of `cv_results_` may choose it.
    error_score : The score of a fit that fails, or "raise".
    return_train_score : Score the training rows too.
    n_jobs : The number of threads, by default one for each core. It never changes the scores.
    verbose : 1 prints how many fits there are, and 2 or more also each fit's scores."""


def _of_the_best(name: str) -> Any:
    """Make a method that the best estimator answers."""

    def method(self: "Search", X: Any) -> Any:
        return getattr(self._best(), name)(X)

    def is_offered(self: "Search") -> bool:
        self._expect_refit(name)
        best = self.best_estimator_ if "best_estimator_" in vars(self) else self._template()
        return getattr(best, name) is not None

    method.__name__, method.__doc__ = name, f"Call `{name}` of `best_estimator_`."
    return available_if(is_offered)(method)


class Search(MetaEstimatorMixin, Estimator):  # type: ignore[misc]
    """A subclass says which settings to try on which rows."""

    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED, "groups": UNUSED}
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}

    predict = _of_the_best("predict")
    predict_proba = _of_the_best("predict_proba")
    predict_log_proba = _of_the_best("predict_log_proba")
    decision_function = _of_the_best("decision_function")
    score_samples = _of_the_best("score_samples")
    transform = _of_the_best("transform")
    inverse_transform = _of_the_best("inverse_transform")

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), copy.deepcopy(get_tags(self._template()))
        tags.estimator_type, tags.input_tags = inner.estimator_type, inner.input_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.target_tags = inner.target_tags
        return tags

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Cross-validate the settings, and fit the best to all the rows.

        `groups` goes to the splitter and the other `params` to the estimator's `fit`.
        `sample_weight` also weighs the scores. Under scikit-learn's metadata routing, each goes
        to the parts that ask for it.
        """
        template = self._template()
        if isinstance(template, type) or not hasattr(template, "fit"):
            raise ParameterError(f"{type(self).__name__} needs an estimator, got {template!r}.")
        scoring = Scoring(template, self.scoring)
        if y is None and get_tags(template).target_tags.required:
            name = type(template).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None.")
        if scoring.is_several:
            self._chosen_measure(list(scoring.scorers))
        if sample_weight is not None:
            params["sample_weight"] = np.asarray(sample_weight)
        if is_routing():
            metadata = self._routes().follow(params | given(groups=groups))
        else:
            weighted = scoring.weighted_by(params.get("sample_weight"), length_of(X))
            metadata = Routed({"estimator": params}, given(groups=groups), weighted)
        options = self.error_score, bool(self.return_train_score), self.verbose
        trials = Trials(template, X, y, scoring, metadata, *options)
        folds, params = trials.folds(self.cv), metadata.fits["estimator"]
        for name in [name for name in vars(self) if name.endswith("_") or name == "_cv_results"]:
            delattr(self, name)
        self.settings_, self.tables_ = self._explore(trials, folds)
        self.n_splits_ = len(folds)
        names = [name[5:] for name in self.tables_ if name.startswith("test_")]
        self.multimetric_ = scoring.is_several or names != ["score"]
        if measure := self._chosen_measure(names) if self.multimetric_ else "score":
            self._choose(measure)
        if self.refit:
            start, best = time.perf_counter(), configured(template, self.best_params_)
            with threads(self.n_jobs):
                best.fit(*(trials.X,) if y is None else (trials.X, trials.y), **params)
            self.best_estimator_, self.refit_time_ = best, time.perf_counter() - start
        return self

    def get_metadata_routing(self) -> Any:
        """Say that the estimator, the splitter and the scorers may each ask for metadata."""
        return self._routes().router()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Score the best estimator by the measure that chose it."""
        best = self._best()
        scoring = Scoring(best, self.scoring)
        if is_routing():
            asked = (
                self._routes().follow(params | given(sample_weight=sample_weight), "score").scores
            )
        else:
            refuse_unrouted(self, params)
            asked = scoring.weighted_by(sample_weight, length_of(X))
        scores = scoring(best, Part(X, y, asked))
        if self.multimetric_ and callable(self.refit):
            raise ParameterError("With several measures, score needs refit to name one of them.")
        found = (
            scores.get(self.refit, scores.get("score")) if self.multimetric_ else scores["score"]
        )
        if isinstance(found, Exception):
            raise found
        return float(found)  # type: ignore[arg-type]

    @property
    def cv_results_(self) -> dict[str, Any]:
        """Return scikit-learn's table of results, as a dict of columns."""
        check_is_fitted(self, "tables_")
        if "_cv_results" not in vars(self):
            self._cv_results = self._more_results() | _results(self.settings_, self.tables_)
        return self._cv_results

    @property
    def scorer_(self) -> Any:
        check_is_fitted(self, "tables_")
        scoring = Scoring(self._template(), self.scoring)
        return scoring.scorers if scoring.is_several else scoring.scorers["score"]

    @property
    def classes_(self) -> Any:
        return self._best().classes_

    @property
    def n_features_in_(self) -> Any:
        return self._best().n_features_in_

    @property
    def feature_names_in_(self) -> Any:  # type: ignore[override]
        return self._best().feature_names_in_

    def _explore(
        self, trials: Trials, folds: list[Fold]
    ) -> tuple[list[Settings], dict[str, Matrix]]:
        """Return the settings that were tried, and their `Trials.tables`."""
        raise NotImplementedError

    def _more_results(self) -> dict[str, Any]:
        return {}

    def _n_finalists(self) -> int:
        """Return how many of the last settings the best is chosen from."""
        return len(self.settings_)

    def _template(self) -> Any:
        return tercet.LogisticRegression() if self.estimator is None else self.estimator

    def _routes(self) -> Routes:
        scorers = Scoring(self._template(), self.scoring).scorers
        return Routes(type(self).__name__, {"estimator": self._template()}, self.cv, scorers)

    def _best(self) -> Any:
        self._expect_refit("best_estimator_")
        if "best_estimator_" not in vars(self):
            check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _expect_refit(self, name: str) -> None:
        if not self.refit:
            raise AttributeError(f"With refit=False, {type(self).__name__} has no {name}.")

    def _chosen_measure(self, names: list[str]) -> str | None:
        """Return the one of several measures that chooses the best setting, if any does."""
        if self.refit is not False and not callable(self.refit) and self.refit not in names:
            raise ParameterError(
                f"With several measures, refit must be one of {listing(names)}, a function or "
                f"False. Got {self.refit!r}."
            )
        return names[0] if callable(self.refit) else self.refit or None

    def _choose(self, measure: str) -> None:
        scores = self.tables_[f"test_{measure}"]
        if callable(self.refit):
            best = self.refit(self.cv_results_)
            if not (isinstance(best, numbers.Integral) and 0 <= int(best) < len(scores)):
                raise ParameterError(f"refit must return a row of cv_results_, got {best!r}.")
        else:
            first = len(scores) - self._n_finalists()
            best = first + merits(scores[first:]).argmax()
            self.best_score_ = scores[best].mean()
            if not np.isfinite(self.best_score_):
                message = "No setting has a finite score on every fold. See cv_results_."
                warnings.warn(message, stacklevel=3)
        self.best_index_, self.best_params_ = int(best), self.settings_[int(best)]


def listed(make: Callable[[], Iterable[Settings]]) -> list[Settings]:
    """Run scikit-learn's `ParameterGrid` or `ParameterSampler`, with errors of our own."""
    try:
        settings = list(make())
    except TercetError:
        raise
    except (TypeError, ValueError) as error:
        raise ParameterError(str(error)) from None
    if not settings:
        raise ParameterError("There are no settings to try.")
    return settings


def merits(scores: Matrix) -> Vector:
    """Return the mean scores, without folds on which no setting has one. NaN is the worst."""
    is_usable = ~np.isnan(scores).all(axis=0)
    means = (scores[:, is_usable] if is_usable.any() and not is_usable.all() else scores).mean(
        axis=1
    )
    return np.where(np.isnan(means), -np.inf, means)


def _results(settings: list[Settings], tables: dict[str, Matrix]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name, table in tables.items():
        if name.startswith(("test_", "train_")):
            results |= {f"split{at}_{name}": column for at, column in enumerate(table.T)}
        with np.errstate(invalid="ignore"):
            results |= {f"mean_{name}": table.mean(axis=1), f"std_{name}": table.std(axis=1)}
        if name.startswith("test_"):
            losses = -merits(table)
            results[f"rank_{name}"] = (np.sort(losses).searchsorted(losses) + 1).astype(np.int32)
        if name == "score_time":
            keys = dict.fromkeys(key for own in settings for key in own)
            results |= {f"param_{key}": _column(settings, key) for key in keys}
            results["params"] = settings
    return results


def _column(settings: list[Settings], key: str) -> Array:
    """Return a parameter's values, masked where a setting does not have it."""
    values = {at: own[key] for at, own in enumerate(settings) if key in own}
    are_numbers = all(isinstance(value, numbers.Number | np.bool_) for value in values.values())
    dtype = np.array(list(values.values())).dtype if are_numbers else object
    cells, is_absent = np.zeros(len(settings), dtype), np.ones(len(settings), np.bool_)
    for at, value in values.items():
        cells[at], is_absent[at] = value, False
    return np.ma.MaskedArray(cells, is_absent)
