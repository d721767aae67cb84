"""A row as the review page shows it: its image, answers, error and other columns."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sparkvlm.core.logs import clock
from sparkvlm.core.outcome import OPTIONAL
from sparkvlm.images import addresses, formats
from sparkvlm.images.page_text import Box
from sparkvlm.images.picture import Pixels
from sparkvlm.images.reader import Reader
from sparkvlm.images.video.sampling import SECONDS, time_in
from sparkvlm.review.answers import Answer, answers_in, is_annotations
from sparkvlm.review.comparing import shown
from sparkvlm.review.pictures import Pictures, WordsOn, pictures_of

_LONGEST_DETAIL, _SHORTEST_VECTOR = 500, 16
_PATH_COLUMNS = ("path", "url", "uri")
_ENDINGS = {"length": "cut_off", "loop": "loop"}
_ABOUT_THE_ANSWER = (*OPTIONAL, "accepted", "failed_checks", "route")  # how their names end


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
    is_page: bool  # whether it is a parsed page, whose answer is Markdown
    asked: str  # a hash of the run's prompts, and of the row's own cells, which a prompt may read
    version: str | None  # of the input row
    sources: Mapping[str, Mapping[str, Any]] | None  # where each extracted value is printed, by its path
    pictures: Pictures = field(default_factory=Pictures)
    seconds: float | None = None  # if it is a frame of a video
    expected: Mapping[str, str] = field(default_factory=dict)  # the labels of the answers that are wrong

    @classmethod
    def of(cls, row: Mapping[str, Any], key: Sequence[str] = ()) -> Entry:
        found = answers_in(row)
        images = [item for value in row.values() if is_annotations(value) for item in value if "nChannels" in item]
        images += [value for value in row.values() if isinstance(value, dict) and "nChannels" in value]
        stored = list(filter(None, map(_stored, row.values())))
        cells = [*row.values(), *(item["bytes"] for item in stored)]
        files = [v for v in cells if isinstance(v, (bytes, bytearray)) and _is_file(bytes(v[: formats.HEAD]))]
        places = [
            *map(row.get, _PATH_COLUMNS),
            *(item["origin"] for item in images),
            *(item.get("path") for item in stored),
        ]
        path = next((place for place in places if place and isinstance(place, str)), None)
        image = next((_pixels(item) for item in images), None)
        failed = next((item for item in reversed(found.outcomes) if item.get("error")), {})
        hidden = {*_PATH_COLUMNS, "page", "row_id"} | {name for name in row if name.startswith("sparkvlm_")}
        seconds = time_in(row)
        hidden |= {SECONDS} if seconds is not None and row.get(SECONDS) is seconds else set()
        hidden |= {"modificationTime", "length"} if "modificationTime" in row else set()  # Spark's binaryFile columns
        hidden |= {name for name in row if name.endswith("field_source")}
        fails_check = any(
            name.endswith("failed_checks") and isinstance(cell, list) and cell for name, cell in row.items()
        )
        reasons = {item.get("finish_reason") for item in found.outcomes}
        details = {name: cell for name, cell in found.others.items() if name not in hidden and _is_detail(cell)}
        own = sorted((name, shown(cell)) for name, cell in details.items() if not name.endswith(_ABOUT_THE_ANSWER))
        keys = _key(row, key)
        return cls(
            name=addresses.shown(path) if path else str(row.get("row_id") or " ".join(keys.values())),
            image=image or next(iter(files), path),
            page=None if image else row.get("page"),
            key=keys,
            answers=[answer for answer in found.answers if not answer.failed],
            endings=[ending for reason, ending in _ENDINGS.items() if reason in reasons]
            + ["failed_check"] * fails_check,
            details={name: _detail(cell) for name, cell in details.items()},
            error=failed.get("error"),
            error_kind=failed.get("error_kind") or ("error" if failed else None),
            is_page=found.is_page,
            asked=_hash(re.findall(r" prompt=(\w+)", str(row.get("sparkvlm_run")))[:1], own),
            version=row.get("sparkvlm_version"),
            sources=_sources(found.others),
            seconds=seconds,
        )

    @property
    def place(self) -> str:
        """Where in its file the row is, to follow its name."""
        if self.seconds is not None:
            return f" at {clock(self.seconds)}"
        return f", page {self.page}" if self.page and self.page > 1 else ""

    @property
    def identity(self) -> str:
        """Tells it from the output's other rows, even where labels are matched by other columns than `key`."""
        return _hash(self.key, self.name, self.page, self.asked)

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

    @property
    def image_id(self) -> str:
        """With a question's id, it says what a mark belongs to. An image that was not read is known only by its row."""
        return self.pictures.content or f"row-{_hash(self.key, self.version)}"

    def question_id(self, answer: Answer) -> str:
        return _hash(self.asked, answer.name, list(answer.choices), answer.has_tags)

    def outlines(self, answer: Answer) -> list[tuple[str, int, list[float]]]:
        """The page and the box of the answer, or of each of its cells. A cell has a path such as "[0].amount"."""
        name = answer.field or answer.question
        return [
            (path.removeprefix(name), place["page"], [place[edge] for edge in Box._fields])
            for path, place in (self.sources or {}).items()
            if (path == name or path.startswith(f"{name}[")) and place["located"]
        ]

    def with_pictures(self, reader: Reader, large: bool = False, words_on: WordsOn | None = None) -> Entry:
        with_values = {place["page"] for place in (self.sources or {}).values() if place["located"]}
        words_on = None if self.sources is None else words_on
        pictures = pictures_of(self.image, self.page, reader, large, with_values, words_on, self.seconds)
        return replace(self, image=None, pictures=pictures)


def _is_file(head: bytes) -> bool:
    return bool(formats.sniff(head) or formats.video_container(head))


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]


def _sources(cells: Mapping[str, Any]) -> dict[str, Any] | None:
    return next(
        (cell for name, cell in cells.items() if name.endswith("field_source") and isinstance(cell, dict)), None
    )


def _key(row: Mapping[str, Any], given: Sequence[str]) -> dict[str, str]:
    if unknown := [name for name in given if name not in row]:
        raise ValueError(f"--key names {unknown[0]!r}, but the output has only: {', '.join(row)}.")
    usual = [name for name in ("row_id", *_PATH_COLUMNS, "id", "key") if row.get(name) is not None]
    names = given or (usual and [*usual[: 2 if usual[0] == "row_id" else 1], "page"])
    return {
        n: addresses.shown(str(row[n])) if n in _PATH_COLUMNS else str(row[n]) for n in names if row.get(n) is not None
    }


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
