"""Networks for images, which come as (batch, channels, height, width) with values of 0 to 1."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.deep.networks.layers import Body
from tercet.deep.networks.transformer import Encoder

Shape = tuple[int, int, int]
_GRID = 4  # the side of the coarsest map
_PATCHES = 7  # along a side


def _stage_widths(shape: Shape, width: int) -> list[int]:
    """Return the channels of each stage. Each has half the side of the one before."""
    n_stages = max(1, math.ceil(math.log2(max(shape[1:]) / _GRID)))
    return [width << min(stage, 3) for stage in range(n_stages)]


def _unit(n_inputs: int, n_outputs: int, size: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(n_inputs, n_outputs, size, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(n_outputs), nn.ReLU(inplace=True)]


class ConvolutionalBody(Body):
    """Stages that each halve the image, then a layer over the last map, which keeps the layout."""

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        widths = _stage_widths(shape, width)
        layers = _unit(shape[0], width, 5, 2) + _unit(width, width, 3, 1)
        for n_inputs, n_outputs in pairwise(widths):
            layers += _unit(n_inputs, n_outputs, 3, 2)
            layers += _unit(n_outputs, n_outputs, 3, 1) if n_outputs != widths[-1] else []
        n_cells = math.prod(-(-side >> len(widths)) for side in shape[1:])
        self.width = 8 * width
        last = nn.Linear(widths[-1] * n_cells, self.width)
        self.layers = nn.Sequential(
            *layers, nn.Flatten(), last, nn.LayerNorm(self.width), nn.ReLU()
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers(pixels)  # type: ignore[no-any-return]


class PatchBody(Body):
    """A transformer over overlapping patches. Dosovitskiy and others (2021)."""

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        self.width, stride = 32 * -(-width // 8), -(-max(shape[1:]) // _PATCHES)
        self.patches = nn.Conv2d(shape[0], self.width, 2 * stride - 1, stride, stride - 1)
        self.norm, self.encoder = nn.LayerNorm(self.width), Encoder(self.width, 3, 0.0)

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patches(pixels).flatten(2).transpose(1, 2)
        return self.encoder(self.norm(patches)).mean(dim=1)  # type: ignore[no-any-return]


class PretrainedImageBody(Body):
    def __init__(
        self, model: nn.Module, side: int, mean: tuple[float, ...], spread: tuple[float, ...]
    ) -> None:
        super().__init__()
        self.model, self.side, self.mean, self.spread = model, side, mean, spread
        config = model.config
        self.has_maps = hasattr(config, "hidden_sizes")
        self.width = config.hidden_sizes[-1] if self.has_maps else config.hidden_size  # type: ignore[union-attr,index,assignment]

    def forward(self, pixels: Tensor) -> Tensor:
        mean, spread = (pixels.new_tensor(each).view(-1, 1, 1) for each in (self.mean, self.spread))
        pixels = (resized(pixels, self.side, self.side) - mean) / spread
        states: Tensor = self.model(pixels).last_hidden_state
        return states.mean(dim=(2, 3)) if self.has_maps else states[:, 0]


def resized(pixels: Tensor, height: int, width: int) -> Tensor:
    if pixels.shape[2:] == (height, width):
        return pixels
    shrinks = height < pixels.shape[2] or width < pixels.shape[3]
    return functional.interpolate(pixels, (height, width), mode="bilinear", antialias=shrinks)


def image_reader(shape: Shape, width: int, n_outputs: int) -> nn.Sequential:
    """Strided convolutions with no batch statistics, so each image is scored by itself."""
    widths, layers = _stage_widths(shape, width), list[nn.Module]()
    for n_inputs, n_channels in pairwise([shape[0], *widths]):
        layers += [nn.Conv2d(n_inputs, n_channels, 3, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
        nn.init.kaiming_normal_(layers[-2].weight, 0.2)  # type: ignore[arg-type]
    n_cells = math.prod(-(-side >> len(widths)) for side in shape[1:])
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(widths[-1] * n_cells, n_outputs))


class Painter(nn.Module):
    """Turns a vector into each pixel's logit, by doubling a small map again and again."""

    def __init__(self, n_inputs: int, shape: Shape, width: int) -> None:
        super().__init__()
        widths = _stage_widths(shape, width)[::-1]
        self.shape, self.grid = shape, [-(-side >> len(widths)) for side in shape[1:]]
        self.first = nn.Linear(n_inputs, widths[0] * math.prod(self.grid))
        layers: list[nn.Module] = [nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True)]
        for n_channels, n_outputs in pairwise(widths):
            doubling = nn.ConvTranspose2d(n_channels, n_outputs, 4, 2, 1, bias=False)
            layers += [doubling, nn.BatchNorm2d(n_outputs), nn.ReLU(inplace=True)]
        last = nn.Conv2d(widths[-1], 4 * shape[0], 3, padding=1)
        self.layers = nn.Sequential(*layers, last, nn.PixelShuffle(2))

    def forward(self, vectors: Tensor) -> Tensor:
        maps = self.first(vectors).view(len(vectors), *self.grid, -1).permute(0, 3, 1, 2)
        logits: Tensor = self.layers(maps)
        height, width = self.shape[1:]
        top, left = (logits.shape[2] - height) // 2, (logits.shape[3] - width) // 2
        return logits[:, :, top : top + height, left : left + width].float()


class ImageRestorer(nn.Module):
    """An encoder and a decoder, with the fine map handed across. Ronneberger and others (2015)."""

    def __init__(self, n_channels: int, width: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(n_channels, width, 6, 2, 2), nn.ReLU(inplace=True))
        self.coarse = nn.Sequential(
            *_unit(width, 2 * width, 3, 2),
            *_unit(2 * width, 2 * width, 3, 1),
            nn.ConvTranspose2d(2 * width, width, 4, 2, 1),
        )
        self.output = nn.Sequential(
            *_unit(width, width, 3, 1),
            nn.Conv2d(width, 4 * n_channels, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        height, width = pixels.shape[2:]
        fine = self.fine(functional.pad(pixels, (0, -width % 4, 0, -height % 4)))
        restored: Tensor = self.output(fine + self.coarse(fine))
        return restored[:, :, :height, :width].float()


def jittered(pixels: Tensor, strength: float, flips: bool, bend: float = 0.0) -> Tensor:
    """Turn, stretch, bend and shift each image a little, at random."""
    draws = (2 * torch.rand(7, len(pixels), device=pixels.device) - 1) * strength
    angle, zoom, stretch = 0.2 * draws[0], (0.1 * draws[1]).exp(), (0.06 * draws[2]).exp()
    across, down = zoom * stretch * (draws[3].sign() if flips else 1), zoom / stretch
    shear, (height, width) = angle + 0.1 * draws[4], pixels.shape[2:]
    rows = [across * angle.cos(), -down * shear.sin() * height / width, 0.12 * draws[5]]
    rows += [across * angle.sin() * width / height, down * angle.cos(), 0.12 * draws[6]]
    with torch.autocast(pixels.device.type, enabled=False):
        matrices = torch.stack(rows, dim=1).view(-1, 2, 3)
        grid = functional.affine_grid(matrices, list(pixels.shape), align_corners=False)
        if bend:
            moves = bend * torch.randn(len(pixels), 2, _GRID, _GRID, device=pixels.device)
            grid += resized(moves, height, width).permute(0, 2, 3, 1)
        return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def retouched(pixels: Tensor) -> Tensor:
    """Blur each image and change its tones, at random, so that neither can tell it from others."""
    blur, darkness = torch.rand(2, len(pixels), 1, 1, 1, device=pixels.device)
    gains = 0.7 + 0.6 * torch.rand(*pixels.shape[:2], 1, 1, device=pixels.device)
    pixels = pixels.lerp(functional.avg_pool2d(pixels, 3, 1, 1), blur).clamp(1e-6, 1)
    return gains * torch.exp(pixels.log() * (2.4 * darkness - 1.2).exp())


def hidden_patches(pixels: Tensor, share: float) -> Tensor:
    """Return a mask (batch, 1, height, width) that is true in a random share of the patches."""
    draws = torch.rand(len(pixels), 1, _PATCHES, _PATCHES, device=pixels.device)
    return functional.interpolate(draws, pixels.shape[2:]) < share
