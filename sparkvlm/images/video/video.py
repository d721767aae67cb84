"""Opens a video as numbered pages."""

from __future__ import annotations

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from PIL import Image

from sparkvlm.core import hardware
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Images
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import sources
from sparkvlm.images.documents import Page, Paging
from sparkvlm.images.limits import Limits
from sparkvlm.images.memory import CompressedImage
from sparkvlm.images.picture import Frame, Picture
from sparkvlm.images.video import sampling, structure
from sparkvlm.images.video.file import VideoFile

if TYPE_CHECKING:
    from sparkvlm.images.video.display import Display

T = TypeVar("T")
_MOST_THREADS, _MOST_LANES = 8, 4  # each holds frames of its own


@functools.cache
def _threads() -> int:
    return min(_MOST_THREADS, hardware.cores())


def _image(display: Display, frame: Any) -> Image.Image:
    return display.image(frame)


class Video:
    """`frames` and `pages` check the file and choose the frames. `images` needs only their times."""

    def __init__(self, file: VideoFile, paging: Paging, limits: Limits) -> None:
        if paging.mode == "each" and not paging.sampling.is_set:
            raise RowError("not_an_image", "This is a video. To get a row for each second, set fps (--fps) to 1.")
        if importlib.util.find_spec("av") is None:
            remedy = "Run `pip install 'sparkvlm[video]'` on every machine."
            raise RowError("missing_decoder", f"This is a video, and PyAV is not installed. {remedy}")
        limits.check_video_bytes(file.size)
        self._file, self._paging, self._limits = file, paging, limits

    @functools.cached_property
    def frames(self) -> dict[int, Frame]:
        """By page number."""
        paging, (times, duration) = self._paging, self._candidates()
        if paging.sampling.min_change:
            smalls = self._decoded(times, lambda display, frame: display.small(frame), _threads(), is_whole=True)
            usable = (None if isinstance(small, RowError) else small for small in smalls)
            times = list(paging.sampling.changed(zip(times, usable, strict=True)))
        in_a_prompt = Images.max_images if paging.mode == "together" else None
        times = sampling.spread(times, paging.sampling.max_frames or in_a_prompt)
        pages = replace(paging, mode="each").select(len(times))
        if len(pages) > 1 and paging.mode == "single":
            remedy = "Set pages to 'each' or 'together', or maxFrames (max_frames) to 1."
            raise RowError("several_pages", f"This is a video, with {len(pages)} frames to read. {remedy}")
        if paging.mode == "together":
            self._limits.check_pages(len(pages))
        return {page: Frame(times[page - 1], duration, number) for number, page in enumerate(pages, 1)}

    @property
    def pages(self) -> list[int]:
        return list(self.frames)

    def picture(self, page: int) -> Picture:
        return self.pictures_of({page: self.frames[page]})[0]

    def pictures(self) -> list[Picture]:
        return self.pictures_of(self.frames)

    def pictures_of(self, frames: dict[int, Frame]) -> list[Picture]:
        found = []
        for page, image in zip(frames, self.images([frame.seconds for frame in frames.values()]), strict=True):
            if isinstance(image, RowError):
                raise image
            found.append(Page(CompressedImage.of(image), page, frame=frames[page]).picture(self._limits))
        return found

    def images(self, times: Sequence[float]) -> Iterator[Image.Image | RowError]:
        """What a player shows at each of the times, which ascend."""
        is_remote = sources.is_uri(self._file.reference or "")  # where each lane would fetch it again
        if not self._paging.sampling.key_frames or is_remote or len(times) < 2:
            return self._decoded(times, _image, _threads())
        # One decoder's threads work on neighbouring frames, and key frames have none. So several decoders take turns.
        count = min(_MOST_LANES, _threads(), len(times))
        lanes = [self._decoded(times[at::count], _image, 1) for at in range(count)]
        return map_ahead(next, itertools.islice(itertools.cycle(lanes), len(times)), count)

    def _candidates(self) -> tuple[Sequence[float], float]:
        from sparkvlm.images.video.track import opened

        structure.check_whole(self._file)
        with opened(self._file, self._limits.frame_pixels) as track:
            self._limits.check_frame(track.stream.width, track.stream.height)
            self._limits.check_video_seconds(duration := track.duration())
            if not self._paging.sampling.key_frames:
                return self._paging.sampling.ticks(duration), duration
            sampling.check_count(len(times := track.key_times()))
            return times or [0.0], duration

    def _decoded(
        self, times: Sequence[float], convert: Callable[[Display, Any], T], threads: int, is_whole: bool = False
    ) -> Iterator[T | RowError]:
        """One for each time, whatever goes wrong. With `is_whole`, a fault that ends the reading is raised."""
        from sparkvlm.images.video.decoding import frames_at
        from sparkvlm.images.video.display import Display
        from sparkvlm.images.video.track import opened

        left = len(times)
        try:
            with opened(self._file, self._limits.frame_pixels) as track:
                display = Display(float(track.stream.sample_aspect_ratio or 1), self._limits)
                for frame in frames_at(track, times, threads, self._limits.seconds):
                    yield frame if isinstance(frame, RowError) else convert(display, frame)
                    left -= 1
        except RowError as error:
            if is_whole:
                raise
            yield from [error] * left
