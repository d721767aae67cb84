"""Zero-shot classification: embeds the choices, and scores an image against them."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparkvlm.backends.embedder.towers import Towers, unit
from sparkvlm.core.decoding import Array
from sparkvlm.core.request import Result
from sparkvlm.engine.reuse import LruCache
from sparkvlm.models.dual_encoder import DualEncoder, Tokens
from sparkvlm.questions import scores
from sparkvlm.questions.choices import Choices

_CACHE_BYTES = 128 << 20  # 40,000 labels of SigLIP base
_BASELINE_LABEL = "something"  # for a model with no `label_bias`, a label applies if it scores above this one
_LEAD_SHARE, _MOST_BONUS = 0.5, 3.0  # tuned on the even rows of `benchmarks/catalogue.py departments`


def label_tokens(family: DualEncoder, choices: Choices, templates: Sequence[str]) -> dict[str, tuple[Tokens, ...]]:
    """Tokenise each choice in each template. Its description is used if it has one, since it may be just a code."""
    descriptions = choices if isinstance(choices, Mapping) else {}
    texts = {name: (descriptions.get(name) or "").strip() or name.strip() for name in choices}
    return {name: tuple(family.tokens(form.replace("{}", text)) for form in templates) for name, text in texts.items()}


def ties_in(family: DualEncoder, texts: Mapping[str, tuple[Tokens, ...]]) -> dict[str, str]:
    """An error message for each choice that has the same tokens as another."""
    seen: dict[tuple[Tokens, ...], str] = {}
    ties = {}
    for name, some in texts.items():
        if (first := seen.setdefault(some, name)) != name:
            cut = any(tokens.cut for tokens in some)
            remedy = "Shorten them, or label_template" if cut else "Give them descriptions in other words"
            message = f"The choices {first[:60]!r} and {name[:60]!r} are the same to {family.name}. {remedy}."
            ties[first] = ties[name] = message
    return ties


def _with_lead(logits: dict[str, float]) -> dict[str, float]:
    """Raise the best label by part of its lead over the others' median.

    A broad label, such as "furniture", gets a low logit even when it is right, but it stands out from the wrong ones.
    """
    *others, best = sorted(logits.values())
    bonus = min(_LEAD_SHARE * (best - statistics.median(others or [best])), _MOST_BONUS)
    return {name: logit + bonus * (logit == best) for name, logit in logits.items()}


@dataclass(frozen=True)
class LabelSet:
    names: list[str]
    vectors: Array
    cut: bool
    ties: dict[str, str]


class Classifier:
    """Scores images against labels, and caches the labels' vectors."""

    def __init__(self, towers: Towers) -> None:
        self._towers = towers
        self._vectors: LruCache[Array] = LruCache(_CACHE_BYTES)

    def labels(self, choices: Choices, templates: Sequence[str]) -> LabelSet:
        texts = label_tokens(self._towers.family, choices, templates)
        cut = any(tokens.cut for some in texts.values() for tokens in some)
        vectors = np.stack([self._vector(some) for some in texts.values()])
        return LabelSet(list(texts), vectors, cut, ties_in(self._towers.family, texts))

    def result(self, image: Array, labels: LabelSet, templates: Sequence[str], multi_label: bool) -> Result:
        logits = dict(zip(labels.names, self._towers.logits(image, labels.vectors), strict=True))
        if multi_label:
            bias = self._towers.family.label_bias
            if bias is None:
                bias = -self._towers.logits(image, self.labels([_BASELINE_LABEL], templates).vectors)[0]
            else:
                logits = _with_lead(logits)
            result = scores.applying({name: scores.sigmoid(logit + bias) for name, logit in logits.items()})
        else:
            result = scores.picked(logits, labels.names)
        return replace(result, finish_reason="length") if labels.cut else result

    def _vector(self, texts: tuple[Tokens, ...]) -> Array:
        if (vector := self._vectors.get(texts)) is None:
            vector = unit(np.mean([self._towers.text(tokens) for tokens in texts], axis=0))
            self._vectors.put(texts, vector, vector.nbytes)
        return vector
