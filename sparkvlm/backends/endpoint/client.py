"""Sends requests to an endpoint, with retries and within the worker's limits."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import random
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

from sparkvlm.backends.endpoint.connection import Connection
from sparkvlm.backends.endpoint.dialect import Body, Dialect
from sparkvlm.backends.endpoint.faults import Rejected, Transient
from sparkvlm.backends.endpoint.limits import Allowance, Capacity, CircuitBreaker, FirstAlone, Mark, Pacer, WorkerQuota
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.backends.endpoint.room import ReasoningRoom
from sparkvlm.core.errors import EndpointError, RowError
from sparkvlm.core.logs import RetryLog
from sparkvlm.core.serving import Serving
from sparkvlm.core.usage import Usage
from sparkvlm.images.web import host_of

_BACKOFF, _LONGEST_BACKOFF, _LONGEST_PAUSE = 0.5, 30.0, 120.0
_retries = RetryLog(logging.getLogger(__name__), "a request to")


@dataclass
class Exchange:
    """One question's request, and what its attempts have cost."""

    body: Body
    stopped: threading.Event
    fixed: Collection[str] = ()  # the fields that the user set
    cost: Usage = field(default_factory=Usage)

    @property
    def stops(self) -> Sequence[str]:
        stop = self.body.get("stop", ())
        return [stop] if isinstance(stop, str) else stop


class Client:
    def __init__(self, connection: Connection, serving: Serving, quota: WorkerQuota, room: ReasoningRoom) -> None:
        self.connection, self._url, self._serving, self.quota = connection, connection.url, serving, quota
        self._capacity = Capacity(quota.concurrency, serving.request_timeout)
        self._pacer, self._allowance, self._breaker = Pacer(quota), Allowance(quota.budget), CircuitBreaker()
        self._dialect, self._room = Dialect(host_of(self._url)), room
        self._fatal: str | None = None
        self._first_request, self._first_question = FirstAlone(quota.budget), FirstAlone(quota.budget)

    def send(self, exchange: Exchange) -> Reply:
        """Get the reply to a question. Raises RowError, or EndpointError if the whole job must stop."""
        may_raise_limit = "max_tokens" in exchange.body and "max_tokens" not in exchange.fixed
        # With the user's limit, a cut reply is judged by the others in flight, so they must not wait for it.
        with self._first_question.turn() if may_raise_limit else contextlib.nullcontext():
            return self._room.reply(functools.partial(self._accepted, exchange), exchange.body, may_raise_limit)

    def _accepted(self, exchange: Exchange, body: Body) -> Reply:
        """Send the request, revising it for as long as the server names something that can be changed."""
        with self._first_request.turn():
            draft = self._dialect.draft(body, exchange.fixed)
            while True:
                try:
                    reply = self._retried(exchange, draft.body)
                except Rejected as error:
                    if not draft.revise(error.complaint):
                        raise
                else:
                    self._dialect.learn(draft)
                    return reply

    def _retried(self, exchange: Exchange, body: Body) -> Reply:
        with self._breaker.admitted():
            attempt, has_shrunk, marks = 0, False, list[Mark]()
            while True:
                try:
                    with self._capacity.slot():
                        try:
                            return self._attempt(exchange, body, marks)
                        except Transient as error:  # before the slot is free for another request
                            if self._eased_off(error, marks, not has_shrunk) and not has_shrunk:
                                has_shrunk, attempt = True, attempt - 1  # the fault was ours, so it uses no retry
                            raise
                except Transient as error:
                    self._wait_to_retry(error, attempt, exchange.stopped)
                attempt += 1

    def _eased_off(self, error: Transient, marks: Sequence[Mark], is_first: bool) -> bool:
        """Send fewer at once, if too many may have caused the error."""
        timed_out = error.kind == "timeout"
        if timed_out and self._capacity.is_spent(marks[-1]):
            self._breaker.note(error)  # or an outage would take every row's retries, one after another
        if self._breaker.is_open:
            self._capacity.reset()
            return False
        if timed_out:
            return is_first and self._capacity.timed_out(marks)
        return error.is_overload and self._capacity.refused(marks)

    def _wait_to_retry(self, error: Transient, attempt: int, stopped: threading.Event) -> None:
        self._pacer.pause(error.pause or 0)
        too_late = self._pacer.pause_left > _LONGEST_PAUSE
        if attempt == self._serving.request_retries or too_late or self._breaker.is_open:
            if error.if_it_lasts:
                self._fatal = str(error.if_it_lasts)
            self._breaker.note(error if error.is_outage and not error.if_it_lasts else None)
            raise error.if_it_lasts or error
        backoff = min(_LONGEST_BACKOFF, _BACKOFF * 2 ** min(attempt, 10)) * random.uniform(0.75, 1.25)
        _retries.retrying(host_of(self._url), error, error.pause or backoff)
        if stopped.wait(0 if error.pause else backoff):
            raise CancelledError from None

    def _attempt(self, exchange: Exchange, body: Body, marks: list[Mark]) -> Reply:
        cost, limit = Usage(), _output_limit(body)
        self._allowance.reserve(limit)
        try:
            if not self._pacer.wait(exchange.stopped, _LONGEST_PAUSE):
                seconds = self._pacer.pause_left
                raise RowError("server_error", f"The server asked for a pause of {seconds:.0f} s. Try again then.")
            if self._fatal:
                raise EndpointError(self._fatal)
            cost = Usage(1)
            marks.append(self._capacity.mark())
            reply = Reply.of(self.connection.post(body), self.connection.redacted, exchange.stops)
            cost = Usage(1, reply.prompt_tokens + reply.output_tokens)
            if isinstance(reply.error, Transient):
                raise reply.error
            self._breaker.note(None)
            self._capacity.answered(marks[-1])
            if not (cost.tokens or reply.error) and self.quota.budget.tokens < math.inf:
                raise EndpointError(f"{self._url} reports no usage, so token_budget cannot hold. Use request_budget.")
            return reply
        except EndpointError as error:
            self._fatal = str(error)
            raise
        finally:
            exchange.cost += cost
            self._allowance.settle(limit, cost)


def _output_limit(body: Body) -> float:
    limits = (body.get(name) for name in ("max_tokens", "max_completion_tokens"))
    return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=math.inf)
