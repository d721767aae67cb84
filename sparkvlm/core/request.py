"""What goes into a model for one row, and what comes out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from sparkvlm.core.errors import RowError


@dataclass(frozen=True)
class Request:
    """A prompt, and the images it asks about: paths, URLs, encoded bytes or PIL images.

    `values` fill the fields of the call's `prompt`. `choices` are this row's own, in place of the
    call's. `origin` names the row in errors; it defaults to the first image's path.
    """

    prompt: str | None = None
    images: Sequence[Any] = ()
    _: KW_ONLY
    values: Mapping[str, object] = field(default_factory=dict)
    choices: Sequence[str] | Mapping[str, str] | None = None
    origin: str | None = None
    page_numbers: Sequence[int | None] = ()  # each image's in its document, if it has been rendered from one


@dataclass(frozen=True, kw_only=True)
class Result:
    """One row's answer. A failed row has an `error`, an `error_kind` and no text."""

    text: str = ""
    token_ids: list[int] = field(default_factory=list)  # the new tokens, a stop token included
    prompt_tokens: int = 0
    finish_reason: str = "error"  # or "stop", "length" or "loop"
    logprob: float | None = None  # the mean over the new tokens that no grammar forced
    error: str | None = None
    error_kind: str | None = None
    scores: dict[str, float] | None = None  # with choices: each one's probability
    value: Any = None  # with a schema: the parsed answer; with multi_label: the labels that apply
    confidence: float | None = None  # from 0 to 1; with fields or questions, the least of theirs
    # With a schema. The keys are the fields' names, and paths such as items[0].price inside them.
    field_confidence: dict[str, float] | None = None
    field_text: dict[str, str] | None = None  # what was read, before it was converted
    field_reason: dict[str, str] | None = None  # why a field is null
    embedding: list[float] | None = None  # from `Model.embed`, of unit length
    images: list[bytes] = field(default_factory=list)  # JPEG files that the model wrote
    answers: dict[str, Result] = field(default_factory=dict)  # with questions: each one's result
    # From an endpoint. Retries count as requests, and `served_tokens` are those in and out together.
    served_requests: int = 0
    served_tokens: int = 0
    served_output_tokens: int = 0  # a server gives no `token_ids`
    answered_by: str | None = None  # in a cascade: "first" or "second"
    payload: Any = field(default=None, repr=False)  # whatever else the task gives, in a type of its own


def failure(error: RowError, prompt_tokens: int = 0) -> Result:
    return Result(prompt_tokens=prompt_tokens, error=error.message, error_kind=error.kind)


def images_of(request: Request) -> Sequence[Any]:
    """One image may be passed without a list around it."""
    if request.images is None:
        return ()
    return request.images if isinstance(request.images, (list, tuple)) else [request.images]
