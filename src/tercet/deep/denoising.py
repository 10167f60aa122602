"""The denoising autoencoder."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from tercet.core.arrays import Matrix
from tercet.core.errors import DataError
from tercet.deep.base import DeepEstimator, Recipe, expect_pairs
from tercet.deep.batches import Dataset, Part
from tercet.deep.inputs.images import ImageInput, are_images
from tercet.deep.inputs.tables import TableInput
from tercet.deep.networks.tabular import chosen_cells, swapped
from tercet.deep.networks.vision import ImageRestorer
from tercet.deep.training import Trainable
from tercet.optimizers.first_order import Adam
from tercet.tables.rebuilding import TableForm

_RECIPE = Recipe(Adam(0.004, schedule="one_cycle", weight_decay=0.02), 64, 1500, (3, 300))


class ImageDenoiser(Trainable):
    def __init__(self, form: ImageInput, noise: float, hidden: float) -> None:
        super().__init__()
        self.noise, self.hidden = noise, hidden
        self.restorer = ImageRestorer(form.shape[0], form.width)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.restorer(pixels)  # type: ignore[no-any-return]

    def loss(self, *batch: Tensor) -> Tensor:
        clean, *given = batch
        noisy = given[0] if given else clean + self.noise * torch.randn_like(clean)
        if self.hidden and not given:
            noisy = noisy * ~chosen_cells(noisy[:, :1], self.hidden)
        return nn.functional.mse_loss(self(noisy), clean)


class TableDenoiser(Trainable):
    def __init__(self, form: TableInput, noise: float, hidden: float) -> None:
        super().__init__()
        self.noise, self.hidden, self.body = noise, hidden, form.body()
        self.guesser = form.guesser(self.body.width)

    def forward(self, rows: Tensor) -> Tensor:
        return self.guesser(self.body(rows))  # type: ignore[no-any-return]

    def loss(self, *batch: Tensor) -> Tensor:
        clean, *given = batch
        noisy = given[0] if given else self._corrupted(clean)
        return self.guesser.loss(self.body(noisy), clean, ~clean.isnan())

    def _corrupted(self, rows: Tensor) -> Tensor:
        numbers, codes = rows.tensor_split([self.guesser.n_numbers], dim=1)
        numbers = numbers + self.noise * torch.randn_like(numbers)
        rows = torch.cat([numbers, swapped(codes, min(self.noise / 5, 0.5))], dim=1)
        return rows.masked_fill(chosen_cells(rows, self.hidden), torch.nan)


@dataclass(eq=False, repr=False, kw_only=True)
class DenoisingAutoencoder(TransformerMixin, DeepEstimator):  # type: ignore[misc]
    """Learns to give examples back from corrupted copies. Vincent and others (2008).

    X is images, or a table of any types. `fit(X)` corrupts the examples itself, and
    `fit(noisy, clean=clean)` learns from pairs. `transform` removes noise and fills gaps.
    `DeepEstimator` describes the other parameters.

    Parameters
    ----------
    noise : The deviation of the Gaussian noise, as a share of the pixels' range or of a column's
        deviation. A fifth of this share of the categories are swapped.
    hidden : The share of cells made gaps, or of pixels made 0. "auto" is 0.2, or 0 for images.
    width : The channels of the finest map of an image. A table's layers have 8 times this.
    image_size : The longer side that images are brought to.
    """

    noise: float = 0.3
    hidden: float | str = "auto"
    width: int = 32
    image_size: int | None = None

    _ranges: ClassVar = {
        "noise": "[0, inf)",
        "hidden": "[0, 1)",
        "width": "[1, 1024]",
        "image_size": "[4, 4096]",
    }

    def fit(self, X: Any, y: Any = None, *, clean: Any = None, X_val: Any = None) -> Self:
        with self._fitting() as seed:
            self.input_: ImageInput | TableInput
            wanted = X if clean is None else clean
            if are_images(X):
                self.input_ = ImageInput.of(wanted, self.image_size, self.width)
            else:
                self.input_ = TableInput.of(self._learn_columns(wanted), (8 * self.width,) * 2, 0.0)
                self.form_ = TableForm.of(wanted, self.schema_)
            parts = [self._read(wanted), *([] if clean is None else [self._read(X)])]
            expect_pairs(parts[-1], parts[0], "clean")
            held_out = None if X_val is None else Dataset.of(self._read(X_val))
            self._train(self._build(), Dataset.of(*parts), held_out, _RECIPE, seed)
        return self

    def transform(self, X: Any) -> Any:
        """Return the examples restored, as an array of images or the kind of table fitted."""
        check_is_fitted(self)
        form = self.input_
        if isinstance(form, TableInput):
            return self.form_.table(self.schema_, self.restored_cells(self._rows(X)))
        # Convolutions take any size, so the images keep theirs.
        own = ImageInput.of(X, None, form.width, most_side=2**15).shape
        if own[0] != form.shape[0]:
            raise DataError(f"The images have {own[0]} channels, and had {form.shape[0]}.")
        form, batch_size = replace(form, shape=own), max(1, 2**17 // int(np.prod(own[1:])))
        return form.arrays(self._answers(self.module_, form.read(X), batch_size))

    def restored_cells(self, matrix: Matrix) -> Matrix:
        """Restore a table that is already one matrix, with each category as its code."""
        assert isinstance(self.input_, TableInput)
        return self.input_.cells(self._answers(self.module_, self.input_.read(matrix), 4096))

    def _read(self, X: Any) -> Part:
        return self.input_.read(self._rows(X) if isinstance(self.input_, TableInput) else X)

    def _build(self) -> Trainable:
        hidden = None if isinstance(self.hidden, str) else self.hidden
        if isinstance(self.input_, ImageInput):
            return ImageDenoiser(self.input_, self.noise, hidden or 0.0)
        return TableDenoiser(self.input_, self.noise, 0.2 if hidden is None else hidden)
