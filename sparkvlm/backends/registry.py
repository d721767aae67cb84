"""Finds the backend that a model's name stands for."""

from __future__ import annotations

import os
from collections.abc import Callable

from sparkvlm.backends.classifier import descriptor as classifier
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.backends.extractor import descriptor as extractor
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.backends.ocr import descriptor as ocr
from sparkvlm.core.options import Loading

ModelName = str | os.PathLike[str]
# Each takes a name, the options for loading and a revision, and returns None for a name that is not its own.
# The last takes every name.
RESOLVERS: list[Callable[[ModelName, Loading, str | None], Descriptor | None]] = [
    extractor.named,
    classifier.named,
    ocr.named,
    LocalModel.named,
]


def resolve(name: ModelName, loading: Loading, revision: str | None = None) -> Descriptor:
    return next(filter(None, (resolver(name, loading, revision) for resolver in RESOLVERS)))
