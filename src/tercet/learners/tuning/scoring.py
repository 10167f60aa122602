"""scikit-learn's `scoring`, with the common measures taken by `tercet.metrics`.

scikit-learn spends about a millisecond on checks for each score, which is longer than many fits.
"""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer, get_scorer_names

from tercet import metrics
from tercet.core.arrays import Array
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.learners.base import checked_weights
from tercet.learners.refitting import Params

Scores: TypeAlias = dict[str, float | Exception]
_NAMED_SCORER = type(get_scorer("r2"))


class Part(NamedTuple):
    """Some of the rows, and each measure's metadata for them."""

    X: Any
    y: Any
    params: Mapping[str, Params] = {}


class _Answers:
    """A model's answers for some rows, each found once."""

    def __init__(self, model: Any, X: Any) -> None:
        self.model, self._X = model, X
        self._found: dict[str, Any] = {}

    def __getitem__(self, method: str) -> Any:
        if method not in self._found:
            if not hasattr(self.model, method):
                raise DataError(f"There is no {method}.")
            self._found[method] = getattr(self.model, method)(self._X)
        return self._found[method]

    def of_second_class(self, *methods: str) -> Any:
        found = self[next((name for name in methods if hasattr(self.model, name)), methods[-1])]
        if len(getattr(self.model, "classes_", ())) != 2:
            raise DataError("This measure needs two classes.")
        return found if found.ndim == 1 else found[:, 1]

    def of_class_one(self, *methods: str) -> Any:
        found = self.of_second_class(*methods)
        if self.model.classes_[1] != 1:
            raise DataError("This measure takes 1 as the positive class.")
        return found


_Quick: TypeAlias = Callable[[_Answers, Any, Any], float]


def _of_predictions(measure: Callable[..., float], sign: int = 1, **options: Any) -> _Quick:
    return lambda answers, y, w: sign * measure(y, answers["predict"], sample_weight=w, **options)


_RANKINGS = "decision_function", "predict_proba"
# After a DataError from one of these, scikit-learn's scorer has the last word.
_FOR_NUMBER_COLUMNS: dict[str, _Quick] = {
    "r2": _of_predictions(metrics.r2_score),
    "neg_mean_squared_error": _of_predictions(metrics.mean_squared_error, -1),
    "neg_root_mean_squared_error": _of_predictions(metrics.root_mean_squared_error, -1),
    "neg_mean_absolute_error": _of_predictions(metrics.mean_absolute_error, -1),
}
_FOR_FLAG_COLUMNS: dict[str, _Quick] = {
    "accuracy": _of_predictions(metrics.accuracy_score),
    **{
        f"{name}_{average}".removesuffix("_binary"): _of_predictions(
            getattr(metrics, f"{name}_score"), average=average
        )
        for name in ("precision", "recall", "f1")
        for average in ("binary", "macro", "micro", "weighted")
    },
}
_FOR_ONE_COLUMN: dict[str, _Quick] = {
    **_FOR_NUMBER_COLUMNS,
    **_FOR_FLAG_COLUMNS,
    "balanced_accuracy": _of_predictions(metrics.balanced_accuracy_score),
    "neg_mean_poisson_deviance": _of_predictions(metrics.mean_poisson_deviance, -1),
    "neg_log_loss": lambda answers, y, w: (
        -metrics.log_loss(
            y, answers["predict_proba"], labels=answers.model.classes_, sample_weight=w
        )
    ),
    "neg_brier_score": lambda answers, y, w: (
        -metrics.brier_score_loss(y, answers.of_class_one("predict_proba"), sample_weight=w)
    ),
    "roc_auc": lambda answers, y, w: metrics.roc_auc_score(
        y, answers.of_second_class(*_RANKINGS), sample_weight=w
    ),
    "roc_auc_ovr": lambda answers, y, w: metrics.roc_auc_score(
        y, answers["predict_proba"], sample_weight=w
    ),
    "average_precision": lambda answers, y, w: metrics.average_precision_score(
        y, answers.of_class_one(*_RANKINGS), sample_weight=w
    ),
}
_DEFAULTS = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}


class Scoring:
    """One measure, named "score", or several. A function may also return a dict of several."""

    def __init__(self, estimator: Any, scoring: Any) -> None:
        self.is_several = isinstance(scoring, list | tuple | set | Mapping)
        self._given = _by_name(scoring) if self.is_several else {"score": scoring}
        self.scorers = {name: _scorer(estimator, each) for name, each in self._given.items()}
        self._estimator = estimator

    @property
    def reads_only_predictions(self) -> bool:
        """A function of the user's might read any fitted attribute."""
        return all(isinstance(each, str | None | _NAMED_SCORER) for each in self._given.values())

    @functools.cached_property
    def _weighted(self) -> set[str]:
        """Name the measures that take weights."""
        functions = {
            name: self._estimator.score if self._given[name] is None else scorer
            for name, scorer in self.scorers.items()
        }
        return {
            name
            for name, function in functions.items()
            if "sample_weight"
            in inspect.signature(getattr(function, "_score_func", function)).parameters
        }

    def weighted_by(self, sample_weight: Any, n_rows: int | None) -> dict[str, Params]:
        """Give the weights to each measure that takes them, and warn of the others."""
        if not np.ndim(sample_weight):
            return {}
        weights = checked_weights(sample_weight, n_rows or len(sample_weight))
        for name in sorted(self.scorers.keys() - self._weighted):
            message = f"{self.scorers[name]!r} takes no sample_weight, so it counts all rows alike."
            warnings.warn(message, stacklevel=3)
        return {name: {"sample_weight": weights} for name in self._weighted}

    def __call__(self, model: Any, part: Part, is_ours: bool = False) -> Scores:
        """Return each measure's value, or what went wrong with it."""
        scores: Scores = {}
        answers = _Answers(model, part.X) if is_ours and np.shape(part.y) else None
        for name in self.scorers:
            try:
                found = self._measure(name, model, part, answers)
                several = found if isinstance(found, Mapping) else {name: found}
                if any(np.ndim(value) for value in several.values()):
                    raise ParameterError(f"A scorer must give one number, got {found!r}.")
                scores |= {key: float(value) for key, value in several.items()}
            except Exception as error:
                scores[name] = error
        return scores

    def _measure(self, name: str, model: Any, part: Part, answers: _Answers | None) -> Any:
        given = self._given[name] or _DEFAULTS.get(getattr(type(model), "score", None))
        asked = part.params.get(name, {})
        if answers and isinstance(given, str) and asked.keys() <= {"sample_weight"}:
            y = np.asarray(part.y)
            if quick := _quick_measures(y).get(given):
                with contextlib.suppress(DataError):
                    return quick(answers, y, asked.get("sample_weight"))
        return self.scorers[name](
            model, *(part.X,) if part.y is None else (part.X, part.y), **asked
        )


def _quick_measures(y: Array) -> dict[str, _Quick]:
    if len(y) < 2 or y.ndim == 1:
        return _FOR_ONE_COLUMN if len(y) > 1 else {}
    return _FOR_NUMBER_COLUMNS | (_FOR_FLAG_COLUMNS if ((y == 0) | (y == 1)).all() else {})


def _by_name(scoring: Any) -> dict[str, Any]:
    names = sorted(scoring, key=str) if isinstance(scoring, set) else list(scoring)
    if not names or not all(isinstance(name, str) for name in names):
        raise ParameterError(
            f"Several measures must be a list of names, or a dict by name. Got {scoring!r}."
        )
    return {name: scoring[name] if isinstance(scoring, Mapping) else name for name in names}


def _scorer(estimator: Any, scoring: Any) -> Any:
    if isinstance(scoring, str) and scoring not in (known := get_scorer_names()):
        raise ParameterError(f"There is no scoring {scoring!r}. {suggestion(scoring, known)}")
    if getattr(scoring, "__module__", "").startswith("tercet.metrics"):
        raise ParameterError(f"Wrap {scoring.__name__} in sklearn.metrics.make_scorer, or name it.")
    try:
        return check_scoring(estimator, scoring)
    except (TypeError, ValueError) as error:
        raise ParameterError(str(error)) from None
