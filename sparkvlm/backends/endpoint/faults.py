"""Classifies a server's HTTP errors as the row's fault, transient, or fatal to the job."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping

import urllib3

from sparkvlm.core.errors import EndpointError, RowError

# Servers have no common error codes for these, so their messages are matched.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|max(imum)?[ _]model[ _]len|(prompt|input) is too long|maximum allowed length",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content[ _](filter|policy|management)|guardrail|moderation", re.IGNORECASE)
_NO_MODEL = re.compile(r"model\b.{0,200}\b(not found|does not exist)|(invalid|unknown) model|model_not_found", re.I)
_BAD_KEY = re.compile(
    r"(valid|incorrect|missing|expired)[ _]api[ _-]?key|api[ _-]?key[ _](is )?(not valid|invalid|expired)", re.I
)
# Not "exceeded your current quota", which Gemini also says of its limit for a minute.
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low|billing_(hard_limit|not_active)", re.I)
_SHOWN = 300  # characters of a server's message


class Transient(RowError):
    """A fault that a retry may fix."""

    pause: float | None = None  # seconds, from the Retry-After header
    is_outage = True  # False if a single row could have caused it
    is_overload = False  # True if fewer requests at once may avoid it
    if_it_lasts: EndpointError | None = None  # what to raise once the retries are used up


class Rejected(RowError):
    """The server would not take the request as it was written."""

    complaint = ""  # in full, after the name of the field at fault if the server gives it


def error_for_status(status: int, headers: Mapping[str, str], body: str, where: str, sent: str) -> Exception:
    """The exception for an HTTP error. `sent` is the prompt, which is ignored where the server echoes it."""
    said = f"HTTP {status} from {where}: {_shown(_complaint(body)[1])}"
    for line in (line for line in sent.splitlines() if " " in line.strip()):
        body = body.replace(line, "").replace(json.dumps(line)[1:-1], "")
    no_credit = EndpointError(f"The account has no credit or quota left. Add some, and resume. {said}")
    # A 5xx that mentions the context is transient too: llama.cpp sends one when concurrent requests fill it.
    if status in (408, 409, 429) or status >= 500:
        error = Transient("server_error", f"The server is busy or failing. Try again later. {said}")
        error.is_outage = status != 500
        error.is_overload = status in (429, 503) and "retry-after" not in headers
        # Not at once, since Alibaba's servers give OpenAI's code for it to their limit for a minute.
        error.if_it_lasts = no_credit if _NO_CREDIT.search(body) else None
        with contextlib.suppress(urllib3.exceptions.InvalidHeader, KeyError):
            value = headers["retry-after"].strip()
            is_seconds = re.fullmatch(r"\d+(\.\d+)?", value)
            error.pause = float(value) if is_seconds else urllib3.Retry().parse_retry_after(value)
        return error
    if _NO_CREDIT.search(body):
        return no_credit
    if status != 401 and _FILTERED.search(body):
        return RowError("content_filtered", f"The server's filter stopped the request. Ask another model. {said}")
    if status in (401, 402) or _BAD_KEY.search(body) or (status == 403 and "logprob" not in body.lower()):
        return EndpointError(f"The server refused the key. Check api_key_env or api_key_file, and the account. {said}")
    if status == 413 or _TOO_LONG.search(body):
        remedy = "Shorten it, or lower max_image_side or max_new_tokens."
        return RowError("prompt_too_long", f"The prompt is too long for the server. {remedy} {said}")
    if status < 400 or status in (404, 405) or _NO_MODEL.search(body):
        return EndpointError(f"Check the model's name, and the address, which usually ends in /v1. {said}")
    rejected = Rejected("request_rejected", f"The server rejected the request. Fix what it names, and resume. {said}")
    rejected.complaint = " ".join(_complaint(body))
    return rejected


def _complaint(body: str) -> tuple[str, str]:
    """The field that an error's body names, if any, and its message. Gemini puts the error in a list."""
    with contextlib.suppress(ValueError, LookupError, AttributeError, TypeError, RecursionError):
        found = json.loads(body)
        found = found[0] if isinstance(found, list) else found
        error = found.get("error", found)
        return ("", error) if isinstance(error, str) else (str(error.get("param") or ""), str(error["message"]))
    return "", body


def _shown(message: str) -> str:
    return " ".join(message.split())[:_SHOWN].encode(errors="replace").decode() or "(no message)"
