"""A video's picture track, as packets with times. Nothing is decoded here."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import av

from sparkvlm.core.errors import RowError
from sparkvlm.images.video.file import CheckedFile, VideoFile, damaged, truncated

# The demuxer is named, and never guessed, so a playlist cannot pass for a video. These stop it opening anything else.
_ONLY_THIS_FILE = {"protocol_whitelist": "none", "enable_drefs": "0"}
_BUFFER = 256 << 10
_PRIMING = 0.05  # seconds by which a sound's codec may start before the picture; players leave them out
_OVERRUN = 0.5  # seconds by which a sound may outlast the picture, as padding does, and add no frame
_FAR = 2.0  # seconds of packets, past which a seek is quicker than reading on


@contextlib.contextmanager
def opened(video: VideoFile, most_pixels: int) -> Iterator[Track]:
    with video.for_decoder() as file, contextlib.ExitStack() as stack:
        try:
            yield Track(file, video, most_pixels, stack)
        except av.FFmpegError as error:
            raise damaged(str(error.strerror)) from error


def _refuse(*_: object) -> NoReturn:
    raise RowError("unsupported_video", "The video refers to another file. Save it as one self-contained file.")


def no_picture() -> RowError:
    remedy = "Leave it out, or, if it refers to another file, save it as one self-contained file."
    return RowError("no_picture", f"The file has no moving picture of its own, though it may have sound. {remedy}")


class Track:
    """Times in seconds count from where a player starts. Timestamps are in the track's own unit."""

    def __init__(self, file: CheckedFile, video: VideoFile, most_pixels: int, stack: contextlib.ExitStack) -> None:
        self._file, self._video, self.most_pixels, self._stack = file, video, most_pixels, stack
        self._open()
        self.unit = float(self.stream.time_base)
        self.frame_seconds = 1 / float(self.stream.guessed_rate or 25)
        # AVI stores only the order of decoding, and so no time for a frame that is shown out of that order.
        self.is_avi = video.container == "avi"
        self._origin = 0.0 if self.is_avi else (self._container.start_time or 0) / av.time_base
        if 0 < (lead := self.seconds(self.stream.start_time or 0)) < _PRIMING:
            self._origin += lead

    def _open(self) -> None:
        self._stack.close()
        self._file.seek(0)
        file: Any = self._file
        container = av.open(
            file,
            "r",
            self._video.container,
            options={"max_pixels": str(self.most_pixels)},
            container_options=_ONLY_THIS_FILE,
            metadata_errors="ignore",
            buffer_size=_BUFFER,
            io_open=_refuse,
        )
        self._container, self._is_at_start = self._stack.enter_context(container), True
        self._file.check()
        stills = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
        if not (streams := [item for item in container.streams.video if not item.disposition & stills]):
            raise no_picture()
        self.stream: Any = max(streams, key=lambda item: bool(item.disposition & av.stream.Disposition.default))
        if self.stream.codec_context is None:
            raise RowError("unsupported_video", "No decoder here reads the video's codec. Convert it to H.264.")

    def seconds(self, timestamp: int) -> float:
        return timestamp * self.unit - self._origin

    def timestamp(self, seconds: float) -> int:
        return int((seconds + self._origin) // self.unit)

    def duration(self) -> float:
        """Until a player stops. It is measured, since a header may be wrong, or missing as in a browser's video."""
        index = self.stream.index_entries
        if self._video.container == "mp4" and len(index) and index[-1].pos + index[-1].size > self._video.size:
            raise truncated()
        stated = (self._container.duration or 0) / av.time_base
        ends = (
            self.seconds(packet.pts) + ((packet.duration or 0) * self.unit or self.frame_seconds)
            for packet in self.packets(stated - _FAR)
            if not packet.is_discard
        )
        if (end := max(ends, default=None)) is None:
            raise no_picture()
        if self._video.container == "mp4" and self.stream.duration and not self._is_fragmented():
            end = self.seconds((self.stream.start_time or 0) + self.stream.duration)  # it has the edits
        # The last frame stays on the screen while the sound goes on. A screen recording's last slide is one frame.
        if self._container.streams.audio and (sound := self._sound_end(end)) > end + _OVERRUN:
            end = sound
        return round(end, 6)

    def _sound_end(self, after: float) -> float:
        if not self._seek(max(0.0, after - _FAR)):
            self._open()
        self._is_at_start = False
        packets = (packet for packet in self._container.demux(*self._container.streams.audio) if packet.pts)
        ends = ((packet.pts + (packet.duration or 0)) * packet.time_base for packet in packets if not packet.is_discard)
        end = float(max(ends, default=0)) - self._origin
        self._file.check()
        return end

    def _is_fragmented(self) -> bool:
        return self.stream.frames < len(self.stream.index_entries)

    def key_times(self) -> list[float]:
        keys = (packet for packet in self.packets(0) if packet.is_keyframe and not packet.is_discard)
        return sorted({round(max(0.0, self.seconds(packet.pts)), 6) for packet in keys})

    def stretches(self, times: Sequence[float]) -> list[Sequence[float]]:
        """Split the times wherever it pays to seek: where the key frame before one is well past the last."""
        if self._video.container == "matroska" and len(times) > 1:
            self._seek(times[-1])  # which loads the index
        index, starts = self.stream.index_entries, [0]
        for at in range(1, len(times)):
            found = index.search_timestamp(self.timestamp(times[at]))
            if found >= 0 and self.seconds(index[found].timestamp) > times[at - 1] + _FAR:
                starts.append(at)
        return [times[start:stop] for start, stop in itertools.pairwise([*starts, len(times)])]

    def packets(self, seconds: float) -> Iterator[Any]:
        """In the order of decoding, from a key frame that is shown no later than that, or else from the first."""
        for earlier in 0, 1, 10:  # an index has the times of decoding, which are a little earlier
            if seconds - earlier > 0 and self._seek(seconds - earlier):
                first = next(packets := self._demuxed(), None)
                if first is not None and first.is_keyframe and self.seconds(first.pts) <= seconds:
                    return itertools.chain([first], packets)
        if not self._is_at_start:
            self._open()
        self._is_at_start = False
        return itertools.dropwhile(lambda packet: not packet.is_keyframe, self._demuxed())

    def _seek(self, seconds: float) -> bool:
        self._is_at_start = False
        try:
            self._container.seek(self.timestamp(seconds), stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def _demuxed(self) -> Iterator[Any]:
        for packet in self._container.demux(self.stream):
            self._file.check()
            if self.is_avi or packet.pts is None:
                packet.pts = packet.dts
            if packet.size and packet.pts is not None:
                packet.is_keyframe = packet.is_keyframe or self._is_listed_as_key(packet)
                yield packet
        self._file.check()

    def _is_listed_as_key(self, packet: Any) -> bool:
        """FFmpeg finds H.264's key frames by their content. A damaged one would be passed over, and not reported."""
        stamp, index = packet.pts if self._video.container == "matroska" else packet.dts, self.stream.index_entries
        return stamp is not None and (at := index.search_timestamp(stamp)) >= 0 and index[at].timestamp == stamp
