"""Gets a bundle from the driver to each node's cache, once."""

from __future__ import annotations

import contextlib
import socket
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkvlm.bundles import cache, transfer
from sparkvlm.bundles.bundle import Bundle, Manifest
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.errors import CheckpointError
from sparkvlm.spark.session import is_connect, is_local

_SHARED_ROOTS = ("/Volumes/", "/dbfs/")
_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "fuse.glusterfs")
_SHARE_IT = (
    "This session passes no files to its workers, as on Databricks serverless. Convert the model to a folder that "
    "they see, with `sparkvlm convert MODEL --output /Volumes/...`, and load that folder."
)
_sent: weakref.WeakKeyDictionary[Any, dict[str, list[Any]]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Shipping(OptionGroup):
    model_shipping: str = option(
        "auto", "Whether the model is sent to the executors", choices=("auto", "always", "never"), fingerprint=None
    )


@dataclass(frozen=True)
class Shipment:
    """What an executor needs to find a bundle. It is small; the broadcasts travel beside it."""

    manifest: Manifest
    folder: str  # the driver's
    is_sent: bool = False
    span: tuple[int, int] = (0, 0)  # which of a UDF's broadcasts are this bundle's

    def open(self, broadcasts: Sequence[Any]) -> Bundle:
        if broadcasts := broadcasts[slice(*self.span)]:
            return transfer.receive(self.manifest, map(_read_broadcast, broadcasts))
        if self.is_sent and (artifacts := self._artifacts()):
            return transfer.receive(self.manifest, map(Path.read_bytes, artifacts))
        try:
            bundle = cache.open_verified(Path(self.folder))
            if bundle.manifest != self.manifest:
                raise CheckpointError("Another model is there.")
        except CheckpointError as error:
            remedy = _SHARE_IT if self.is_sent else "Call setModelShipping('always') to have it sent."
            raise CheckpointError(
                f"The executor {socket.gethostname()} does not see the driver's model at {self.folder}. "
                f"{remedy} ({error})"
            ) from error
        return bundle

    def _artifacts(self) -> list[Path]:
        """Empty where a session's files are hidden from its workers."""
        with contextlib.suppress(ImportError, OSError):
            from pyspark import SparkFiles

            names = (_artifact_name(self.manifest, index) for index in range(transfer.part_count(self.manifest)))
            paths = [Path(SparkFiles.get(name)) for name in names]
            return paths if all(map(Path.is_file, paths)) else []
        return []


def ship(spark: SparkSession, bundle: Bundle, shipping: str) -> tuple[Shipment, list[Any]]:
    """Return the shipment and its broadcasts. A session sends a bundle only the first time."""
    if shipping == "never" or (shipping == "auto" and (is_local(spark) or _is_shared(bundle.folder))):
        return Shipment(bundle.manifest, str(bundle.folder)), []
    sent = _sent.setdefault(spark if is_connect(spark) else spark.sparkContext, {})
    if bundle.manifest.digest not in sent:
        sent[bundle.manifest.digest] = _send(spark, bundle)
    return Shipment(bundle.manifest, str(bundle.folder), is_sent=True), sent[bundle.manifest.digest]


def _read_broadcast(broadcast: Any) -> bytes:
    """`value` keeps the bytes for the worker's life. The way round that is private, and not there under encryption."""
    path = getattr(broadcast, "_path", None)
    return broadcast.load_from_path(path) if path and hasattr(broadcast, "load_from_path") else broadcast.value


def _send(spark: SparkSession, bundle: Bundle) -> list[Any]:
    if not is_connect(spark):
        return [spark.sparkContext.broadcast(part) for part in transfer.parts(bundle)]
    with tempfile.TemporaryDirectory() as scratch:
        for index, part in enumerate(transfer.parts(bundle)):
            path = Path(scratch) / _artifact_name(bundle.manifest, index)
            path.write_bytes(part)
            try:
                spark.addArtifacts(str(path), file=True)
            except PySparkException as error:
                raise CheckpointError(f"The model could not be sent. {_SHARE_IT} ({error})") from error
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
