"""Finds the lines of print on a page with a DB network, which gives each pixel's chance of being in a line's core."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sparkvlm.core.decoding import Array, Network

_FIRST_SIDE = 1120  # of the page, on the first look
_MOST_PIXELS = 2048 * 2048  # on any look
_LEAST_HEIGHT = 13  # pixels, as the network sees them; smaller lines run together, and get a closer look
_CLOSE_HEIGHT = 32  # on that look. It is generous, since lines that run together measure too high
_SIDE_STEP = 160  # a page is padded to a multiple of it, so that the runtime meets few shapes
_INK, _LINE = 0.3, 0.5  # the least chance for a pixel, and the least mean for a line
_UNCLIP = 1.6  # the network marks a line's core, which grows by this times its area over its perimeter


@dataclass(frozen=True)
class Strip:
    """A rotated rectangle around one line. `angle` is its direction of reading, in radians clockwise from right."""

    x: float  # of its centre
    y: float
    length: float
    height: float
    angle: float

    def turned(self, quarters: int) -> Strip:
        """The same rectangle, read in another direction."""
        length, height = (self.height, self.length) if quarters % 2 else (self.length, self.height)
        return replace(self, length=length, height=height, angle=self.angle + quarters * math.pi / 2)

    def along(self, angle: float) -> Strip:
        """The same rectangle, read in the direction that is nearest to that one."""
        return self.turned(round((angle - self.angle) / (math.pi / 2)))

    def corners(self, start: float = 0, stop: float = 1) -> Array:
        """Of that part of its length: top left, top right, bottom right and bottom left, as it is read."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        offsets = np.array([[start, 0], [stop, 0], [stop, 1], [start, 1]]) - 0.5
        return offsets * [self.length, self.height] @ [[cos, sin], [-sin, cos]] + [self.x, self.y]


def find_lines(network: Network, pixels: Array) -> list[Strip]:
    """`pixels` are BGR. Small print, such as a receipt on a large sheet, gets a second look at a higher resolution."""
    height, width = pixels.shape[:2]
    # A long receipt is scaled by its area, or its print would vanish.
    scale = min(_most_scale(pixels), _FIRST_SIDE / min(max(height, width), 1.2 * math.sqrt(height * width)))
    lines = _look(network, pixels, scale)
    wanted, left, top = 2 * scale, 0, 0
    if lines:
        usual, readable = float(np.percentile([line.height for line in lines], 25)), _LEAST_HEIGHT / scale
        corners = np.concatenate([line.corners() for line in lines])
        # In a small patch of a large image, a whole paragraph can pass for one tall line.
        is_patch = scale < 0.5 and np.ptp(corners, axis=0).max() < max(height, width) / 3
        if usual >= readable and not is_patch:
            return lines
        wanted = _CLOSE_HEIGHT / min(usual, readable)
        if wanted > _most_scale(pixels):  # too large to see whole, so the desk or the margins are cut off
            margin = np.ptp(corners, axis=0) / 2 + 8 * min(usual, readable)
            bounds = np.maximum(0, [*(corners.min(axis=0) - margin), *(corners.max(axis=0) + margin)])
            left, top, right, bottom = bounds.astype(int).tolist()
            pixels = pixels[top:bottom, left:right]
    if (wanted := min(wanted, _most_scale(pixels))) < 1.2 * scale:
        return lines
    return [replace(line, x=line.x + left, y=line.y + top) for line in _look(network, pixels, wanted)]


def _most_scale(pixels: Array) -> float:
    return min(2.0, math.sqrt(_MOST_PIXELS / math.prod(pixels.shape[:2])))


def _look(network: Network, pixels: Array, scale: float) -> list[Strip]:
    height, width = pixels.shape[:2]
    size = max(1, round(width * scale)), max(1, round(height * scale))
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    small = cv2.copyMakeBorder(small, 0, -size[1] % _SIDE_STEP, 0, -size[0] % _SIDE_STEP, cv2.BORDER_REPLICATE)
    values = np.stack(cv2.split(small))[None] * np.float32(1 / 127.5) - np.float32(1)
    chances = network(values)[0, 0, : size[1], : size[0]]
    marked = cv2.dilate((chances > _INK).astype(np.uint8), np.ones((2, 2), np.uint8))
    lines = []
    for outline in cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        (x, y), (across, down), degrees = cv2.minAreaRect(outline)
        if min(across, down) >= 3 and _mean_inside(chances, outline) >= _LINE:
            margin = _UNCLIP * across * down / (across + down)  # both sides together
            line = Strip(
                x / scale, y / scale, (across + margin) / scale, (down + margin) / scale, math.radians(degrees)
            )
            lines.append(line if across >= down else line.turned(1))
    return lines


def _mean_inside(chances: Array, outline: Array) -> float:
    left, top, width, height = cv2.boundingRect(outline)
    mask = cv2.fillPoly(np.zeros((height, width), np.uint8), [outline], (1,), offset=(-left, -top))
    return float(chances[top : top + height, left : left + width][mask > 0].mean())
