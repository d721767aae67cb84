"""Checks that a video's container is whole, by following the lengths of its parts from its start to its end.

FFmpeg does not tell: it ends early in a file that was cut short, and skips to the next part that it recognises in one
that is damaged. Frames would then be missing, or have another frame's time.
"""

from __future__ import annotations

import re
from typing import IO

from sparkvlm.core.errors import RowError
from sparkvlm.images.video.file import VideoFile, damaged, truncated

_NAME = re.compile(rb"[ -~\xa9]{4}")
_SEGMENT, _CLUSTER, _EBML = 0x18538067, 0x1F43B675, 0x1A45DFA3
_MATROSKA_PARTS = {
    *(_EBML, _SEGMENT, 0xEC, 0xBF),  # the last two, padding and a checksum, may be anywhere
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367, _CLUSTER),  # in a segment
    *(0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF),  # in a cluster
}


def check_whole(video: VideoFile) -> None:
    with video.open() as file:
        {"mp4": _check_boxes, "matroska": _check_elements, "avi": _check_chunks}[video.container](file, video.size)


def _broken_at(at: int) -> RowError:
    return damaged(f"its container breaks off at byte {at:,}")


def _check_boxes(file: IO[bytes], size: int) -> None:
    at, seen = 0, set[bytes]()
    while at < size:
        file.seek(at)
        head = file.read(16)
        length, name = int.from_bytes(head[:4], "big"), head[4:8]
        length = int.from_bytes(head[8:], "big") if length == 1 else length or size - at
        if not _NAME.fullmatch(name) or length < 8 or at + length > size:
            if seen >= {b"moov", b"mdat"} and seen.isdisjoint([b"moof"]) and name not in (b"mdat", b"moof"):
                return  # cameras append data of their own
            raise truncated() if len(head) < 8 or at + length > size else _broken_at(at)
        seen.add(name)
        at += length
    if b"moov" not in seen:
        raise truncated()


def _check_elements(file: IO[bytes], size: int) -> None:
    """Steps into the segment and its clusters, whose lengths a live recording leaves unknown."""
    at, end = 0, size
    while at < end:
        file.seek(at)
        head = file.read(12).ljust(13, b"\0")
        name_bytes = 9 - head[0].bit_length()
        name, length_bytes = int.from_bytes(head[:name_bytes], "big"), 9 - head[name_bytes].bit_length()
        if name not in _MATROSKA_PARTS or length_bytes > 8:
            raise truncated() if size - at < 12 else _broken_at(at)
        unknown, start = (1 << 7 * length_bytes) - 1, at + name_bytes + length_bytes
        length = int.from_bytes(head[name_bytes : name_bytes + length_bytes], "big") & unknown
        if start + (0 if length == unknown else length) > size:
            raise truncated()
        if name == _SEGMENT and at > 1024:
            raise RowError("unsupported_video", "The file is several videos, joined end to end. Split it.")
        if name == _SEGMENT and length != unknown:
            file.seek(start + length)
            end = size if file.read(4) == _EBML.to_bytes(4, "big") else start + length
        at = start if name in (_SEGMENT, _CLUSTER) else start + length


def _check_chunks(file: IO[bytes], size: int) -> None:
    """Steps into the lists of frames. A file of over a gigabyte is several RIFF chunks."""
    at = end = 0
    while at < size:
        file.seek(at)
        head = file.read(12)
        name, length = head[:4], int.from_bytes(head[4:8], "little")
        if at >= end and name != b"RIFF":
            return
        if len(head) >= 8 and not _NAME.fullmatch(name):
            raise _broken_at(at)
        if len(head) < 8 or at + 8 + length > size:
            if name != b"RIFF" and end <= size and at + 8 <= size:
                raise _broken_at(at)
            if length != 0xFFFFFFFF:  # which a writer to a pipe leaves
                raise truncated()
        if name == b"RIFF":
            end = at + 8 + length if length else size
        is_entered = name == b"RIFF" or (name == b"LIST" and head[8:] in (b"movi", b"rec "))
        at += 12 if is_entered else 8 + length + length % 2
