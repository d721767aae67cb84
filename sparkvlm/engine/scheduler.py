"""Continuous batching: rows join and leave the running batch one by one, and come back in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sparkvlm.core.decoding import SHORT_FEED, Array, Batch, Feed
from sparkvlm.core.errors import RowError
from sparkvlm.engine.protocols import Steps

T = TypeVar("T")

_MAX_UNDELIVERED = 1024  # finished rows that may queue up behind a slow one
# Only this many long prompts start before the first answers are out, so that a look at a few rows is quick.
FIRST_WAVE = 8


@dataclass(frozen=True)
class SequenceGroup(Generic[T]):
    """A row that needs `slots` cache slots of `capacity` entries each."""

    slots: int
    capacity: int
    start: Callable[[list[int]], Steps[T]]
    failed: Callable[[RowError], T]

    @staticmethod
    def done(result: T) -> SequenceGroup[T]:
        """A row that needs no decoding, only its place in the order."""

        def start(slots: list[int]) -> Steps[T]:
            yield from ()
            return result

        return SequenceGroup(0, 0, start, lambda _: result)


@dataclass(eq=False)
class _Row(Generic[T]):
    slots: list[int]
    # Emptied when the row finishes, so that its images are not held while it waits to be delivered.
    work: tuple[SequenceGroup[T], Steps[T]] | None
    feeds: list[Feed] = field(default_factory=list)
    result: list[T] = field(default_factory=list)

    @property
    def prefilling(self) -> bool:
        return any(feed.shareable or len(feed) > SHORT_FEED for feed in self.feeds)


class Scheduler(Generic[T]):
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._first_wave: list[_Row[T]] = []
        self._running: list[_Row[T]] = []
        self._undelivered: deque[_Row[T]] = deque()

    def run(self, groups: Iterable[SequenceGroup[T]]) -> Iterator[T]:
        groups = iter(groups)
        waiting: SequenceGroup[T] | None = None
        while True:
            while self._undelivered and self._undelivered[0].result:
                yield self._undelivered.popleft().result[0]
            # A prompt is finished before the next row comes in, which may share its beginning.
            prefilling = [row for row in self._running if row.prefilling]
            held = len(self._first_wave) == FIRST_WAVE and any(row.work for row in self._first_wave)
            if not prefilling and not held and len(self._undelivered) < _MAX_UNDELIVERED:
                waiting = waiting or next(groups, None)
                if waiting and self._admit(waiting):
                    waiting = None
                    continue
            if not self._running:
                return
            self._step(prefilling or list(self._running))

    def _admit(self, group: SequenceGroup[T]) -> bool:
        slots = self._batch.reserve(group.slots, group.capacity) if group.slots else []
        if slots is None:
            return False
        row = _Row(slots, (group, group.start(slots)))
        self._undelivered.append(row)
        self._running.append(row)
        self._advance(row, None)
        if row.prefilling and len(self._first_wave) < FIRST_WAVE:
            self._first_wave.append(row)
        return True

    def _step(self, rows: list[_Row[T]]) -> None:
        logits = iter(self._batch.run([feed for row in rows for feed in row.feeds]))
        for row in rows:
            self._advance(row, [next(logits) for _ in row.feeds])

    def _advance(self, row: _Row[T], logits: list[Array] | None) -> None:
        assert row.work is not None
        group, steps = row.work
        try:
            row.feeds = next(steps) if logits is None else steps.send(logits)
            return
        except StopIteration as stop:
            row.result.append(stop.value)
        except RowError as error:  # any other error is the engine's, and ends the run
            row.result.append(group.failed(error))
        row.work, row.feeds = None, []
        self._running.remove(row)
        for slot in row.slots:
            self._batch.release(slot)
