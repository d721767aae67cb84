"""Finds the image, answer, error and confidence in a row of any of our outputs."""

from __future__ import annotations

import base64
import io
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.core.errors import RowError
from sparkvlm.core.outcome import OUTCOME
from sparkvlm.images import formats
from sparkvlm.images.documents import Paging
from sparkvlm.images.picture import Pixels
from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import origin_of

_THUMBNAIL = 128
_LONGEST_DETAIL = 500
_OUTCOME = ("answer", *OUTCOME)
_PLACES = ("path", "url", "uri")


@dataclass(frozen=True)
class Entry:
    name: str
    image: object
    page: int | None
    answers: list[str]
    truncated: bool
    details: dict[str, str]
    confidence: float | None
    error: str | None
    error_kind: str | None
    thumbnail: str | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Entry:
        row, calls = _lifted(row)
        annotations = [item for value in row.values() if _is_annotations(value) for item in value]
        said = [{**dict(item["metadata"] or ()), "text": item["result"]} for item in annotations if "begin" in item]
        said = [item for item in said if "finish_reason" in item] + [_outcome(call) for call in calls]
        said = said or [_outcome(row)]
        images = [item for item in annotations if "nChannels" in item]
        images += [value for value in row.values() if isinstance(value, dict) and "nChannels" in value]
        files = [
            value
            for value in row.values()
            if isinstance(value, (bytes, bytearray)) and formats.sniff(bytes(value[:1024]))
        ]
        places = [*(row.get(name) for name in _PLACES), *(item["origin"] for item in images)]
        path = next((place for place in places if place and isinstance(place, str)), None)
        image = next((_pixels(item) for item in images), None)
        failed = next((item for item in [*said, row] if item.get("error")), {})
        scored = _confidence_columns(row)
        sure = [row[name] for name in scored] or [level for level in map(_confidence, said) if level is not None]
        hidden = {*_PLACES, *_OUTCOME, *scored, "page", "row_id"}
        hidden |= {name for name in row if name.startswith("sparkvlm_")}  # a job's bookkeeping
        hidden |= {"modificationTime", "length"} if "modificationTime" in row else set()  # Spark's binaryFile columns
        return cls(
            name=origin_of(path) if path else str(row.get("row_id") or ""),
            image=image or next(iter(files), path),
            page=None if image else row.get("page"),
            answers=[item["text"].strip() for item in said if isinstance(item["text"], str) and "question" not in item],
            truncated=any(item["finish_reason"] == "length" for item in said),
            details={
                name: _shown(name, value) for name, value in row.items() if name not in hidden and _is_detail(value)
            },
            confidence=min(sure, default=None),
            error=failed.get("error"),
            error_kind=failed.get("error_kind"),
        )

    def with_thumbnail(self, reader: Reader) -> Entry:
        paging = Paging("together", str(self.page or 1), resolution=36)
        try:
            image = replace(reader, paging=paging).pictures(self.image)[0].rgb((_THUMBNAIL, _THUMBNAIL)).copy()
        except RowError:
            return replace(self, image=None)
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", quality=60, method=2, icc_profile=b"")
        return replace(self, image=None, thumbnail=base64.b64encode(buffer.getvalue()).decode())


def _lifted(row: Mapping[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the row with the typed fields of the column function's structs spread out, and those structs."""
    calls = {name: value for name, value in row.items() if isinstance(value, dict) and "finish_reason" in value}
    flat = {name: value for name, value in row.items() if name not in calls}
    for name, call in calls.items():
        flat.update({f"{name}_{field}": value for field, value in call.items() if field not in _OUTCOME})
    return flat, list(calls.values())


def _outcome(row: Mapping[str, Any]) -> dict[str, Any]:
    return {**{name: row.get(name) for name in _OUTCOME}, "text": row.get("answer")}


def _confidence_columns(row: Mapping[str, Any]) -> list[str]:
    """Ours stand beside their scores. Any other of that name is the user's, or a field that the model wrote."""
    starts = (name.removesuffix("confidence") for name in row if name.endswith("confidence"))
    return [
        f"{start}confidence"
        for start in starts
        if isinstance(row.get(f"{start}scores"), dict) and isinstance(row[f"{start}confidence"], float)
    ]


def _is_annotations(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "annotatorType" in item for item in value)


def _is_detail(value: Any) -> bool:
    image = isinstance(value, (bytes, bytearray)) or (isinstance(value, dict) and "nChannels" in value)
    return not (value is None or image or _is_annotations(value))


def _pixels(item: Mapping[str, Any]) -> object:
    return Pixels.or_file(item["width"], item["height"], item["nChannels"], item.get("result") or item.get("data"))


def _confidence(said: Mapping[str, Any]) -> float | None:
    """A choice's probability; otherwise the geometric mean of the tokens' probabilities."""
    if said.get("confidence") is not None:
        return float(said["confidence"])
    return None if said.get("logprob") is None else math.exp(float(said["logprob"]))


def _shown(name: str, value: Any) -> str:
    if name.endswith("scores") and isinstance(value, dict) and all(isinstance(p, float) for p in value.values()):
        value = ", ".join(f"{choice} {p:.0%}" for choice, p in sorted(value.items(), key=lambda pair: -pair[1]))
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, (dict, list)) else str(value)
    return text[:_LONGEST_DETAIL] + "..." * (len(text) > _LONGEST_DETAIL)
