"""Finding images in folders, and decoding them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tercet.core.arrays import Array
from tercet.core.errors import DataError

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


def files_in(folder: str | os.PathLike[str], suffixes: Sequence[str] = _SUFFIXES) -> list[Path]:
    """List the files at any depth, in the order of their paths. Hidden ones are passed over."""
    root = Path(folder)
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise DataError(f"There is no file or folder {root}.")
    found = [
        parent / name
        for place, _, names in os.walk(root, followlinks=True)
        for parent in [Path(place)]
        for name in names
        if name.lower().endswith(tuple(suffixes))
    ]
    found = [f for f in found if not any(part[0] == "." for part in f.relative_to(root).parts)]
    if not found:
        raise DataError(f"{root} holds no file that ends in {', '.join(suffixes)}.")
    return sorted(found)


def labelled_files(folder: Any) -> tuple[list[Path], list[str]]:
    """Return the images of a folder, and as their labels the folders directly inside it."""
    if not isinstance(folder, str | os.PathLike):
        raise DataError("Give y, or else as X a folder that has a folder of images for each class.")
    files = files_in(folder)
    places = [file.relative_to(folder).parts for file in files]
    if loose := [file for file, parts in zip(files, places, strict=True) if len(parts) < 2]:
        raise DataError(f"{loose[0]} has no class. Put each class's images in a folder of its own.")
    return files, [parts[0] for parts in places]


def is_image_name(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and os.fspath(item).lower().endswith(_SUFFIXES)


def decoded(item: Any, least_side: int) -> Array:
    """Return a file or a Pillow image as bytes (height, width, 1 or 3), upright and opaque."""
    try:
        if isinstance(item, Image.Image):
            return _bytes(item)
        with Image.open(item) as image:
            image.draft(None, (least_side, least_side))  # a JPEG decodes faster at a smaller size
            return _bytes(image)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"Cannot read the image {item}: {error}.") from None


def _bytes(image: Image.Image) -> Array:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # of 16 bits, which Pillow would clip and not scale
        return np.atleast_3d(np.array(np.asarray(image).clip(0, 2**16 - 1) >> 8, np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.array(image.convert(mode)))
