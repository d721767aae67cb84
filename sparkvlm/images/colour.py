"""Converts an image in any of Pillow's modes to 8-bit sRGB on a white background."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, ImageCms

from sparkvlm.images.levels import to_8_bits

_SRGB = ImageCms.createProfile("sRGB")


def to_rgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    _scale_transparent_colour(image)
    image.load()
    if image.mode.startswith("I") or image.mode == "F":
        image = _from_deep_grey(image)
    alpha = None
    if image.has_transparency_data:
        # Grey stays grey for now, since its profile would not fit RGB.
        image = image.convert("LA" if image.mode in ("1", "L", "LA", "La") else "RGBA")
        alpha = image.getchannel("A")
        image = image.convert(image.mode[:-1])
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if profile:
        image = _apply_profile(image, profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is None:
        return image
    background = Image.new("RGB", image.size, "white")
    background.paste(image, mask=alpha)
    return background


def _scale_transparent_colour(image: Image.Image) -> None:
    """Pillow brings a PNG's samples to 8 bits, but not the colour that the file declares transparent."""
    key, tiles = image.info.get("transparency"), getattr(image, "tile", None)
    if image.format != "PNG" or key is None or not tiles:
        return
    stored = tiles[0][3]
    if stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif stored in ("L;2", "L;4") and key <= (white := 2 ** int(stored[-1]) - 1):
        image.info["transparency"] = key * 255 // white


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Scale 16- or 32-bit grey to 8 bits. Pillow's own conversion would clip it to white."""
    values = np.asarray(image)
    grey = Image.fromarray(to_8_bits(values))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


def _apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return image
        return ImageCms.profileToProfile(image, source, _SRGB, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image  # viewers, too, show a picture whose profile is broken
