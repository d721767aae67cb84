"""The one way from a table's row to a model's requests, and from their results back to the row."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkvlm.backends.model import Model
from sparkvlm.core.options import EmbeddingOptions, Options
from sparkvlm.core.piece import Cell
from sparkvlm.core.prefetch import map_grouped
from sparkvlm.core.request import Request, Result
from sparkvlm.images.picture import Pixels
from sparkvlm.jobs.columns import OutputColumn
from sparkvlm.questions import templates
from sparkvlm.questions.cells import cell_to_text
from sparkvlm.questions.choices import choices_in
from sparkvlm.questions.question import fields_in


@dataclass(frozen=True)
class InputRow:
    """`requests` hold only the row's own text and images. `values` are its cells for the prompt's fields."""

    requests: Sequence[Request]
    values: Sequence[object] = ()
    choices: Iterable[str] | str | None = None


@dataclass(frozen=True)
class AnsweredRow:
    requests: list[Request]
    results: list[Result]
    columns: dict[str, Any]  # from the first result


@dataclass(frozen=True)
class RowAdapter:
    keywords: Mapping[str, Any]  # of `Model.generate`
    row_choices: bool
    outputs: Sequence[OutputColumn]
    tally_file: str | None = None  # gets a byte a row, for a progress bar on the same machine
    embeds: bool = False  # whether the keywords are for `Model.embed` instead
    more_fields: Sequence[str] = ()  # columns that the model reads beside those of the keywords' prompts
    conversations: bool = False  # whether a row's text may be a whole conversation in markup, as in Spark NLP

    @property
    def options(self) -> Options:
        return (EmbeddingOptions if self.embeds else Options)(**self.keywords)

    @property
    def fields(self) -> list[str]:
        """The columns that the prompts read."""
        return list(dict.fromkeys([*fields_in(self.options, self.row_choices), *self.more_fields]))

    def answer(self, load: Callable[[], Model], rows: Iterable[InputRow]) -> Iterator[AnsweredRow]:
        """Answer in order, in one batch. With nothing to ask, no model is loaded."""
        model, fields, options = functools.cache(load), self.fields, self.options

        def asked(row: InputRow) -> tuple[list[Request], list[Request]]:
            values = dict(zip(fields, map(cell_to_text, row.values), strict=True))
            choices = choices_in(row.choices, self.keywords.get("choices")) if self.row_choices else None
            requests = [
                replace(item, prompt=self._own_text(item, values), values=values, choices=choices)
                for item in row.requests
            ]
            # Without their images, which would otherwise be held until the row is delivered.
            return [Request(item.prompt, values=values) for item in requests], requests

        groups = map_grouped(lambda requests: model()._answer(requests, options), map(asked, rows))
        return itertools.starmap(self.answered, groups)

    def _own_text(self, request: Request, values: Mapping[str, object]) -> str | None:
        text = templates.own_text(request.prompt, values)
        return Cell(text) if isinstance(text, str) and not self.conversations else text

    def answered(self, requests: list[Request], results: list[Result]) -> AnsweredRow:
        if self.tally_file:
            with open(self.tally_file, "ab") as tally:
                tally.write(b".")
        columns = {item.name: item.value(results[0]) if results else None for item in self.outputs}
        return AnsweredRow(requests, results, columns)


def sources_in(cell: Any) -> list[object]:
    """The images in a cell: bytes, a reference, Spark's or Hugging Face's image struct, or an array of these."""
    if isinstance(cell, (list, np.ndarray)):
        return [source for item in cell for source in sources_in(item)]
    if isinstance(cell, Mapping) and "data" in cell and cell.get("bytes") is None:
        return [Pixels.or_file(*(cell.get(key) for key in ("width", "height", "nChannels", "data")))]
    return [cell]
