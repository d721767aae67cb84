"""Text to token ids, keeping what a user wrote apart from the prompt's markup."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tokenizers

from sparkvlm.core.piece import Piece
from sparkvlm.models.assets import Assets


@dataclass(frozen=True)
class AddedToken:
    id: int
    lstrip: bool = False
    rstrip: bool = False


class Tokenizer(ABC):
    def __init__(self, added: dict[str, AddedToken]) -> None:
        self.added = added
        longest_first = sorted(added, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    @abstractmethod
    def encode_text(self, text: str, first: bool) -> list[int]:
        """Encode ordinary text. `first` says that no token comes before it."""

    @abstractmethod
    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        """Return the text, with or without its special tokens."""

    @abstractmethod
    def described(self) -> Any:
        """The vocabulary, for a grammar: a tokenizer.json's text, or what llguidance's TokenizerWrapper takes."""

    def encode(self, pieces: Iterable[Piece]) -> list[int]:
        """Give what the tokenizer would for the joined text, had the user's part no special strings."""
        texts, tokens = [""], []
        for piece in pieces:
            head, *rest = self._pattern.split(piece.text) if piece.markup else [piece.text]
            texts[-1] += head
            tokens += [self.added[name] for name in rest[::2]]
            texts += rest[1::2]
        ids: list[int] = []
        for before, text, after in zip([None, *tokens], texts, [*tokens, None], strict=True):
            text = text.lstrip() if before and before.rstrip else text
            text = text.rstrip() if after and after.lstrip else text
            ids += self.encode_text(well_formed(text), before is None) if text else []
            ids += [after.id] if after else []
        return ids


class JsonTokenizer(Tokenizer):
    """A checkpoint's `tokenizer.json`."""

    def __init__(self, assets: Assets) -> None:
        self._assets = assets
        spec = assets.json("tokenizer.json")
        added = {
            token["content"]: AddedToken(token["id"], token["lstrip"], token["rstrip"])
            for token in spec["added_tokens"]
        }
        super().__init__(added)
        spec.update(added_tokens=[], post_processor=None, truncation=None, padding=None)
        self._first = self._later = _compile(spec)
        if (spec.get("pre_tokenizer") or {}).get("prepend_scheme") == "first":
            spec["pre_tokenizer"]["prepend_scheme"] = "never"
            self._later = _compile(spec)

    @cached_property
    def _whole(self) -> Any:
        return _compile(self._assets.json("tokenizer.json"))

    def described(self) -> Any:
        return self._assets.text("tokenizer.json")

    def encode_text(self, text: str, first: bool) -> list[int]:
        return list((self._first if first else self._later).encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        # An output head can have more rows than there are tokens.
        known = [token for token in ids if self._whole.id_to_token(token) is not None]
        return self._whole.decode(known, skip_special_tokens=not special)


class SentenceTokenizer:
    """A text encoder's `tokenizer.json`. It puts the start and end tokens around a text, and no special token in it."""

    def __init__(self, assets: Assets) -> None:
        spec, config = assets.json("tokenizer.json"), assets.optional("tokenizer_config.json")
        model, added = spec["model"], spec["added_tokens"]
        if (config.get("tokenizer_class") or "BertTokenizer").startswith("BertTokenizer"):
            _configure_bert_normalizer(spec.get("normalizer") or {}, config)
        if model.get("type") == "Unigram":
            # Its vocabulary has the special tokens too, where a text could match them. None matches a space.
            special = {token["content"] for token in added if token["special"]}
            model["vocab"] = [[f" {piece}" if piece in special else piece, score] for piece, score in model["vocab"]]
            self.unknown_id, highest = model["unk_id"], len(model["vocab"]) - 1
        else:
            self.unknown_id, highest = model["vocab"].get(model.get("unk_token")), max(model["vocab"].values())
        words = [token for token in added if not token["special"]]
        self.highest_id = max([highest, *(token["id"] for token in words)])
        spec.update(added_tokens=words, truncation=None, padding=None)
        self._tokenizer = _compile(spec)
        # The library numbers added words anew, so they move if a special token came before them.
        self._moved = {self._tokenizer.token_to_id(token["content"]): token["id"] for token in words}
        if len(self.encode("")) != 2:
            raise ValueError("tokenizer.json does not put one token before a text and one after it")

    def encode(self, text: str) -> list[int]:
        ids = list(self._tokenizer.encode(well_formed(text), add_special_tokens=True).ids)
        return [*ids[:1], *(self._moved.get(token, token) for token in ids[1:-1]), *ids[1:][-1:]]


def _configure_bert_normalizer(normalizer: dict[str, Any], config: dict[str, Any]) -> None:
    """In transformers' BertTokenizer, tokenizer_config.json overrules tokenizer.json."""
    if normalizer.get("type") == "BertNormalizer":
        normalizer.update(
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        )


def well_formed(text: str) -> str:
    """A lone surrogate is not Unicode, and would make a tokenizer raise."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _compile(spec: dict[str, Any]) -> Any:
    if tokenizers.__version__.startswith("0.19."):  # it knows a merge only as one string
        merges = spec["model"].get("merges", [])
        merges[:] = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
    except Exception as error:  # the library raises no narrower kind
        raise ValueError(f"tokenizer.json: {error}") from error
    # From tokenizers 1.0 on, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
