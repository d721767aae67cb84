"""Where a job's workers run, as a descriptor sees it from the driver and from one worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sparkvlm.bundles.bundle import Bundle, Manifest
from sparkvlm.core.usage import Usage
from sparkvlm.runtimes.processor import has_fast_int8


@dataclass(frozen=True, kw_only=True)
class WorkerContext:
    index: int = 0
    workers: int = 1  # that share a server's limits
    spent: Usage | None = None  # by the job's earlier steps; None outside a job
    threads: int | None = None  # None for all of the machine's cores
    gpu: str | None = None  # the address of the one that Spark gave the task
    broadcasts: Sequence[Any] = ()
    is_reused: bool = True  # whether the process runs one task after another, each of which opens its backend


class SentBundle(Protocol):
    @property
    def manifest(self) -> Manifest: ...

    def open(self, broadcasts: Sequence[Any]) -> Bundle: ...


class Cluster:
    """This machine alone. Spark's subclass asks its executors, and sends them files."""

    def has_fast_int8(self) -> bool:
        return has_fast_int8()

    def send(self, bundle: Bundle) -> SentBundle:
        return _BundleInPlace(bundle)


@dataclass(frozen=True)
class _BundleInPlace:
    bundle: Bundle

    @property
    def manifest(self) -> Manifest:
        return self.bundle.manifest

    def open(self, broadcasts: Sequence[Any]) -> Bundle:
        return self.bundle


THIS_MACHINE = Cluster()
