"""Lists the images in a folder. Spark's own listing skips or refuses many ordinary names in silence."""

from __future__ import annotations

import functools
import glob
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sparkvlm.images import formats, sources, web
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.listed import listed_splits
from sparkvlm.jobs.inputs.table import IMAGE, KeyMigration, Row, Table, any_documents


def local_table(pattern: str) -> Table:
    tops = [pattern] if os.path.exists(pattern) else sorted(glob.glob(os.path.expanduser(pattern), recursive=True))
    if not tops:
        raise ValueError(f"{pattern} is not a folder or a file, and as a glob it matches nothing. Check the path.")
    skipped: list[str] = []
    unlisted = [] if os.path.exists(pattern) else _closed_to(os.path.expanduser(pattern))
    files = dict.fromkeys(path for top in tops for path in _walk(os.path.abspath(top), set(), skipped, unlisted))
    paths = []
    for path in files:
        if path.encode(errors="replace").decode() != path:
            skipped.append(f"{path!a} (its name is not UTF-8)")
        elif _is_image(path) or path == os.path.abspath(pattern):
            paths.append(path)
        else:
            skipped.append(f"{path} (not an image)")
    return Table(
        *("path", ["path"], len(paths), listed_splits({"path": path, IMAGE: path} for path in paths)),
        roots=[os.path.abspath(os.sep)],
        skipped=unlisted + skipped,
        unlisted=unlisted,
        has_documents=any_documents(paths),
    )


def store_table(uri: str) -> Table:
    from pyarrow.fs import FileSelector

    (store, base), prefix = sources.open_store(uri), sources.uri_prefix(uri)
    versions = {
        prefix + item.path.removeprefix(base.rstrip("/") + "/"): sources.file_version(item.size, item.mtime_ns)
        for item in store.get_file_info(FileSelector(base, recursive=True))
        if item.is_file
    }
    uris = sorted(filter(_named_as_image, versions))
    rows = ({"path": sources.object_name(item), IMAGE: item, VERSION: versions[item]} for item in uris)
    return Table(
        *("path", ["path"], len(uris), listed_splits(rows)),
        roots=[uri],
        skipped=[
            f"{sources.object_name(item)} (not named as an image)" for item in versions if not _named_as_image(item)
        ],
        has_documents=any_documents(uris),
        migration=_migration(uris),
    )


def _migration(uris: list[str]) -> KeyMigration:
    """Format 1 cut an object's key as it would a URL, at `#` or `?`."""

    @functools.cache
    def whole_keys() -> dict[str, list[str]]:
        found = defaultdict(list)
        for uri in uris:
            found[web.redact(uri)].append(sources.object_name(uri))
        return found

    def key(row: Row) -> str | None:
        first, *others = whole_keys().get(row["path"], [row["path"]])
        return None if others else first

    return key


def _closed_to(pattern: str) -> list[str]:
    """The folders that a glob passes over in silence."""
    parents = (
        glob.glob(str(parent), recursive=True) for parent in Path(pattern).parents if glob.has_magic(str(parent))
    )
    return [
        f"{path} (it cannot be read)"
        for path in dict.fromkeys(itertools.chain(*parents))
        if not _named_as_image(path) and not os.path.isfile(path) and not os.access(path, os.R_OK | os.X_OK)
    ]


def _walk(path: str, above: set[str], skipped: list[str], unlisted: list[str]) -> Iterator[str]:
    if not os.path.exists(path) and not _named_as_image(path):  # perhaps to a share that is not mounted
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


def _named_as_image(path: str) -> bool:
    # macOS leaves a "._" companion beside each file that it copies to a foreign disk.
    return path.lower().endswith(formats.EXTENSIONS) and not os.path.basename(path).startswith("._")


def _is_image(path: str) -> bool:
    """A file named as an image always gets a row, so that a broken one shows as an error."""
    if _named_as_image(path):
        return True
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return formats.sniff(file.read(64)) is not None
