"""Models that draw new images, or new rows of a table."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from tercet.core.arrays import Array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.deep.base import DeepEstimator, Recipe
from tercet.deep.batches import Dataset, Part
from tercet.deep.devices import device_of, seeded
from tercet.deep.inputs.images import ImageInput, are_images
from tercet.deep.networks.canvases import Canvas, ImageCanvas, TableCanvas
from tercet.deep.networks.generators import Adversarial, Variational
from tercet.learners.base import as_data_errors
from tercet.learners.graphical.coding import Coding
from tercet.optimizers.first_order import Adam
from tercet.tables.rebuilding import TableForm

_BATCH_SIZE = 256


@dataclass(eq=False, repr=False, kw_only=True)
class GenerativeNetwork(DeepEstimator):
    """What the two generative networks share. X is images, or a table of any types with gaps.

    A table's numbers are learned as ranges, and drawn within a range as the real ones lie there.

    Parameters
    ----------
    latent_size : The length of the vector that an example is drawn from.
    width : The channels of the finest map of an image. A table's layers have 8 times this.
    image_size : The longer side that images are brought to.
    """

    latent_size: int = 16
    width: int = 32
    image_size: int | None = None

    _ranges: ClassVar = {"latent_size": "[1, 1e4]", "width": "[1, 1024]", "image_size": "[4, 4096]"}
    _recipes: ClassVar[dict[type, Recipe]]

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        with self._fitting() as seed:
            self.input_: ImageInput | Coding
            if are_images(X):
                self.input_ = ImageInput.of(X, self.image_size, self.width)
            else:
                self.input_ = Coding.of(self._learn_columns(X))
                self.form_ = TableForm.of(X, self.schema_)
            self.latent_size_, self.width_ = self.latent_size, self.width
            held_out = None if X_val is None else Dataset.of(self._read(X_val))
            recipe = self._recipes[type(self.input_)]
            self._train(self._build(), Dataset.of(self._read(X)), held_out, recipe, seed)
        return self

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draw images as an array, or rows as the kind of table that was fitted."""
        check_number("n_samples", n_samples, "[1, inf)", whole=True)
        module, device = self.module_, device_of(self.device, or_cpu=True)
        with as_data_errors():
            seed = int(check_random_state(random_state).randint(2**31))

        def draw(batch: Tensor) -> Any:
            return module.canvas.drawn(module.painter(module.latent_draws(len(batch))))

        with seeded(seed, device):
            drawn = self._answers(draw, np.zeros(n_samples, np.uint8), _BATCH_SIZE)
        return self._examples(drawn, np.random.default_rng(seed).random)

    def _examples(self, drawn: Array, shares: Any) -> Any:
        if isinstance(self.input_, ImageInput):
            return self.input_.arrays(drawn)
        return self.form_.table(self.schema_, self.input_.cells(drawn, shares(drawn.shape)))

    def _read(self, X: Any) -> Part:
        if isinstance(self.input_, ImageInput):
            return self.input_.read(X)
        return self.input_.codes(self._rows(X))

    def _canvas(self) -> Canvas:
        if isinstance(self.input_, ImageInput):
            return ImageCanvas(self.input_.shape, self.width_)
        return TableCanvas(self.input_.sizes.tolist(), self.width_)


@dataclass(eq=False, repr=False, kw_only=True)
class VariationalAutoencoder(TransformerMixin, GenerativeNetwork):  # type: ignore[misc]
    """Maximizes E log p(x | z) - beta KL(q(z | x) || p(z)). Kingma and Welling (2014).

    The prior p(z) is a mixture of Gaussians that is learned too, so that draws fall where the
    examples are. At a `beta` of 1 this is the evidence lower bound, which on a table is nearly as
    high if z is not used at all. `GenerativeNetwork` and `DeepEstimator` describe the other
    parameters.

    >>> X = np.repeat([[0.0, 5.0], [1.0, 7.0]], 50, axis=0)
    >>> VariationalAutoencoder(width=4, max_iter=5).fit(X).sample(3).shape
    (3, 2)
    """

    beta: float = 0.5

    _ranges: ClassVar = GenerativeNetwork._ranges | {"beta": "(0, inf)"}
    _recipes: ClassVar = {
        ImageInput: Recipe(Adam(0.003, schedule="one_cycle"), 64, 1500, (5, 200)),
        Coding: Recipe(Adam(0.004, schedule="one_cycle", weight_decay=0.05), 256, 3000, (5, 300)),
    }

    def transform(self, X: Any) -> Array:
        """Return the mean of each example's latent vector."""
        return self._answers(self.module_.encode, self._read(X), _BATCH_SIZE).astype(np.float64)

    def inverse_transform(self, X: Any) -> Any:
        """Return the likeliest image or row for each latent vector."""
        module, latent = self.module_, np.asarray(X, np.float32)
        if latent.ndim != 2 or latent.shape[1] != self.latent_size_ or not len(latent):
            raise DataError(f"Expected vectors of {self.latent_size_}, got shape {latent.shape}.")
        is_table = isinstance(module.canvas, TableCanvas)
        likeliest = module.canvas.choices.best if is_table else module.canvas.drawn
        drawn = self._answers(lambda batch: likeliest(module.painter(batch)), latent, _BATCH_SIZE)
        return self._examples(drawn, lambda shape: np.full(shape, 0.5))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean evidence lower bound. For a table it is of the rows' ranges."""
        check_is_fitted(self)
        with seeded(0, device_of(self.device, or_cpu=True)):
            return float(self._answers(self.module_.bound, self._read(X), _BATCH_SIZE).mean())

    def _build(self) -> Variational:
        module = Variational(self._canvas(), self.latent_size_)
        module.beta = self.beta
        return module


@dataclass(eq=False, repr=False, kw_only=True)
class GenerativeAdversarialNetwork(GenerativeNetwork):
    """A painter learns to fool a critic, which learns to tell. Goodfellow and others (2014).

    `GenerativeNetwork` and `DeepEstimator` describe the parameters.
    """

    latent_size: int = 32

    _recipes: ClassVar = {
        ImageInput: Recipe(
            Adam(0.001, 0.5, 0.99, schedule="linear"), 64, 3000, (5, 1000), True, None
        ),
        Coding: Recipe(Adam(0.001, 0.5, 0.99, schedule="linear"), 256, 4000, (5, 2000), True, None),
    }

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        if self.early_stopping is True or X_val is not None:
            raise ParameterError(
                "A GAN's loss says nothing of its quality, so it cannot stop early."
            )
        return super().fit(X)

    def _build(self) -> Adversarial:
        return Adversarial(self._canvas(), self.latent_size_)
