"""Reads a row's image for the review page: a thumbnail, pages that are large enough to read, and its hash."""

from __future__ import annotations

import base64
import hashlib
import io
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.images.documents import Paging
from sparkvlm.images.picture import Frame, Picture, Pixels
from sparkvlm.images.reader import Reader
from sparkvlm.images.video.file import VideoFile
from sparkvlm.images.video.sampling import FrameSampling
from sparkvlm.images.video.video import Video

WordsOn = Callable[[Picture], Sequence[Any]]
OF_PIXELS = "pixels-"  # before the hash of an image that a table holds decoded, which no file has
_THUMBNAIL = 128
_READABLE_PIXELS = 2_200_000  # an A4 page at 150 dots an inch
_WEBP_SIDE = 16_383
_FIRST_PAGES, _MOST_PAGES = 3, 10
_CLIP_FRAMES = 6


class LargePage(NamedTuple):
    number: int
    image: str  # WebP, in base64
    size: tuple[int, int]
    words: Sequence[Any]


@dataclass(frozen=True)
class Pictures:
    """All are empty if the image could not be read."""

    content: str = ""  # a hash of the image, or of the file and the page
    thumbnail: str = ""
    pages: Sequence[LargePage] = ()


def pictures_of(
    source: object,
    page: int | None,
    reader: Reader,
    large: bool = False,
    with_values: Collection[int] = (),
    words_on: WordsOn | None = None,
    seconds: float | None = None,
) -> Pictures:
    """With `words_on`, it is a document whose fields were extracted. `with_values` are the pages that hold those.

    Of a video it shows the frame at `seconds` or, for a row that is the whole clip, a few from all over it.
    """
    is_whole = bool(large and words_on and not page)
    paging = Paging("together", None if is_whole else str(page or 1), resolution=150 if large else 36)
    reader = replace(reader, paging=paging)
    data: bytes | Pixels | VideoFile
    try:
        if isinstance(source, Pixels):
            data, found = source, {1: reader.pictures(source)[0]}
        elif isinstance(data := reader.read(source), VideoFile):
            video = Video(data, Paging("together", sampling=FrameSampling(max_frames=_CLIP_FRAMES)), reader.limits)
            if page and seconds is None:  # the frame's time is in a column of another name
                return Pictures()
            frames = video.frames if seconds is None else {page or 1: Frame(seconds, seconds, 1)}
            found = dict(zip(frames, video.pictures_of(frames), strict=True))
        else:
            document = reader.document(data)
            found = {number: document.picture(number) for number in _shown(document.pages, with_values)}
        if not large:
            thumbnail, pages = _webp(_reduced(found[min(found)], _THUMBNAIL)), []
        else:
            images = {number: _reduced(picture, _readable_side(picture)) for number, picture in found.items()}
            pages = [
                LargePage(number, _webp(image), image.size, words_on(found[number]) if words_on else ())
                for number, image in images.items()
            ]
            (first := images[pages[0].number]).thumbnail((_THUMBNAIL, _THUMBNAIL))
            thumbnail = _webp(first)
        return Pictures(content_hash(data, page, seconds), thumbnail, pages)
    except RowError:
        return Pictures()


def content_hash(image: bytes | Pixels | VideoFile, page: int | None, seconds: float | None = None) -> str:
    if isinstance(image, VideoFile):  # by its time too, since another fps gives that page number to another frame
        image = f"{seconds} ".encode() + image.excerpt()
    start, data = (OF_PIXELS, image.data) if isinstance(image, Pixels) else ("", image)
    return start + hashlib.sha256(b"%d %b" % (page or 1, data)).hexdigest()[:16]


def _shown(pages: Sequence[int], with_values: Collection[int]) -> list[int]:
    wanted = [pages[0], *sorted(set(with_values) & set(pages)), *pages[:_FIRST_PAGES], pages[-1]]
    return sorted(list(dict.fromkeys(wanted))[:_MOST_PAGES])


def _readable_side(picture: Picture) -> int:
    scale = min(1.0, math.sqrt(_READABLE_PIXELS / math.prod(picture.size)))
    return min(_WEBP_SIDE, round(scale * max(picture.size)))


def _reduced(picture: Picture, side: int) -> Image.Image:
    image = picture.rgb((side, side)).copy()
    image.thumbnail((side, side))
    return image


def _webp(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=60, method=2, icc_profile=b"")
    return base64.b64encode(buffer.getvalue()).decode()
