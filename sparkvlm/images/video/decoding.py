"""Finds the frame that a player shows at each of some times, and decodes as little else as it can."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import av

from sparkvlm.core import hardware
from sparkvlm.core.errors import RowError
from sparkvlm.images.video.file import damaged
from sparkvlm.images.video.track import Track

_SLACK = 0.0006  # seconds; Matroska rounds a frame's time to a millisecond
_REORDER = 32  # packets; no frame is decoded further than this from where it is shown
_MOST_HELD = 16 << 20  # bytes of packets that wait to be needed
_MOST_THREADS = 8  # each holds frames of its own
_A_FRAME_A_PACKET = ("h264", "hevc", "vp9", "av1", "mpeg2video")


def frames_at(track: Track, times: Sequence[float], most_pixels: int) -> Iterator[Any]:
    """For each of the times, which ascend, a frame or a RowError."""
    context = track.stream.codec_context
    is_selective = context.codec.canonical_name in _A_FRAME_A_PACKET or context.codec.intra_only
    is_selective = is_selective and not (track.is_avi and context.has_b_frames)
    for stretch in track.stretches(times):
        yield from (_selectively if is_selective else _exhaustively)(track, stretch, most_pixels)


def _decoder(track: Track, most_pixels: int) -> Any:
    context = track.stream.codec_context
    if context.is_open:
        context.flush_buffers()
    else:
        # Otherwise a decoder paints over damage with parts of earlier frames.
        context.options = {"err_detect": "explode+crccheck", "max_pixels": str(most_pixels)}
        context.thread_type, context.thread_count = "AUTO", min(_MOST_THREADS, hardware.cores())
    return context


def _lost(seconds: float) -> RowError:
    return damaged(f"the frame at {seconds:g} s does not decode")


def _selectively(track: Track, times: Sequence[float], most_pixels: int) -> Iterator[Any]:
    """Decodes the wanted frames, and those that they refer to."""
    packets = track.packets(times[0] + _SLACK)
    stamps = [track.timestamp(seconds + _SLACK) for seconds in times]
    frames = _Selection(_decoder(track, most_pixels)).frames(_with_times(packets, stamps))
    done = 0
    for shown, frame in frames:
        yield from map(_lost, times[done : shown.start])
        yield from [frame] * (shown.stop - max(done, shown.start))
        done = max(done, shown.stop)
    yield from map(_lost, times[done:])


def _with_times(packets: Iterator[Any], stamps: Sequence[int]) -> Iterator[tuple[Any, range]]:
    """Each packet, and which of the stamps fall while its frame is shown. It ends when all have their packet."""
    if (first := next(packets, None)) is None:
        return
    ahead, near, left = deque[Any](), list[int](), len(stamps)
    # Frames that are shown before the first key frame refer to some that are not there.
    usable = (packet for packet in itertools.chain([first], packets) if packet.pts >= first.pts)
    earliest = math.inf
    for packet in itertools.chain(usable, [None] * _REORDER):
        ahead.append(packet)
        if packet is not None and not packet.is_discard:
            bisect.insort(near, packet.pts)
            earliest = min(earliest, packet.pts)
            del near[: -4 * _REORDER]
        if len(ahead) <= _REORDER:
            continue
        packet, shown = ahead.popleft(), range(0)
        if not packet.is_discard:
            after = bisect.bisect_right(near, packet.pts)
            start = 0 if packet.pts == earliest else bisect.bisect_left(stamps, packet.pts)
            shown = range(start, bisect.bisect_left(stamps, near[after]) if after < len(near) else len(stamps))
        yield packet, shown
        left = min(left, len(stamps) - shown.stop) if shown else left
        if not left and all(item is None or item.pts > stamps[-1] for item in ahead):
            return


class _Selection:
    """Holds packets back until a wanted frame needs them. Those that none needs are never decoded."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._held: list[Any] = []
        self._wanted: dict[int, range] = {}  # by timestamp, the frames that are in the decoder
        self._is_in_step = False  # whether the decoder has had every packet before the held ones, without a fault
        self._start = 0  # the timestamp of the key frame that it began with

    def frames(self, packets: Iterable[tuple[Any, range]]) -> Iterator[tuple[range, Any]]:
        """In the order that they are shown. One that does not decode is left out."""
        held_bytes = 0
        for packet, shown in packets:
            # The first frames after a key frame may still need the key frame before it.
            if packet.is_keyframe and (key := self._last_key(math.inf)):
                self._held, self._is_in_step = self._held[key:], False
                held_bytes = sum(item.size for item in self._held)
            self._held.append(packet)
            held_bytes += packet.size
            if shown or held_bytes > _MOST_HELD:
                yield from self._decode_held(shown)
                held_bytes = 0
        yield from self._drain()

    def _last_key(self, latest: float) -> int | None:
        held = self._held
        return next((at for at in reversed(range(len(held))) if held[at].is_keyframe and held[at].pts <= latest), None)

    def _decode_held(self, shown: range) -> Iterator[tuple[range, Any]]:
        last = self._held[-1]
        key, held, self._held = self._last_key(last.pts), self._held, []
        # Starting afresh at each key frame keeps a fault from costing more than the frames up to the next.
        if key is not None:
            yield from self._drain()
            held, self._is_in_step, self._start = held[key:], True, held[key].pts
        elif not self._is_in_step:
            keys = [at for at, packet in enumerate(held) if packet.is_keyframe]
            self._held = held[keys[-1] :] if keys else []
            return
        if shown:
            self._wanted[last.pts] = shown
        for packet in held:
            if self._is_in_step and packet.pts >= self._start:
                self._decoder.skip_frame = "DEFAULT" if packet is last else "NONREF"
                yield from self._decode(packet)

    def _decode(self, packet: Any) -> Iterator[tuple[range, Any]]:
        try:
            frames = self._decoder.decode(packet)
            is_faulty = any(frame.is_corrupt for frame in frames)
        except av.FFmpegError:
            is_faulty = True
        if is_faulty:
            self._is_in_step = False
            self._wanted.clear()
        else:
            yield from ((self._wanted.pop(frame.pts), frame) for frame in frames if frame.pts in self._wanted)

    def _drain(self) -> Iterator[tuple[range, Any]]:
        if self._wanted:
            yield from self._decode(None)
        self._wanted.clear()
        if self._decoder.is_open:
            self._decoder.flush_buffers()


def _exhaustively(track: Track, times: Sequence[float], most_pixels: int) -> Iterator[Any]:
    """Decodes every frame, for a video whose packets do not say which frame they will give."""
    done, current = 0, None
    for seconds, frame in itertools.chain(_every_frame(track, times[0], most_pixels), [(math.inf, None)]):
        while current and done < len(times) and times[done] + _SLACK < seconds:
            yield current[0] or _lost(times[done])
            done += 1
        if done == len(times):
            return
        current = [frame]
    yield from map(_lost, times[done:])


def _every_frame(track: Track, start: float, most_pixels: int) -> Iterator[tuple[float, Any]]:
    """Each frame with its time. None stands for all from a fault up to the next key frame."""
    packets = track.packets(start - _REORDER * track.frame_seconds)
    decoder, seconds, is_in_step = _decoder(track, most_pixels), -math.inf, True
    for packet in itertools.chain(packets, [None]):
        if not is_in_step and (packet is None or not packet.is_keyframe):
            continue
        try:
            frames = decoder.decode(packet)
            is_in_step = not any(frame.is_corrupt for frame in frames)
        except av.FFmpegError:
            is_in_step = False
        if not is_in_step:
            decoder.flush_buffers()
            yield seconds + track.frame_seconds, None
            continue
        for frame in frames:
            if not (track.is_avi and decoder.has_b_frames):
                seconds = track.seconds(frame.pts)
            elif frame.dts is not None:  # that of the packet that pushed it out of the decoder
                seconds = track.seconds(frame.dts) - decoder.reorder_depth * track.frame_seconds
            else:
                seconds = max(0.0, seconds + track.frame_seconds)
            yield seconds, frame
