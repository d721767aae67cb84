"""Turns lines into text: the direction of writing, superscripts, hyphens at the ends of lines, and code."""

from __future__ import annotations

import itertools
import re
import statistics
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from sparkvlm.images.page_text import joined, script_mark
from sparkvlm.layout.lines import UNREAD, Span, Token, box_around, tokens_in

_JOINED_FORMS = re.compile(r"[\ufb00-\ufdff\ufe70-\ufefc]")  # ligatures, and Arabic letters' shapes
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
UNSPACED = re.compile(r"[\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff00-\uffef]")  # Chinese and Japanese
LEADER = re.compile(r"( ?[.\u00b7\u2026]){5,}")
_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_KEEPS_HYPHEN = {"self", "well", "half", "ill", "cross", "all", "non", "twenty", "thirty", "forty", "fifty"}
_ENDINGS = re.compile(r"ings?|ed|[st]ions?|ments?|ers?|ish|ness|less|ly|ow\w*|oc\w+|sense|ways?|e?s")


def is_right_to_left(text: str) -> bool:
    return 2 * len(_RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def ends_sentence(text: str) -> bool:
    return bool(re.search(r"[.!?:;\u3002\uff01\uff1f\u061f][\"'\u2019\u201d)\]]*(\^\S+)?$", text[-20:]))


def vocabulary_of(tokens: Iterable[Token]) -> set[str]:
    return set(_WORD.findall(" ".join(token.text for token in tokens).lower()))


def text_of(line: Span, right_to_left: bool | None = None) -> str:
    tokens = [token for token in line.tokens if token.text != UNREAD]
    right_to_left = is_right_to_left(line.plain) if right_to_left is None else right_to_left
    if _RIGHT_TO_LEFT.search(line.plain):
        tokens = _in_logical_order(tokens, right_to_left)
    words: list[list[tuple[str, str]]] = []
    base = None
    for last, token in zip([None, *tokens], tokens, strict=False):
        mark = _mark(token, base) if base else ""
        base = base if mark else token
        if not last or not (_touch(last, token) or (mark and not words[-1][-1][1])):
            words.append([])
        words[-1].append((token.text, mark))
    text = " ".join(joined(parts, "") for parts in words)
    text = text.replace("\u2018\u2018", "\u201c").replace("\u2019\u2019", "\u201d")  # how some fonts draw them
    if right_to_left:  # what follows a number is printed on its left
        text = re.sub(r"^([.)])(\d{1,3}) ", r"\2\1 ", text)
    return _JOINED_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def _mark(token: Token, base: Token) -> str:
    if not (token.is_exact and base.is_exact) or token.box.left - base.box.right > 4 * base.size:
        return ""
    rise = (base.box.middle + 0.3 * base.size) - (token.box.middle + 0.3 * token.size)
    return script_mark(token.size, rise, base.size)


def _touch(last: Token, token: Token) -> bool:
    """Whether no space belongs between two words."""
    gap = max(token.box.left - last.box.right, last.box.left - token.box.right) / max(token.size, last.size)
    if UNSPACED.match(last.text[-1]) and UNSPACED.match(token.text):
        return gap < 0.4
    is_punctuation = token.text[0] in ",.;:)]" or last.text[-1] in "(["
    if _RIGHT_TO_LEFT.search(last.text + token.text):  # a PDF's punctuation comes apart from such words
        is_punctuation = not token.text[0].isalnum() or last.text[-1] in '()[]\xab\xbb"/-'
    return token.is_exact and is_punctuation and gap < (0.2 if token.text in ",." else 0.08)


def _in_logical_order(tokens: Sequence[Token], right_to_left: bool) -> list[Token]:
    """A word without letters runs against the line only between two words that do."""
    against = [
        bool(_RIGHT_TO_LEFT.search(token.text)) != right_to_left if any(map(str.isalpha, token.text)) else None
        for token in tokens
    ]
    strong = [at for at, value in enumerate(against) if value is not None]
    for start, stop in itertools.pairwise(strong):
        against[start + 1 : stop] = [against[start] and against[stop]] * (stop - start - 1)
    pairs = list(zip(map(bool, against), tokens, strict=True))[:: -1 if right_to_left else 1]
    runs = itertools.groupby(pairs, lambda pair: pair[0])
    return [token for is_against, run in runs for _, token in list(run)[:: -1 if is_against else 1]]


def paragraph_of(lines: Sequence[Span], vocabulary: Collection[str]) -> str:
    right_to_left = is_right_to_left(" ".join(line.plain for line in lines))
    texts = [text for line in lines if (text := text_of(line, right_to_left))] or [""]
    # Ragged text is seldom hyphenated, so a lone hyphen between two long halves is the author's.
    ends = [line.box.right for line in lines[:-1]]
    is_ragged = len(ends) > 1 and statistics.median(max(ends) - end for end in ends) > 0.3 * lines[0].size
    is_unbroken = is_ragged and sum(text.endswith("-") for text in texts) == 1
    starts = (line_end(text, more, vocabulary, is_unbroken) for text, more in itertools.pairwise(texts))
    text = "".join([*starts, texts[-1]])
    # From right to left, a PDF may name a bracket by its shape or by its meaning.
    is_mirrored = right_to_left and re.search(r"(^| )\)\w", text) and not re.search(r"(^| )\(\w", text)
    return text.translate(str.maketrans("()", ")(")) if is_mirrored else text


def line_end(text: str, more: str, vocabulary: Collection[str] = (), is_unbroken: bool = False) -> str:
    """`text` as it stands before the next line. A hyphen is dropped inside a word, but kept in a compound."""
    last, first = text.rpartition(" ")[2], more.partition(" ")[0]
    head, tail = (
        re.fullmatch(r"\W?([^\W\d]+)[-\u2010]", last),
        re.fullmatch(r"([^\W\d]+)(['\u2019]s)?\W*(\^\S+)?", first),
    )
    if head and tail and (first[0].islower() or (head[1] + tail[1]).isupper()):
        return text if _is_compound(head[1].lower(), tail[1].lower(), vocabulary, is_unbroken) else text[:-1]
    is_unspaced = UNSPACED.match(text[-1:]) and UNSPACED.match(more)
    return text if is_unspaced or re.search(r"\w[-\u2010\u2013\u2014]$|://\S*/$", last) else f"{text} "


def _is_compound(head: str, tail: str, vocabulary: Collection[str], is_unbroken: bool) -> bool:
    """How the page spells the word elsewhere decides. Failing that, a few English words nearly always take a hyphen."""
    if head + tail in vocabulary or f"{head}-{tail}" in vocabulary:
        return head + tail not in vocabulary
    return (head in _KEEPS_HYPHEN or (is_unbroken and min(len(head), len(tail)) > 4)) and not _ENDINGS.fullmatch(tail)


def code_of(lines: Sequence[Span]) -> str:
    """With as many spaces as would fill each gap."""
    widths = sorted(token.box.width / len(token.text) for token in tokens_in(lines))
    width, left, texts = widths[len(widths) // 2] or 1, box_around(lines).left, []
    steps = [0.0, *(b.box.middle - a.box.middle for a, b in itertools.pairwise(lines))]
    pitch = min([1.4 * lines[0].size, *(step for step in steps if step > 0.8 * lines[0].size)])
    for line, step in zip(lines, steps, strict=True):
        texts += [""] * (step > 1.6 * pitch)
        rights = [left, *(token.box.right for token in line.tokens)]
        gaps = (round((token.box.left - right) / width) for token, right in zip(line.tokens, rights, strict=False))
        texts.append("".join(" " * min(200, gap) + token.text for gap, token in zip(gaps, line.tokens, strict=True)))
    return "\n".join(texts)
