"""Keeps an answer inside a JSON Schema or a regular expression, with llguidance."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import RowError

# One fixed layout: every token of it is then forced, and a model cannot ramble in whitespace.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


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
        spelled = {"/": "/", "\n": "n", "\r": "r"}.get(char)
        out.append(char if spelled is None else spelled if escaped else f"\\{spelled}")
        escaped = char == "\\" and not escaped
    return "".join(out)


def vocabulary(source: Any, size: int, stop_ids: Collection[int]) -> LLTokenizer:
    """From the text of a tokenizer.json, or from an object that lists its tokens' bytes."""
    described = source if isinstance(source, str) else TokenizerWrapper(source)
    return LLTokenizer(described, n_vocab=size, eos_token=min(stop_ids))


class Constraint:
    """One row's place in a grammar."""

    def __init__(self, tokenizer: LLTokenizer, matcher: LLMatcher, stop_ids: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._matcher = matcher
        self._stop_ids = list(stop_ids)

    @classmethod
    def start(cls, tokenizer: LLTokenizer, grammar: str, stop_ids: Collection[int]) -> Constraint:
        matcher = LLMatcher(tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(f"The output schema or regex does not suit this model: {matcher.get_error()}")
        return cls(tokenizer, matcher, stop_ids)

    def copy(self) -> Constraint:
        return Constraint(self._tokenizer, self._matcher.deep_copy(), self._stop_ids)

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
        return masked

    def _prefixes(self, token: int) -> Iterator[int]:
        """The tokens that spell a start of this one, longest first. A stop token counts as a closing quote."""
        spelled = b'"\n' if token in self._stop_ids else self._tokenizer.decode_bytes([token])
        for length in range(len(spelled) - 1, 0, -1):
            if len(tokens := self._tokenizer.tokenize_bytes(spelled[:length])) == 1:
                yield tokens[0]

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def text(self, ids: Sequence[int]) -> str:
        """Exactly what the grammar saw. A tokenizer's own decoding may drop a first space."""
        return self._tokenizer.decode_str([token for token in ids if token not in self._stop_ids])

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().partition("\n")[0]
            raise RowError("grammar_failed", f"The constraint could not be followed ({reason}). Simplify it.")
