"""The one way from a table's row to a model's requests, and from their results back to the row."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkvlm.backends.model import Model
from sparkvlm.core.options import EmbeddingOptions, Options
from sparkvlm.core.request import Request, Result
from sparkvlm.images.picture import Pixels
from sparkvlm.jobs.columns import OutputColumn
from sparkvlm.questions import templates
from sparkvlm.questions.cells import spell
from sparkvlm.questions.choices import choices_in
from sparkvlm.questions.question import questions_in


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

    @property
    def options(self) -> Options:
        return (EmbeddingOptions if self.embeds else Options)(**self.keywords)

    @property
    def fields(self) -> list[str]:
        """The columns that the prompts read."""
        names = [
            name
            for question in questions_in(self.options)
            for name in templates.fields(question.options.prompt)
            if not (name == templates.CHOICES and (question.options.choices or self.row_choices))
            and not (name == templates.CHOICE and question.options.multi_label)
        ]
        return list(dict.fromkeys(names))

    def answer(self, load: Callable[[], Model], rows: Iterable[InputRow]) -> Iterator[AnsweredRow]:
        """Answer in order, in one batch. With no rows, no model is loaded."""
        rows, fields = iter(rows), self.fields
        if (first := next(rows, None)) is None:
            return
        in_flight: deque[list[Request]] = deque()

        def requests() -> Iterator[Request]:
            for row in itertools.chain([first], rows):
                values = dict(zip(fields, map(spell, row.values), strict=True))
                choices = choices_in(row.choices, self.keywords.get("choices")) if self.row_choices else None
                made = [(item, templates.own_text(item.prompt, values)) for item in row.requests]
                # Without their images, which would otherwise be held until the row is delivered.
                in_flight.append([Request(text, values=values) for _, text in made])
                for item, text in made:
                    yield Request(text, item.images, values=values, choices=choices, origin=item.origin)

        gathered: list[Result] = []
        for result in load()._answer(requests(), self.options):
            while not in_flight[0]:
                yield self.answered(in_flight.popleft(), [])
            gathered.append(result)
            if len(gathered) == len(in_flight[0]):
                yield self.answered(in_flight.popleft(), gathered)
                gathered = []
        yield from (self.answered(empty, []) for empty in in_flight)

    def answered(self, requests: list[Request], results: list[Result]) -> AnsweredRow:
        if self.tally_file:
            with open(self.tally_file, "ab") as tally:
                tally.write(b".")
        columns = {item.name: item.value(results[0]) if results else None for item in self.outputs}
        return AnsweredRow(requests, results, columns)


def sources_in(cell: Any) -> list[object]:
    """The images in a cell: bytes, a reference, Spark's image struct, or an array of these."""
    if isinstance(cell, (list, np.ndarray)):
        return [source for item in cell for source in sources_in(item)]
    if isinstance(cell, Mapping):
        return [Pixels.or_file(*(cell.get(key) for key in ("width", "height", "nChannels", "data")))]
    return [cell]
