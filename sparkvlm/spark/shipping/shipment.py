"""Gets a bundle from the driver to each node's cache, once."""

from __future__ import annotations

import socket
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import SparkSession

from sparkvlm.bundles import cache, transfer
from sparkvlm.bundles.bundle import Bundle, Manifest
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.errors import CheckpointError
from sparkvlm.spark.session import is_connect, is_local

_SHARED_ROOTS = ("/Volumes/", "/dbfs/")
_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "fuse.glusterfs")
_sent: weakref.WeakKeyDictionary[Any, dict[str, list[Any]]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Shipping(OptionGroup):
    model_shipping: str = option(
        "auto", "Whether the model is sent to the executors", choices=("auto", "always", "never"), stamp=None
    )


@dataclass(frozen=True)
class Shipment:
    """What an executor needs to find a bundle. It is small; the broadcasts travel beside it."""

    manifest: Manifest
    folder: str | None  # where every node sees the bundle, if they do

    def open(self, broadcasts: Sequence[Any]) -> Bundle:
        if self.folder is None:
            return transfer.receive(self.manifest, self._parts(broadcasts))
        try:
            bundle = cache.sound(Path(self.folder))
            if bundle.manifest != self.manifest:
                raise CheckpointError("Another model is there.")
        except CheckpointError as error:
            raise CheckpointError(
                f"The executor {socket.gethostname()} does not see the driver's model at {self.folder}. "
                f"Call setModelShipping('always') to have it sent. ({error})"
            ) from error
        return bundle

    def _parts(self, broadcasts: Sequence[Any]) -> Iterator[bytes]:
        for broadcast in broadcasts:
            # `value` would keep the bytes for the worker's life. Encrypted broadcasts have no path.
            path = getattr(broadcast, "_path", None)
            yield broadcast.load_from_path(path) if path else broadcast.value
        if not broadcasts:
            from pyspark import SparkFiles

            for index in range(transfer.part_count(self.manifest)):
                yield Path(SparkFiles.get(_artifact_name(self.manifest, index))).read_bytes()


def ship(spark: SparkSession, bundle: Bundle, shipping: str) -> tuple[Shipment, list[Any]]:
    """Return the shipment and its broadcasts. A session sends a bundle only the first time."""
    if shipping == "never" or (shipping == "auto" and (is_local(spark) or _is_shared(bundle.folder))):
        return Shipment(bundle.manifest, str(bundle.folder)), []
    sent = _sent.setdefault(spark if is_connect(spark) else spark.sparkContext, {})
    if bundle.manifest.digest not in sent:
        sent[bundle.manifest.digest] = _send(spark, bundle)
    return Shipment(bundle.manifest, None), sent[bundle.manifest.digest]


def _send(spark: SparkSession, bundle: Bundle) -> list[Any]:
    if not is_connect(spark):
        return [spark.sparkContext.broadcast(part) for part in transfer.parts(bundle)]
    with tempfile.TemporaryDirectory() as scratch:
        for index, part in enumerate(transfer.parts(bundle)):
            path = Path(scratch) / _artifact_name(bundle.manifest, index)
            path.write_bytes(part)
            spark.addArtifacts(str(path), file=True)
            path.unlink()
    return []


def _artifact_name(manifest: Manifest, index: int) -> str:
    # By content, because Spark refuses a second file of the same name.
    return f"sparkvlm-{manifest.digest}-{index}"


def _is_shared(folder: Path) -> bool:
    folder = folder.resolve()
    if str(folder).startswith(_SHARED_ROOTS) and psutil.LINUX:  # /Volumes holds a Mac's own disks
        return True
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(_NETWORK_FILESYSTEMS)
