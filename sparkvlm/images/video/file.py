"""A video's bytes, wherever they are. They are read a part at a time."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

from sparkvlm.core.errors import RowError

_ENDS = 1 << 20


@dataclass(frozen=True)
class VideoFile:
    container: str  # as `formats.video_container` names it
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]  # a failure to read, within it, is a RowError
    reference: str | None = None  # the path or URL by which another process can open it
    data: bytes | None = None  # or else all of it

    @classmethod
    def in_memory(cls, container: str, data: bytes) -> VideoFile:
        return cls(container, len(data), lambda: io.BytesIO(data), data=data)

    def excerpt(self) -> bytes:
        """Its size and both of its ends. They tell videos apart, since one end has the index of the frames."""
        with self.open() as file:
            head = file.read(_ENDS)
            file.seek(max(0, self.size - _ENDS))
            return b"%d %b%b" % (self.size, head, file.read(_ENDS))

    @contextlib.contextmanager
    def for_decoder(self) -> Iterator[CheckedFile]:
        with self.open() as file:
            checked = CheckedFile(file, self.size)
            try:
                yield checked
            except Exception:
                checked.check()  # which is the cause of whatever the decoder made of it
                raise


class CheckedFile:
    """Keeps a failure to read for `check`. FFmpeg would take it for the end of the video, or for damage."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size, self._at = file, size, 0
        self._failure: Exception | None = None

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def read(self, count: int) -> bytes:
        if self._failure or self._at >= self._size:
            return b""
        try:
            self._file.seek(self._at)
            if not (data := self._file.read(count)):
                raise changed()
        except Exception as error:
            self._failure, data = error, b""
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def tell(self) -> int:
        return self._at


def changed() -> RowError:
    return RowError("read_failed", "The video changed while it was being read. Try again.")


def damaged(cause: str) -> RowError:
    return RowError("damaged_video", f"The video is damaged ({cause}). Replace it.")


def truncated() -> RowError:
    remedy = "Copy or fetch it again. If the recording broke off, save what is left with `ffmpeg -i IN -c copy OUT`."
    return RowError("truncated_video", f"The video is cut short. {remedy}")
