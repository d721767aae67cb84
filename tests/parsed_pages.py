"""Rows as the parser writes them, made by hand."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvlm.jobs.arrow_types import arrow_type
from sparkvlm.tasks.parse import PAGE_COLUMNS

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "page": pa.int32(),
        **{name: arrow_type(kind) for name, kind in PAGE_COLUMNS.items()},
        "confidence": pa.float64(),
        **dict.fromkeys(("finish_reason", "error", "error_kind"), pa.string()),
    }
)
WORDS = ["the", "boat", "pays", "in", "winter", "and", "a", "harbour", "is", "red", "at", "night", "of", "cat", "dog"]


def item(text, kind="text", top=0.4, bottom=None, markdown=None):
    """An element. A table's `text` is its rows."""
    box = {"left": 0.1, "top": top, "right": 0.9, "bottom": bottom or top + 0.02}
    return {"kind": kind, "text": text, "markdown": markdown, **box}


def heading(text, level=1, **place):
    return item(text, "section_header", markdown=f"{'#' * (level + 1)} {text}", **place)


def page(number, *items, path="a.pdf", **changes):
    items = [item(found) if isinstance(found, str) else found for found in items]

    def box(found):
        return {side: found[side] for side in ("left", "top", "right", "bottom")}

    texts = [None if found["kind"] == "table" else found["text"] for found in items]
    return {
        "path": path,
        "page": number,
        "markdown": "\n\n".join(found["markdown"] or text or "" for found, text in zip(items, texts, strict=True)),
        "route": "text_layer",
        "elements": [
            {"kind": found["kind"], "text": text, **box(found)} for found, text in zip(items, texts, strict=True)
        ],
        "tables": [
            {"caption": None, "rows": found["text"], "confidence": 1.0, **box(found)}
            for found in items
            if found["kind"] == "table"
        ],
        "confidence": 1.0,
        "finish_reason": "stop",
        "error": None,
        "error_kind": None,
        **changes,
    }


def failed(number, kind="render_timeout", path="a.pdf"):
    nothing = dict.fromkeys(("markdown", "route", "elements", "tables", "confidence"))
    return page(number, path=path, **nothing, finish_reason="error", error="It took too long.", error_kind=kind)


def sentence(seed, words=8):
    return " ".join(random.Random(seed).choices(WORDS, k=words)).capitalize() + "."


def manual(seeds, path="a.pdf"):
    """A document with a short section on each page."""
    return [page(number, heading(f"Part {seed}"), sentence(seed, 4), path=path) for number, seed in enumerate(seeds, 1)]


def write_pages(path, rows):
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), path)
    return path
