"""What is exported: a trained model or a fitted estimator, each with its own answers to match."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from tercet.core.arrays import Array, Matrix
from tercet.deploy.export.encoding import encoded
from tercet.deploy.export.graph import ExportError, Tensor
from tercet.deploy.export.heads import decided, exported_labels, head_tensors
from tercet.deploy.export.kernels import votes_of
from tercet.deploy.export.scores import inverse_link, scores_of
from tercet.deploy.outputs import head_arrays, outputs_of
from tercet.deploy.samples import made_up_rows
from tercet.model.model import Head, Model
from tercet.model.task import Decision
from tercet.objectives.costs import CostMatrix
from tercet.representations.kernel_expansion import OneVersusOne
from tercet.tables.options import Spelling
from tercet.tables.schema import Schema, Values


class Subject(Protocol):
    schema: Schema
    spelling: Spelling

    def tensors(self, values: Tensor) -> dict[str, Tensor]:
        """Add the nodes, and return the outputs by name."""
        ...

    def arrays(self, values: Values) -> dict[str, Array]:
        """Return what those outputs should be."""
        ...

    def decisions(self, exported: Mapping[str, Array]) -> dict[str, Array]:
        """Return the labels and intervals that follow from the exported numbers."""
        ...

    def made_up(self, n_rows: int) -> Matrix: ...

    def metadata(self) -> dict[tuple[str, str], str]: ...

    def representations(self) -> list[Any]: ...


def subject_of(model: Any) -> Subject:
    if isinstance(model, Model):
        return _Trained(model)
    return _Fitted(getattr(model, "best_estimator_", model))


class _Trained:
    def __init__(self, model: Model) -> None:
        self._model, self.schema, self.spelling = model, model.schema, model.spelling
        self._outputs = outputs_of(model)

    def tensors(self, values: Tensor) -> dict[str, Tensor]:
        return self._named([head_tensors(head, values) for head in self._model.heads])

    def arrays(self, values: Values) -> dict[str, Array]:
        return self._named([head_arrays(head, values) for head in self._model.heads])

    def decisions(self, exported: Mapping[str, Array]) -> dict[str, Array]:
        found = {}
        for head in self._model.heads:
            names = [output.name for output in self._outputs if output.head is head]
            if head.task.kind != "regression":
                found[names[0]] = head.answers(exported[names[1]])
            elif head.bands is not None:
                found |= zip(names[1:], head.bands(exported[names[0]]).T, strict=True)
        return found

    def made_up(self, n_rows: int) -> Matrix:
        return made_up_rows(self.schema, self._model.profile.typical, n_rows)

    def metadata(self) -> dict[tuple[str, str], str]:
        facts = {}
        for name, part, head in self._outputs:
            if part == "probabilities":
                facts[name, "classes"] = json.dumps(head.task.labels)
            elif part == "prediction":
                facts[name, "target"] = head.task.target
            elif head.bands is not None:
                facts[name, "coverage"] = str(head.bands.coverage)
        return facts

    def representations(self) -> list[Any]:
        return [
            member.representation for head in self._model.heads for member in head.blend.members
        ]

    def _named(self, by_head: list[list[Any]]) -> dict[str, Any]:
        flat = (part for parts in by_head for part in parts)
        return {output.name: part for output, part in zip(self._outputs, flat, strict=True)}


class _Fitted:
    """An estimator whose `encoding_`, `representation_` and `link_` give its whole prediction."""

    def __init__(self, estimator: Any) -> None:
        name, fitted = type(estimator).__name__, getattr(estimator, "__dict__", {})
        parts = "head_" if "head_" in fitted else "representation_", "schema_", "link_", "predict"
        if not all(hasattr(estimator, part) for part in parts):
            raise ExportError(
                f"This {name} cannot be exported. That takes a model from `tercet train`, or a "
                "fitted Tercet classifier or regressor that is not made of other estimators."
            )
        self._estimator, self.schema, self.spelling = estimator, estimator.schema_, Spelling()
        self._head: Head | None = fitted.get("head_")
        self._classes: Any = fitted.get("classes_")
        if isinstance(self._classes, list) or fitted.get("is_multilabel_"):
            raise ExportError(f"This {name} has several targets with classes. Export one for each.")
        self._has_probabilities = estimator.link_ in ("logit", "probability") and hasattr(
            estimator, "predict_proba"
        )

    def tensors(self, values: Tensor) -> dict[str, Tensor]:
        if self._head is not None:
            prediction, *others = head_tensors(self._head, values)
            return self._named(prediction, others[0] if self._has_probabilities else None)
        estimator, encoding = self._estimator, getattr(self._estimator, "encoding_", None)
        design, part = encoded(encoding, values) if encoding else values, estimator.representation_
        scores = scores_of(part, design)
        expected = inverse_link(estimator.link_, scores, part.n_outputs)
        if self._classes is None:
            return self._named(expected if part.n_outputs > 1 else expected.columns(0), None)
        if isinstance(part, OneVersusOne):
            positions = votes_of(part, design, estimator.break_ties).best()
        elif (costs := _costs_of(estimator)) is not None:
            positions = decided(Decision(costs=costs), expected)
        else:
            positions = scores.best() if part.n_outputs > 1 else scores.columns(0) > 0
        labels = positions.look_up(exported_labels(self._classes))
        return self._named(labels, expected if self._has_probabilities else None)

    def arrays(self, values: Values) -> dict[str, Array]:
        predicted = self._estimator.predict(values)
        chances = self._estimator.predict_proba(values) if self._has_probabilities else None
        return self._named(predicted[:, 0] if predicted.shape[1:] == (1,) else predicted, chances)

    def decisions(self, exported: Mapping[str, Array]) -> dict[str, Array]:
        if not self._has_probabilities:
            return {}
        chances = exported["probabilities"]
        if self._head is not None:
            return {"prediction": self._head.answers(chances)}
        costs = _costs_of(self._estimator)
        return {"prediction": self._classes[costs.decide(chances) if costs else chances.argmax(1)]}

    def made_up(self, n_rows: int) -> Matrix:
        """An estimator keeps no profile, so the numbers are of many sizes."""
        generator, takes = np.random.default_rng(0), self._estimator.__sklearn_tags__().input_tags
        shape = n_rows, len(self.schema.columns)
        typical = generator.normal(size=shape) * 10.0 ** generator.integers(-1, 3, (n_rows, 1))
        typical[::2] = typical[::2].round()
        if self.schema.is_numeric and not takes.allow_nan:
            return np.abs(typical).round() if takes.positive_only else typical
        for at, column in enumerate(self.schema.columns):
            if column.kind == "category":
                typical[:, at] = generator.integers(max(1, len(column.levels)), size=n_rows)
            elif column.kind == "date":
                typical[:, at] = generator.integers(2**31, size=n_rows)
        rows = made_up_rows(self.schema, typical, n_rows)
        return rows if takes.allow_nan else np.where(np.isnan(rows), typical, rows)

    def metadata(self) -> dict[tuple[str, str], str]:
        if not self._has_probabilities:
            return {}
        return {("probabilities", "classes"): json.dumps(exported_labels(self._classes).tolist())}

    def representations(self) -> list[Any]:
        if self._head is None:
            return [self._estimator.representation_]
        return [member.representation for member in self._head.blend.members]

    def _named(self, prediction: Any, probabilities: Any) -> dict[str, Any]:
        named = {"prediction": prediction, "probabilities": probabilities}
        return {name: part for name, part in named.items() if part is not None}


def _costs_of(estimator: Any) -> CostMatrix | None:
    """Return the costs by which a generative classifier or a tree decides, if it does."""
    criterion = getattr(estimator, "objective", None) or getattr(estimator, "criterion", None)
    holder = criterion if estimator.link_ == "probability" else estimator
    costs = getattr(holder, "costs", None)
    return costs if costs is None or isinstance(costs, CostMatrix) else CostMatrix(costs)
