"""Takes the secrets out of a URL, an object's URI or a path, for anything that is shown or stored."""

from __future__ import annotations

import os
import re

from sparkvlm.images import formats

_EXTENSIONS = (*formats.EXTENSIONS, *formats.VIDEO_EXTENSIONS)
_STORE = re.compile(r"(s3[an]?|gc?s|abfss?|hdfs|viewfs)://", re.IGNORECASE)
_URL = re.compile(r"(?!file:)([a-z][a-z0-9+]+:)?//", re.IGNORECASE)
# An unescaped password may hold any character. In an object store's URI it has no `@`, though the key often has.
_USER = re.compile(r"^([^/]*//)(?:[^/?#]*|[^/[]*:(?!\d+[/?#]).*)@", re.DOTALL)
_STORE_USER = re.compile(r"^(\w+://)(?:[^/]*|[^/]*:(?!\d+/)[^@]*)@")


def redact(reference: str, is_whole_name: bool = False) -> str:
    """Drop the user and password, and the query and fragment, where signed URLs carry their secret.

    An object's key or a file's name may contain `#` and `?`. It is cut there only if what follows looks like a query,
    and never if the name came from a directory listing (`is_whole_name`).
    """
    if _URL.match(reference) and not (is_whole_name or _STORE.match(reference)):
        return _before_query(_USER.sub(r"\1", reference))
    reference = _STORE_USER.sub(r"\1", reference)
    head = _before_query(reference)
    tail = reference.removeprefix(head).lower()
    goes_on = tail.endswith(_EXTENSIONS) and not ("&" in tail and "=" in tail)
    is_query = tail and not goes_on and ("=" in tail or head.lower().endswith(_EXTENSIONS))
    return head if is_query and not is_whole_name and not _is_file(reference) else reference


def _before_query(reference: str) -> str:
    return re.split("[?#]", reference)[0]


def _is_file(reference: str) -> bool:
    """Whether a local file really has this name, such as the `a.jpg?w=100` that wget saves."""
    return os.path.isabs(reference) and os.path.isfile(reference)
