"""Decides whether a PDF page's text layer can replace the model's reading. When in doubt, it cannot."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image

from sparkvlm.backends.parser import ink
from sparkvlm.backends.parser.grids import has_table
from sparkvlm.backends.parser.layout import MOST_LINES, Line, is_marker
from sparkvlm.images import lettering
from sparkvlm.images.page_text import Box, PageText, Word, marked_columns

_SCAN = 0.6  # a page is a scan if pictures cover more than this fraction of it
_MATHS = re.compile(r"[\u2200-\u2211\u2213-\u22ff\u27c0-\u27ef\u2980-\u2aff\U0001d400-\U0001d7ff]")


def is_sound(text: PageText, lines: Sequence[Line], page: Image.Image, rest: Image.Image) -> bool:
    """Whether the text layer says everything that the page shows. `rest` is the page with its words painted out."""
    aspect = page.width / page.height
    return not (
        text.annotated
        or len(lines) > MOST_LINES
        or not has_true_words(text)
        or _is_sideways(text, page)
        or len(_MATHS.findall("".join(word.text for word in text.words))) >= 3  # formulas say little without layout
        or has_table(lines, aspect)
        or ink.has_rulings(rest)
        or lettering.find_print(rest)
        or any(ink.mark_before(rest, line.box, line.size) == "box" for line in lines)
        or _is_overprinted(text.words, page)
        or _has_split_line(lines, aspect)
    )


def has_true_words(text: PageText) -> bool:
    """Whether the words are the author's own: neither garbled, nor the OCR layer of a scan."""
    is_scan = sum(box.area for box in text.pictures) > _SCAN
    return not is_scan and not is_garbled([word.text for word in text.words if not is_marker(word)])


def is_garbled(words: Sequence[str]) -> bool:
    """Whether the text looks wrongly decoded, as it does when a font has a broken Unicode map."""
    text = "".join(words)
    kinds = [unicodedata.category(character) for character in text]
    if text.count("\ufffd") + sum(kind in ("Cc", "Cn", "Co") for kind in kinds) > len(text) / 200:
        return True
    latin = [letter for letter in text if letter.isalpha() and letter < "\u0250"]
    vowels = sum(unicodedata.normalize("NFD", letter)[0] in "aeiouyAEIOUY" for letter in latin)
    upper_half = sum("\x80" <= character <= "\xff" for character in text)
    symbols = sum(kind[0] in "PS" for kind, character in zip(kinds, text, strict=True) if character not in ".,-_")
    odd_case = sum(bool(re.search(r"[a-z][A-Z].*[a-z][A-Z]|[A-Z]{2}[a-z][A-Z]", word)) for word in words)
    return (
        (len(latin) >= 12 and vowels < 0.27 * len(latin))
        or upper_half > 0.3 * len(text)
        or symbols > 0.3 * len(text)
        or odd_case > 0.15 * len(words)
        or bool(re.search(r"[\xc2\xc3][\x80-\xbf]|\xe2\u20ac|\(cid:\d", text))  # UTF-8 that was read as Latin-1
    )


def _is_sideways(text: PageText, page: Image.Image) -> bool:
    boxes = [word.box for word in text.words if len(word.text) > 5]
    upright = sum((box.right - box.left) * page.width > box.height * page.height for box in boxes)
    return upright < 0.8 * len(boxes)


def _is_overprinted(words: Sequence[Word], page: Image.Image) -> bool:
    """Whether a word lies on another, or a bar covers part of one."""
    pixels, taken = np.asarray(page), np.zeros((page.height, page.width), bool)
    for text, box, *_ in words:
        marked = np.flatnonzero(marked_columns(pixels, box))
        ends = [0, *marked, (box.right - box.left) * page.width]
        if len(text) > 2 and np.diff(ends).max() > max(4, box.height * page.height):
            return True
        across, down = (box.right - box.left) / 4, box.height / 2.5
        core = Box(box.left + across, box.top + down, box.right - across, box.bottom - down).within(taken.shape)
        if len(text) > 1 and taken[core].any():
            return True
        taken[core] = len(text) > 1  # an accent may be drawn on its letter
    return False


def _has_split_line(lines: Sequence[Line], aspect: float) -> bool:
    """Whether part of a line was drawn separately from the rest, and so would be read out of order."""
    ordered = sorted(lines, key=lambda line: line.box.top)
    near = (pair for at, line in enumerate(ordered) for pair in itertools.product([line], ordered[at + 1 : at + 5]))
    return any(
        a.box.is_level_with(b.box) and max(a.box.left - b.box.right, b.box.left - a.box.right) * aspect < 0.6 * a.size
        for a, b in near
    )
