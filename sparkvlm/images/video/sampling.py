"""Which of a video's frames are read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import DEFAULT_FPS
from sparkvlm.core.outcome import COLLISION_PREFIX
from sparkvlm.images import formats

SECONDS = "seconds"  # the column for a frame's time
_MOST_FRAMES = 200_000
_NOTICEABLE = 16  # out of 255


@dataclass(frozen=True)
class FrameSampling:
    fps: float | None = None
    key_frames: bool = False
    max_frames: int | None = None
    min_change: float | None = None

    @property
    def is_set(self) -> bool:
        """Whether the user has asked for video. Only then does a table of pages get a column for their times."""
        return any(astuple(self))

    def ticks(self, duration: float) -> list[float]:
        fps = self.fps or DEFAULT_FPS
        count = max(1, math.ceil((duration - 0.001) * fps))
        check_count(count)
        return [round(number / fps, 6) for number in range(count)]

    def changed(self, frames: Iterable[tuple[float, Array | None]]) -> Iterator[float]:
        """The times of those that differ from the last one kept. One that did not decode is kept, to be reported."""
        last = None
        for seconds, small in frames:
            if last is None or small is None or (abs(small - last).max(-1) > _NOTICEABLE).mean() >= self.min_change:
                last = small
                yield seconds


def spread(times: Sequence[float], most: int | None) -> Sequence[float]:
    """The first, the last, and others evenly between them. A single one is the middle one."""
    if most is None or len(times) <= most:
        return times
    if most == 1:
        return [times[len(times) // 2]]
    return [times[round(at * (len(times) - 1) / (most - 1))] for at in range(most)]


def time_in(row: Mapping[str, Any]) -> float | None:
    """The time of an output's row, if it is a frame. Our column has a prefix where the user has one of its name."""
    seconds = row.get(COLLISION_PREFIX + SECONDS, row.get(SECONDS))
    is_time = isinstance(seconds, float) and 0 <= seconds < math.inf
    return seconds if is_time and may_be_frame(row) else None


def may_be_frame(row: Mapping[str, Any]) -> bool:
    return bool(row.get("page")) and not formats.is_named_as_image(str(row.get("path")))


def check_count(count: int) -> None:
    if count > _MOST_FRAMES:
        raise RowError("too_many_pages", f"The video has {count:,} frames to read, over {_MOST_FRAMES:,}. Lower fps.")
