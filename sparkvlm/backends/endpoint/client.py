"""Sends requests to an endpoint, with retries and within the worker's limits. Only this module sees the API key."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import random
import socket
import threading
import weakref
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparkvlm.backends.endpoint.asking import text_of
from sparkvlm.backends.endpoint.faults import Transient, error_for_status
from sparkvlm.backends.endpoint.limits import Allowance, CircuitBreaker, Pacer, WorkerQuota
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.core.errors import EndpointError, RowError
from sparkvlm.core.logs import RetryLog
from sparkvlm.core.serving import Serving
from sparkvlm.core.usage import Usage
from sparkvlm.images.connections import without_system_proxies
from sparkvlm.images.web import host_of

_BACKOFF, _LONGEST_BACKOFF, _LONGEST_PAUSE, _CONNECT_SECONDS = 0.5, 30.0, 120.0, 10.0
_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")
# Servers, by `owned_by`, whose list of models is complete. The last two would accept a wrong model name silently.
_LIST_EVERY_MODEL = ("vllm", "sglang", "llamacpp")
_LOGPROBS = {"logprobs", "top_logprobs"}
_retries = RetryLog(logging.getLogger(__name__), "a request to")


@dataclass
class Exchange:
    """One question's request, and what its attempts have cost."""

    body: dict[str, Any]
    stopped: threading.Event
    cost: Usage = field(default_factory=Usage)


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
        self._slots = threading.Semaphore(quota.concurrency)
        self._pacer, self._allowance, self._breaker = Pacer(quota), Allowance(quota.budget), CircuitBreaker()
        self._unsupported: set[str] = set()  # request fields that this server has rejected
        self._fatal: str | None = None

    def verify(self) -> None:
        """Raise if the server refuses the key or certainly lacks the model. A server that lists no models passes."""
        import openai

        try:
            listed = self._openai.get("/models", cast_to=bytes, options={"timeout": _CONNECT_SECONDS})
        except openai.AuthenticationError as error:
            raise self._fault(error.response) from None
        except openai.APIError:
            return
        names = []
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            models = json.loads(listed)["data"]
            if all(item["owned_by"] in _LIST_EVERY_MODEL for item in models):
                names = [str(name) for item in models for name in (item["id"], *(item.get("aliases") or ()))]
        if names and self._model not in names:
            known = ", ".join(list(dict.fromkeys(names))[:10])
            raise EndpointError(f"{self._url} has no model {self._model!r}. It has: {known}.")

    def send(self, exchange: Exchange) -> Reply:
        """Send the request, retrying transient errors. Raises RowError, or EndpointError if the whole job must stop."""
        with self._slots, self._breaker.admitted():
            attempt = 0
            while True:
                try:
                    return self._attempt(exchange)
                except Transient as error:
                    self._pacer.pause(error.pause or 0)
                    too_late = self._pacer.pause_left > _LONGEST_PAUSE
                    if attempt == self._serving.request_retries or too_late or self._breaker.is_open:
                        self._breaker.note(error if error.is_outage else None)
                        raise
                    backoff = min(_LONGEST_BACKOFF, _BACKOFF * 2 ** min(attempt, 10)) * random.uniform(0.75, 1.25)
                    _retries.retrying(host_of(self._url), error, error.pause or backoff)
                    if exchange.stopped.wait(0 if error.pause else backoff):
                        raise CancelledError from None
                attempt += 1

    def _attempt(self, exchange: Exchange) -> Reply:
        body, cost = {key: value for key, value in exchange.body.items() if key not in self._unsupported}, Usage()
        self._allowance.reserve()
        try:
            if not self._pacer.wait(exchange.stopped, _LONGEST_PAUSE):
                seconds = self._pacer.pause_left
                raise RowError("server_error", f"The server asked for a pause of {seconds:.0f} s. Try again then.")
            if self._fatal:
                raise EndpointError(self._fatal)
            cost = Usage(1)
            reply = Reply.of(self._post(body), self.redacted)
            cost = Usage(1, reply.prompt_tokens + reply.output_tokens)
            if isinstance(reply.error, Transient):
                raise reply.error
            self._breaker.note(None)
            if not (cost.tokens or reply.error) and self.quota.budget.tokens < math.inf:
                raise EndpointError(f"{self._url} reports no usage, so token_budget cannot hold. Use request_budget.")
            return reply
        except EndpointError as error:
            self._fatal = str(error)
            raise
        except RowError as error:
            said = error.message.lower()
            if not (error.kind == "request_rejected" and "logprob" in said and "logprobs" in body):
                raise
            self._unsupported |= {"top_logprobs"} if "top_logprobs" in said and "top_logprobs" in body else _LOGPROBS
        finally:
            exchange.cost += cost
            self._allowance.settle(cost)
        return self._attempt(exchange)

    def _post(self, body: dict[str, Any]) -> bytes:
        import openai

        try:
            # As bytes, since we check every part of a reply ourselves.
            return self._openai.post("/chat/completions", cast_to=bytes, body={"model": self._model, **body})
        except openai.APIStatusError as error:
            raise self._fault(error.response, text_of(body)) from None
        except openai.APITimeoutError:
            raise Transient("timeout", f"{self._url} was too slow. Try again, or raise request_timeout.") from None
        except openai.APIConnectionError as error:
            cause = self.redacted(str(error.__cause__))
            raise Transient("unreachable", f"No connection to {self._url} ({cause}). Check the server.") from None

    def _fault(self, response: Any, sent: str = "") -> Exception:
        return error_for_status(response.status_code, response.headers, self.redacted(response.text), self._url, sent)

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
