"""Finds the video clips among a row's pictures, and words the text that gives a model their frames' times."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sparkvlm.images.picture import Frame, Picture

Clip = Sequence[Frame]
# From a clip, the text before each of its frames and then the text after its last.
Captioner = Callable[[Clip], list[str]]
FEWER_FRAMES = "Lower maxFrames (max_frames)"


@dataclass(frozen=True)
class RowMedia:
    """A row's pictures, as photos and clips."""

    pictures: Sequence[Picture] = ()

    @classmethod
    def of(cls, pictures: Sequence[Picture]) -> RowMedia:
        """A frame that is alone in its row, as under `pages="each"`, is asked about as a photo."""
        is_lone_frame = len(pictures) == 1 and pictures[0].frame
        return cls([replace(pictures[0], frame=None)] if is_lone_frame else pictures)

    @property
    def has_clip(self) -> bool:
        return any(picture.frame for picture in self.pictures)

    @property
    def items(self) -> list[Clip | None]:
        """In the row's order, each clip, and None for each photo."""
        items: list[list[Frame] | None] = []
        for frame in (picture.frame for picture in self.pictures):
            if frame and items and (clip := items[-1]) and _follows(frame, clip[-1]):
                clip.append(frame)
            else:
                items.append([frame] if frame else None)
        return list(items)

    def captions(self, captioner: Captioner) -> list[str]:
        """The text before each picture, and then the text before the question. All are empty without a clip."""
        texts = [""]
        for clip in self.items:
            first, *rest = captioner(clip) if clip else ("", "")
            texts[-1] += first
            texts += rest
        return texts


def plain_captions(clip: Clip) -> list[str]:
    """For a model that has no video prompt of its own."""
    first, *rest = (f"\nFrame at {_seconds(frame.seconds)}:" for frame in clip)
    return [f"These are frames from a video of {_seconds(clip[0].duration)}, in order.{first}", *rest, "\n\n"]


def _seconds(value: float) -> str:
    return f"{value:.2f}".rstrip("0").removesuffix(".") + " s"


def _follows(frame: Frame, last: Frame) -> bool:
    # A page range may leave gaps in the numbers.
    return frame.number > last.number and frame.duration == last.duration
