"""A page's DocTags as Markdown, tables and elements, by docling-core."""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Sequence
from typing import Any

from PIL import Image

from sparkvlm.images.page_text import Box

LESS_THAN = "\ufdd0"  # stands for a `<` that begins no tag; it is a noncharacter
LOCATIONS = 500  # along a side of the page
# Where what a page prints would become a heading, a list, a fence, a link or emphasis. docling-core escapes HTML.
_MARKUP = re.compile(r"^(?=#{1,6} |[-+] |~~~)|(?<=\])(?=[(:])|(?=[*`])", re.MULTILINE)


def check_installed() -> None:
    if importlib.util.find_spec("docling_core") is None:
        raise ValueError(
            'Parsing documents needs docling-core, on the workers too. Run: pip install "sparkvlm[documents]"'
        )


@functools.cache
def known_tags() -> frozenset[str]:
    return frozenset(_docling().DocumentToken.get_special_tokens())


def columns_of(elements: Sequence[str], confidences: Sequence[float]) -> dict[str, Any]:
    """From whole elements, and a confidence for each table among them."""
    doc = _docling()
    # Boxes are scaled by the image's size, and without an image some are dropped. Pictures are cut from it.
    page = Image.new("1", (LOCATIONS, LOCATIONS))
    tagged = doc.DocTagsDocument.from_doctags_and_image_pairs(["".join(elements)], [page])
    document = doc.DoclingDocument.load_from_doctags(tagged)
    cells = [cell for table in document.tables for cell in table.data.table_cells]
    for item in (*document.texts, *cells):
        item.text = item.text.replace(LESS_THAN, "<")
    # Headers and footers stay: a model may take any line near an edge for one.
    layers = {doc.ContentLayer.BODY, doc.ContentLayer.FURNITURE}
    items = (item for item, _ in document.iterate_items(included_content_layers=layers))
    columns = {
        "tables": [_table(table, document, sure) for table, sure in zip(document.tables, confidences, strict=True)],
        "elements": [{"kind": item.label.value, "text": getattr(item, "text", None), **_sides(item)} for item in items],
    }
    for item in (*(item for item in document.texts if item.label.value not in ("code", "formula")), *cells):
        item.text = _MARKUP.sub(r"\\", item.text)
    text = document.export_to_markdown(
        included_content_layers=layers, compact_tables=True, include_picture_classification=False
    )
    return {"markdown": text, **columns}


@functools.cache
def _docling() -> Any:
    check_installed()
    from docling_core.types import doc  # slow to import

    return doc


def _table(table: Any, document: Any, confidence: float) -> dict[str, Any]:
    """A cell that spans others is repeated in each."""
    grid = table.data.grid
    return {
        "caption": table.caption_text(document) or None,
        "rows": [[cell.text for cell in row] for row in grid],
        "confidence": confidence,
        **_sides(table),
    }


def _sides(item: Any) -> dict[str, float | None]:
    box = item.prov[0].bbox if item.prov else None
    return {name: box and round(getattr(box, name[0]) / LOCATIONS, 3) for name in Box._fields}
