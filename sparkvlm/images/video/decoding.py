"""Finds the frame that a player shows at each of some times, and decodes as little else as it can."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple

import av

from sparkvlm.core.errors import RowError
from sparkvlm.images.video.file import damaged
from sparkvlm.images.video.track import Track

_SLACK = 0.0006  # seconds; Matroska rounds a frame's time to a millisecond
_REORDER = 32  # packets; no frame is decoded further than this from where it is shown
_LONGEST_REFRESH = 30  # seconds
_MOST_HELD = 16 << 20  # bytes of packets that wait to be needed
_A_FRAME_A_PACKET = ("h264", "hevc", "vp9", "av1", "mpeg2video")


def frames_at(track: Track, times: Sequence[float], threads: int, timeout: float) -> Iterator[Any]:
    """For each of the times, which ascend, a frame or a RowError. Raises one if a frame takes too long."""
    context, decoder = track.stream.codec_context, _Decoder(track, threads, timeout)
    is_selective = context.codec.canonical_name in _A_FRAME_A_PACKET or context.codec.intra_only
    is_selective = is_selective and not (track.is_avi and context.has_b_frames)
    for stretch in track.stretches(times):
        for frame in (_selectively if is_selective else _exhaustively)(track, stretch, decoder):
            decoder.restart_clock()
            yield frame


class _Decoder:
    """A wanted frame may take `timeout` seconds longer to decode than the frames that lead up to it take to play.

    Only the time in the decoder counts, and not that of fetching the video or of answering about a frame.
    """

    def __init__(self, track: Track, threads: int, timeout: float) -> None:
        self._track, self._threads, self._timeout = track, threads, timeout
        self.restart_clock()

    @property
    def context(self) -> Any:
        return self._track.stream.codec_context

    def restart_clock(self) -> None:
        self._spent, self._earliest, self._latest = 0.0, math.inf, -math.inf

    def start(self) -> None:
        """After each seek, which may have opened the track again."""
        if (context := self.context).is_open:
            context.flush_buffers()
            return
        # Otherwise a decoder paints over damage with parts of earlier frames. That of H.264 marks such frames, and
        # if told to stop, it would also stop at a sound video's references to what came before a seek.
        strictness = "crccheck" if context.codec.canonical_name == "h264" else "crccheck+explode"
        context.options = {"err_detect": strictness, "max_pixels": str(self._track.most_pixels)}
        context.thread_type, context.thread_count = "AUTO", self._threads

    def decoded(self, packet: Any) -> list[Any] | None:
        """The frames that come out for the packet, or None for a fault."""
        started = monotonic()
        try:
            frames = self.context.decode(packet)
        except av.FFmpegError:
            frames = None
        self._count(monotonic() - started, packet)
        return None if frames is None or any(frame.is_corrupt for frame in frames) else frames

    def _count(self, spent: float, packet: Any) -> None:
        self._spent += spent
        if packet is not None:
            self._earliest, self._latest = min(self._earliest, packet.pts), max(self._latest, packet.pts)
        if self._spent > self._timeout + max(0, self._latest - self._earliest) * self._track.unit:
            raise RowError(
                "render_timeout",
                f"The video's decoder fell {self._timeout:g} seconds behind a player. Scale the video down, or raise "
                "renderTimeout (render_timeout).",
            )


def _lost(seconds: float) -> RowError:
    return damaged(f"the frame at {seconds:g} s does not decode")


def _selectively(track: Track, times: Sequence[float], decoder: _Decoder, trusts_keys: bool = True) -> Iterator[Any]:
    """Decodes the wanted frames, and those that they refer to.

    A live stream's key frames may only begin to refresh the picture, so that the next frames never come out. It is
    then decoded again, from well before and without a break.
    """
    packets = track.packets(times[0] + _SLACK - (0 if trusts_keys else _LONGEST_REFRESH))
    stamps = [track.timestamp(seconds + _SLACK) for seconds in times]
    decoder.start()
    selection, done, end = _Selection(decoder), 0, range(len(times), len(times))
    for shown, frame in itertools.chain(selection.frames(_planned(packets, stamps, trusts_keys)), [(end, None)]):
        if shown.start > done and trusts_keys and not selection.has_met_fault:
            yield from _selectively(track, times[done:], decoder, trusts_keys=False)
            return
        yield from map(_lost, times[done : shown.start])
        yield from [frame] * (shown.stop - max(done, shown.start))
        done = max(done, shown.stop)


class _Planned(NamedTuple):
    packet: Any
    shown: range  # the places of the wanted times that fall while its frame is shown
    # Whether decoding can start here. In an open group, frames that follow the key frame refer to earlier ones.
    is_start: bool


def _planned(packets: Iterator[Any], stamps: Sequence[int], trusts_keys: bool) -> Iterator[_Planned]:
    """It ends when all the stamps have their packet."""
    if (first := next(packets, None)) is None:
        return
    ahead, near, earliest, has_last = deque[Any](), list[int](), math.inf, False
    usable = (packet for packet in itertools.chain([first], packets) if packet.pts >= first.pts)
    for packet in itertools.chain(usable, [None] * _REORDER):
        ahead.append(packet)
        if packet is not None and not packet.is_discard:
            bisect.insort(near, packet.pts)
            earliest = min(earliest, packet.pts)
            del near[: -4 * _REORDER]
        if len(ahead) <= _REORDER:
            continue
        packet, shown = ahead.popleft(), range(0)
        start = bisect.bisect_left(stamps, packet.pts)
        if not packet.is_discard:
            after = bisect.bisect_right(near, packet.pts)
            stop = bisect.bisect_left(stamps, near[after]) if after < len(near) else len(stamps)
            shown = range(0 if packet.pts == earliest else start, stop)
        is_start = trusts_keys and packet.is_keyframe and not (start and _has_by(ahead, stamps[start - 1]))
        yield _Planned(packet, shown, is_start)
        has_last = has_last or len(stamps) - 1 in shown
        if has_last and not _has_by(ahead, stamps[-1]):
            return


def _has_by(packets: Iterable[Any], stamp: int) -> bool:
    return any(packet is not None and packet.pts <= stamp for packet in packets)


class _Selection:
    """Holds packets back until a wanted frame needs them. Those that none needs are never decoded."""

    def __init__(self, decoder: _Decoder) -> None:
        self._decoder, self.has_met_fault = decoder, False
        self._held: list[_Planned] = []
        self._is_in_step = False  # whether the decoder has had every packet before the held ones, without a fault
        self._first = self._latest = 0  # the least and the greatest timestamp that it has had since it started
        # By timestamp, the wanted frames in the decoder, each with `_latest` as it went in. A frame can refer to one
        # that comes out later and proves to be damaged, so it waits in `_unproven` until that one is out.
        self._wanted: dict[int, tuple[range, int]] = {}
        self._unproven = deque[tuple[range, int, Any]]()

    def frames(self, packets: Iterable[_Planned]) -> Iterator[tuple[range, Any]]:
        """In the order that they are shown. One that does not decode is left out."""
        held_bytes = 0
        for planned in packets:
            if planned.is_start:
                self._held, held_bytes = [], 0
            self._held.append(planned)
            held_bytes += planned.packet.size
            if planned.shown or held_bytes > _MOST_HELD:
                yield from self._decode_held()
                held_bytes = 0
        yield from self._drain()

    def _decode_held(self) -> Iterator[tuple[range, Any]]:
        held, self._held = self._held, []
        if held[0].is_start or not self._is_in_step:
            yield from self._drain()
            if not (held := list(itertools.dropwhile(lambda item: not item.packet.is_keyframe, held))):
                return
            self._is_in_step, self._first, self._latest = True, held[0].packet.pts, held[0].packet.pts
        for packet, shown, _ in held:
            if self._is_in_step and packet.pts >= self._first:
                self._latest = max(self._latest, packet.pts)
                if shown:
                    self._wanted[packet.pts] = shown, self._latest
                self._decoder.context.skip_frame = "DEFAULT" if shown else "NONREF"
                yield from self._decode(packet)

    def _decode(self, packet: Any) -> Iterator[tuple[range, Any]]:
        if (frames := self._decoder.decoded(packet)) is None:
            self._is_in_step, self.has_met_fault = False, True
            self._wanted.clear()
            self._unproven.clear()
        for frame in frames or ():
            if frame.pts in self._wanted:
                self._unproven.append((*self._wanted.pop(frame.pts), frame))
            while self._unproven and self._unproven[0][1] <= frame.pts:
                shown, _, proven = self._unproven.popleft()
                yield shown, proven

    def _drain(self) -> Iterator[tuple[range, Any]]:
        if self._wanted or self._unproven:
            yield from self._decode(None)
        if not self._wanted:  # all have come out, so what these wait for was skipped
            yield from ((shown, frame) for shown, _, frame in self._unproven)
        self._wanted.clear()
        self._unproven.clear()
        self._decoder.context.flush_buffers()


def _exhaustively(track: Track, times: Sequence[float], decoder: _Decoder) -> Iterator[Any]:
    """Decodes every frame, for a video whose packets do not say which frame they will give."""
    done, current = 0, None
    for seconds, frame in itertools.chain(_every_frame(track, times[0], decoder), [(math.inf, None)]):
        while current and done < len(times) and times[done] + _SLACK < seconds:
            yield current[0] or _lost(times[done])
            done += 1
        if done == len(times):
            return
        current = [frame]
    yield from map(_lost, times[done:])


def _every_frame(track: Track, start: float, decoder: _Decoder) -> Iterator[tuple[float, Any]]:
    """Each frame with its time. None stands for all from a fault up to the next key frame."""
    packets = track.packets(start - _REORDER * track.frame_seconds)
    decoder.start()
    seconds, is_in_step = -math.inf, True
    for packet in itertools.chain(packets, [None]):
        if not is_in_step and (packet is None or not packet.is_keyframe):
            continue
        is_in_step = (frames := decoder.decoded(packet)) is not None
        if frames is None:
            decoder.context.flush_buffers()
            yield seconds + track.frame_seconds, None
            continue
        for frame in frames:
            if not (track.is_avi and decoder.context.has_b_frames):
                seconds = track.seconds(frame.pts)
            elif frame.dts is not None:  # that of the packet that pushed it out of the decoder
                seconds = track.seconds(frame.dts) - decoder.context.reorder_depth * track.frame_seconds
            else:
                seconds = max(0.0, seconds + track.frame_seconds)
            yield seconds, frame
