"""Gathers a PDF page's characters into words. It runs in PDFium's process."""

from __future__ import annotations

import ctypes
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from sparkvlm.images.page_text import Box, PageText, Word, joined

_MOST_CHARACTERS = _MOST_OBJECTS = 100_000
_GRID = 10_000
_HYPHENS = {0x2: "-", 0xFFFE: "-", 0xAD: "-"}  # PDFium's codes for a hyphen at a line's end, and the soft hyphen
_CODE_FONT = re.compile(rb"mono(?!type)|courier|consol|menlo|cmtt|sftt|typewriter", re.IGNORECASE)
_BOLD_FONT = re.compile(rb"bold|black|demi|-medi$|cmbx|sfbx", re.IGNORECASE)
_RTL = ("R", "AL")
BoxTransform = Callable[[float, float, float, float], Box]


def page_text(pdf: Any, number: int) -> PageText | None:
    """The page's words and pictures, or None if it has so many objects that it must be a drawing."""
    from pypdfium2 import raw

    page = pdf[number - 1]
    text, to_box = page.get_textpage(), box_transform(raw, page)
    if text.count_chars() > _MOST_CHARACTERS or raw.FPDFPage_CountObjects(page) > _MOST_OBJECTS:
        return None
    words = [_word(raw, text, run) for run in _runs(raw, text, to_box)]
    return PageText(words, list(_pictures(raw, page, to_box)), any(_adds_text(raw, page)))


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


def _runs(raw: Any, text: Any, to_box: BoxTransform) -> Iterator[list[tuple[int, str, Box]]]:
    """Each word's characters, as (index, character, box)."""
    run: list[tuple[int, str, Box]] = []
    rect = raw.FS_RECTF()
    for at in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(text, at)
        # Where a font does not say what a glyph means, PDFium guesses from the glyph's number.
        known = 0 < code <= 0x10FFFF and raw.FPDFText_HasUnicodeMapError(text, at) != 1
        character = _HYPHENS.get(code) or chr(code) if known else "\ufffd"
        if not character.isspace() and raw.FPDFText_GetLooseCharBox(text, at, rect):
            # Where the direction of writing changes, PDFium puts the space on the wrong side of the word.
            if run and unicodedata.bidirectional(run[-1][1]) == "L" and unicodedata.bidirectional(character) in _RTL:
                yield run
                run = []
            run.append((at, character, to_box(rect.left, rect.bottom, rect.right, rect.top)))
        if run and (character.isspace() or code in (0x2, 0xFFFE)):
            yield run
            run = []
    yield from [run] if run else []


def _word(raw: Any, text: Any, run: list[tuple[int, str, Box]]) -> Word:
    # The letters of a ligature share a box, and from right to left PDFium gives them in reverse.
    glyphs = []
    for box, same in itertools.groupby(run, lambda item: item[2]):
        letters = "".join(letter for _, letter, _ in same)
        glyphs.append((letters[::-1] if all(unicodedata.bidirectional(c) == "AL" for c in letters) else letters, box))
    font = ctypes.create_string_buffer(128)
    raw.FPDFText_GetFontInfo(text, run[0][0], font, len(font), None)
    style = "code" if _CODE_FONT.search(font.value) else "bold" if _BOLD_FONT.search(font.value) else ""
    whole = joined(glyphs, "").encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return Word(whole, _rounded(Box.around([box for _, _, box in run])), style)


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
