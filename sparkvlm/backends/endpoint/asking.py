"""Builds the body of a chat completion request from a row and a question."""

from __future__ import annotations

import base64
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options
from sparkvlm.core.piece import Piece
from sparkvlm.core.request import Request
from sparkvlm.images.picture import Picture
from sparkvlm.models.clips import RowMedia, plain_captions
from sparkvlm.questions import frames
from sparkvlm.questions.choices import Choices, described
from sparkvlm.questions.field import Field
from sparkvlm.questions.frames import Frame
from sparkvlm.questions.question import Question
from sparkvlm.questions.wording import EMPTY_PROMPT, framed

Part = dict[str, Any]  # of a message's content
ANSWER = "answer"  # the one key of a reply that picks among choices
_TOP_LOGPROBS = 5  # the highest value that all servers accept
_SHAPE = ("type", "properties", "required", "additionalProperties", "items", "enum", "const", "title", "description")
# A server tokenises its chat template and our text together, so these would end a turn or stand for an image.
_MARKER = re.compile(
    r"<(?=[|\uff5c]|/?(s|image|img|video|bos|eos|__\w+__|\w*(start|end|begin)_of_\w+|\w+_image\w*|global-img)>)"
    r"|\[(?=/?(INST|IMG|SYSTEM_PROMPT)\])"
)


def inline(picture: Picture, side: int) -> str:
    """The image as a JPEG data URI. It is always re-encoded, so that it is upright and no metadata is sent."""
    scale = min(1.0, side / max(picture.size))
    size = max(1, round(picture.size[0] * scale)), max(1, round(picture.size[1] * scale))
    buffer, image = io.BytesIO(), picture.rgb(size).resize(size, Image.Resampling.LANCZOS)
    image.info.clear()
    image.save(buffer, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def content_for(media: RowMedia, side: int) -> tuple[list[Part], str]:
    """A message's parts for the row's pictures and their captions, and the text that goes before the question."""
    *captions, closing = media.captions(plain_captions)
    parts: list[Part] = []
    for caption, picture in zip(captions, media.pictures, strict=True):
        parts += [{"type": "text", "text": caption}] if caption else []
        parts.append({"type": "image_url", "image_url": {"url": inline(picture, side)}})
    return parts, closing


def body_for(
    request: Request, parts: Sequence[Part], closing: str, question: Question, choices: Choices | None
) -> dict[str, Any]:
    options = question.options
    schema, frame = None, Frame()
    if choices:
        picked: dict[str, Any] = {"type": "string", "enum": sorted(choices)}
        schema = _object({ANSWER: {"type": "array", "items": picked} if options.multi_label else picked})
        shown = [text for _, text in sorted(described(choices).items())]
        frame = frames.listing(shown, options.multi_label, ANSWER)
    elif question.schema:
        schema = portable(question.schema, False)
        frame = frames.to_schema(json.dumps(schema, ensure_ascii=False))
    text = _escaped(framed(request, options, frame, bool(parts), False))
    if not text.strip():
        raise RowError("empty_prompt", EMPTY_PROMPT)
    system = [{"role": "system", "content": options.system_prompt}] if options.system_prompt else []
    user = {"role": "user", "content": [*parts, {"type": "text", "text": closing + text}] if parts else text}
    return {
        "messages": [*system, user],
        "response_format": schema and _response_format(schema),
        "logprobs": True,
        "top_logprobs": _TOP_LOGPROBS if choices and not options.multi_label else None,
        **_sampling(options),
    }


def fields_set_by(options: Options) -> set[str]:
    """Of the fields that have a default of ours, those that the user set."""
    given = {"max_tokens": options.max_new_tokens is not None, "temperature": options.temperature != 1}
    return {name for name, is_set in given.items() if is_set}


def text_of(body: dict[str, Any]) -> str:
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def portable(item: Field, nullable: bool) -> dict[str, Any]:
    """The subset of a schema that every server can enforce. The other rules are checked on the reply.

    Every field may be null, since a model that must give a value invents one.
    """
    rules, notes = item.rules, [item.description]
    node: dict[str, Any] = {"type": rules.get("type")}
    if item.options:
        kind = "number" if item.is_number else "boolean" if item.kind == "boolean" else "string"
        node = {"type": kind, "enum": [value for value in item.options if value is not None] + [None] * nullable}
    elif not item.is_plain:
        return {"anyOf": [*rules.get("anyOf", rules.get("oneOf", ())), *[{"type": "null"}] * nullable]}
    elif item.shape == "struct":
        node = _object({inner.name: portable(inner, True) for inner in item.fields})
    elif item.shape != "scalar":
        node["items" if item.shape == "array" else "additionalProperties"] = portable(item.element, False)
    elif item.is_time or (item.is_number and not item.is_integer):
        node = {"type": "string"}
        notes.append("A date, exactly as printed" if item.is_time else "A number, exactly as printed")
    others = {key: value for key, value in rules.items() if key not in (*_SHAPE, "format", "default")}
    notes += [f"{key}: {json.dumps(value)}" for key, value in others.items() if not key.startswith("x-")]
    about = {"description": text} if (text := "; ".join(filter(None, notes))) else {}
    return {**node, "type": [node["type"], "null"] if nullable else node["type"], **about}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _response_format(schema: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(schema)
    strict = '"additionalProperties": {' not in text and '"anyOf": [' not in text  # OpenAI's strict mode has no maps
    return {"type": "json_schema", "json_schema": {"name": ANSWER, "schema": schema, "strict": strict}}


def _sampling(options: Options) -> dict[str, Any]:
    return {
        "max_tokens": int(options.most_new_tokens),
        "temperature": options.temperature if options.sampling else 0,
        "top_p": options.top_p if options.top_p < 1 else None,
        "seed": options.seed,
        "stop": list(options.stop_strings) or None,
    }


def _escaped(pieces: Sequence[Piece]) -> str:
    """Join the pieces, and break up anything that looks like a special token with a zero-width space."""
    return _MARKER.sub("\\g<0>\u200b", "".join(piece.text for piece in pieces)).encode(errors="replace").decode()
