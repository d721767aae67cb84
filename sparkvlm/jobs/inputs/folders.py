"""Lists the images in a folder. Spark's own listing skips or refuses many ordinary names in silence."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator

from sparkvlm.images import formats, sources
from sparkvlm.jobs.plan import IMAGE, Table

_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".pdf"),
)


def local_table(pattern: str) -> Table:
    tops = [pattern] if os.path.exists(pattern) else sorted(glob.glob(os.path.expanduser(pattern), recursive=True))
    if not tops:
        raise ValueError(f"{pattern} is not a folder or a file, and as a glob it matches nothing. Check the path.")
    skipped: list[str] = []
    files = dict.fromkeys(path for top in tops for path in _walk(os.path.abspath(top), set(), skipped))
    paths = []
    for path in files:
        if path.encode(errors="replace").decode() != path:
            skipped.append(f"{path!a} (its name is not UTF-8)")
        elif _is_image(path) or path == os.path.abspath(pattern):
            paths.append(path)
        else:
            skipped.append(f"{path} (not an image)")
    return _table(paths, [os.path.abspath(os.sep)], skipped)


def store_table(uri: str) -> Table:
    from pyarrow.fs import FileSelector

    store, base = sources.open_store(uri)
    listed = store.get_file_info(FileSelector(base, recursive=True))
    prefix = sources.uri_prefix(uri)
    uris = sorted(prefix + item.path.removeprefix(base.rstrip("/") + "/") for item in listed if item.is_file)
    skipped = [f"{sources.origin_of(item)} (not named as an image)" for item in uris if not _named_as_image(item)]
    return _table(filter(_named_as_image, uris), [uri], skipped)


def _table(paths: Iterable[str], roots: list[str], skipped: list[str]) -> Table:
    rows = [{"path": sources.origin_of(path), IMAGE: path} for path in paths]
    return Table("path", ["path"], len(rows), rows, roots=roots, skipped=skipped)


def _walk(path: str, above: set[str], skipped: list[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) in above:
        skipped.append(f"{path} (a link to a folder above it)")
    else:
        try:
            names = sorted(os.listdir(path))
        except OSError as error:
            skipped.append(f"{path} ({error.strerror})")
            return
        for name in names:
            yield from _walk(os.path.join(path, name), above | {real}, skipped)


def _named_as_image(path: str) -> bool:
    # macOS leaves a "._" companion beside each file that it copies to a foreign disk.
    return path.lower().endswith(_EXTENSIONS) and not os.path.basename(path).startswith("._")


def _is_image(path: str) -> bool:
    """A file named as an image always gets a row, so that a broken one shows as an error."""
    if _named_as_image(path):
        return True
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return formats.sniff(file.read(64)) is not None
