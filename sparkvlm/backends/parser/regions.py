"""Has the document model read the formulas of a page, and the tables whose rows and columns are not plain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparkvlm.backends.parser import doctags, tables
from sparkvlm.backends.parser.model import PageModel
from sparkvlm.backends.parser.unread import KNOWN
from sparkvlm.core.request import Result
from sparkvlm.layout.blocks import SURE, Block

_FORMULA_PROMPT, _TABLE_PROMPT = "Convert formula to LaTeX.", "Convert this table to OTSL."
_FORMULA_MARGIN = 0.004  # of the page
_FORMULA_TOKENS = 512


def read_by(model: PageModel, blocks: Sequence[Block]) -> list[Block]:
    found = [_table(model, block) if block.kind == "table" and block.confidence < SURE else block for block in blocks]
    formulas = {at: block.box for at, block in enumerate(found) if block.kind == "formula" and block.box}
    boxes = [box.widened(_FORMULA_MARGIN) for box in formulas.values()]
    most = min(_FORMULA_TOKENS, model.task.max_new_tokens or _FORMULA_TOKENS)
    # One tile reads a formula as well as seventeen do.
    readings = model.read(boxes, prompt=_FORMULA_PROMPT, image_detail="low", max_new_tokens=most)
    for at, reading in zip(formulas, readings, strict=True):
        found[at] = _formula(found[at], reading)
    return found


def _formula(block: Block, reading: Result) -> Block:
    """Where the model gives no formula, the words stay, as text."""
    read = doctags.blocks_in(doctags.elements_in(reading.text, reading.finish_reason))
    if reading.finish_reason != "stop" or not read or any(item.kind != "formula" for item in read):
        return replace(block, kind="text", confidence=0.0)
    return replace(block, text=" \\\\ ".join(item.text for item in read), confidence=reading.confidence or 0.0)


def _table(model: PageModel, block: Block) -> Block:
    """The model's rows and columns are taken only if they hold just the words that are printed."""
    if block.box is None or any(word.confidence < KNOWN for word in block.words):  # there is nothing to check it by
        return block
    for element in tables.tables_in(model.read([block.box.widened(tables.MARGINS[0])], prompt=_TABLE_PROMPT)):
        confidence = tables.agreement(element, block.words)
        if confidence >= SURE and tables.has_same_words(element, block.words):
            (table,) = (item for item in doctags.blocks_in([element]) if item.kind == "table")
            return replace(block, rows=table.rows, confidence=confidence)
    return block
