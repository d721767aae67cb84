"""Whether a PDF page's own text says all that its picture does. Where in doubt, it does not."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from PIL import Image

from sparkvlm.backends.parser import ink
from sparkvlm.backends.parser.layout import Line, are_level, is_marker
from sparkvlm.images import lettering
from sparkvlm.images.page_text import PageText

_SCAN = 0.6  # of the page, under pictures
_CELL_WORDS = 4
_MATHS = re.compile(r"[\u2200-\u2211\u2213-\u22ff\u27c0-\u27ef\u2980-\u2aff\U0001d400-\U0001d7ff]")


def is_sound(text: PageText, lines: Sequence[Line], page: Image.Image) -> bool:
    if text.annotated or not has_true_words(text) or _is_sideways(text, page) or _has_table(lines):
        return False
    if len(_MATHS.findall("".join(word.text for word in text.words))) >= 3:  # a formula says little without its layout
        return False
    rest = ink.without(page, (word.box for word in text.words))
    return not lettering.print_height(rest) and not ink.has_rulings(rest)


def has_true_words(text: PageText) -> bool:
    """Whether they are what was typed: neither garbled, nor some program's reading of a scan."""
    is_scan = sum(box.area for box in text.pictures) > _SCAN
    return not is_scan and not is_garbled([word.text for word in text.words if not is_marker(word)])


def is_garbled(words: Sequence[str]) -> bool:
    """A font without a sound map to Unicode gives characters that are none, or letters that make no words."""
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


def _has_table(lines: Sequence[Line]) -> bool:
    """Whether short pieces of text stand side by side, on several rows running. Columns of prose have long ones."""
    rows: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: line.box.top + line.box.bottom):
        if rows and are_level(rows[-1][0].box, line.box):
            rows[-1].append(line)
        else:
            rows.append([line])
    cells = [[line.box for line in row if len(line.words) <= _CELL_WORDS and line.style != "code"] for row in rows]
    cells = [boxes if len(row) > 1 else [] for boxes, row in zip(cells, rows, strict=True)]
    for at, boxes in enumerate(cells):
        # Rows may lie between, where a cell's text takes several lines.
        below = [others for others in cells[at + 1 : at + 7] if others]
        counts = [sum(any(box.is_stacked_with(other) for other in others) for box in boxes) for others in below]
        adjacent = len(below) > 1 and cells[at + 1] and cells[at + 2]
        if any(count >= 3 for count in counts) or sum(count >= (1 if adjacent else 2) for count in counts) >= 2:
            return True
    return False
