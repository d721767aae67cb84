"""Shows a few rows in a notebook."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import Access
from sparkvlm.review import page
from sparkvlm.review.entries import Entry


@dataclass(frozen=True, repr=False)
class _Html:
    text: str

    def _repr_html_(self) -> str:
        return self.text

    __str__ = _repr_html_


def display(df: DataFrame, rows: int = 20, allowed_roots: Sequence[str] = ()) -> _Html | None:
    """Show the first rows, each image beside its answer. Outside a notebook, return the HTML.

    Pictures come from the table's own bytes, or else from its `path`, if that is under `allowed_roots`.
    """
    reader = Reader(Access(allowed_roots))
    entries = [Entry.of(row.asDict(recursive=True)).with_pictures(reader) for row in df.limit(rows).collect()]
    html, ipython = _Html(page.table(entries)), sys.modules.get("IPython")
    if ipython is None or ipython.get_ipython() is None:
        return html
    sys.modules["IPython.display"].display(html)
    return None
