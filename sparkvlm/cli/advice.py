"""Tells the user of `run --schema` when another command suits the input better."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

from sparkvlm.cli.messages import say
from sparkvlm.images import sources
from sparkvlm.images.reader import origin_in, sources_in
from sparkvlm.jobs.inputs.table import IMAGE
from sparkvlm.jobs.plan import Plan

_LOOKED_AT = 3  # rows


def suggest_extract(plan: Plan) -> None:
    if any(_are_documents(plan)):
        say(
            "This input has PDFs or printed pages. `sparkvlm extract` (FieldExtractor in Spark) suits them better: it "
            "takes each value from the page's own words, and says where it stands.",
            err=True,
        )


def _are_documents(plan: Plan) -> Iterator[bool]:
    """Judges the first rows. Nothing is fetched from the web for this, and the job reports what cannot be read."""
    reader = plan.reader
    with contextlib.suppress(OSError, ValueError):
        rows = itertools.islice(plan.table.splits[0].rows(reader.access), _LOOKED_AT)
        for source in (source for row in rows for source in sources_in(row[IMAGE])[:1]):
            origin = origin_in(source) or ""
            yield origin.lower().endswith(".pdf")
            if not sources.is_web(origin):
                with contextlib.suppress(OSError, ValueError):
                    if not isinstance(data := reader.read(source), bytes):  # a video
                        continue
                    yield data.startswith(b"%PDF")
                    document = reader.document(data)
                    yield any(document.picture(page).printed for page in document.pages[:1])
