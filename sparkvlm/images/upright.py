"""Turns a page upright and crops it to its print, and maps boxes between that view and the image as it was given."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array
from sparkvlm.images.page_text import Box

QUARTER = math.pi / 2
_SIDE = 1200  # edges are found on a copy that is no longer than this
_LEAST_EDGES = 200  # pixels; about one word's
_TILE = 64  # pixels; a few lines of print
_LEVEL = math.radians(0.3)  # a smaller skew is left alone
_BORDER = 0.025  # of the image; a scanner's shadows lie there
_NARROW = 0.55  # print that is narrower than this share of the image is cropped to
_MARGIN = 0.12  # around cropped print, as a share of its width and height
_DESK = 60  # grey levels by which a desk is darker than the paper on it


@dataclass(frozen=True)
class Frame:
    """A rectangle on an image, whose top edge points along `angle`, in radians clockwise from right."""

    source: tuple[int, int]  # the image's size
    angle: float
    left: int  # in pixels, along the turned axes, from the image's top left corner
    top: int
    width: int
    height: int

    @classmethod
    def whole(cls, size: tuple[int, int], angle: float = 0.0) -> Frame:
        return cls._around(size, angle, _corners(0, 0, *size) @ _axes(angle).T)

    @classmethod
    def of_print(cls, image: Image.Image, angle: float, known: Array | None = None) -> Frame:
        """Without a desk, or the blank part of a large sheet. `known` are points of the image that must be inside."""
        straight = round(angle / QUARTER) * QUARTER
        angle = straight if abs(angle - straight) < _LEVEL else angle
        whole, (grey, factor) = cls.whole(image.size, angle), _reduced(image)
        points = np.concatenate([_edges(grey) * factor, np.empty((0, 2)) if known is None else known])
        if len(points) < _LEAST_EDGES:
            return whole
        turned = points @ _axes(angle).T
        tight = cls._around(image.size, angle, turned)
        places = np.mgrid[: grey.shape[0] : 8, : grey.shape[1] : 8][::-1].reshape(2, -1).T
        inside = np.abs(tight._fractions(places * factor) - 0.5).max(axis=1) < 0.5
        greys = grey[::8, ::8].ravel()
        if 0 < inside.mean() < 0.9 and np.median(greys[inside]) - np.median(greys[~inside]) > _DESK:
            return tight
        if angle == straight and tight.width > _NARROW * whole.width:
            return whole
        margin = _MARGIN * np.maximum([tight.width, tight.height], max(image.size) / 4)
        ends = np.array([turned.min(axis=0) - margin, turned.max(axis=0) + margin])
        limits = [whole.left, whole.top], [whole.left + whole.width, whole.top + whole.height]
        return cls._around(image.size, angle, np.clip(ends, *limits))

    @classmethod
    def _around(cls, size: tuple[int, int], angle: float, turned: Array) -> Frame:
        first, last = np.round([turned.min(axis=0), turned.max(axis=0)]).astype(int)
        return cls(size, angle, *first.tolist(), *np.maximum(1, last - first).tolist())

    def turned(self, quarters: int) -> Frame:
        """The same rectangle, for print that is turned clockwise by that many more quarters."""
        angle = self.angle + quarters * QUARTER
        return self._around(self.source, angle, self._points(Box(0, 0, 1, 1)) @ _axes(angle).T)

    def view(self, image: Image.Image, longest: int | None = None) -> Image.Image:
        """What the frame shows of `image`, which may be a smaller copy of the source."""
        scale = image.width / self.source[0]
        if longest and (factor := math.ceil(scale * max(self.width, self.height) / longest)) > 1:
            image = image.reduce(factor)
            scale = image.width / self.source[0]
        if self == Frame.whole(self.source):
            return image
        axes = _axes(self.angle)
        matrix = np.column_stack([axes.T, scale * np.array([self.left, self.top]) @ axes]).ravel().tolist()
        size = max(1, round(scale * self.width)), max(1, round(scale * self.height))
        paper = tuple(np.median(np.asarray(image)[::16, ::16], axis=(0, 1)).astype(int).tolist())
        return image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor=paper)

    def box_of(self, points: Array) -> Box:
        """The box, in the frame, around those pixels of the image."""
        return _box(self._fractions(points))

    def box_in(self, other: Frame, box: Box) -> Box:
        """The box, in this frame, around a box of another frame on the same image."""
        return self.box_of(other._points(box))

    def to_source(self, box: Box) -> Box:
        return _box(self._points(box) / self.source)

    def source_pixels(self, points: Array) -> Array:
        """Where those pixels of the frame are in the image."""
        return (points + np.array([self.left, self.top])) @ _axes(self.angle)

    def _points(self, box: Box) -> Array:
        return self.source_pixels(_corners(*box) * [self.width, self.height])

    def _fractions(self, points: Array) -> Array:
        return (points @ _axes(self.angle).T - [self.left, self.top]) / [self.width, self.height]


def levelled(image: Image.Image) -> Frame:
    """The frame in which the lines of print are level. They may be upside down, which only a reader can tell."""
    if len(points := _edges(_reduced(image)[0])) < _LEAST_EDGES:
        return Frame.whole(image.size)
    frame = Frame.of_print(image, _skew(points))
    return frame.turned(1) if _is_sideways(frame.view(image, _SIDE).convert("L")) else frame


def _is_sideways(grey: Image.Image) -> bool:
    """In a tile of print, rows of pixels are inked or blank by turns, while the columns are much alike."""
    rows, columns = grey.height // _TILE, grey.width // _TILE
    if not rows * columns:
        return False
    tiles = np.asarray(grey, float)[: rows * _TILE, : columns * _TILE].reshape(rows, _TILE, columns, _TILE)
    marks = np.abs(tiles - np.median(tiles, axis=(1, 3), keepdims=True)) > 40
    by_row, by_column = marks.mean(axis=3).std(axis=1), marks.mean(axis=1).std(axis=2)
    is_print = marks.any(axis=3).mean(axis=1) * marks.any(axis=1).mean(axis=2) > 0.05  # and not a rule
    return bool((by_column > by_row)[is_print].sum() > 1.5 * (by_column < by_row)[is_print].sum() + 2)


def _skew(points: Array) -> float:
    """The angle, within an eighth of a turn, along which the edges fall into the sharpest rows or columns."""
    random = np.random.default_rng(0)
    points = points[random.permutation(len(points))[:20_000]]
    points = points + random.random(points.shape)  # or the rows of pixels themselves would be sharpest

    def sharpness(angle: float) -> float:
        turned = points @ _axes(angle).T
        bins = ((turned - turned.min(axis=0)) / 2).astype(int)
        return max(float(np.square(np.diff(np.bincount(axis))).sum()) for axis in bins.T)

    coarse = max(np.radians(np.arange(-45, 45, 0.5)), key=sharpness)
    best = max(coarse + np.radians(np.arange(-0.4, 0.5, 0.1)), key=sharpness)
    return float(best) if sharpness(best) > 1.3 * sharpness(0) else 0.0


def _reduced(image: Image.Image) -> tuple[Array, int]:
    factor = math.ceil(max(image.size) / _SIDE)
    return np.asarray(image.convert("L").reduce(factor), np.int16), factor


def _edges(grey: Array) -> Array:
    """The x and y of each pixel where the shade changes sharply, less lone specks and the image's border."""
    if min(grey.shape) < 16:
        return np.empty((0, 2))
    steps = np.maximum(np.abs(grey[2:, 1:-1] - grey[:-2, 1:-1]), np.abs(grey[1:-1, 2:] - grey[1:-1, :-2]))
    ys, xs = np.nonzero(steps >= np.clip(8 * np.median(steps[::4, ::4]), 16, 48))
    points = np.column_stack([xs, ys]) + 1
    _, cell, counts = np.unique(xs // 16 * len(grey) + ys // 16, return_inverse=True, return_counts=True)
    is_inner = np.abs(points / grey.shape[::-1] - 0.5).max(axis=1) < 0.5 - _BORDER
    return points[is_inner & (counts[cell] > 20)].astype(float)


def _axes(angle: float) -> Array:
    """Its rows are the directions along a line of print, and down the page."""
    cos, sin = round(math.cos(angle), 12), round(math.sin(angle), 12)
    return np.array([[cos, sin], [-sin, cos]])


def _corners(left: float, top: float, right: float, bottom: float) -> Array:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def _box(fractions: Array) -> Box:
    return Box(*np.clip([*fractions.min(axis=0), *fractions.max(axis=0)], 0, 1).tolist())
