"""Reads a page with a detector and a recogniser, however it is turned or skewed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from sparkvlm.backends.ocr.detection import Strip, find_lines
from sparkvlm.backends.ocr.page import OcrPage, TextLine
from sparkvlm.backends.ocr.recognition import ReadLine, Recogniser
from sparkvlm.core.decoding import Array, Network
from sparkvlm.images.page_text import Box, Word
from sparkvlm.images.upright import QUARTER, Frame

cv2.setNumThreads(1)  # a worker's threads are the networks'
_PROBES, _PROBE_LENGTH = 4, 8  # the lines that are read both ways up, and their most length in line heights
_CLEAR, _VARIED = 0.95, 14  # a confidence and a number of different characters; only a few read the same upside down
_SIDEWAYS = 3  # a box that is this many times as high as it is long holds a line at right angles to the others


@dataclass(frozen=True)
class NetworkReader:
    detector: Network
    recogniser: Recogniser

    def __call__(self, image: Image.Image) -> OcrPage:
        pixels, turned = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR), Frame.whole(image.size)
        if not (strips := find_lines(self.detector, pixels)):
            return OcrPage([], turned)
        angle = _axis(strips)
        longest = sorted((strip.along(angle) for strip in strips), key=lambda strip: -strip.length / strip.height)
        if not (known := self._if_upright(pixels, longest, angle)):
            angle = self._direction(pixels, longest, angle)
        if quarters := round(angle / QUARTER) % 4:  # the detector does best on an upright page
            pixels, turned = np.ascontiguousarray(np.rot90(pixels, quarters)), turned.turned(quarters)
            strips = find_lines(self.detector, pixels)
            angle = _axis(strips)
        lines = self._read(pixels, [strip.along(angle) for strip in strips], angle, known)
        corners = turned.source_pixels(np.reshape([line.strip.corners() for line in lines], (-1, 2)))
        frame = Frame.of_print(image, turned.angle + angle, corners)
        return OcrPage([_text_line(line, turned, frame) for line in lines], frame)

    def _if_upright(self, pixels: Array, longest: Sequence[Strip], angle: float) -> dict[Strip, ReadLine]:
        """The longest lines, if they read so well that the page must be upright. That spares most pages the probes."""
        if round(angle / QUARTER):
            return {}
        lines = self.recogniser.read(pixels, longest[:2])
        letters = {letter for line in lines for span in line.spans for letter in span.text}
        is_clear = len(letters) >= _VARIED and all(line.confidence >= _CLEAR for line in lines)
        return {line.strip: line for line in lines} if is_clear else {}

    def _direction(self, pixels: Array, longest: Sequence[Strip], axis: float) -> float:
        """The page's direction of reading. Of the two along its lines, it is the one that reads better."""
        probes = [
            Strip(s.x, s.y, min(s.length, _PROBE_LENGTH * s.height), s.height, s.angle) for s in longest[:_PROBES]
        ]
        ways = [probes, [probe.turned(2) for probe in probes]]
        ahead, back = (sum(map(_evidence, self.recogniser.read(pixels, way))) for way in ways)
        return axis + math.pi if back > 1.1 * ahead else axis

    def _read(
        self, pixels: Array, strips: Sequence[Strip], angle: float, known: dict[Strip, ReadLine]
    ) -> list[ReadLine]:
        # The outline of a short word says little about its slope, so it takes the page's.
        strips = [s if max(s.length / s.height, s.height / s.length) > 2 else _with_angle(s, angle) for s in strips]
        lines = [known.get(strip) or self.recogniser.read(pixels, [strip])[0] for strip in strips]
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


def _text_line(line: ReadLine, turned: Frame, frame: Frame) -> TextLine:
    """The line was found in the pixels of `turned`."""

    def box(start: float, stop: float) -> Box:
        return frame.box_of(turned.source_pixels(line.strip.corners(start, stop)))

    words = [Word(span.text, box(span.start, span.stop), "", span.confidence) for span in line.spans]
    return TextLine(words, box(0, 1), line.confidence, line.strip.length / line.strip.height)
