"""The estimators that have a body: a network from a table's row, an image or a text to features."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.deep.base import DeepEstimator, Recipe
from tercet.deep.batches import Part
from tercet.deep.inputs.base import Input
from tercet.deep.inputs.images import ImageInput
from tercet.deep.inputs.tables import TableInput
from tercet.deep.inputs.texts import MOST_TOKENS, TextInput, Vocabulary, texts_in
from tercet.deep.networks.layers import Body
from tercet.deep.pretrained import PretrainedLayout, Repository
from tercet.deep.training import Trainable

_NOUNS = {TableInput: "tables", ImageInput: "images", TextInput: "texts"}
_COLUMN_ATTRIBUTES = ("schema_", "n_features_in_", "feature_names_in_")
_BATCH_SIZES = {TableInput: 4096, ImageInput: 64, TextInput: 64}


@dataclass(eq=False, repr=False, kw_only=True)
class EncodingEstimator(DeepEstimator):
    """Its module has a `body`, which can start from a pretrained one and be handed on in turn."""

    pretrained: Any = None

    def embed(self, X: Any) -> Array:
        """Return the body's features for each example."""
        check_is_fitted(self)
        return self._apply(self.module_.body, X)

    def _apply(self, function: Any, X: Any) -> Array:
        return self._answers(function, self._read(X), _BATCH_SIZES[type(self.input_)])

    def _read(self, X: Any) -> Part:
        return self.input_.read(self._rows(X) if isinstance(self.input_, TableInput) else X)

    def _start(self, kind: type, X: Any, **settings: Any) -> tuple[Body, Part]:
        """Set `input_`, and return the body to train and the examples for it."""
        self.input_: Input
        if source := self._source():
            return self._take_over(source, kind, settings), self._read(X)
        if kind is TableInput:
            return self._start_on_table(X, settings["sizes"], settings["dropout"])
        if self.pretrained is None:
            self.input_ = _new_input(kind, X, settings)
            return self.input_.body(), self._read(X)
        repository = Repository(self.pretrained, "images" if kind is ImageInput else "text")
        self.input_ = found = (
            ImageInput.for_pretrained(X, settings["size"], repository, settings["flips"])
            if kind is ImageInput
            else TextInput.for_pretrained(repository, settings.get("most_tokens", MOST_TOKENS))
        )
        return found.body(repository.module()), self._read(X)

    def _start_on_table(self, X: Any, given: Any, dropout: float) -> tuple[Body, Part]:
        if self.pretrained is not None:
            raise ParameterError(
                "For a table, pretrained must be a fitted estimator of tercet.deep or its file, "
                f"got {self.pretrained!r}."
            )
        sizes = list(given) if hasattr(given, "__iter__") else [given]
        for size in sizes or [None]:
            check_number("Each of hidden_layer_sizes", size, "[1, 1e6]", whole=True)
        values = self._learn_columns(X)
        self.input_ = TableInput.of(values, tuple(map(int, sizes)), float(dropout))
        return self.input_.body(), self.input_.read(values.matrix)

    def _take_over(self, source: Any, kind: type, settings: dict[str, Any]) -> Body:
        if not (isinstance(source, EncodingEstimator) and isinstance(source.input_, kind)):
            raise ParameterError(
                f"pretrained is a {type(source).__name__} that has no network for {_NOUNS[kind]} "
                "to hand on. Use a classifier, a regressor or a SelfSupervisedEncoder for them."
            )
        self.input_ = source.input_
        if isinstance(self.input_, ImageInput):
            self.input_ = replace(self.input_, flips=settings["flips"])
        self.__dict__.update({k: v for k, v in vars(source).items() if k in _COLUMN_ATTRIBUTES})
        return copy.deepcopy(source.weights_.restore(source._build).body)  # type: ignore[return-value]

    def _for_answers(self, module: Trainable, device: torch.device) -> Trainable:
        # In float64, a row of a table gets the same answer in any batch.
        is_exact = isinstance(self.input_, TableInput) and device.type == "cpu"
        return module.double() if is_exact else module.to(device)

    def _adapted(self, recipe: Recipe) -> Recipe:
        """Lower the learning rate for a body that already knows something."""
        architecture = getattr(self.input_, "architecture", None)
        if isinstance(architecture, PretrainedLayout):
            rate = 3e-4 if "resnet" in architecture.settings else 5e-5
            optimizer = replace(recipe.optimizer, learning_rate=rate, weight_decay=0.01)
            return Recipe(optimizer, 32, 150, (3, 75))
        if self.pretrained is None:
            return recipe
        optimizer = replace(recipe.optimizer, learning_rate=recipe.optimizer.learning_rate / 10)
        return recipe._replace(optimizer=optimizer, n_steps=recipe.n_steps // 4)


def _new_input(kind: type, X: Any, settings: dict[str, Any]) -> Input:
    if kind is ImageInput:
        chosen = {name: settings[name] for name in ("size", "width", "architecture", "flips")}
        return ImageInput.of(X, **chosen)
    vocabulary = Vocabulary.learn(texts_in(X), "subwords")
    return TextInput(
        vocabulary, 32 * -(-settings["width"] // 8), settings.get("most_tokens", MOST_TOKENS)
    )
