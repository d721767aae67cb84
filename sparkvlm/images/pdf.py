"""Runs PDFium in a child process, so that a slow page can be stopped and a crash fails only its row."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from PIL import Image

from sparkvlm.core.errors import RowError, WorkerDied
from sparkvlm.core.process import ChildProcess
from sparkvlm.images import formats
from sparkvlm.images.page_text import PageText
from sparkvlm.images.pdf_drawing import check_form, drawn
from sparkvlm.images.pdf_words import page_text

T = TypeVar("T")
_renderer, _one_at_a_time = ChildProcess(), threading.Lock()
_cached_file: dict[bytes, bytes] = {}  # in the child: the last file, so that it is not sent again for each page


class _NotCached(Exception):
    pass


class Pdf:
    def __init__(self, data: bytes, digest: bytes, seconds: float) -> None:
        self._data, self._digest, self._seconds = data, digest, seconds

    def page_count(self) -> int:
        return self._call(len)

    def page_size(self, page: int) -> tuple[float, float]:
        """In points."""
        return self._call(_page_size, page)

    def render(self, page: int, scale: float) -> Image.Image:
        return Image.frombytes("RGB", *self._call(_render, page, scale))

    def text(self, page: int) -> PageText | None:
        """The page's text layer, or None if it cannot be read. The page can then still be read as an image."""
        try:
            return self._call(page_text, page, retry=False)
        except RowError:
            return None

    def _call(self, use: Callable[..., T], *arguments: Any, retry: bool = True) -> T:
        try:
            with _one_at_a_time:
                try:
                    return _renderer.call(_with_file, self._digest, None, use, arguments, timeout=self._seconds)
                except _NotCached:
                    return _renderer.call(_with_file, self._digest, self._data, use, arguments, timeout=self._seconds)
        except TimeoutError:
            raise RowError(
                "render_timeout",
                f"The PDF's page was not drawn in {self._seconds:g} seconds. Simplify or flatten it, or raise "
                "renderTimeout (render_timeout).",
            ) from None
        except (WorkerDied, MemoryError):
            if retry:  # one crash may have had another cause
                return self._call(use, *arguments, retry=False)
            raise RowError(
                "worker_died", "The PDF crashed its renderer, or ran it out of memory. Simplify or flatten it."
            ) from None


def _with_file(digest: bytes, data: bytes | None, use: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    import pypdfium2

    if data is not None:
        _cached_file.clear()
        _cached_file[digest] = data
    if digest not in _cached_file:
        raise _NotCached
    # Opened for each use: PDFium keeps what it has decoded for as long as the document is open.
    with formats.translate_decode_errors(_cached_file[digest]):
        try:
            pdf = pypdfium2.PdfDocument(_cached_file[digest])
        except pypdfium2.PdfiumError as error:
            if re.search("password|security", str(error), re.IGNORECASE):
                raise RowError("encrypted_pdf", "The PDF is encrypted. Save a copy without a password.") from error
            raise
        try:
            check_form(pdf)
            return use(pdf, *arguments)
        finally:
            pdf.close()


def _page_size(pdf: Any, page: int) -> tuple[float, float]:
    return pdf.get_page_size(page - 1)


def _render(pdf: Any, page: int, scale: float) -> tuple[tuple[int, int], bytes]:
    image = drawn(pdf, page, scale)
    return image.size, image.tobytes()
