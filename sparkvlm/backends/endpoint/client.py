"""Sends requests to an endpoint, with retries and within the worker's limits. Only this module sees the API key."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import math
import os
import random
import socket
import threading
import weakref
from collections.abc import Collection, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparkvlm.backends.endpoint.asking import text_of
from sparkvlm.backends.endpoint.dialect import Body, Dialect
from sparkvlm.backends.endpoint.faults import Rejected, Transient, error_for_status
from sparkvlm.backends.endpoint.limits import Allowance, Capacity, CircuitBreaker, Mark, Pacer, WorkerQuota
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.backends.endpoint.room import ReasoningRoom
from sparkvlm.core.errors import EndpointError, RowError
from sparkvlm.core.logs import RetryLog
from sparkvlm.core.serving import Serving
from sparkvlm.core.usage import Usage
from sparkvlm.images.connections import without_system_proxies
from sparkvlm.images.web import host_of

_BACKOFF, _LONGEST_BACKOFF, _LONGEST_PAUSE, _CONNECT_SECONDS = 0.5, 30.0, 120.0, 10.0
_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")
_ANSWER_ANY_NAME = ("sglang", "llamacpp")  # servers, by `owned_by`, that accept a wrong model name silently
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
    def __init__(self, url: str, model: str, serving: Serving, quota: WorkerQuota) -> None:
        import openai  # slow to import

        self._url, self._model, self._serving, self.quota = url, model, serving, quota
        key = self._key = _read_key(serving)

        def set_headers(request: Any) -> None:
            """Add our key, and drop the headers that come from OPENAI_* variables, which are for other servers."""
            for name in [name for name in request.headers if name.lower() not in _HEADERS]:
                del request.headers[name]
            request.headers.update({"Authorization": f"Bearer {key}"} if key else {})

        limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=None, max_keepalive_connections=None)
        with without_system_proxies():
            http = openai.DefaultHttpxClient(
                follow_redirects=False, limits=limits, event_hooks={"request": [set_headers]}
            )
        timeout = openai.Timeout(serving.request_timeout, connect=min(_CONNECT_SECONDS, serving.request_timeout))
        self._openai = openai.OpenAI(base_url=url, api_key="unused", timeout=timeout, max_retries=0, http_client=http)
        weakref.finalize(self, http.close)
        self._capacity = Capacity(quota.concurrency, serving.request_timeout)
        self._pacer, self._allowance, self._breaker = Pacer(quota), Allowance(quota.budget), CircuitBreaker()
        self._dialect, self._room = Dialect(host_of(url)), ReasoningRoom()
        self._fatal: str | None = None

    def verify(self) -> None:
        """Raise if the server refuses the job. Where its list of models casts doubt, a request of one token decides."""
        if (doubt := self.check_models()) is not None:
            try:
                self._post({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})
            except EndpointError as error:
                raise EndpointError(f"{doubt} {error}".strip()) from None
            except RowError as error:
                if doubt and isinstance(error, Rejected):  # as SGLang says that it has no such adapter
                    raise EndpointError(f"{doubt} {error}") from None

    def check_models(self) -> str | None:
        """Raise if the server would answer with another model. Return text if it may refuse the job.

        That text is empty if the server's own refusal will say enough. A server that lists no models passes.
        """
        import openai

        try:
            listed = self._openai.get("/models", cast_to=bytes, options={"timeout": _CONNECT_SECONDS})
        except openai.APIStatusError as error:  # Anthropic's refuses a key that its chat completions take
            return "" if error.status_code in (400, 401, 403) else None
        except openai.APIError:
            return None
        names, owners = [], set()
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            models = json.loads(listed)["data"]
            if (owners := {item["owned_by"] for item in models}) <= {"vllm", *_ANSWER_ANY_NAME}:
                names = [str(name) for item in models for name in (item["id"], *(item.get("aliases") or ()))]
        if not names or self._model in names:
            return None
        missing = f"{self._url} has no model {self._model!r}. It has: {', '.join(list(dict.fromkeys(names))[:10])}."
        is_adapter = "sglang" in owners and self._model.startswith(tuple(f"{name}:" for name in names))
        if "vllm" in owners or is_adapter:  # vLLM may load an adapter when it is first asked for
            return missing
        raise EndpointError(missing)

    def send(self, exchange: Exchange) -> Reply:
        """Get the reply to a question. Raises RowError, or EndpointError if the whole job must stop."""
        may_raise_limit = "max_tokens" in exchange.body and "max_tokens" not in exchange.fixed
        return self._room.reply(functools.partial(self._accepted, exchange), exchange.body, may_raise_limit)

    def _accepted(self, exchange: Exchange, body: Body) -> Reply:
        """Send the request, revising it for as long as the server names something that can be changed."""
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
                            if self._eased_off(error, marks, not has_shrunk):
                                has_shrunk, attempt = True, attempt - 1  # the fault was ours, so it uses no retry
                            raise
                except Transient as error:
                    self._wait_to_retry(error, attempt, exchange.stopped)
                attempt += 1

    def _eased_off(self, error: Transient, marks: Sequence[Mark], may_shrink: bool) -> bool:
        """Send fewer at once, if too many may have caused the error."""
        timed_out = error.kind == "timeout"
        if timed_out and self._capacity.is_spent(marks[-1]):
            self._breaker.note(error)  # or an outage would take every row's retries, one after another
        if self._breaker.is_open:
            self._capacity.reset()
            return False
        return may_shrink and (timed_out or error.is_overload) and self._capacity.shrink(marks, timed_out)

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
        cost = Usage()
        self._allowance.reserve()
        try:
            if not self._pacer.wait(exchange.stopped, _LONGEST_PAUSE):
                seconds = self._pacer.pause_left
                raise RowError("server_error", f"The server asked for a pause of {seconds:.0f} s. Try again then.")
            if self._fatal:
                raise EndpointError(self._fatal)
            cost = Usage(1)
            marks.append(self._capacity.mark())
            reply = Reply.of(self._post(body), self.redacted, exchange.stops)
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
            self._allowance.settle(cost)

    def _post(self, body: Body) -> bytes:
        import openai

        try:
            # As bytes, since we check every part of a reply ourselves.
            return self._openai.post("/chat/completions", cast_to=bytes, body={"model": self._model, **body})
        except openai.APIStatusError as error:
            reply = error.response
            said = self.redacted(reply.text)
            raise error_for_status(reply.status_code, reply.headers, said, self._url, text_of(body)) from None
        except openai.APITimeoutError:
            raise Transient("timeout", f"{self._url} was too slow. Try again, or raise request_timeout.") from None
        except openai.APIConnectionError as error:
            cause = self.redacted(str(error.__cause__))
            raise Transient("unreachable", f"No connection to {self._url} ({cause}). Check the server.") from None

    def redacted(self, text: str) -> str:
        """Remove the API key from a server's text, since servers repeat a key that they refuse."""
        escaped = json.dumps(self._key)[1:-1]
        for form in (self._key, escaped, escaped.replace("/", "\\/")) if self._key else ():
            text = text.replace(form, "[key]")
        return text


def _read_key(serving: Serving) -> str:
    if serving.api_key_file:
        place = "The file that api_key_file names"
        try:
            key = Path(serving.api_key_file).read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise EndpointError(
                f"{place} cannot be read on {socket.gethostname()} ({error.strerror}). Mount it on every worker."
            ) from None
    elif serving.api_key_env:
        place, key = f"The variable {serving.api_key_env}", os.environ.get(serving.api_key_env, "").strip()
    else:
        return ""
    if not key:
        raise EndpointError(
            f"{place} is empty or unset on {socket.gethostname()}. Set it on every worker, before Spark starts."
        )
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise EndpointError(f"{place} has a space, a line break or an odd character. Keep only the key in it.")
    return key
