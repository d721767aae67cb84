"""A page's blocks as Markdown, tables and elements."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from typing import Any

from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import Block
from sparkvlm.layout.text import ends_sentence, line_end

# Where what a page prints would become a heading, a list, a fence, a rule, a link or emphasis.
_MARKUP = re.compile(r"^(?=#{1,6}( |$)|[-+] |~~~|[-=]+ *$)|(?<=\])(?=[(:])|(?=[*`_])|(?=\\[^\w\s]|\\_)", re.MULTILINE)
_TICKS = {"checkbox_selected": "[x] ", "checkbox_unselected": "[ ] "}
_ITEMS = ("list_item", *_TICKS)


def columns_of(blocks: Sequence[Block]) -> dict[str, Any]:
    """Headers and footers stay in the Markdown, since any line near an edge may be taken for one."""
    parts: list[str] = []
    indents: list[int] = []
    for last, block in zip([None, *blocks], blocks, strict=False):
        if block.kind in _ITEMS:
            in_list = last is not None and last.kind in _ITEMS
            indents = indents[: block.level] if in_list else []
            marker, text = _item(block)
            is_same_list = in_list and last and (last.level != block.level or bool(last.marker) == bool(block.marker))
            parts.append(("\n" if is_same_list else "\n\n") + " " * sum(indents) + marker + text)
            indents.append(max(4, len(marker)))
        elif last and _runs_on(last, block):
            parts[-1] = line_end(parts[-1], block.text) + _escaped(block.text)
        elif text := _markdown(block):
            parts.append(f"\n\n{text}")
    captions = _captions(blocks)
    return {
        "markdown": "".join(parts).lstrip("\n"),
        "tables": [
            {"caption": captions.get(at), "rows": _rows(block), "confidence": block.confidence, **_sides(block)}
            for at, block in enumerate(blocks)
            if block.kind == "table"
        ],
        "elements": [
            {"kind": block.kind, "text": None if block.kind in ("table", "picture") else block.text, **_sides(block)}
            for block in blocks
        ],
    }


def _markdown(block: Block) -> str:
    if block.kind == "picture":
        return "\n\n".join(filter(None, ["<!-- image -->", _escaped(block.text)]))
    if block.kind == "table":
        rows = [[_escaped(" ".join(cell.split()), True).replace("|", "&#124;") for cell in row] for row in _rows(block)]
        rows[1:1] = [["-"] * len(row) for row in rows[:1]]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows if row)
    if not block.text.strip():
        return ""
    if block.kind == "code":
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
        return f"{fence}\n{block.text}\n{fence}"
    if block.kind == "formula":
        # Where dollars mean nothing to the reader of the Markdown, a formula must not turn into a tag or a link.
        latex = re.sub(r"(?<=<)(?=\S)|(?<=\])(?=\()", " ", " ".join(block.text.split()))
        return "$$" + re.sub(r"(?<!\\)\$", r"\\$", latex) + "$$"
    if block.kind in ("title", "section_header"):
        depth = 1 if block.kind == "title" else min(6, max(1, block.level) + 1)
        return f"{'#' * depth} {_escaped(' '.join(block.text.split()))}"
    return _escaped(block.text)


def _item(block: Block) -> tuple[str, str]:
    """Markdown numbers items only with digits, so any other marker follows a bullet."""
    text = " ".join(block.text.split())
    if re.fullmatch(r"\d{1,9}[.)]", block.marker):
        return f"{block.marker} ", _escaped(text)
    return "- ", _TICKS.get(block.kind, "") + _escaped(f"{block.marker} {text}".strip())


def _runs_on(last: Block, block: Block) -> bool:
    """Whether a sentence goes on at the top of the next column."""
    if not (last.kind == block.kind == "text" and last.box and block.box and len(last.text) > 40):
        return False
    is_next_column = block.box.top < last.box.bottom and block.box.left > last.box.right
    return is_next_column and block.text[:1].islower() and not ends_sentence(last.text)


def _escaped(text: str, in_cell: bool = False) -> str:
    """Nothing in a table's cell is at the start of a line."""
    return _MARKUP.sub(r"\\", " " * in_cell + html.escape(text, quote=False))[in_cell:]


def _captions(blocks: Sequence[Block]) -> dict[int, str]:
    """By the place of its table. A caption between two tables or pictures belongs to the nearer."""
    found: dict[int, str] = {}
    for at, block in enumerate(blocks):
        near = [n for n in (at - 1, at + 1) if 0 <= n < len(blocks) and blocks[n].kind in ("table", "picture")]
        if block.kind == "caption" and (free := [n for n in near if n not in found]):
            found[min((_gap(block.box, blocks[n].box), n) for n in free)[1]] = block.text
    return found


def _gap(a: Box | None, b: Box | None) -> float:
    return a.gap_to(b) if a and b else 0.0


def _rows(block: Block) -> list[list[str]]:
    return [list(row) for row in block.rows or ()]


def _sides(block: Block) -> dict[str, float | None]:
    return {name: block.box and round(float(getattr(block.box, name)), 3) for name in Box._fields}
