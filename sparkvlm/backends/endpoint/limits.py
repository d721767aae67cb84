"""One worker's share of a job's limits. Workers cannot talk to each other, so each keeps to its own."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass

from sparkvlm.backends.cluster import WorkerContext
from sparkvlm.core.errors import RowError
from sparkvlm.core.serving import Serving
from sparkvlm.core.usage import Budget, Usage

_CONCURRENCY = 32
_FAILURES_OF_AN_OUTAGE = 8  # requests in a row, each after all its retries


@dataclass(frozen=True)
class WorkerQuota:
    concurrency: int
    interval: float  # seconds from one request's start to the next
    delay: float  # before the first, since the worker's last task may have only just sent one
    budget: Budget

    @classmethod
    def of(cls, serving: Serving, context: WorkerContext) -> WorkerQuota:
        index, workers, spent = context.index, context.workers, context.spent
        left = serving.budget.less(spent or Usage())

        def part(total: float, remainder: bool = True) -> float:
            return total if math.isinf(total) else total // workers + (remainder and index < total % workers)

        interval = 60 * workers / (serving.requests_per_minute or math.inf)
        delay = interval * (1 + index % workers / workers) if context.is_reused else 0.0
        concurrency = int(part(serving.max_concurrency or max(_CONCURRENCY, workers)))
        # Outside a job, a later coalesce() may give several partitions one index, and so each the remainder.
        budget = Budget(*(part(total, spent is not None) for total in (left.requests, left.tokens)))
        return cls(concurrency, interval, delay, budget)


class Pacer:
    """Spaces requests evenly, and holds them all back when the server asks for a pause."""

    def __init__(self, quota: WorkerQuota) -> None:
        self._interval, self._turn = quota.interval, threading.Lock()
        self._next, self._paused_until = time.monotonic() + quota.delay, 0.0

    @property
    def pause_left(self) -> float:
        return self._paused_until - time.monotonic()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def wait(self, stopped: threading.Event, longest_pause: float) -> bool:
        """Returns False, at once, if the pause is longer than that."""
        with self._turn:
            while self.pause_left <= longest_pause:
                seconds = max(self._next - time.monotonic(), self.pause_left, 0)
                if stopped.wait(min(seconds, 1)):
                    raise CancelledError
                if not seconds:
                    self._next = time.monotonic() + self._interval
                    return True
            return False


@dataclass(frozen=True)
class Mark:
    """The state of a `Capacity` when a request was sent."""

    time: float
    limit: int
    answered: int


class Capacity:
    """Limits the requests in flight to what the server has shown that it can take, and to the worker's share.

    It starts at that share, so that a server with room is never held back.
    """

    def __init__(self, most: int, timeout: float) -> None:
        self._most, self._timeout, self._changed = most, timeout, threading.Condition()
        self._limit, self._in_flight, self._answered, self._was_refused = most, 0, 0, False
        self._answered_before_refusal = 0
        self._waits: list[float] = []  # seconds, of the replies under the present limit

    @contextlib.contextmanager
    def slot(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._in_flight < self._limit)
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def mark(self) -> Mark:
        return Mark(time.monotonic(), self._limit, self._answered)

    def answered(self, sent: Mark) -> None:
        """Allow more, if a reply would still come in time even where each request waits for all the others."""
        with self._changed:
            self._answered += 1
            if sent.limit == self._limit:
                self._waits.append(time.monotonic() - sent.time)
            if len(self._waits) == self._limit:  # a whole round, since its first replies met no queue
                share = max(self._waits) / self._timeout
                step = self._limit if share < 1 / 4 and not self._was_refused else share < 1 / 2
                self._set(self._limit + step)

    def timed_out(self, attempts: Sequence[Mark]) -> bool:
        """Lower the limit after a request's last attempt has timed out. Returns whether it was one too many."""
        with self._changed:
            sent = attempts[-1]
            others = self._answered - sent.answered
            # In a queue, those that were answered meanwhile are as many as the server gets through in a timeout.
            limit = max(1, others // 2)
            # Behind other workers' requests, none of ours may be answered. Silence counts the second time.
            if not (others or len(attempts) > 1) or limit >= sent.limit:
                return sent.limit > self._limit  # it joined a queue since found to be too long
            self._was_refused = False
            self._set(min(self._limit, limit))
            return True

    def refused(self, attempts: Sequence[Mark]) -> bool:
        """Lower the limit to the other requests that the server holds. Returns whether this was one too many.

        A refusal comes at once, so under any higher limit every waiting request would be refused in turn.
        """
        with self._changed:
            first = attempts[0]
            is_alive = self._answered > min(first.answered, self._answered_before_refusal)
            self._answered_before_refusal = self._answered
            limit = max(1, self._in_flight - 1 or first.limit // 2)
            if not is_alive or limit >= self._limit:  # with no sign of life, it may be a short outage
                return False
            self._was_refused = True
            self._set(limit)
            return True

    def is_spent(self, sent: Mark) -> bool:
        """Whether the limit had been lowered as far as it goes."""
        return sent.limit == 1 < self._most

    def reset(self) -> None:
        with self._changed:
            self._set(self._most)

    def _set(self, limit: int) -> None:
        self._limit, self._waits = min(limit, self._most), []
        self._changed.notify_all()


class Allowance:
    """A reply's tokens are known only afterwards, so each request in flight counts as the largest so far.

    That says nothing of a request with a higher limit on its output, so the first of those goes alone.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget, self._changed = budget, threading.Condition()
        self._spent, self._largest, self._highest_limit = Usage(), 0, 0.0
        self._in_flight: list[float] = []  # each request's limit

    def reserve(self, limit: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._in_flight or self._has_room(limit))
            left = self._budget.less(self._spent)
            if left.requests < 1 or left.tokens < max(1, self._largest):
                raise RowError("over_budget", "The budget was spent before this row. Resume, or raise the budget.")
            self._in_flight.append(limit)

    def settle(self, limit: float, cost: Usage) -> None:
        with self._changed:
            self._in_flight.remove(limit)
            self._spent += cost
            if cost.tokens:
                self._largest, self._highest_limit = max(self._largest, cost.tokens), max(self._highest_limit, limit)
            self._changed.notify_all()

    def _has_room(self, limit: float) -> bool:
        left, count = self._budget.less(self._spent), len(self._in_flight) + 1
        is_known = self._largest and max(limit, *self._in_flight) <= self._highest_limit
        return left.requests >= count and left.tokens >= count * (self._largest if is_known else math.inf)


class FirstAlone:
    """Under a request budget, one finds what the server needs. If all did at once, that could spend the budget."""

    def __init__(self, budget: Budget) -> None:
        self._lock, self._is_open = threading.Lock(), math.isinf(budget.requests)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock:
            if not self._is_open:
                self._is_open = True
                yield
                return
        yield


class CircuitBreaker:
    """In an outage, one request at a time tries the server, and the others fail at once."""

    def __init__(self) -> None:
        self._failures, self._last = 0, RowError("unreachable", "")
        self._probe = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._failures >= _FAILURES_OF_AN_OUTAGE

    def note(self, outage: RowError | None) -> None:
        self._failures, self._last = (self._failures + 1, outage) if outage else (0, self._last)

    @contextlib.contextmanager
    def admitted(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.is_open:
                if not self._probe.acquire(blocking=False):
                    raise RowError(self._last.kind, f"Not sent, since the server is down. {self._last.message}")
                stack.callback(self._probe.release)
            yield
