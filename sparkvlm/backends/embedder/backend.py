"""Answers with an image encoder: reads and decodes ahead, and runs the images in batches."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from sparkvlm.backends.embedder.labels import Classifier
from sparkvlm.backends.embedder.own_labels import OwnHead
from sparkvlm.backends.embedder.towers import ImageTower, Towers, unit
from sparkvlm.backends.local import image_options
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.decoding import Array, finite
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options, choices_problem
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.images.pages import FETCHES_AT_ONCE
from sparkvlm.images.picture import Picture
from sparkvlm.images.reader import Reader
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.models.dual_encoder import DualEncoder, Tokens
from sparkvlm.models.image_encoder import ImageEncoder
from sparkvlm.models.vit_classifier import VitClassifier
from sparkvlm.questions.choices import Choices
from sparkvlm.questions.question import questions_in
from sparkvlm.runtimes import Runtime
from sparkvlm.tasks.embed import Embed
from sparkvlm.tasks.questions import Classify, ClassifyWithVector

_CPU_BATCH, _GPU_BATCH = 4, 64


@dataclass(frozen=True)
class _Row:
    """Exactly one of picture, patches, tokens or error is set."""

    picture: Picture | None = None
    patches: Array | None = None
    tokens: Tokens | None = None
    error: RowError | None = None
    choices: Choices | None = None


class EmbedderBackend:
    def __init__(self, family: ImageEncoder, bundle: Bundle, runtime: Runtime, device: str, threads: int) -> None:
        self._family, self._threads = family, threads
        self._tower = (
            Towers(family, bundle, runtime) if isinstance(family, DualEncoder) else ImageTower(family, bundle, runtime)
        )
        self._head = OwnHead(family) if isinstance(family, VitClassifier) else None
        self._auto_batch = _CPU_BATCH if device == "cpu" else _GPU_BATCH

    @property
    def towers(self) -> Towers:
        assert isinstance(self._tower, Towers), "only a dual encoder is given texts"
        return self._tower

    @functools.cached_property
    def _classifier(self) -> Classifier:
        return Classifier(self.towers)

    def answer(self, requests: Iterable[Request], task: Classify | Embed) -> Iterator[list[Result]]:
        rows = map_ahead(functools.partial(self._read, task.reader, task), requests, FETCHES_AT_ONCE)
        rows = map_ahead(functools.partial(self._decoded, task), rows, self._threads + 1)
        answerers = (
            [self._embedding] if isinstance(task, Embed) else [self._chooser(q.options) for q in questions_in(task)]
        )
        encode = self._tower.states if self._head else self._tower.images
        while batch := list(itertools.islice(rows, task.batch_size or self._auto_batch)):
            images = [row.patches for row in batch if row.patches is not None]
            vectors = iter(encode(images) if images else ())
            for row in batch:
                try:
                    if row.error:
                        raise row.error
                    vector = self.towers.text(row.tokens) if row.tokens else finite(next(vectors))
                    results = [answer(row, vector) for answer in answerers]
                except RowError as error:
                    yield [failure(error)] * len(answerers)
                    continue
                if isinstance(task, ClassifyWithVector):
                    vector = unit(vector) if self._head else vector
                    results = [replace(result, embedding=vector.tolist()) for result in results]
                yield [replace(results[0], prompt_tokens=self._length(row)), *results[1:]]

    def count_tokens(self, request: Request, task: Classify) -> int:
        # Choices add no tokens, so they are left out.
        row = self._read(task.reader, Embed(), replace(request, choices=None))
        if row.error:
            raise row.error
        return self._length(row)

    def _length(self, row: _Row) -> int:
        return row.tokens.count if row.tokens else self._family.patch_count

    def _read(self, reader: Reader, task: Classify | Embed, request: Request) -> _Row:
        try:
            if images := images_of(request):
                _check_beside_image(request, task, isinstance(self._family, DualEncoder))
                pictures = reader.pictures(images[0])
                if len(images) > 1 or len(pictures) > 1:
                    remedy = "Give each a row of its own; for a document or a video, set pages to 'each'."
                    raise RowError("too_many_images", f"{self._family.name} takes one image or page. {remedy}")
                return _Row(pictures[0], choices=request.choices)
            text = text_of(request, task)
            if not isinstance(self._family, DualEncoder):
                problem = f"{self._family.name} embeds only images. For a text, use a model such as {DEFAULT_EMBEDDER}."
                raise RowError("bad_prompt", problem)
            if not (tokens := self._family.tokens(text)).readable:
                # Or every text in that script would get the same vector.
                problem = "The model's vocabulary lacks most of this text's characters. Translate it, or use SigLIP 2."
                raise RowError("bad_prompt", problem)
            return _Row(tokens=tokens)
        except RowError as error:
            return _Row(error=error)

    def _decoded(self, task: Classify | Embed, row: _Row) -> _Row:
        if row.picture is None:
            return row
        try:
            return _Row(patches=self._family.patches(row.picture, image_options(task)), choices=row.choices)
        except RowError as error:
            return _Row(error=error)

    def _embedding(self, row: _Row, vector: Array) -> Result:
        return Result(embedding=vector.tolist(), finish_reason="length" if row.tokens and row.tokens.cut else "stop")

    def _chooser(self, options: Options) -> Callable[[_Row, Array], Result]:
        if head := self._head:
            return lambda row, state: head.result(state, options, row.choices)
        if not isinstance(self._family, DualEncoder):  # a learnt head chooses, from the vector alone
            return lambda row, vector: Result(finish_reason="stop")
        classifier, templates = self._classifier, options.label_templates
        fixed = functools.cache(lambda: classifier.labels(options.choices or (), templates))

        def choose(row: _Row, vector: Array) -> Result:
            labels = classifier.labels(row.choices, templates) if row.choices else fixed()
            result = classifier.result(vector, labels, templates, options.multi_label)
            tied = [labels.ties[name] for name in result.value or [result.text] if name in labels.ties]
            # A fixed list got its warning before the job.
            return failure(RowError("bad_choices", tied[0])) if row.choices and tied else result

        return choose


def _check_beside_image(request: Request, task: Classify | Embed, has_texts: bool) -> None:
    if request.prompt or request.values:
        remedy = "Embed each by itself" if isinstance(task, Embed) else "Remove it"
        remedy += ", and word the choices with label_template" * (has_texts and not isinstance(task, Embed))
        raise RowError("bad_prompt", f"This model reads no text beside an image. {remedy}.")
    if request.choices is None:
        needs_none = isinstance(task, Embed) or task.choices or task.questions or task.output_schema
        problem = None if needs_none else "The row has no choices. Give it some."
    elif isinstance(task, Embed):
        problem = "Choices have no effect on an embedding. Remove them."
    else:
        problem = choices_problem(request.choices) or task.choices_conflict()
    if problem:
        raise RowError("bad_choices", problem)


def text_of(request: Request, task: Classify | Embed) -> str:
    text = request.prompt or ""
    if not isinstance(task, Embed):
        raise RowError("missing_image", "This model labels images, and the row has none. Give one.")
    if not isinstance(text, str) or request.values or request.choices is not None:
        raise RowError("bad_prompt", "A text to embed is a string, with no values or choices beside it.")
    if len(text) > task.max_prompt_chars:
        raise RowError(
            "prompt_too_long",
            f"The text is over {task.max_prompt_chars:,} characters. Shorten it, or raise maxPromptChars "
            "(max_prompt_chars).",
        )
    if not text.strip():
        raise RowError("empty_prompt", "The row has neither a text nor an image. Give it one.")
    return text
