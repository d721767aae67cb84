"""Keeps an answer inside a JSON Schema or a regular expression, with llguidance."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import RowError

# One fixed layout: every token of it is then forced, and a model cannot ramble in whitespace.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_CLOSING = re.compile(rb'[^"]*"[,.:;)\]}>]')
_FINISHED = re.compile(rb'\A(?:[^"]|"(?:[^"\\]|\\.)*")*', re.DOTALL)  # all but a string that is still open


def grammar_for(schema: Mapping[str, Any] | None, regex: str | None, lead: str) -> str:
    """`lead` is what the model would write before its answer anyway."""
    if schema is None:
        # Rust's regex syntax, as a lark terminal: only the delimiter and line breaks need escaping.
        body = "/" + _escaped(regex or "") + "/"
    else:
        body = "%json " + json.dumps({**schema, "x-guidance": _LAYOUT})
    grammar = LLMatcher.grammar_from_lark(f"start: {json.dumps(lead) if lead else ''} answer\nanswer: {body}\n")
    if problem := LLMatcher.validate_grammar(grammar):
        # The rest of llguidance's message quotes the grammar, which the user never wrote.
        reason = re.sub(r"^at \d+\(\d+\): |\n\s*\d+ \|.*", "", problem.strip(), flags=re.DOTALL)
        raise ValueError(f"The output {'regex' if schema is None else 'schema'} is not supported: {reason}")
    return grammar


def _escaped(regex: str) -> str:
    out, escaped = [], False
    for char in regex:
        letter = {"/": "/", "\n": "n", "\r": "r"}.get(char)
        out.append(char if letter is None else letter if escaped else f"\\{letter}")
        escaped = char == "\\" and not escaped
    return "".join(out)


class Vocabulary:
    def __init__(self, source: Any, size: int, stop_ids: Collection[int]) -> None:
        """From the text of a tokenizer.json, or from an object that lists its tokens' bytes."""
        described = source if isinstance(source, str) else TokenizerWrapper(source)
        self.tokenizer = LLTokenizer(described, n_vocab=size, eos_token=min(stop_ids))
        self._size = size

    @cached_property
    def closing_quotes(self) -> list[int]:
        """Tokens such as `",`. JSON lets one open a string too, but a model that picks it means to close one."""
        return [token for data, token in self._punctuation.items() if _CLOSING.match(data)]

    @cached_property
    def quoted(self) -> dict[int, int]:
        """From tokens such as `[` to those that go on with a quote, `["`."""
        tokens = self._punctuation
        opening = (data for data in tokens if data.endswith((b"[", b" ")) and data + b'"' in tokens)
        return {tokens[data]: tokens[data + b'"'] for data in opening}

    @cached_property
    def _punctuation(self) -> dict[bytes, int]:
        spellings = ((self.tokenizer.decode_bytes([token]), token) for token in range(self._size))
        return {data: token for data, token in spellings if b'"' in data or data.endswith((b"[", b" "))}


class Constraint:
    """One row's place in a grammar."""

    def __init__(self, vocabulary: Vocabulary, grammar: str, stop_ids: Collection[int], is_json: bool) -> None:
        self._tokenizer = vocabulary.tokenizer
        self._matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if self._matcher.is_error():
            raise ValueError(f"The output schema or regex does not suit this model: {self._matcher.get_error()}")
        self._stop_ids = list(stop_ids)
        self._closing_quotes = vocabulary.closing_quotes if is_json else []
        self._quoted = vocabulary.quoted if is_json else {}
        self._open_string = b""  # the string that is being written, from its quote on

    def copy(self) -> Constraint:
        other = copy.copy(self)
        other._matcher = self._matcher.deep_copy()
        return other

    @property
    def finished(self) -> bool:
        return self._matcher.is_stopped()

    def forced(self) -> Sequence[int]:
        """The tokens that must come next."""
        return self._matcher.compute_ff_tokens()

    def mask(self, scores: Array) -> Array:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(bits, count=len(scores), bitorder="little").view(bool)
        self._check()
        allowed[self._stop_ids] = self._matcher.is_accepting()
        masked, top = np.where(allowed, scores, np.float32(-np.inf)), int(scores.argmax())
        if not allowed[top]:
            # If the top token is masked, add its probability to its longest allowed prefix. Otherwise a model
            # that picks `",` where only `"}` may come would never close the string.
            prefix = next((token for token in self._prefixes(top) if allowed[token] and scores[token] > -np.inf), None)
            if prefix is not None:
                masked[prefix] = np.logaddexp(masked[prefix], scores[top])
        return masked if self._open_string else self._healed(masked)

    def _healed(self, masked: Array) -> Array:
        """Open a string with the tokens that the model was trained on.

        It has never seen a quote after a bare `[` or space, since the two would have been one token. Led there, it
        closes the array, or starts the string with junk.
        """
        digit = self._tokenizer.tokenize_bytes(b"1")[-1]
        for bare, quoted in self._quoted.items():
            if min(masked[bare], masked[quoted]) > -np.inf and self._matcher.validate_tokens([bare, digit]) < 2:
                masked[bare], masked[quoted] = -np.inf, np.logaddexp(masked[bare], masked[quoted])
        if np.isfinite(masked).sum() > np.isfinite(masked[self._closing_quotes]).sum():
            masked[self._closing_quotes] = -np.inf
        return masked

    def _prefixes(self, token: int) -> Iterator[int]:
        """The tokens that spell a start of this one, longest first. A stop token counts as a closing quote."""
        data = b'"\n' if token in self._stop_ids else self._tokenizer.decode_bytes([token])
        for length in range(len(data) - 1, 0, -1):
            if len(tokens := self._tokenizer.tokenize_bytes(data[:length])) == 1:
                yield tokens[0]

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        if self._closing_quotes:
            self._open_string = _FINISHED.sub(b"", self._open_string + self._tokenizer.decode_bytes([token]))
        self._check()

    def text(self, ids: Sequence[int]) -> str:
        """Exactly what the grammar saw. A tokenizer's own decoding may drop a first space."""
        return self._tokenizer.decode_str([token for token in ids if token not in self._stop_ids])

    def lengths(self, ids: Sequence[int]) -> list[int]:
        """Each token's share of `text`, in bytes."""
        return [0 if token in self._stop_ids else len(self._tokenizer.decode_bytes([token])) for token in ids]

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().partition("\n")[0]
            raise RowError("grammar_failed", f"The constraint could not be followed ({reason}). Simplify it.")
