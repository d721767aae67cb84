"""How a server is reached, and how hard it may be driven."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.options import POSITIVE
from sparkvlm.core.usage import Budget

_OURS = ("model", "messages", "response_format", "stream", "n")


def checked_url(url: Any) -> str:
    """No message here repeats the value, which may hold a secret."""
    try:
        parts = urlsplit(url.strip())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (AttributeError, ValueError):
        sound = False
    if not sound:
        raise ValueError("The endpoint's address is a string such as http://localhost:8000/v1.")
    if "@" in url or parts.query or parts.fragment:
        raise ValueError("The endpoint's address has a password or a query. Remove it, and name the key's variable.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1").geturl()


def checked_variable(name: Any) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Z_][A-Z\d_]*", name)):
        raise ValueError(
            "api_key_env (apiKeyEnv) is the name of an environment variable in capitals, such as MY_API_KEY, "
            "and never the key itself."
        )
    return name


def checked_file(path: Any) -> str:
    if not str(path).startswith("/") and not re.match(r"[A-Za-z]:[\\/]|\\\\", str(path)):
        raise ValueError("api_key_file (apiKeyFile) is the absolute path of a file, and never the key itself.")
    return str(path)


def checked_body(body: Any) -> dict[str, Any]:
    if not isinstance(body, Mapping):
        raise ValueError('extra_body is a dict of further fields for each request, such as {"top_k": 20}.')
    if taken := [name for name in _OURS if name in body]:
        raise ValueError(f"extra_body may not set {taken[0]!r}, which sparkvlm sets. Remove it.")
    try:
        return json.loads(json.dumps(dict(body), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"extra_body must be plain JSON: {error}.") from None


@dataclass(frozen=True, kw_only=True)
class Serving(OptionGroup):
    api_key_env: str | None = option(None, "The environment variable that holds the key", flag=True, fingerprint=None)
    api_key_file: str | None = option(
        None, "The file that holds the key: a mounted secret", flag=True, fingerprint=None
    )
    max_concurrency: int | None = option(
        None,
        "The most requests in flight, in all; by default 32, or one a worker",
        least=1,
        flag=True,
        fingerprint=None,
    )
    requests_per_minute: float | None = option(
        None, "The most requests a minute, in all", rule=POSITIVE, flag=True, fingerprint=None
    )
    request_budget: int | None = option(None, "Stop after this many requests", least=1, flag=True, fingerprint=None)
    token_budget: int | None = option(
        None, "Stop after this many tokens, in and out", least=1, flag=True, fingerprint=None
    )
    request_timeout: float = option(120.0, "Seconds to wait for a reply", rule=POSITIVE, flag=True, fingerprint=None)
    request_retries: int = option(
        5, "Further attempts when the server is busy or down", least=0, flag=True, fingerprint=None
    )
    max_image_side: int = option(1536, "An image is shrunk to this many pixels on its longer side", least=1, flag=True)
    extra_body: Mapping[str, Any] = option(
        {}, "Further fields for each request; a null removes one", param_default=None, flag=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.api_key_env is not None:
            checked_variable(self.api_key_env)
        if self.api_key_file is not None:
            checked_file(self.api_key_file)
        if self.api_key_env and self.api_key_file:
            raise ValueError("Give api_key_env or api_key_file, not both.")
        checked_body(self.extra_body)

    @property
    def budget(self) -> Budget:
        return Budget(self.request_budget or math.inf, self.token_budget or math.inf)
