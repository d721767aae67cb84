"""Two models that are asked the same thing, and how near the pair is to come to the second alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sparkvlm.backends.cascade.backend import FIRST, CascadeBackend, Routing, Tier
from sparkvlm.backends.handles import Handle, Spec, WorkerContext
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.options import Options, VectorOptions
from sparkvlm.core.outcome import ANSWERED_BY
from sparkvlm.core.protocols import ModelInfo
from sparkvlm.core.request import Result
from sparkvlm.questions.question import fields_in, plain_questions, questions_in

_SHARE = ("above 0 and below 1", lambda value: 0 < value < 1)
_FORM = ("choices", "multi_label", "output_schema", "questions", "date_order")


@dataclass(frozen=True, kw_only=True)
class Agreement(OptionGroup):
    target_agreement: float = option(
        0.95, "The share of rows on which a cascade is to agree with its second model", rule=_SHARE, flag=True
    )
    failure_probability: float = option(0.05, "The chance that it falls short", rule=_SHARE, flag=True)
    sample_size: int = option(500, "The rows that a cascade is fitted on", least=1, flag="--fit-rows", fingerprint=None)


@dataclass(frozen=True)
class CascadeSpec:
    first: Spec
    second: Spec
    first_keywords: Mapping[str, Any]
    agreement: Agreement
    routing: Routing | None = None  # until it is fitted

    @property
    def reads_images(self) -> bool:
        return self.first.reads_images and self.second.reads_images

    @property
    def is_embedder(self) -> bool:
        return self.first.is_embedder and self.second.is_embedder

    @property
    def parts(self) -> Sequence[Spec]:
        return [*self.first.parts, *self.second.parts]

    @property
    def columns(self) -> Sequence[str]:
        return list(dict.fromkeys([ANSWERED_BY, *self.first.columns, *self.second.columns]))

    @property
    def first_options(self) -> Options:
        needs_vector = self.first.is_embedder and (self.routing is None or self.routing.heads)
        return (VectorOptions if needs_vector else Options)(**self.first_keywords)

    def fields(self, row_choices: bool) -> list[str]:
        return fields_in(self.first_options, row_choices)

    def for_fingerprint(self) -> dict[str, Any]:
        """Not the cut-off: a cascade that is fitted again to the same target may add to an output."""
        first = {**self.first_options.for_fingerprint("prompt"), **self.first_options.for_fingerprint("settings")}
        return {
            "cascade": [
                first,
                self.first.for_fingerprint(),
                self.second.for_fingerprint(),
                self.agreement.for_fingerprint("settings"),
            ]
        }

    def takes(self, option: str) -> bool:
        return self.second.takes(option)

    def check(self, options: Options, row_choices: bool) -> None:
        self.second.check(options, row_choices)
        if not all(item.options.choices or item.schema or row_choices for item in questions_in(options)):
            raise ValueError("A cascade needs answers that can be compared. Give each question choices or a schema.")
        self.first.check(self.first_options, row_choices)
        if _form(self.first_options) != _form(options):
            raise ValueError(
                "The cascade's two models differ in their questions' names or order, choices or schema. "
                "Give both the same, or give the first none."
            )

    def handle(self, local: Callable[[Any], Handle], workers: int) -> Handle:
        tiers = [(spec.handle(local, workers), spec.is_embedder) for spec in (self.first, self.second)]
        return CascadeHandle(tiers, self.first_options, self.routing)


@dataclass(frozen=True)
class CascadeHandle:
    tiers: Sequence[tuple[Handle, bool]]  # each with whether it is an embedder
    first_options: Options
    routing: Routing | None

    def backend(self, seat: WorkerContext) -> CascadeBackend:
        first, second = (
            Tier(functools.cache(functools.partial(handle.backend, seat)), embeds) for handle, embeds in self.tiers
        )
        return CascadeBackend(self.info(Result()), first, second, self.first_options, self.routing)

    def info(self, result: Result) -> ModelInfo:
        return self.tiers[result.answered_by != FIRST][0].info(result)


def inheriting(own: Mapping[str, Any], second: Mapping[str, Any], is_embedder: bool) -> dict[str, Any]:
    """The first model's keywords. Where it was not told what to ask, it asks what the second does."""
    keywords = dict(own)
    if not any(own.get(name) for name in ("choices", "output_schema", "questions")):
        keywords = {**{name: second[name] for name in _FORM if second.get(name)}, **_set(own)}
        if is_embedder and keywords.get("questions"):
            questions = plain_questions(keywords["questions"]).items()
            keywords["questions"] = {
                name: _unprompted(keys) if keys.get("choices") else keys for name, keys in questions
            }
    if not (is_embedder or keywords.get("prompt") or keywords.get("questions")):
        keywords["prompt"] = second.get("prompt")
    return keywords


def _set(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value or name not in _FORM}


def _unprompted(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keys.items() if name in _FORM}


def _form(options: Options) -> list[tuple[Any, ...]]:
    return [
        (item.name, set(item.options.choices or ()), item.options.multi_label, item.schema and item.schema.kind)
        for item in questions_in(options)
    ]
