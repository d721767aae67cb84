"""Splits a bundle into equal parts for shipping, and joins them again. Its files are concatenated in name order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from sparkvlm.bundles import cache
from sparkvlm.bundles.bundle import Bundle, Manifest
from sparkvlm.bundles.integrity import first_damaged
from sparkvlm.core.errors import CheckpointError

PART_BYTES = 32 << 20


def part_count(manifest: Manifest) -> int:
    return -(-manifest.size // PART_BYTES)


def read_part(bundle: Bundle, index: int) -> bytes:
    pieces, skip, wanted = [], index * PART_BYTES, PART_BYTES
    for name, entry in sorted(bundle.manifest.files.items()):
        if skip < entry.size and wanted:
            with (bundle.folder / name).open("rb") as file:
                file.seek(skip)
                pieces.append(file.read(wanted))
            wanted -= len(pieces[-1])
        skip = max(0, skip - entry.size)
    return b"".join(pieces)


def parts(bundle: Bundle) -> Iterator[bytes]:
    return (read_part(bundle, index) for index in range(part_count(bundle.manifest)))


def receive(manifest: Manifest, incoming: Iterable[bytes]) -> Bundle:
    """Return the bundle from this machine's cache, reading `incoming` only if it is not there yet."""

    def fill(folder: Path) -> None:
        source, pending = iter(incoming), memoryview(b"")
        for name, entry in sorted(manifest.files.items()):
            with (folder / name).open("wb") as file:
                while missing := entry.size - file.tell():
                    pending = pending or memoryview(next(source, b""))
                    if not pending:
                        raise CheckpointError(
                            f"The copy of {manifest.name} ends in the middle of {name}. Save or send it again."
                        )
                    file.write(pending[:missing])
                    pending = pending[missing:]
        manifest.write(folder)
        if damaged := first_damaged(folder, manifest.files):
            raise Bundle(folder, manifest).damaged(damaged)

    return cache.ensure(manifest.digest, fill)
