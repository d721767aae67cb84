"""Reads one line at a time with a CTC network, which gives each narrow slice of the line a character or a blank."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from sparkvlm.backends.ocr.detection import Strip
from sparkvlm.core.decoding import Array, Network, finite

_HEIGHT = 48
_WIDTH_STEP = 64  # lines are padded to a multiple of it, so that the runtime meets few shapes
_MOST_WIDTH = 6400
_LEAST_DENSITY = 0.5  # characters for each line height of length; Chinese has about 1, and English over 2


class Span(NamedTuple):
    """A word, and where it starts and stops as a share of its line's length."""

    text: str
    start: float
    stop: float
    confidence: float


@dataclass(frozen=True)
class ReadLine:
    strip: Strip
    spans: Sequence[Span]
    confidence: float


@dataclass(frozen=True)
class Recogniser:
    network: Network
    characters: Sequence[str]  # for each of the network's classes; the first is the blank

    def read(self, pixels: Array, strips: Sequence[Strip]) -> list[ReadLine]:
        """One line in each run. Batches gain nothing on one thread and 8% on two, and their many shapes cost 200 MB."""
        return [self._read(pixels, strip) for strip in strips]

    def _read(self, pixels: Array, strip: Strip) -> ReadLine:
        width = min(_MOST_WIDTH, max(8, round(_HEIGHT * strip.length / strip.height)))
        padded = max(2, -(-width // _WIDTH_STEP)) * _WIDTH_STEP
        values = np.zeros((1, 3, _HEIGHT, padded), np.float32)
        values[0, :, :, :width] = _cut_out(pixels, strip, width).transpose(2, 0, 1) / 127.5 - 1
        (chances,) = finite(self.network(values))
        return self._decoded(strip, chances, padded / width / len(chances))

    def _decoded(self, strip: Strip, chances: Array, step: float) -> ReadLine:
        """`chances` is [slices, classes], and `step` is one slice as a share of the line's length."""
        best = chances.argmax(axis=1)
        sure = chances[np.arange(len(best)), best]
        starts = np.flatnonzero(np.diff(best, prepend=-1))
        peaks = np.maximum.reduceat(sure, starts)  # a character that lasts for several slices counts at its surest
        letters = [(self.characters[best[at]], at, peak) for at, peak in zip(starts, peaks, strict=True) if best[at]]
        pitch = np.median(np.diff([at for _, at, _ in letters])) if len(letters) > 1 else 1 / step
        spans = []
        for is_space, word in itertools.groupby(letters, lambda letter: letter[0].isspace()):
            if not is_space:
                text, places, values = zip(*word, strict=True)
                start, stop = (places[0] + 0.5 - 0.6 * pitch) * step, (places[-1] + 0.5 + 0.6 * pitch) * step
                spans.append(Span("".join(text), max(0.0, start), min(1.0, stop), float(min(1, *values))))
        # Letters that the network does not know come out as blanks, and leave a few others that it is sure of.
        count = sum(len(span.text) for span in spans)
        expected = max(count, 1, _LEAST_DENSITY * strip.length / strip.height)
        return ReadLine(strip, spans, sum(len(span.text) * span.confidence for span in spans) / expected)


def _cut_out(pixels: Array, strip: Strip, width: int) -> Array:
    """Cut at the image's own scale, and resize afterwards: a warp alone would skip pixels as it shrinks."""
    size = max(1, round(strip.length)), max(1, round(strip.height))
    target = np.array([[0, 0], [size[0], 0], size], np.float32) - 0.5
    matrix = cv2.getAffineTransform((strip.corners()[:3] - 0.5).astype(np.float32), target)
    line = cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(line, (width, _HEIGHT), interpolation=cv2.INTER_AREA if size[1] > _HEIGHT else cv2.INTER_CUBIC)
