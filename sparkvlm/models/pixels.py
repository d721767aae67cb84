"""Pixel arithmetic that the vision families share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array
from sparkvlm.images.picture import Picture, Size

NORMALISING_KEYS = frozenset({"do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"})
# Text is enlarged to _LEGIBLE pixels a line if the model would see it smaller than _SMALL_ON_PAGE on a page of prose
# (over _PAGE line heights of text), or than _SMALL elsewhere. Receipts gained nothing from a higher _SMALL.
_SMALL_ON_PAGE, _SMALL, _LEGIBLE, _PAGE = 15, 12, 22, 850
_LONGEST_RESIZED = 32  # times a crop's side


def normalise(image: Image.Image, config: Mapping[str, Any]) -> Array:
    """Return [height, width, 3] floats, rescaled and standardised as the preprocessor config says."""
    values = np.asarray(image).astype(np.float32).reshape(image.height, -1)
    if config.get("do_rescale", True):
        values *= np.float32(config.get("rescale_factor", 1 / 255))
    if config.get("do_normalize", True):
        # Spread along a whole line, since numpy is slow to broadcast over an axis of 3.
        values -= np.tile(np.array(config["image_mean"], np.float32), image.width)
        values /= np.tile(np.array(config["image_std"], np.float32), image.width)
    return values.reshape(image.height, image.width, 3)


def centre_crop(image: Image.Image, shorter: int, side: int, config: Mapping[str, Any]) -> Image.Image:
    """Bring the shorter side to `shorter`, if the preprocessor config says to resize, and cut out a square."""
    width, height = (int(shorter * size / min(image.size)) if config["do_resize"] else size for size in image.size)
    left, top = (width - side) // 2, (height - side) // 2
    box = (left, top, left + side, top + side)
    if config["do_resize"] and max(width, height) > _LONGEST_RESIZED * side:
        # Resized whole, a thin strip would take gigabytes.
        x, y = image.width / width, image.height / height
        return image.resize((side, side), config["resample"], (left * x, top * y, box[2] * x, box[3] * y))
    return image.resize((width, height), config["resample"]).crop(box)


def scaled_size(size: Size, longest: int) -> Size:
    """Bring the longer side to `longest`, and the shorter to an even number."""
    ratio = size[0] / size[1]
    shorter = int(longest / ratio) if ratio >= 1 else int(longest * ratio)
    shorter = max(1, shorter + shorter % 2)
    return (longest, shorter) if ratio >= 1 else (shorter, longest)


def block_order(rows: int, columns: int, merge: int) -> Array:
    """Number a grid's cells so that each merge x merge block's cells come one after another."""
    cells = np.arange(rows * columns).reshape(rows // merge, merge, columns // merge, merge)
    return cells.transpose(0, 2, 1, 3).ravel()


def patches(pixels: Array, size: int, merge: int) -> Array:
    """Cut [height, width, 3] into patches in block order, each flattened as (channel, y, x).

    Attention does not mind the order, and this one makes merging neighbours a plain reshape.
    """
    rows, columns = pixels.shape[0] // size, pixels.shape[1] // size
    grid = pixels[: rows * size, : columns * size].reshape(rows, size, columns, size, 3)
    return grid.transpose(0, 2, 4, 1, 3).reshape(rows * columns, -1)[block_order(rows, columns, merge)]


def tiles(pixels: Array, size: int) -> list[Array]:
    height, width, _ = pixels.shape
    return [pixels[y : y + size, x : x + size] for y in range(0, height, size) for x in range(0, width, size)]


def tiles_needed(picture: Picture, tile: int, most: Size) -> Size:
    """The columns and rows that `auto` gives. A tile counts once it is half full, unless small print needs more."""
    if picture.frame:  # or a clip of some seconds would fill the context
        return 1, 1
    counts = [min(limit, max(1, (side + tile // 2) // tile)) for side, limit in zip(picture.size, most, strict=True)]
    scale = min(count * tile / side for count, side in zip(counts, picture.size, strict=True))
    found = picture.printed if tuple(counts) != most else None
    if found and found.height * scale < (_SMALL_ON_PAGE if found.length > _PAGE else _SMALL):
        legible = (math.ceil(side * _LEGIBLE / found.height / tile) for side in picture.size)
        counts = [min(limit, max(*pair)) for *pair, limit in zip(counts, legible, most, strict=True)]
    return counts[0], counts[1]


def plan_key(picture: Picture, *settings: object) -> str:
    """A clip's frame may be preprocessed unlike a photo with the same pixels."""
    return f"{picture.digest.hex()}{settings!r}{' frame' if picture.frame else ''}"
