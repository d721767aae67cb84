"""Asks an embedder for each image's vector and zero-shot scores, and lets a head answer from them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from sparkvlm.backends.classifier.head import Head
from sparkvlm.backends.descriptor import Backend
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import choices_problem
from sparkvlm.core.request import Request, Result, failure
from sparkvlm.questions.choices import Choices
from sparkvlm.tasks.questions import Classify, ClassifyWithVector


@dataclass(frozen=True)
class ClassifierBackend:
    embedder: Backend
    head: Head | None  # None while it is being learnt; the results are then the embedder's

    def answer(self, requests: Iterable[Request], task: Classify) -> Iterator[list[Result]]:
        row_choices: deque[Choices | None] = deque()

        def asked() -> Iterator[Request]:
            for request in requests:
                row_choices.append(request.choices)
                yield replace(request, choices=None)

        for (own,) in self.embedder.answer(asked(), ClassifyWithVector(**vars(task))):
            yield [self._result(own, row_choices.popleft(), task)]

    def _result(self, own: Result, row_choices: Choices | None, task: Classify) -> Result:
        """A row's own choices narrow those that were learnt."""
        if own.error or self.head is None:
            return own
        learnt = task.choices or ()
        if row_choices is not None and (problem := choices_problem(row_choices) or _unknown(row_choices, learnt)):
            return failure(RowError("bad_choices", problem))
        result = self.head.result(own, row_choices or learnt)
        return replace(result, embedding=own.embedding) if isinstance(task, ClassifyWithVector) else result


def _unknown(choices: Choices, learnt: Choices) -> str | None:
    name = next((name for name in choices if name not in learnt), None)
    return name and f"The classifier was learnt without the choice {name[:60]!r}. Remove it, or learn again with it."
