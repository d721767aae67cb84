"""Makes single HTTP requests to an endpoint. Only this module sees the API key."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import weakref
from pathlib import Path
from typing import Any

from sparkvlm.backends.endpoint.asking import text_of
from sparkvlm.backends.endpoint.dialect import Body
from sparkvlm.backends.endpoint.faults import Rejected, Transient, error_for_status
from sparkvlm.core.errors import EndpointError, RowError
from sparkvlm.core.serving import Serving
from sparkvlm.images.connections import without_system_proxies

_CONNECT_SECONDS = 10.0
_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")
_ANSWER_ANY_NAME = ("sglang", "llamacpp")  # servers, by `owned_by`, that accept a wrong model name silently


class Connection:
    def __init__(self, url: str, model: str, serving: Serving) -> None:
        import openai  # slow to import

        self.url, self._model = url, model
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

    def verify(self) -> None:
        """Raise if the server refuses the job. Where its list of models casts doubt, a request of one token decides."""
        if (doubt := self.check_models()) is not None:
            try:
                self.post({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})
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
        missing = f"{self.url} has no model {self._model!r}. It has: {', '.join(list(dict.fromkeys(names))[:10])}."
        is_adapter = "sglang" in owners and self._model.startswith(tuple(f"{name}:" for name in names))
        if "vllm" in owners or is_adapter:  # vLLM may load an adapter when it is first asked for
            return missing
        raise EndpointError(missing)

    def post(self, body: Body) -> bytes:
        import openai

        try:
            # As bytes, since we check every part of a reply ourselves.
            return self._openai.post("/chat/completions", cast_to=bytes, body={"model": self._model, **body})
        except openai.APIStatusError as error:
            reply = error.response
            said = self.redacted(reply.text)
            raise error_for_status(reply.status_code, reply.headers, said, self.url, text_of(body)) from None
        except openai.APITimeoutError:
            raise Transient("timeout", f"{self.url} was too slow. Try again, or raise request_timeout.") from None
        except openai.APIConnectionError as error:
            cause = self.redacted(str(error.__cause__))
            raise Transient("unreachable", f"No connection to {self.url} ({cause}). Check the server.") from None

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
