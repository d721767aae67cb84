"""Decides which words of a PDF page's text layer can be trusted."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image

from sparkvlm.backends.parser import ink
from sparkvlm.images import lettering
from sparkvlm.images.page_text import Box, PageText, Word, marked_columns


def is_scan(text: PageText, page: Image.Image) -> bool:
    """Whether the page is a picture of print. Its words are then another program's OCR, or only a stamp."""
    if not text.is_covered_by_pictures:
        return False
    return not text.is_on_top or bool(lettering.find_print(ink.without(page, (word.box for word in text.words))))


def is_readable(text: PageText) -> bool:
    return not is_garbled(_texts(text))


def is_confirmed(text: PageText, seen: Sequence[Word]) -> bool:
    """Whether OCR saw much the same words. Code and lists of abbreviations look garbled, and are not."""
    own, read = (Counter(re.findall(r"\w+", " ".join(word.text for word in some))) for some in (text.words, seen))
    both, in_own, in_read = (len("".join(some.elements())) for some in (own & read, own, read))
    return both > max(0.8 * in_read, 0.4 * in_own) and not _has_bad_characters("".join(_texts(text)))


def _texts(text: PageText) -> list[str]:
    """A lone symbol does not count, since bullets often have no Unicode value."""
    every = [word.text for word in text.words]
    return [word for word in every if len(word) > 1 or word.isalnum()] or every


def _has_bad_characters(text: str) -> bool:
    unknown = text.count("\ufffd") + sum(unicodedata.category(item) in ("Cc", "Cn", "Co") for item in text)
    is_utf_8_as_latin_1 = re.search(r"[\xc2\xc3][\x80-\xbf]|\xe2\u20ac", text)
    return unknown > len(text) / 200 or bool(is_utf_8_as_latin_1 or re.search(r"\(cid:\d", text))


def is_garbled(words: Sequence[str]) -> bool:
    """Whether the text looks wrongly decoded, as it does when a font has a broken Unicode map."""
    text = "".join(words)
    # Each word counts once, or a column of amounts in "kr." would leave too few vowels.
    latin = [letter for letter in "".join(set(words)) if letter.isalpha() and letter < "\u0250"]
    vowels = sum(unicodedata.normalize("NFD", letter)[0] in "aeiouyAEIOUY" for letter in latin)
    upper_half = sum("\x80" <= character <= "\xff" for character in text)
    symbols = sum(unicodedata.category(character)[0] in "PS" for character in text if character not in ".,-_")
    odd_case = sum(bool(re.search(r"[a-z][A-Z].*[a-z][A-Z]|[A-Z]{2}[a-z][A-Z]", word)) for word in words)
    return (
        (len(latin) >= 12 and vowels < 0.27 * len(latin))
        or upper_half > 0.3 * len(text)
        or symbols > 0.3 * len(text)
        or odd_case > 0.15 * len(words)
        or _has_bad_characters(text)
    )


def fully_shown(words: Sequence[Word], page: Image.Image) -> list[Word]:
    """Without the words that lie on other words, or that a bar covers in part. Only pixels can say what those show."""
    pixels, owners, hidden = np.asarray(page), np.full((page.height, page.width), -1, np.int32), set()
    for at, word in enumerate(words):
        box = word.box
        if len(word.text) < 2 or word.angle:  # an accent may be drawn on its letter, and a watermark over anything
            continue
        # A page that an earlier release stored still has its partly covered words.
        ends = [0, *np.flatnonzero(marked_columns(pixels, box)), (box.right - box.left) * page.width]
        if len(word.text) > 2 and np.diff(ends).max() > max(4, box.height * page.height):
            hidden.add(at)
        across, down = (box.right - box.left) / 4, box.height / 2.5
        core = Box(box.left + across, box.top + down, box.right - across, box.bottom - down).within(owners.shape)
        if under := set(owners[core][owners[core] >= 0].tolist()):
            # The same word twice is a bold face or a shadow.
            hidden |= {at, *(other for other in under if words[other].text != word.text)}
        else:
            owners[core] = at
    return [word for at, word in enumerate(words) if at not in hidden]
