"""Finds the image, answer, error and confidence in a row of any of our outputs."""

from __future__ import annotations

import base64
import io
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm import _ledger as ledger
from sparkvlm._errors import RowError
from sparkvlm.images import formats
from sparkvlm.images.documents import Paging
from sparkvlm.images.picture import Pixels
from sparkvlm.images.reader import Reader

_THUMBNAIL = 128
_LONGEST_DETAIL = 500
_HIDDEN = (
    *("path", "page", "row_id", "answer", "finish_reason", "logprob", "confidence", "error", "error_kind"),
    *("prompt_tokens", "output_tokens", "modificationTime", "length", ledger.STAMP, ledger.STATE),
)


@dataclass(frozen=True)
class Entry:
    name: str
    image: object
    page: int | None
    answers: list[str]
    details: dict[str, str]
    confidence: float | None
    error: str | None
    error_kind: str | None
    thumbnail: str | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Entry:
        row = _lifted(row)
        annotations = [item for value in row.values() if _is_annotations(value) for item in value]
        said = [{**dict(item["metadata"] or ()), "text": item["result"]} for item in annotations if "begin" in item]
        said = [item for item in said if "finish_reason" in item] or [{**row, "text": row.get("answer")}]
        images = [item for item in annotations if "nChannels" in item]
        images += [value for value in row.values() if isinstance(value, dict) and "nChannels" in value]
        files = [
            value
            for value in row.values()
            if isinstance(value, (bytes, bytearray)) and formats.sniff(bytes(value[:1024]))
        ]
        path = row.get("path") or next((item["origin"] for item in images), None)
        image = next((_pixels(item) for item in images), None)
        failed = next((item for item in [*said, row] if item.get("error")), {})
        sure = [
            float(value) for name, value in row.items() if name.endswith("_confidence") and isinstance(value, float)
        ]
        sure = sure or [level for level in map(_confidence, said) if level is not None]
        return cls(
            name=str(path or row.get("row_id") or ""),
            image=image or next(iter(files), path),
            page=None if image else row.get("page"),
            answers=[item["text"].strip() for item in said if isinstance(item["text"], str) and "question" not in item],
            details={name: _shown(name, value) for name, value in row.items() if _is_detail(name, value)},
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


def _lifted(row: Mapping[str, Any]) -> dict[str, Any]:
    """Spread out the column function's struct."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        flat.update(value if isinstance(value, dict) and "finish_reason" in value else {name: value})
    return flat


def _is_annotations(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "annotatorType" in item for item in value)


def _is_detail(name: str, value: Any) -> bool:
    image = isinstance(value, (bytes, bytearray)) or (isinstance(value, dict) and "nChannels" in value)
    return not (value is None or image or name in _HIDDEN or name.endswith("_confidence") or _is_annotations(value))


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
