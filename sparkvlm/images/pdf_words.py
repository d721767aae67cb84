"""Gathers a PDF page's characters into words. It runs in PDFium's process."""

from __future__ import annotations

import cmath
import ctypes
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkvlm.images.page_text import Box, PageText, Word, joined, script_mark
from sparkvlm.images.pdf_visibility import shown_only

_MOST_CHARACTERS = _MOST_OBJECTS = 100_000
_MOST_ACCENTS = 5_000
_GRID = 10_000
_ASCENT, _DESCENT = 0.85, 0.25  # of a font's size
_ACCENTS = dict(  # each with its combining form
    zip(
        "`\xb4\u02c6^\u02dc~\xaf\u02d8\u02d9\xa8\u02da\u02dd\u02c7\xb8\u02db",
        "\u0300\u0301\u0302\u0302\u0303\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
_HYPHENS = {0x2: "-", 0xFFFE: "-", 0xAD: "-"}  # PDFium's codes for a hyphen at a line's end, and the soft hyphen
_CODE_FONT = re.compile(rb"mono(?!type)|courier|consol|menlo|cms?[il]?tt|sftt|typewriter|monl-|txtt", re.IGNORECASE)
_BOLD_FONT = re.compile(rb"bold|black|demi|-medi$|cmbx|sfbx", re.IGNORECASE)
BoxTransform = Callable[[float, float, float, float], Box]


def page_text(pdf: Any, number: int) -> PageText | None:
    """The page's words and pictures, or None if it has so many objects that it must be a drawing."""
    from pypdfium2 import raw

    page = pdf[number - 1]
    text, to_box = page.get_textpage(), box_transform(raw, page)
    if text.count_chars() > _MOST_CHARACTERS or raw.FPDFPage_CountObjects(page) > _MOST_OBJECTS:
        return None
    runs = _rejoined(_runs(_with_accents(list(_glyphs(raw, text)))))
    shape = page.get_rotation(), max(page.get_size())
    words = [_word(raw, text, run, to_box, shape) for run in runs]
    return shown_only(raw, page, PageText(words, list(_pictures(raw, page, to_box)), any(_adds_text(raw, page))))


def box_transform(raw: Any, page: Any) -> BoxTransform:
    """A function from a rectangle in PDF coordinates to a `Box`, given the page's rotation and crop box."""

    def mapped(x: float, y: float) -> complex:
        across, down = ctypes.c_int(), ctypes.c_int()
        raw.FPDF_PageToDevice(page, 0, 0, _GRID, _GRID, 0, x, y, across, down)
        return complex(across.value, down.value) / _GRID

    origin = mapped(0, 0)
    right, up = (mapped(1000, 0) - origin) / 1000, (mapped(0, 1000) - origin) / 1000

    def to_box(x0: float, y0: float, x1: float, y1: float) -> Box:
        a, b = origin + x0 * right + y0 * up, origin + x1 * right + y1 * up
        return Box(min(a.real, b.real), min(a.imag, b.imag), max(a.real, b.real), max(a.imag, b.imag))

    return to_box


class _Glyph(NamedTuple):
    """In PDF coordinates, turned so that the glyph's line runs to the right."""

    at: int  # PDFium's index
    text: str
    start: float
    stop: float
    baseline: float
    size: float  # 0 if the font does not say
    angle: int  # anticlockwise
    rect: tuple[float, float, float, float]  # not turned
    after_space: bool


def _glyphs(raw: Any, text: Any) -> Iterator[_Glyph]:
    rect, matrix, x, y = raw.FS_RECTF(), raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    ink, after_space = [ctypes.c_double() for _ in range(4)], True
    for at in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(text, at)
        # Where a font does not say what a glyph means, PDFium guesses from the glyph's number.
        known = 0 < code <= 0x10FFFF and raw.FPDFText_HasUnicodeMapError(text, at) != 1
        character = _HYPHENS.get(code) or chr(code) if known else "\ufffd"
        if character.isspace() or not raw.FPDFText_GetLooseCharBox(text, at, rect):
            after_space = after_space or character.isspace()
            continue
        raw.FPDFText_GetMatrix(text, at, matrix)
        raw.FPDFText_GetCharOrigin(text, at, x, y)
        raw.FPDFText_GetCharBox(text, at, *ink)
        size, scale = raw.FPDFText_GetFontSize(text, at), math.hypot(matrix.a, matrix.b)
        if not (scale > 0 and math.isfinite(scale + size + matrix.c + matrix.d + x.value + y.value)):
            continue
        along = complex(matrix.a, matrix.b) / math.copysign(scale, size)
        size = abs(size * (matrix.a * matrix.d - matrix.b * matrix.c)) / scale
        sides = (rect.left, rect.bottom, rect.right, rect.top)
        start, low, stop, high = _turned(sides, 1 / along)
        baseline = (complex(x.value, y.value) / along).imag
        angle = round(math.degrees(cmath.phase(along))) % 360
        if not 0.1 * size < high - low < 5 * size:  # a Type 3 font has units of its own
            size = 0.0
        elif angle % 90 == 0:
            # Fonts claim heights from 0.7 to 1.8 of their size, so every font gets the same one.
            _, low, _, high = _turned([ink[side].value for side in (0, 2, 1, 3)], 1 / along)
            low, high = min(low, baseline - _DESCENT * size), max(high, baseline + _ASCENT * size)
            sides = _turned((start, low, stop, high), along)
        yield _Glyph(at, character, start, stop, baseline, size, angle, sides, after_space)
        after_space = code in (0x2, 0xFFFE)


def _turned(sides: Sequence[float], by: complex) -> tuple[float, float, float, float]:
    """The rectangle around a turned one."""
    if by == 1:
        return sides[0], sides[1], sides[2], sides[3]
    corners = [complex(x, y) * by for x in sides[::2] for y in sides[1::2]]
    across, up = [corner.real for corner in corners], [corner.imag for corner in corners]
    return min(across), min(up), max(across), max(up)


def _with_accents(glyphs: list[_Glyph]) -> list[_Glyph]:
    """TeX draws an accent as a glyph of its own, over or under its letter."""
    accents = [at for at, glyph in enumerate(glyphs) if glyph.text in _ACCENTS][:_MOST_ACCENTS]
    if not accents:
        return glyphs
    letters = [at for at, glyph in enumerate(glyphs) if glyph.text.isalpha() and glyph.text not in _ACCENTS]
    start, stop, baseline = np.array([glyphs[at][2:5] for at in letters]).reshape(-1, 3).T
    for at in accents:
        accent = glyphs[at]
        middle, reach = (accent.start + accent.stop) / 2, (accent.size or accent.stop - accent.start) / 2
        for under in np.flatnonzero((start < middle) & (middle < stop) & (abs(baseline - accent.baseline) < reach))[:1]:
            letter = glyphs[letters[under]]
            whole = unicodedata.normalize("NFC", letter.text.replace("\u0131", "i") + _ACCENTS[accent.text])
            glyphs[letters[under]], glyphs[at] = letter._replace(text=whole), accent._replace(text="")
            if accent.after_space and at + 1 < len(glyphs):
                glyphs[at + 1] = glyphs[at + 1]._replace(after_space=True)
    return [glyph for glyph in glyphs if glyph.text]


def _runs(glyphs: Sequence[_Glyph]) -> list[list[_Glyph]]:
    """Each word's glyphs."""
    runs: list[list[_Glyph]] = []
    for glyph in glyphs:
        if glyph.after_space or not runs or _are_apart(runs[-1][-1], glyph):
            runs.append([])
        runs[-1].append(glyph)
    return runs


def _rejoined(runs: list[list[_Glyph]]) -> list[list[_Glyph]]:
    """Join the pieces of a word that the file draws at different times."""
    latin = [at for at, run in enumerate(runs) if run[0].size and not any(_is_right_to_left(item) for item in run)]
    starts = {(runs[at][0].angle, round(runs[at][0].baseline), round(runs[at][0].start * 5)): at for at in latin}
    for at in latin:
        newest = at
        while run := runs[at]:
            near = (
                starts.get((run[-1].angle, round(run[-1].baseline), round(run[-1].stop * 5) + n)) for n in (0, -1, 1)
            )
            # PDFium has already judged the gap before the piece that is drawn next.
            other = next((n for n in near if n is not None and n not in (at, newest + 1) and runs[n]), None)
            if other is None:
                break
            runs[at], runs[other], newest = run + runs[other], [], other
    return [run for run in runs if run]


def _is_right_to_left(glyph: _Glyph) -> bool:
    return unicodedata.bidirectional(glyph.text[0]) in ("R", "AL")


def _are_apart(last: _Glyph, glyph: _Glyph) -> bool:
    """PDFium puts no space between some glyphs that have nothing to do with each other."""
    # Where the direction of writing changes, it puts spaces and punctuation on the wrong side of the word.
    has_punctuation = any(unicodedata.category(item.text[0])[0] == "P" for item in (last, glyph))
    is_left_to_right = unicodedata.bidirectional(last.text[0]) == "L"
    if _is_right_to_left(last) != _is_right_to_left(glyph) and (has_punctuation or is_left_to_right):
        return True
    small, large = sorted((last.size, glyph.size))
    may_run_down = unicodedata.east_asian_width(glyph.text[0]) in "WF"
    is_off_line = abs(glyph.baseline - last.baseline) > (1.3 if may_run_down else 0.8) * large
    # A word may run either way around its digits, and then its glyphs do not come in the order of their places.
    is_mixed = _is_right_to_left(last) or _is_right_to_left(glyph)
    is_far = max(glyph.start - last.stop, last.start - glyph.stop) > large and not is_mixed
    return 20 < (glyph.angle - last.angle) % 360 < 340 or (small > 0 and (large > 2.2 * small or is_far or is_off_line))


def _word(raw: Any, text: Any, run: Sequence[_Glyph], to_box: BoxTransform, page: tuple[int, float]) -> Word:
    """`page` is its rotation and its longer side."""
    main = max(run, key=lambda glyph: (round(glyph.size, 1), glyph.text.isalnum()))
    parts = []
    # The letters of a ligature share a box, and from right to left PDFium gives them in reverse.
    for _, group in itertools.groupby(run, lambda glyph: (glyph.start, glyph.stop, glyph.baseline)):
        same = list(group)
        letters, rise = "".join(glyph.text for glyph in same), same[0].baseline - main.baseline
        is_arabic = all(unicodedata.bidirectional(letter) == "AL" for letter in letters)
        parts.append((letters[::-1] if is_arabic else letters, script_mark(same[0].size, rise, main.size)))
    font = ctypes.create_string_buffer(128)
    raw.FPDFText_GetFontInfo(text, main.at, font, len(font), None)
    style = "code" if _CODE_FONT.search(font.value) else "bold" if _BOLD_FONT.search(font.value) else ""
    whole = joined(parts, "").encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    box = _rounded(to_box(*Box.around([Box(*glyph.rect) for glyph in run])))
    return Word(whole, box, style, angle=(page[0] - main.angle) % 360, size=round(main.size / page[1], 5))


def _pictures(raw: Any, page: Any, to_box: BoxTransform) -> Iterator[Box]:
    """The boxes of the page's images. An image inside a form XObject gets the box of the whole form."""

    def has_image(item: Any, depth: int = 8) -> bool:
        kind = raw.FPDFPageObj_GetType(item)
        inner = range(raw.FPDFFormObj_CountObjects(item) if kind == raw.FPDF_PAGEOBJ_FORM and depth else 0)
        return kind == raw.FPDF_PAGEOBJ_IMAGE or any(
            has_image(raw.FPDFFormObj_GetObject(item, at), depth - 1) for at in inner
        )

    sides = [ctypes.c_float() for _ in range(4)]
    for item in (raw.FPDFPage_GetObject(page, at) for at in range(raw.FPDFPage_CountObjects(page))):
        if has_image(item) and raw.FPDFPageObj_GetBounds(item, *sides):
            yield _rounded(to_box(*(side.value for side in sides)))


def _adds_text(raw: Any, page: Any) -> Iterator[bool]:
    for at in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, at)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        raw.FPDFPage_CloseAnnot(annotation)
        yield kind in (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_INK)


def _rounded(box: Box) -> Box:
    return Box(*(round(min(1.0, max(0.0, side)), 4) for side in box))
