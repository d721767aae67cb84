"""Groups a page's words into lines, and the lines into headings, paragraphs, list items and code."""

from __future__ import annotations

import functools
import itertools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.images.page_text import Box, Word, joined

_BULLET = re.compile(r"[\u2022\u00b7\u2023\u25a0-\u25ff\u2013\u2014*\-\ue000-\uf8ff]")
_NUMBER = re.compile(r"\(?(\d{1,3}|[a-z])[.)]")
_JOINED_FORMS = re.compile(r"[\ufb00-\ufdff\ufe70-\ufefc]")  # ligatures, and Arabic letters' shapes
MOST_LINES = 1500
_NARROWEST = 0.18  # of the page, for a column of prose; narrower lines are an address or a list
_GAP = 1.2  # in line heights; a wider gap between two words starts a new `Line`
_SMALLEST_PICTURE = 0.001  # of the page; bullets and rules may be images too


@dataclass(frozen=True)
class Line:
    """Words side by side, with no wide gap between them."""

    words: Sequence[Word]
    box: Box
    size: float
    style: str

    @classmethod
    def of(cls, words: Sequence[Word]) -> Line:
        styles = {word.style for word in words if any(map(str.isalpha, word.text))} or {words[0].style}
        size = statistics.median(word.box.height for word in words)
        return cls(words, Box.around([word.box for word in words]), size, styles.pop() if len(styles) == 1 else "")

    def bulleted(self) -> Line:
        return (
            self if is_marker(self.words[0]) else replace(self, words=[Word("\u2022", self.words[0].box), *self.words])
        )

    @property
    def is_item(self) -> bool:
        """Whether the line starts with a bullet. A dash before a digit is a minus sign."""
        first, *rest = (word.text for word in self.words)
        return bool(_BULLET.fullmatch(first) and rest and not (first in "-\u2013" and rest[0][0].isdecimal()))

    @property
    def text(self) -> str:
        text = joined([(word.text, word.box) for word in self.words], " ")
        return _JOINED_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


@dataclass(frozen=True)
class Block:
    kind: str  # "heading", "text", "list_item", "code" or "picture"
    text: str
    box: Box


def is_marker(word: Word) -> bool:
    return bool(_BULLET.fullmatch(word.text) or _NUMBER.fullmatch(word.text))


def lines_of(words: Sequence[Word], aspect: float) -> list[Line]:
    """`aspect` is the page's width over its height."""
    runs: list[list[Word]] = []
    for word in words:
        if runs and (last := runs[-1][-1]).box.is_level_with(word.box):
            gap = max(word.box.left - last.box.right, last.box.left - word.box.right) * aspect
            indents = len(runs[-1]) == 1 and is_marker(last)
            if gap < (4 if indents else _GAP) * max(word.box.height, last.box.height):
                runs[-1].append(word)
                continue
        runs.append([word])
    return _top_first(list(map(Line.of, runs)))


def _top_first(drawn: list[Line]) -> list[Line]:
    """A PDF may draw its text in any order. Move each line in front of the first line that lies below it."""
    lines: list[Line] = []
    for line in drawn if len(drawn) <= MOST_LINES else ():
        middle = line.box.top + line.box.height / 2
        under = (at for at, other in enumerate(lines) if other.box.top > middle and other.box.is_stacked_with(line.box))
        lines.insert(next(under, len(lines)), line)
    return lines or drawn


def blocks_of(lines: Sequence[Line], aspect: float) -> Iterator[Block]:
    sizes = Counter(round(line.size, 4) for line in lines for _ in line.words)
    steps = [b.box.top - a.box.top for a, b in itertools.pairwise(lines)]
    steps = [step / line.size for step, line in zip(steps, lines, strict=False) if line.size < 2 * step < 5 * line.size]
    pitch = statistics.median_low(steps or [1.2])
    groups: list[list[Line]] = []
    for line in lines:
        if groups and _continues(groups[-1], line, pitch, aspect):
            groups[-1].append(line)
        else:
            groups.append([line])
    return (_block(group, sizes.most_common(1)[0][0]) for group in groups)


def with_pictures(text: Iterable[Block], pictures: Iterable[Box]) -> list[Block]:
    """Insert each picture before the first block that lies below it."""
    blocks = list(text)
    for place in (box for box in pictures if box.area > _SMALLEST_PICTURE):
        boxes = enumerate(block.box for block in blocks)
        under = (at for at, box in boxes if box.top > place.top and box.is_stacked_with(place))
        blocks.insert(next(under, len(blocks)), Block("picture", "", place))
    return blocks


def _continues(group: Sequence[Line], line: Line, pitch: float, aspect: float) -> bool:
    last = group[-1]
    if last.box.is_level_with(line.box):
        return True
    step = line.box.top - last.box.top
    if line.style == last.style == "code":
        return 0 < step < 2.5 * pitch * last.size
    if line.style != last.style or abs(line.size - last.size) > 0.15 * last.size or line.is_item:
        return False
    if is_marker(line.words[0]) and (last.text[-1] in ".:;" or is_marker(group[0].words[0])):
        return False
    # If this line's first word would have fitted on the previous line, the paragraph ended there.
    first, box = line.words[0].box, Box.around([item.box for item in (*group, line)])
    spare = (box.right - box.left) - (last.box.right - last.box.left)
    ended = spare > first.right - first.left + 3 * last.size / aspect
    return 0 < step < 1.25 * pitch * last.size and not ended and box.right - box.left > _NARROWEST


def _block(lines: Sequence[Line], usual_size: float) -> Block:
    first, box = lines[0], Box.around([line.box for line in lines])
    if first.style == "code":
        return Block("code", _code(lines, box), box)
    text = functools.reduce(_join_lines, (line.text for line in lines))
    if first.is_item:
        return Block("list_item", text.partition(" ")[2], box)
    stands_out = first.style == "bold" or first.size > 1.15 * usual_size
    is_heading = stands_out and len(lines) <= 3 and len(text) < 160 and any(map(str.isalpha, text))
    return Block("heading" if is_heading and text[-1] not in ".,;" else "text", text, box)


def _join_lines(text: str, more: str) -> str:
    """Join two lines. A hyphen at the line's end is dropped inside a word, but kept in an address or a number."""
    last, first = text.rpartition(" ")[2], more.partition(" ")[0]
    if re.fullmatch(r"\W?[^\W\d]+-", last) and re.fullmatch(r"[^\W\d]+\W*", first) and first[0].islower():
        return text[:-1] + more
    is_unspaced = all("\u2e80" <= end < "\uac00" or "\uff00" <= end < "\ufff0" for end in (text[-1], more[0]))
    return text + more if is_unspaced or re.search(r"\w-$", last) else f"{text} {more}"


def _code(lines: Sequence[Line], box: Box) -> str:
    """The text of a code block, with as many spaces as would fill each gap."""
    words = [word for line in lines for word in line.words]
    width = max((word.box.right - word.box.left) / len(word.text) for word in words) or 1
    text, last = "", None
    for word in words:
        is_next = last is not None and last.box.is_level_with(word.box)
        gap = word.box.left - (last.box.right if last and is_next else box.left)
        text += "\n" * (bool(last) and not is_next) + " " * min(200, round(gap / width)) + word.text
        last = word
    return text
