"""Caches of work that later rows can reuse, such as prompt prefixes. Each has a limit in bytes."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sparkvlm.core.decoding import Array

V = TypeVar("V")


class LruCache(Generic[V]):
    """Forgets what was used longest ago, once over `most_bytes`."""

    def __init__(self, most_bytes: int = 0) -> None:
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()
        self.most_bytes = most_bytes
        self.bytes = 0

    def limit(self, most_bytes: int) -> None:
        with self._lock:
            self.most_bytes = most_bytes
            self._trim()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: V, size: int) -> None:
        with self._lock:
            if size <= self.most_bytes and key not in self._entries:
                self._entries[key] = (value, size)
                self.bytes += size
                self._trim()

    def _trim(self) -> None:
        while self.bytes > self.most_bytes:
            self.bytes -= self._entries.popitem(last=False)[1][1]


@dataclass(frozen=True)
class KvSegment:
    """What running a prompt from one boundary to the next wrote to the KV cache."""

    start: int
    layers: list[Array]
