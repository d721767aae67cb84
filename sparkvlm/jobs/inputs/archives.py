"""Tar shards and zip files as a table: a row for each image in them."""

from __future__ import annotations

import contextlib
import functools
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import archives, formats, sources
from sparkvlm.images.archives import Member
from sparkvlm.images.limits import Limits
from sparkvlm.images.redaction import redact
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.inputs.identities import ArchiveIdentity
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, VIDEO_NOTICE, Row, Split, Table, any_documents, image_struct

_SIDECARS = ("txt", "cls", "json")  # WebDataset's usual extensions, which name their columns
_SIDECAR_BYTES = 8 << 20
_ALL_SIDECAR_BYTES = 1 << 30  # in one archive, since they stay in memory while it is read


class _Sample(NamedTuple):
    image: Member
    sidecars: Mapping[str, Member]


class _Survey(NamedTuple):
    """What the driver learns by listing an archive."""

    images: int
    columns: set[str]
    skipped: list[str]
    has_documents: bool


@dataclass(frozen=True)
class _Archive(Split):
    location: str
    limits: Limits
    has_videos: bool
    columns: Sequence[str] = ()
    prompt: str | None = None

    @property
    def _shown(self) -> str:
        return redact(self.location, is_whole_name=True)

    def keys(self, key: str, access: sources.Access) -> Iterator[tuple[str, str | None]]:
        version = sources.version_of(self.location, access)
        with sources.open_file(self.location, access) as file:
            for sample in _samples(archives.members(self._shown, file), self.has_videos):
                yield f"{self._shown}/{sample.image.name}", _version(sample, version)

    def rows(self, access: sources.Access) -> Iterator[Row]:
        version = sources.version_of(self.location, access)
        with sources.open_file(self.location, access) as file:
            members = archives.members(self._shown, file)
            samples = _samples(members, self.has_videos)
            texts = self._texts(members, samples, file)
            for sample in samples:
                cells = {key: texts.get(item) for key, item in sample.sidecars.items()}
                yield {
                    **{name: cells.get(name) for name in self.columns},
                    "path": f"{self._shown}/{sample.image.name}",
                    IMAGE: self._image(sample.image),
                    PROMPT: cells.get(self.prompt or ""),
                    VERSION: _version(sample, version),
                }

    def survey(self, access: sources.Access) -> _Survey:
        try:
            with sources.open_file(self.location, access) as file:
                members = archives.members(self._shown, file)
                samples = _samples(members, self.has_videos)
                texts = self._texts(members, samples, file)
        except OSError as error:
            raise ValueError(f"{self._shown} cannot be read ({error.strerror or error}). Check the file.") from None
        images = [sample.image for sample in samples]
        reasons = {
            **{item.name: formats.why_skipped(item.name, "not named as an image") for item in members},
            **{item.name: VIDEO_NOTICE for item in members if formats.is_named_as_video(item.name)},
            **{item.name: "not UTF-8 text" for sample in samples for item in sample.sidecars.values()},
            **{item.name: "added again later" for item in (*images, *texts)},
        }
        used = {*images, *texts}
        skipped = [f"{self._shown}/{item.name} ({reasons[item.name]})" for item in members if item not in used]
        columns = {key for sample in samples for key in sample.sidecars}
        return _Survey(len(samples), columns, skipped, any_documents(item.name for item in images))

    def _image(self, member: Member) -> Row:
        """The image's location, for a worker to read. A compressed tar cannot seek, so its bytes go in the row."""
        data = None
        with contextlib.suppress(RowError):  # the worker gets the same error, and records it
            data = archives.read(member, self.limits) if archives.is_compressed(self.location) else None
        return image_struct(data, f"{self.location}/{member.name}", member.offset)

    def _texts(self, members: Sequence[Member], samples: Sequence[_Sample], file: IO[bytes]) -> dict[Member, str]:
        """The text of each sidecar that is valid UTF-8."""
        wanted, texts = {item for sample in samples for item in sample.sidecars.values()}, {}
        if large := next((item for item in wanted if item.size > _SIDECAR_BYTES), None):
            raise ValueError(
                f"{self._shown}/{large.name} is over 8 MiB, the limit for a text beside an image, which becomes a "
                "cell. Shorten it, or give it another extension."
            )
        if (total := sum(item.size for item in wanted)) > _ALL_SIDECAR_BYTES:
            raise ValueError(f"The texts beside the images in {self._shown} are over 1 GiB. Split the archive.")
        place, size = file.tell(), file.seek(0, os.SEEK_END)
        if total > max(4 * _SIDECAR_BYTES, 10 * size):
            raise ValueError(
                f"The texts beside the images in {self._shown} unpack to over 32 MiB, and over ten times its size. "
                "Shorten them, or give them another extension."
            )
        file.seek(place)
        # In the archive's order, since seeking backwards decompresses it again from the start.
        for item in filter(wanted.__contains__, members):
            with contextlib.suppress(RowError, UnicodeDecodeError):
                texts[item] = archives.read(item, Limits(_SIDECAR_BYTES)).decode("utf-8-sig").strip()
        return texts


def archive_table(listing: Table, prompt_col: str | None, limits: Limits) -> Table:
    """Turn the listing of a folder, a glob or a store into a table of the images in its archives."""
    splits = [_Archive(location, limits, listing.has_videos) for location in listing.archives]
    surveys = list(map_ahead(functools.partial(_Archive.survey, access=sources.Access(listing.roots)), splits, 8))
    columns = [name for name in _SIDECARS if any(name in survey.columns for survey in surveys)]
    prompt = headers.prompt_column(columns, prompt_col)
    return replace(
        listing,
        columns=["path", *columns],
        count=sum(survey.images for survey in surveys),
        splits=[replace(split, columns=columns, prompt=prompt) for split in splits],
        identity=ArchiveIdentity({split._shown: split for split in splits}),
        sources=["archives", prompt],
        image_type="struct",
        skipped=[*listing.skipped, *(line for survey in surveys for line in survey.skipped)],
        has_documents=any(survey.has_documents for survey in surveys),
        archives=(),
    )


def _samples(members: Sequence[Member], videos: bool) -> list[_Sample]:
    """Pair each image with its sidecars: files with the same name up to the first dot (WebDataset) or the last."""
    latest = {item.name: item for item in members}

    def sidecars(name: str) -> dict[str, Member]:
        folder, own = posixpath.split(name)
        stems = [posixpath.join(folder, stem) for stem in (own.partition(".")[0], own.rpartition(".")[0])]
        return {key: latest[f"{stem}.{key}"] for stem in stems for key in _SIDECARS if f"{stem}.{key}" in latest}

    return [
        _Sample(item, sidecars(item.name))
        for item in members
        if latest[item.name] is item
        and (formats.is_named_as_image(item.name) or (videos and formats.is_named_as_video(item.name)))
    ]


def _version(sample: _Sample, of_archive: str | None) -> str | None:
    """A tar's member takes the archive's version: it has no checksum, and its own time is often a constant."""
    if sample.image.checksum is None:
        return of_archive
    return " ".join(f"{item.size}@{item.checksum}" for item in (sample.image, *sample.sidecars.values()))
