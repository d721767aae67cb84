"""A row as the review page shows it: its image, answers, error and other columns."""

from __future__ import annotations

import base64
import datetime
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.images import addresses, formats
from sparkvlm.images.documents import Paging
from sparkvlm.images.picture import Pixels
from sparkvlm.images.reader import Reader
from sparkvlm.review.answers import Answer, answers_in, is_annotations
from sparkvlm.review.comparing import shown

_THUMBNAIL = 128
_READABLE_PIXELS = 2_200_000  # an A4 page at 150 dots an inch
_WEBP_SIDE = 16_383
_LONGEST_DETAIL, _SHORTEST_VECTOR = 500, 16
_PATH_COLUMNS = ("path", "url", "uri")
_ENDINGS = {"length": "cut_off", "loop": "loop"}


@dataclass(frozen=True)
class Entry:
    name: str
    image: object
    page: int | None
    key: dict[str, str]  # the columns that match a label to this row; empty if none identify it
    answers: list[Answer]
    endings: list[str]  # "cut_off" or "loop", for answers that did not finish, or "failed_check"
    details: dict[str, str]
    error: str | None
    error_kind: str | None
    is_page: bool = False  # whether it is a parsed page, whose answer is Markdown
    thumbnail: str | None = None
    readable: str | None = None  # the image, large enough to read
    expected: Mapping[str, str] = field(default_factory=dict)  # the labels of the answers that are wrong

    @classmethod
    def of(cls, row: Mapping[str, Any], key: Sequence[str] = ()) -> Entry:
        found = answers_in(row)
        images = [item for value in row.values() if is_annotations(value) for item in value if "nChannels" in item]
        images += [value for value in row.values() if isinstance(value, dict) and "nChannels" in value]
        stored = list(filter(None, map(_stored, row.values())))
        cells = [*row.values(), *(item["bytes"] for item in stored)]
        files = [v for v in cells if isinstance(v, (bytes, bytearray)) and formats.sniff(bytes(v[:1024]))]
        places = [
            *map(row.get, _PATH_COLUMNS),
            *(item["origin"] for item in images),
            *(item.get("path") for item in stored),
        ]
        path = next((place for place in places if place and isinstance(place, str)), None)
        image = next((_pixels(item) for item in images), None)
        failed = next((item for item in reversed(found.outcomes) if item.get("error")), {})
        hidden = {*_PATH_COLUMNS, "page", "row_id"} | {name for name in row if name.startswith("sparkvlm_")}
        hidden |= {"modificationTime", "length"} if "modificationTime" in row else set()  # Spark's binaryFile columns
        hidden |= {name for name in row if name.endswith("field_source")}
        fails_check = any(
            name.endswith("failed_checks") and isinstance(cell, list) and cell for name, cell in row.items()
        )
        reasons = {item.get("finish_reason") for item in found.outcomes}
        return cls(
            name=addresses.shown(path) if path else str(row.get("row_id") or ""),
            image=image or next(iter(files), path),
            page=None if image else row.get("page"),
            key=_key(row, key),
            answers=[answer for answer in found.answers if not answer.failed],
            endings=[ending for reason, ending in _ENDINGS.items() if reason in reasons]
            + ["failed_check"] * fails_check,
            details={k: _detail(v) for k, v in found.others.items() if k not in hidden and _is_detail(v)},
            error=failed.get("error"),
            error_kind=failed.get("error_kind") or ("error" if failed else None),
            is_page=found.is_page,
        )

    @property
    def confidence(self) -> float | None:
        return min((answer.confidence for answer in self.answers if answer.confidence is not None), default=None)

    @property
    def problems(self) -> list[str]:
        reasons = (f"{item.name}: {item.reason.partition(':')[0]}" for item in self.answers if item.reason)
        return [*filter(None, [self.error_kind]), *self.endings, *reasons, *["wrong"] * bool(self.expected)]

    @property
    def labels(self) -> list[str]:
        """The choices that the model picked, each as "name: value"."""
        return [
            f"{answer.name}: {shown(item)}"
            for answer in self.answers
            if answer.scores or isinstance(answer.value, bool)
            for item in (answer.value if isinstance(answer.value, list) else [answer.value])
        ]

    def with_pictures(self, reader: Reader, readable: bool = False) -> Entry:
        paging = Paging("together", str(self.page or 1), resolution=150 if readable else 36)
        try:
            picture = replace(reader, paging=paging).pictures(self.image)[0]
            scale = min(1.0, math.sqrt(_READABLE_PIXELS / math.prod(picture.size)))
            side = min(_WEBP_SIDE, round(scale * max(picture.size))) if readable else _THUMBNAIL
            image = picture.rgb((side, side)).copy()
        except RowError:
            return replace(self, image=None)
        return replace(self, image=None, readable=_webp(image, side) if readable else None, thumbnail=_webp(image))


def type_name(value: Any) -> str:
    """The type that the review page requires of a correction to this value."""
    names = {bool: "boolean", datetime.datetime: "time", datetime.date: "date", (int, float, Decimal): "number"}
    return next((name for kind, name in {**names, (list, dict): "json"}.items() if isinstance(value, kind)), "text")  # type: ignore[arg-type]


def _key(row: Mapping[str, Any], given: Sequence[str]) -> dict[str, str]:
    if unknown := [name for name in given if name not in row]:
        raise ValueError(f"--key names {unknown[0]!r}, but the output has only: {', '.join(row)}.")
    usual = [name for name in ("row_id", *_PATH_COLUMNS, "id", "key") if row.get(name) is not None]
    names = given or (usual and [*usual[: 2 if usual[0] == "row_id" else 1], "page"])
    return {
        n: addresses.shown(str(row[n])) if n in _PATH_COLUMNS else str(row[n]) for n in names if row.get(n) is not None
    }


def _webp(image: Image.Image, side: int = _THUMBNAIL) -> str:
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=60, method=2, icc_profile=b"")
    return base64.b64encode(buffer.getvalue()).decode()


def _is_detail(value: Any) -> bool:
    image = isinstance(value, (bytes, bytearray)) or (isinstance(value, dict) and "nChannels" in value)
    vector = isinstance(value, list) and len(value) >= _SHORTEST_VECTOR and isinstance(value[0], float)
    return not (value is None or image or _stored(value) or vector or is_annotations(value))


def _stored(value: Any) -> Mapping[str, Any] | None:
    """Hugging Face's image struct, or the first of a list of them."""
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, dict) and first.keys() == {"bytes", "path"} else None


def _pixels(item: Mapping[str, Any]) -> object:
    return Pixels.or_file(item["width"], item["height"], item["nChannels"], item.get("result") or item.get("data"))


def _detail(value: Any) -> str:
    text = shown(value)
    return text[:_LONGEST_DETAIL] + "..." * (len(text) > _LONGEST_DETAIL)
