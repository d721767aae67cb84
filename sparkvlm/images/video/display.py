"""Turns a decoded frame into what a player shows: upright, with square pixels, in the colours of an ordinary screen."""

from __future__ import annotations

import functools
import math
import struct
from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image, ImageFilter

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import RowError
from sparkvlm.images.limits import Limits

# By the signs of the first two rows and columns of the display matrix.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
_PQ, _HLG, _BT2020 = 16, 18, 9  # as ITU-T H.273 numbers transfer functions and primaries
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_WHITE, _PEAK = 203, 1000  # in nits: a white page in HDR, and the brightest highlight that is told apart
_KNEE = 0.3  # of white; what is darker is left as it is
_GAMMA = 2.4
_TABLE_SIDE = 52  # so that each point of the table is a level of 8 bits
_SMALL = 128


class Display:
    def __init__(self, pixel_aspect: float, limits: Limits) -> None:
        self._pixel_aspect, self._limits = pixel_aspect, limits
        self._reformatter: Any = VideoReformatter()
        self._matrix: tuple[int, ...] | None = None

    def image(self, frame: Any) -> Image.Image:
        size = max(1, round(frame.width * self._pixel_aspect)), frame.height
        self._limits.check_frame(*size)
        plane = self._converted(frame, size, "rgba", Interpolation.BICUBIC).planes[0]
        image = Image.frombytes("RGB", size, plane, "raw", "RGBX", plane.line_size)
        if frame.color_trc in (_PQ, _HLG) or frame.color_primaries == _BT2020:
            image = image.filter(_colour_table(frame.color_trc, frame.color_primaries))
        return self._upright(image, frame)

    def small(self, frame: Any) -> Array:
        """A thumbnail to compare frames by. Averaging leaves out the noise of the camera and the codec."""
        return self._converted(frame, (_SMALL, _SMALL), "rgb24", Interpolation.AREA).to_ndarray().astype(np.int16)

    def _converted(self, frame: Any, size: tuple[int, int], layout: str, interpolation: Interpolation) -> Any:
        try:
            return self._reformatter.reformat(frame, *size, layout, interpolation=interpolation, threads=1)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            problem = f"The video's colours cannot be converted to RGB ({error.strerror}). Convert it to BT.709."
            raise RowError("unsupported_video", problem) from error

    def _upright(self, image: Image.Image, frame: Any) -> Image.Image:
        if self._matrix is None:  # once, since asking keeps the frame alive until the garbage collector runs
            found = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = struct.unpack("=2i4x2i16x", bytes(found)) if found else (1, 0, 0, 1)
        a, b, c, d = self._matrix
        degrees = math.degrees(math.atan2(b, a))
        if abs(degrees - 90 * round(degrees / 90)) > 1:
            return image.rotate(-degrees, Image.Resampling.BICUBIC)
        signs: Any = tuple(np.sign((a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)))
        return image.transpose(_TURNS[signs]) if signs in _TURNS else image


@functools.cache
def _colour_table(transfer: int, primaries: int) -> ImageFilter.Color3DLUT:
    levels = np.linspace(0, 1, _TABLE_SIDE)
    signal = np.stack(np.meshgrid(levels, levels, levels, indexing="ij")[::-1], -1)  # red changes fastest
    light = _light(signal, transfer)
    light = np.maximum(0, light @ _TO_BT709.T if primaries == _BT2020 else light)
    if transfer in (_PQ, _HLG):
        brightest = np.maximum(light.max(-1, keepdims=True), _KNEE)
        light *= _rolled_off(brightest) / brightest
    return ImageFilter.Color3DLUT(_TABLE_SIDE, (np.minimum(light, 1) ** (1 / _GAMMA)).astype(np.float32))


def _light(signal: Array, transfer: int) -> Array:
    """What a screen gives out, where white is 1. The constants are those of ITU-R BT.2100."""
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        return 10_000 / _WHITE * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    if transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        return _PEAK / _WHITE * scene * (scene @ [0.2627, 0.678, 0.0593])[..., None] ** 0.2
    return signal**_GAMMA


def _rolled_off(light: Array) -> Array:
    """A Möbius curve, which leaves the knee with a slope of 1 and reaches 1 at the peak."""
    over, span = light - _KNEE, _PEAK / _WHITE - _KNEE
    return _KNEE + over / (1 + over * (1 / (1 - _KNEE) - 1 / span))
