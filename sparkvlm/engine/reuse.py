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
            self._forget_oldest()

    def _forget_oldest(self) -> tuple[Hashable, int]:
        key, (_, size) = self._entries.popitem(last=False)
        self.bytes -= size
        return key, size


class GrowingCache(LruCache[V]):
    """Holds an eighth of its limit, until it is asked for something that the whole limit would have kept.

    Most jobs see each image once, and would fill the rest with entries that nobody asks for.
    """

    def __init__(self) -> None:
        super().__init__()
        self._forgotten: LruCache[bool] = LruCache()
        self._has_grown = False

    def get(self, key: Hashable) -> V | None:
        value = super().get(key)
        if value is None and self._forgotten.get(key):
            self._has_grown = True
        return value

    def _trim(self) -> None:
        super()._trim()
        self._forgotten.limit(self.most_bytes)
        # The newest two stay: a shared prompt and one image, which the row's next question needs.
        while not self._has_grown and self.bytes > self.most_bytes // 8 and len(self._entries) > 2:
            key, size = self._forget_oldest()
            self._forgotten.put(key, True, size)


@dataclass(frozen=True)
class KvSegment:
    """What running a prompt from one boundary to the next wrote to the KV cache."""

    start: int
    layers: list[Array]
