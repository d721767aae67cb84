"""Works on a stream a few items ahead of its consumer."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
K = TypeVar("K")
_MOST_WAITING = 2048


def map_ahead(work: Callable[[T], R], items: Iterable[T], depth: int, threads: int | None = None) -> Iterator[R]:
    """Like `map`, with up to `depth` items in hand at once. `items` is read only by the caller's thread."""
    pool = ThreadPoolExecutor(threads or depth, "sparkvlm")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_grouped(
    work: Callable[[Iterable[T]], Iterable[R]], groups: Iterable[tuple[K, Sequence[T]]]
) -> Iterator[tuple[K, list[R]]]:
    """Give all groups' items to `work` as one stream, and yield each group's key with its results, in order.

    `work` reads ahead, and is called only once there is an item. Where items are so rare that many groups wait on
    it, its stream is ended, and another begun.
    """
    groups, waiting = iter(groups), deque[tuple[K, int]]()

    def items(first: tuple[K, Sequence[T]]) -> Iterator[T]:
        for key, some in itertools.chain([first], groups):
            waiting.append((key, len(some)))
            yield from some
            if len(waiting) >= _MOST_WAITING and not some:
                return

    for group in groups:
        gathered: list[R] = []
        if not group[1]:
            yield group[0], []
            continue
        for result in work(items(group)):
            while not waiting[0][1]:
                yield waiting.popleft()[0], []
            gathered.append(result)
            if len(gathered) == waiting[0][1]:
                yield waiting.popleft()[0], gathered
                gathered = []
        while waiting:
            key, count = waiting.popleft()
            assert not count, "an item got no result"
            yield key, []
