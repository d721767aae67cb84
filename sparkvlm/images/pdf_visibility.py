"""Finds which of a PDF page's words a viewer shows. It runs in PDFium's process."""

from __future__ import annotations

import ctypes
import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.images.page_text import PageText, Word

_SIDE = 1200  # pixels
_VISIBLE = 10  # the least change of a pixel, out of 255
_MOST_OBJECTS = 100_000


def shown_only(raw: Any, page: Any, text: PageText) -> PageText:
    """Without the words that are clear, or covered by anything. The page cannot be drawn afterwards.

    It is drawn with its text and without, and a word is shown where the two differ. A scan keeps the hidden words
    that another program's OCR gave it.
    """
    kinds = raw.FPDF_PAGEOBJ_TEXT, raw.FPDF_PAGEOBJ_IMAGE
    objects = list(itertools.islice(page.get_objects(kinds), _MOST_OBJECTS))
    text = replace(text, is_on_top=_is_on_top(raw, objects))
    if not text.words or (text.is_covered_by_pictures and not text.is_on_top):
        return text
    before = _pixels(page)
    for item in objects:
        if item.type == raw.FPDF_PAGEOBJ_TEXT:
            raw.FPDFTextObj_SetTextRenderMode(item, raw.FPDF_TEXTRENDERMODE_INVISIBLE)
    changed = _differ(before, _pixels(page))
    seen = [word for word in text.words if changed[word.box.within(changed.shape)].any()]
    whole = [word for word in seen if not _has_gap(word, changed)]
    # What shows of a word that is partly covered must be read from the pixels.
    return replace(text, words=whole, annotated=text.annotated or len(whole) < len(seen))


def _pixels(page: Any) -> Array:
    return np.array(page.render(scale=_SIDE / max(page.get_size())).to_numpy())


def _differ(first: Array, second: Array) -> Array:
    """Where any colour does. Reducing an axis of three would take numpy longer than drawing the page."""
    is_changed = np.maximum(first, second) - np.minimum(first, second) >= _VISIBLE
    return is_changed[..., 0] | is_changed[..., 1] | is_changed[..., 2]


def _has_gap(word: Word, changed: Array) -> bool:
    if word.angle or len(word.text) < 3:
        return False
    inset = word.box.height / 8  # clear of the neighbouring lines
    area = changed[word.box._replace(top=word.box.top + inset, bottom=word.box.bottom - inset).within(changed.shape)]
    marked = np.flatnonzero(area.any(axis=0))
    # A row of underscores is all in the inset.
    is_lettered = any(map(str.isalnum, word.text)) and "_" not in word.text
    return is_lettered and np.diff([0, *marked, area.shape[1]]).max() > max(4, word.box.height * len(changed))


def _is_on_top(raw: Any, objects: list[Any]) -> bool:
    """Whether most of the text is painted over the largest image. OCR's text is invisible, or lies under its scan."""
    painted, largest = list[bool](), 0
    width, height, *colour = (ctypes.c_uint() for _ in range(6))
    for item in objects:
        if item.type == raw.FPDF_PAGEOBJ_TEXT:
            is_clear = raw.FPDFPageObj_GetFillColor(item, *colour) and not colour[3].value
            is_invisible = raw.FPDFTextObj_GetTextRenderMode(item) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
            painted.append(not (is_clear or is_invisible))
        elif raw.FPDFImageObj_GetImagePixelSize(item, width, height) and width.value * height.value > largest:
            painted, largest = [False] * len(painted), width.value * height.value
    return 2 * sum(painted) > len(painted)
