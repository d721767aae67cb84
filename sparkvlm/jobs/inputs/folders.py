"""Lists the images in a folder. Spark's own listing silently skips or refuses many ordinary names."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import bracex
from pyarrow.fs import FileSelector

from sparkvlm.images import archives, formats, sources
from sparkvlm.images.redaction import redact
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.identities import FileIdentity
from sparkvlm.jobs.inputs.listed import listed_splits
from sparkvlm.jobs.inputs.table import IMAGE, Table, any_documents, skipped_video


def local_table(pattern: str, videos: bool | None) -> Table:
    """`videos` is as for `table_of`."""
    skipped: list[str] = []
    tops, unlisted = ([pattern], []) if os.path.exists(pattern) else _matches(pattern)
    files = dict.fromkeys(path for top in tops for path in _walk(os.path.abspath(top), set(), skipped, unlisted))
    paths, packed, clips = [], [], []
    for path in files:
        if path.encode(errors="replace").decode() != path:
            skipped.append(f"{path!a} (its name is not UTF-8)")
        elif _is_archive(path):
            packed.append(path)
        elif _is_image(path):
            paths.append(path)
        elif path == os.path.abspath(pattern):
            paths.append(path)
            videos = formats.is_named_as_video(path) or bool(formats.video_container(_head(path)))
        elif formats.is_named_as_video(path):
            clips.append(path)
        else:
            skipped.append(f"{path} ({formats.why_skipped(path, 'not an image')})")
    if has_videos := _reads_videos(videos, clips, [*paths, *packed]):
        paths += clips
    else:
        skipped[:0] = map(skipped_video, clips)
    splits = listed_splits({"path": path, IMAGE: path} for path in paths)
    return Table(
        *("path", ["path"], len(paths), splits, FileIdentity(splits)),
        roots=sources.drives_of(files),
        skipped=unlisted + skipped,
        unlisted=unlisted,
        has_documents=any_documents(paths),
        archives=packed,
        has_videos=has_videos,
    )


def _reads_videos(videos: bool | None, clips: Sequence[str], others: Sequence[str]) -> bool:
    return bool(clips and not others) if videos is None else videos


def store_table(uri: str, videos: bool | None) -> Table:
    (store, base), prefix = sources.open_store(uri), sources.uri_prefix(uri)
    if _is_archive(base) and store.get_file_info(base).is_file:
        folder = sources.parent_uri(uri)
        return Table("path", ["path"], 0, [], FileIdentity([]), roots=[folder], archives=[prefix.removesuffix("/")])
    if formats.is_named_as_video(base) and (item := store.get_file_info(base)).is_file:
        uri, base, found, videos = sources.parent_uri(uri), base.rpartition("/")[0], [item], True
        prefix = sources.uri_prefix(uri)
    else:
        found = store.get_file_info(FileSelector(base, recursive=True))
    versions = {
        prefix + item.path.removeprefix(base.rstrip("/") + "/"): sources.file_version(item.size, item.mtime_ns)
        for item in found
        if item.is_file
    }
    uris, clips = (sorted(filter(kind, versions)) for kind in (formats.is_named_as_image, formats.is_named_as_video))
    if has_videos := _reads_videos(videos, clips, [*uris, *filter(_is_archive, versions)]):
        uris, clips = uris + clips, []
    rows = ({"path": redact(item, is_whole_name=True), IMAGE: item, VERSION: versions[item]} for item in uris)
    splits = listed_splits(rows)
    return Table(
        *("path", ["path"], len(uris), splits, FileIdentity(splits)),
        roots=[uri],
        skipped=[
            *(skipped_video(redact(item, is_whole_name=True)) for item in clips),
            *(
                f"{redact(item, is_whole_name=True)} ({formats.why_skipped(item, 'not named as an image')})"
                for item in versions
                if not (formats.is_named_as_image(item) or formats.is_named_as_video(item) or _is_archive(item))
            ),
        ],
        archives=sorted(filter(_is_archive, versions)),
        has_documents=any_documents(uris),
        has_videos=has_videos,
    )


def _matches(pattern: str) -> tuple[list[str], list[str]]:
    """A glob's matches, and the folders that it could not read. Every number of `{000..123}` must match."""
    whole = os.path.expanduser(pattern)
    ranged = re.search(r"\{\d+\.\.\d+\}", whole)
    found: list[str] = []
    unreadable: list[str] = []
    for one in bracex.iexpand(whole, keep_escapes=True, limit=0) if ranged else [whole]:
        if not (some := sorted(glob.glob(one, recursive=True))):
            raise ValueError(f"{one} is not a folder or a file, and as a glob it matches nothing. Check the path.")
        found += some
        unreadable += _unreadable_folders(one)
    return found, unreadable


def _unreadable_folders(pattern: str) -> list[str]:
    """The unreadable folders on a glob's way, which `glob` skips silently."""
    parents = (
        glob.glob(str(parent), recursive=True) for parent in Path(pattern).parents if glob.has_magic(str(parent))
    )
    return [
        f"{path} (it cannot be read)"
        for path in dict.fromkeys(itertools.chain(*parents))
        if not formats.is_named_as_image(path) and not os.path.isfile(path) and not os.access(path, os.R_OK | os.X_OK)
    ]


def _walk(path: str, above: set[str], skipped: list[str], unlisted: list[str]) -> Iterator[str]:
    if not os.path.exists(path) and not formats.is_named_as_image(path):  # a broken link, as to an unmounted share
        unlisted.append(f"{path} (a link that leads nowhere)")
    elif not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) in above:
        skipped.append(f"{path} (a link to a folder above it)")
    else:
        try:
            names = sorted(os.listdir(path))
        except OSError as error:
            unlisted.append(f"{path} ({error.strerror})")
            return
        for name in names:
            yield from _walk(os.path.join(path, name), above | {real}, skipped, unlisted)


def _is_archive(path: str) -> bool:
    return archives.is_archive(path) and not formats.is_companion(path)


def _is_image(path: str) -> bool:
    """A file named as an image always gets a row, so that a broken one shows as an error."""
    return formats.is_named_as_image(path) or formats.sniff(_head(path)) is not None


def _head(path: str) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(64)
