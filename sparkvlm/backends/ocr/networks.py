"""Reads a page with a detector and a recogniser, however it is turned or skewed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from sparkvlm.backends.ocr.detection import Strip, find_lines
from sparkvlm.backends.ocr.order import rows_in_order
from sparkvlm.backends.ocr.recognition import ReadLine, Recogniser
from sparkvlm.core.decoding import Array, Network
from sparkvlm.images.page_text import Box, Word
from sparkvlm.tasks.ocr import TextLine

cv2.setNumThreads(1)  # a worker's threads are the networks'
_PROBES, _PROBE_LENGTH = 4, 8  # the lines that are read both ways up, and their most length in line heights
_SIDEWAYS = 3  # a box that is this many times as high as it is long holds a line at right angles to the others


@dataclass(frozen=True)
class NetworkReader:
    detector: Network
    recogniser: Recogniser

    def __call__(self, image: Image.Image) -> list[TextLine]:
        pixels = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
        if not (strips := find_lines(self.detector, pixels)):
            return []
        angle = self._direction(pixels, strips)
        if quarters := round(angle / (math.pi / 2)) % 4:  # the detector does best on an upright page
            pixels = np.ascontiguousarray(np.rot90(pixels, quarters))
            strips = find_lines(self.detector, pixels)
            angle = _axis(strips)
        lines = self._read(pixels, [strip.along(angle) for strip in strips], angle)
        level = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        boxes = np.array([_level_box(line.strip.along(angle), level) for line in lines])
        size = pixels.shape[1::-1]
        return [_text_line([lines[at] for at in row], size, quarters) for row in rows_in_order(boxes)]

    def _direction(self, pixels: Array, strips: Sequence[Strip]) -> float:
        """The page's direction of reading. Of the two along its lines, it is the one that reads better."""
        axis = _axis(strips)
        longest = sorted((strip.along(axis) for strip in strips), key=lambda strip: -strip.length / strip.height)
        probes = [
            Strip(s.x, s.y, min(s.length, _PROBE_LENGTH * s.height), s.height, s.angle) for s in longest[:_PROBES]
        ]
        ways = [probes, [probe.turned(2) for probe in probes]]
        ahead, back = (sum(map(_evidence, self.recogniser.read(pixels, way))) for way in ways)
        return axis + math.pi if back > 1.1 * ahead else axis

    def _read(self, pixels: Array, strips: Sequence[Strip], angle: float) -> list[ReadLine]:
        # The outline of a short word says little about its slope, so it takes the page's.
        strips = [s if max(s.length / s.height, s.height / s.length) > 2 else _with_angle(s, angle) for s in strips]
        lines = self.recogniser.read(pixels, strips)
        for at, strip in enumerate(strips):
            if strip.height > _SIDEWAYS * strip.length:
                lines[at] = max(
                    lines[at], *self.recogniser.read(pixels, [strip.turned(1), strip.turned(3)]), key=_evidence
                )
        return lines


def _axis(strips: Sequence[Strip]) -> float:
    """The slope that most of the print has, between a quarter turn up and a quarter turn down."""
    weights = np.array([strip.length - strip.height for strip in strips])
    doubled = np.exp(2j * np.array([strip.angle for strip in strips]))  # so that opposite directions are the same
    near = (doubled * np.conj((weights * doubled).sum())).real > 0
    return float(np.angle((weights * doubled)[near].sum()) / 2)


def _with_angle(strip: Strip, angle: float) -> Strip:
    return Strip(strip.x, strip.y, strip.length, strip.height, angle)


def _evidence(line: ReadLine) -> float:
    return sum(len(span.text) * span.confidence**2 for span in line.spans)


def _level_box(strip: Strip, level: list[list[float]]) -> list[float]:
    x, y = np.array([strip.x, strip.y]) @ level
    return [x - strip.length / 2, y - strip.height / 2, x + strip.length / 2, y + strip.height / 2]


def _text_line(row: Sequence[ReadLine], size: Sequence[int], quarters: int) -> TextLine:
    words = [
        Word(span.text, _original_box(line.strip.corners(span.start, span.stop) / size, quarters), "", span.confidence)
        for line in row
        for span in line.spans
    ]
    lengths = [line.strip.length / line.strip.height for line in row]
    return TextLine(words, float(np.average([line.confidence for line in row], weights=lengths)), sum(lengths))


def _original_box(corners: Array, quarters: int) -> Box:
    """From fractions of the page after it was turned anticlockwise by that many quarters."""
    x, y = corners.T
    for _ in range(quarters):
        x, y = 1 - y, x
    return Box(*np.clip([x.min(), y.min(), x.max(), y.max()], 0, 1).tolist())
