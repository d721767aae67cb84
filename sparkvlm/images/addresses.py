"""Identifies the file behind a signed URL, whose signature changes each time that the URL is issued."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Iterable
from typing import Any

from sparkvlm.images import formats
from sparkvlm.images.sources import is_web, origin_of

# Names of query parameters that sign a URL, as in S3, Google Cloud Storage, Azure, CloudFront and OSS.
_SIGNATURE = re.compile(r"(x-\w+-)?signature|hmac|access_token", re.IGNORECASE)
_MAYBE_SIGNATURE = re.compile(r"sig|token", re.IGNORECASE)  # some servers use these as the file's id
_SIGNATURE_EXTRAS = re.compile(  # the expiry, key id and so on, which are dropped along with a signature
    r"x-(amz|goog)-[\w-]+|x-oss-(credential|date|expires|signature-version|security-token)|security-token|x-id"
    r"|(aws|oss)accesskeyid|googleaccessid|key-pair-id|keyname|policy|exp(ires|iry)?|response-[\w-]+"
    r"|s(v|s|rt|p|e|t|ip|pr|r|i|koid|ktid|kt|ke|ks|kv)|rsc[cdelt]",
    re.IGNORECASE,
)
# The parameters that an output may show. Any other may be a secret.
_SAFE_TO_SHOW = re.compile(
    r"(((file|image|img|photo|doc|document|asset|media|item|product|version)[_-]?)?id"
    r"|file|filename|name|sku|page|v|version|w|h|width|height|size|format)=[\w.,/~%+-]{0,200}",
    re.IGNORECASE,
)
_HASH = re.compile(r"#[0-9a-f]{8}$")


class Addresses:
    """Strips signatures from the URLs of one list or table. Each row is a reference, then its other cells.

    `sig` and `token` may be a signature or the file's id. URLs that differ only there count as different files, unless
    the rest of the URL has an id and the rows differ in other cells too.
    """

    def __init__(self, rows: Iterable[tuple[Any, ...]] = ()) -> None:
        first: dict[int, int] = {}
        self._ambiguous = set()
        for url, *cells in (row for row in rows if _may_be_signed(row[0])):
            loose, strict = _unsigned(url, True), hash(_unsigned(url, False))
            if first.setdefault(hash((loose, *(cells if _is_numbered(loose) else ()))), strict) != strict:
                self._ambiguous.add(hash(loose))

    def unsigned(self, reference: str) -> str:
        """The URL without its signature. It may still hold secrets. Any other reference is returned unchanged."""
        if "?" not in reference or not is_web(reference):
            return reference
        loose = _unsigned(reference, True)
        return _unsigned(reference, False) if hash(loose) in self._ambiguous else loose

    def shown(self, reference: str) -> str:
        """A name that is safe to store and unique to the file. Parameters that may be secret become a short hash."""
        if not is_web(reference):
            return origin_of(reference)
        parts = _query(self.unsigned(reference.strip()))
        plain, others = (
            "&".join(filter(_SAFE_TO_SHOW.fullmatch, parts)),
            [p for p in parts if not _SAFE_TO_SHOW.fullmatch(p)],
        )
        hashed = f"#{hashlib.sha256('&'.join(others).encode(errors='replace')).hexdigest()[:8]}" if others else ""
        return origin_of(reference) + (plain and f"?{plain}") + (hashed or "".join(_HASH.findall(reference)))


def shown(reference: str) -> str:
    return Addresses().shown(reference)


def _query(url: str) -> list[str]:
    return list(filter(None, url.partition("#")[0].partition("?")[2].split("&")))


def _may_be_signed(reference: str) -> bool:
    return is_web(reference) and bool(re.search(rf"[?&]({_MAYBE_SIGNATURE.pattern})(=|&|$)", reference, re.IGNORECASE))


@functools.lru_cache(maxsize=64)  # it is called several times for each row
def _unsigned(url: str, loosely: bool) -> str:
    parts = _query(url)
    names = [part.partition("=")[0] for part in parts]
    is_azure = {"sig", "sv"} <= set(names)
    kinds = [_SIGNATURE, *[_MAYBE_SIGNATURE] * (is_azure or (loosely and _may_be_signed(url) and _names_a_file(url)))]
    if not any(kind.fullmatch(name) for kind in kinds for name in names):
        return url
    kept = [
        part
        for part, name in zip(parts, names, strict=True)
        if not any(k.fullmatch(name) for k in (*kinds, _SIGNATURE_EXTRAS))
    ]
    return url.partition("?")[0] + ("?" + "&".join(kept) if kept else "")


def _names_a_file(url: str) -> bool:
    """Whether the URL identifies a file without its token. `/download_v2?token=…` does not."""
    return formats.is_named_as_image(_name(url)) or _is_numbered(url)


def _is_numbered(url: str) -> bool:
    has_id = any(
        _SAFE_TO_SHOW.fullmatch(part) and re.match(r"[\w-]*(id|file|name|sku)=", part.lower()) for part in _query(url)
    )
    return has_id or bool(re.search(r"^\d+(\.|$)|\d{4}|[\da-f]{8}", _name(url)))


def _name(url: str) -> str:
    return url.partition("?")[0].partition("//")[2].partition("/")[2].rpartition("/")[2]
