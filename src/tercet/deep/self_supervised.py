"""Learning features with no labels."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor
from torch.nn import functional

from tercet.core.arrays import Array
from tercet.deep.base import Recipe
from tercet.deep.batches import Dataset
from tercet.deep.encoders import EncodingEstimator
from tercet.deep.inputs.base import Input
from tercet.deep.inputs.images import ARCHITECTURES, ImageInput, are_images
from tercet.deep.inputs.tables import TableInput
from tercet.deep.inputs.texts import TextInput
from tercet.deep.networks.layers import Body, perceptron
from tercet.deep.training import Trainable
from tercet.optimizers.first_order import Adam

_TEMPERATURE = 0.5
_RECIPE = Recipe(Adam(0.003, schedule="one_cycle", weight_decay=0.05), 128, 2000, (5, 200))


class Contrast(Trainable):
    """Two views of an example must pick each other out of the batch. Chen and others (2020)."""

    def __init__(self, form: Input, body: Body) -> None:
        super().__init__()
        # Under one linear layer the features themselves must agree, which suits few labels.
        self.form, self.body, self.projection = form, body, perceptron(body.width, 64)

    def loss(self, *batch: Any) -> Tensor:
        views = torch.cat([self.projection(self.body(self.form.view(*batch))) for _ in range(2)])
        with torch.autocast(views.device.type, enabled=False):
            points = functional.normalize(views.float())
            likeness = (points @ points.T / _TEMPERATURE).fill_diagonal_(-torch.inf)
        partners = torch.arange(len(points), device=points.device).roll(len(points) // 2)
        return functional.cross_entropy(likeness, partners)


class Masking(Trainable):
    """The features of what is left must predict the hidden parts. He and others (2022)."""

    def __init__(self, form: Input, body: Body) -> None:
        super().__init__()
        self.form, self.body, self.guesser = form, body, form.guesser(body.width)

    def loss(self, *batch: Any) -> Tensor:
        return self.form.masked_loss(self.body, self.guesser, *batch)


_METHODS = {"contrastive": Contrast, "masked": Masking}


@dataclass(eq=False, repr=False, kw_only=True)
class SelfSupervisedEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, EncodingEstimator):  # type: ignore[misc]
    """Learns features of images, texts or a table's rows, with no labels.

    `transform` gives the features. To fine-tune the weights, pass the fitted encoder as a
    classifier's or a regressor's `pretrained`. `DeepEstimator` describes the other parameters.

    Parameters
    ----------
    method : "contrastive" tells two altered views of one example from those of others. "masked"
        predicts hidden patches, tokens or cells.
    pretrained : Go on from this body, as for the classifiers.
    width : The size of a new body. A table's has two layers of 8 times this.
    architecture, image_size, flip : For images, as in `ImageClassifier`.
    """

    method: str = "contrastive"
    width: int = 32
    architecture: str = "convolution"
    image_size: int | None = None
    flip: bool = False

    _ranges: ClassVar = {"image_size": "[1, 4096]", "width": "[1, 1024]"}
    _choices: ClassVar = {"method": tuple(_METHODS), "architecture": ARCHITECTURES}

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        with self._fitting() as seed:
            body, inputs = self._start(
                _kind_of(X),
                X,
                width=self.width,
                architecture=self.architecture,
                size=self.image_size,
                flips=bool(self.flip),
                sizes=(8 * self.width,) * 2,
                dropout=0.0,
            )
            self.method_, self.n_features_out_ = self.method, body.width
            held_out = None if X_val is None else Dataset.of(self._read(X_val))
            module = _METHODS[self.method](self.input_, body)
            self._train(module, Dataset.of(inputs), held_out, self._adapted(_RECIPE), seed)
        return self

    def transform(self, X: Any) -> Array:
        """Return the features of each example."""
        return self.embed(X)

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def _build(self) -> Trainable:
        return _METHODS[self.method_](self.input_, self.input_.body())


def _kind_of(X: Any) -> type:
    if are_images(X):
        return ImageInput
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return TextInput if is_flat and any(isinstance(item, str) for item in X) else TableInput
