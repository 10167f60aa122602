"""Images as tensors: from an array, a list of arrays, Pillow images or paths, or a folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from tercet.core.arrays import Array, Indices
from tercet.core.errors import DataError
from tercet.core.pool import parallel_map
from tercet.deep.inputs.image_files import decoded, files_in, is_image_name
from tercet.deep.networks import vision
from tercet.deep.networks.layers import Body, masked_mean
from tercet.deep.pretrained import PretrainedLayout, Repository
from tercet.tables.limits import memory

ARCHITECTURES = ("convolution", "transformer")
_SCRATCH_SIDE, _PRETRAINED_SIDE, _LEAST_PRETRAINED_SIDE = 64, 224, 96
_SAMPLE = 16
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def are_images(X: Any) -> bool:
    if isinstance(X, str | os.PathLike):
        return True
    if getattr(X, "ndim", 1) > 1 or hasattr(X, "columns") or not hasattr(X, "__len__"):
        return bool(getattr(X, "ndim", 2) > 2)
    first = next(iter(X), None)
    return is_image_name(first) or isinstance(first, Image.Image) or np.ndim(first) > 1  # type: ignore[arg-type]


@dataclass(frozen=True)
class ImageInput:
    """Every image is brought to `shape`, and its values from `low` and `high` to 0 and 1."""

    shape: tuple[int, int, int]  # channels, height, width
    low: float
    high: float
    holds_bytes: bool
    width: int
    architecture: str | PretrainedLayout = "convolution"
    flips: bool = False
    # What a pretrained network expects.
    side: int = 0
    mean: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()

    @classmethod
    def of(
        cls, X: Any, size: int | None, width: int, most_side: int = _SCRATCH_SIDE, **others: Any
    ) -> Self:
        """An array keeps its size. Files are brought to their usual one, up to `most_side`."""
        items = _items(X)
        sample = [
            _pixels(items[at], 2**15) for at in range(0, len(items), len(items) // _SAMPLE + 1)
        ]
        sides = np.median([each.shape[:2] for each in sample], axis=0)
        if not isinstance(items, np.ndarray):
            sides *= min(1, most_side / sides.max())
        sides *= 1 if size is None else size / sides.max()
        shape = max(each.shape[2] for each in sample), *(max(1, round(side)) for side in sides)
        holds_bytes = all(each.dtype == np.uint8 for each in sample)
        low, high = (0.0, 255.0) if holds_bytes else _value_range(items)
        return cls(shape, low, high, holds_bytes, width, **others)  # type: ignore[arg-type]

    @classmethod
    def for_pretrained(cls, X: Any, size: int | None, repository: Repository, flips: bool) -> Self:
        config, shape = repository.layout.config(), cls.of(X, None, 0, _PRETRAINED_SIDE).shape
        usual = int(np.clip(max(shape[1:]), _LEAST_PRETRAINED_SIDE, _PRETRAINED_SIDE))
        side = config.image_size if config.model_type == "vit" else size or usual
        found = cls.of(X, min(side, size or max(shape[1:])), 0, architecture=repository.layout)
        if found.shape[0] not in (1, 3):
            raise DataError(f"A pretrained network takes grey or RGB, not {shape[0]} channels.")
        given = repository.settings.get("pretrained_cfg") or {
            name.removeprefix("image_"): value
            for name, value in repository.json("preprocessor_config.json", False).items()
        }
        mean, spread = (tuple((_IMAGENET | given)[name]) for name in ("mean", "std"))
        return replace(found, flips=flips, side=side, mean=mean, spread=spread)

    def read(self, X: Any) -> "Pictures":
        return Pictures(_items(X), self)

    def arrays(self, pixels: Array) -> Array:
        """Undo `read`: return images (n, height, width), with any channels last."""
        values = np.moveaxis(self.low + (self.high - self.low) * pixels, 1, 3)
        values = np.rint(values).clip(0, 255).astype(np.uint8) if self.holds_bytes else values
        return np.ascontiguousarray(values[..., 0] if self.shape[0] == 1 else values)

    def body(self, model: nn.Module | None = None) -> Body:
        if isinstance(self.architecture, PretrainedLayout):
            model = model or self.architecture.build()
            return vision.PretrainedImageBody(model, self.side, self.mean, self.spread)
        kind = vision.PatchBody if self.architecture == "transformer" else vision.ConvolutionalBody
        return kind(self.shape, self.width)

    def view(self, batch: Tensor) -> Tensor:
        pixels = vision.retouched(vision.jittered(batch, 2.0, self.flips, bend=0.12))
        return pixels * ~vision.hidden_patches(pixels, 0.1)

    def guesser(self, width: int) -> nn.Module:
        return vision.Painter(width, self.shape, 16)

    def masked_loss(self, body: Body, guesser: nn.Module, batch: Tensor) -> Tensor:
        pixels = vision.jittered(batch, 1.0, self.flips)
        is_hidden = vision.hidden_patches(pixels, 0.5)
        errors = (guesser(body(pixels * ~is_hidden)).sigmoid() - pixels).square()
        return masked_mean(errors, is_hidden.expand_as(errors))


class Pictures:
    """Images that become a batch when indexed. Files are decoded once, if they fit in memory."""

    def __init__(self, items: Sequence[Any] | Array, form: ImageInput) -> None:
        self._items, self._form = items, form
        n_bytes = len(items) * int(np.prod(form.shape)) * (1 if form.holds_bytes else 4)
        if not isinstance(items, np.ndarray) and n_bytes < memory() / 8:
            self._items = self._decoded(np.arange(len(items)))

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, rows: Indices) -> Tensor:
        form, items = self._form, self._items
        values = items[rows] if isinstance(items, np.ndarray) else self._decoded(rows)
        pixels = _conformed(values, form.shape)
        if values.dtype == np.uint8 and form.high <= 1:
            return pixels / 255
        if (
            form.high == 255
            and values.dtype.kind == "f"
            and values.max() <= 1
            and (values % 1).any()
        ):
            raise DataError(
                "These images run from 0 to 1, and those of training to 255. Scale them."
            )
        return (pixels - form.low) / (form.high - form.low)

    def _decoded(self, rows: Indices) -> Array:
        def one(row: int) -> Array:
            values = _pixels(self._items[row], max(self._form.shape[1:]))
            pixels = _conformed(values[None], self._form.shape)[0].permute(1, 2, 0)
            return (pixels.round().byte() if values.dtype == np.uint8 else pixels).numpy()

        return np.stack(parallel_map(one, rows.tolist(), 1e5 * len(rows)))


def _items(X: Any) -> Sequence[Any] | Array:
    """Return an array (n, height, width, channels), or else a list."""
    if isinstance(X, str | os.PathLike):
        return files_in(X)
    if not are_images(X) or not len(X):
        raise DataError(
            "Images are an array (n, height, width) or (n, height, width, channels), a list of "
            "arrays, Pillow images or paths, or a folder."
        )
    if getattr(X, "ndim", 1) == 1 and not all(
        np.shape(x) == np.shape(next(iter(X))) != () for x in X
    ):
        return list(X)
    return list(X) if isinstance(next(iter(X)), Image.Image) else _channels_last(np.asarray(X))


def _channels_last(images: Array) -> Array:
    if images.ndim not in (3, 4) or images.dtype.kind not in "biuf" or not images.size:
        raise DataError(f"An array of {images.dtype} and shape {images.shape} holds no images.")
    if not np.isfinite(images.sum(dtype=np.float64)):
        raise DataError("The images hold NaN or infinity.")
    if images.ndim == 3:
        return images[..., None]
    return np.moveaxis(images, 1, 3) if images.shape[1] <= 4 < images.shape[3] else images


def _pixels(item: Any, least_side: int) -> Array:
    if isinstance(item, str | os.PathLike | Image.Image):
        return decoded(item, least_side)
    return _channels_last(np.asarray(item)[None])[0]  # type: ignore[no-any-return]


def _value_range(items: Sequence[Any] | Array) -> tuple[float, float]:
    """Take the values to run from 0 to 1 or to 255 if they seem to, and else over their range."""
    arrays = [items] if isinstance(items, np.ndarray) else [_pixels(item, 1) for item in items]
    low, high = min(float(each.min()) for each in arrays), max(float(each.max()) for each in arrays)
    for usual in (1.0, 255.0):
        if low >= 0 and usual / 4 < high <= usual:
            return 0.0, usual
    return low, high if high > low else low + 1


def _conformed(values: Array, shape: tuple[int, int, int]) -> Tensor:
    pixels = torch.from_numpy(values.astype(np.float32)).permute(0, 3, 1, 2)
    if pixels.shape[1] != shape[0]:
        if {pixels.shape[1], shape[0]} != {1, 3}:
            raise DataError(f"An image has {pixels.shape[1]} channels, and not {shape[0]}.")
        pixels = pixels.mean(dim=1, keepdim=True).expand(-1, shape[0], -1, -1)
    return vision.resized(pixels, *shape[1:])
