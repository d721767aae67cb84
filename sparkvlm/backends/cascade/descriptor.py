"""Two models that are asked the same thing, and how closely the pair must agree with the second alone."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.backends.cascade.backend import FIRST, CascadeBackend, Routing
from sparkvlm.backends.cluster import Cluster, WorkerContext
from sparkvlm.backends.descriptor import Descriptor, ModelInfo
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.outcome import ANSWERED_BY
from sparkvlm.core.request import Result
from sparkvlm.core.usage import ServerLimits
from sparkvlm.questions.question import plain_questions, questions_in
from sparkvlm.tasks.questions import Classify, ClassifyWithVector, QuestionTask
from sparkvlm.tasks.task import Task

_SHARE = ("above 0 and below 1", lambda value: 0 < value < 1)
_ANSWER_OPTIONS = ("choices", "multi_label", "output_schema", "questions", "date_order")  # what shapes an answer
_NOT_COMPARABLE = "A cascade needs answers that can be compared. Give each question choices or a schema."


@dataclass(frozen=True, kw_only=True)
class Agreement(OptionGroup):
    target_agreement: float = option(
        0.95, "The share of rows on which a cascade is to agree with its second model", rule=_SHARE, flag=True
    )
    failure_probability: float = option(0.05, "The chance that it falls short", rule=_SHARE, flag=True)
    sample_size: int = option(500, "The rows that a cascade is fitted on", least=1, flag="--fit-rows", fingerprint=None)


@dataclass(frozen=True)
class ModelCascade(Descriptor):
    """A job's task is the second model's. The first has a task of its own, since its options may differ."""

    first: Descriptor
    second: Descriptor
    first_task: QuestionTask
    agreement: Agreement
    routing: Routing | None = None  # None until it is fitted

    @classmethod
    def of(
        cls,
        first: Descriptor,
        first_keywords: Mapping[str, Any],
        second: Descriptor,
        second_keywords: Mapping[str, Any],
        agreement: Agreement,
    ) -> ModelCascade:
        """Where the first model is not told what to ask, it asks what the second does."""
        if not all(issubclass(model.tasks[0], QuestionTask) for model in (first, second)):
            raise ValueError(_NOT_COMPARABLE)
        task = first.task(_inherited(first_keywords, second_keywords, first.reads_prompts))
        assert isinstance(task, QuestionTask)
        return cls(first, second, task, agreement)

    @property
    def name(self) -> str:
        return self.second.name

    @property
    def tasks(self) -> Sequence[type[Task]]:
        return self.second.tasks[:1]

    @property
    def reads_images(self) -> bool:
        return self.first.reads_images and self.second.reads_images

    @property
    def reads_prompts(self) -> bool:
        return self.first.reads_prompts or self.second.reads_prompts

    @property
    def columns(self) -> Sequence[str]:
        return list(dict.fromkeys([ANSWERED_BY, *self.first.columns, *self.second.columns]))

    @property
    def limits(self) -> ServerLimits:
        return ServerLimits.strictest([self.first.limits, self.second.limits])

    @property
    def has_vectors(self) -> bool:
        """Whether a head can be fitted on the first model."""
        return isinstance(self.first_task, Classify) and self.first_task.output_schema is None

    def task(self, keywords: Mapping[str, Any], kind: type[Task] | None = None) -> Task:
        """A classifier brings its own choices."""
        return self.second.task(keywords, kind)

    def check(self, task: QuestionTask, row_choices: bool) -> None:
        self.second.check(task, row_choices)
        if not all(item.options.choices or item.schema or row_choices for item in questions_in(task)):
            raise ValueError(_NOT_COMPARABLE)
        self.first_task.check(row_choices)
        self.first.check(self.first_task, row_choices)
        if self.first_task.multi_label and not task.multi_label:
            raise ValueError("The first model may give several labels. Set multiLabel (--multi-label) for the second.")
        if _answer_shapes(self.first_task) != _answer_shapes(task):
            raise ValueError(
                "The cascade's two models differ in their questions' names or order, choices or schema. "
                "Give both the same, or give the first none."
            )

    def verify(self) -> None:
        self.first.verify()
        self.second.verify()

    def prompt_fields(self, row_choices: bool) -> list[str]:
        return self.first_task.prompt_fields(row_choices)

    def identities(self, cluster: Cluster) -> list[ModelIdentity]:
        return [*self.first.identities(cluster), *self.second.identities(cluster)]

    def settings(self) -> dict[str, Any]:
        """The cut-off is left out, so that a cascade that is fitted again to the same target may add to an output."""
        first = {**self.first_task.for_fingerprint("prompt"), **self.first_task.for_fingerprint("settings")}
        agreement = self.agreement.for_fingerprint("settings")
        first |= self.first.task_settings(self.first_task)
        return {"cascade": [first, self.first.settings(), self.second.settings(), agreement]}

    def task_settings(self, task: Any) -> dict[str, Any]:
        return self.second.task_settings(task)

    def deployed(self, cluster: Cluster) -> ModelCascade:
        return replace(self, first=self.first.deployed(cluster), second=self.second.deployed(cluster))

    def info(self, result: Result | None = None) -> ModelInfo:
        return (self.first if result and result.answered_by == FIRST else self.second).info(result)

    def open(self, context: WorkerContext) -> CascadeBackend:
        # Each is opened only when a row needs it, and only once, since a server's backend holds the budget.
        first, second = (functools.cache(functools.partial(model.open, context)) for model in (self.first, self.second))
        needs_vectors = self.has_vectors and (self.routing is None or self.routing.heads)
        task = ClassifyWithVector(**vars(self.first_task)) if needs_vectors else self.first_task
        return CascadeBackend(first, second, task, self.routing)


def _inherited(own: Mapping[str, Any], second: Mapping[str, Any], reads_prompts: bool) -> dict[str, Any]:
    keywords = dict(own)
    if not any(own.get(name) for name in ("choices", "output_schema", "questions")):
        keywords = {name: second[name] for name in _ANSWER_OPTIONS if second.get(name)}
        keywords.update({name: value for name, value in own.items() if value or name not in _ANSWER_OPTIONS})
        if not reads_prompts and keywords.get("questions"):
            questions = plain_questions(keywords["questions"]).items()
            keywords["questions"] = {
                name: _without_prompt(keys) if keys.get("choices") else keys for name, keys in questions
            }
    if reads_prompts and not (keywords.get("prompt") or keywords.get("questions")):
        keywords["prompt"] = second.get("prompt")
    return keywords


def _without_prompt(question: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in question.items() if name in _ANSWER_OPTIONS}


def _answer_shapes(task: QuestionTask) -> list[tuple[Any, ...]]:
    return [
        (item.name, set(item.options.choices or ()), item.options.multi_label, item.schema and item.schema.kind)
        for item in questions_in(task)
    ]
