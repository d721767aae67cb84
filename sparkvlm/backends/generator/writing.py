"""Sets up token-by-token generation from the options: the stopping rules, the sampler and the grammar."""

from __future__ import annotations

import hashlib
from collections import abc

import numpy as np

from sparkvlm.backends.generator.checks import published_for
from sparkvlm.backends.generator.context import RowContext
from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.core.decoding import Array
from sparkvlm.core.options import Options
from sparkvlm.engine.grammar import Constraint
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.sampling import Rules, Sampler
from sparkvlm.engine.search import decode
from sparkvlm.engine.sequence import Sequence
from sparkvlm.questions.confidence import Written
from sparkvlm.questions.loops import is_looping

_LOOP_CHECK_INTERVAL = 4  # tokens


class Writer:
    def __init__(self, loaded: LoadedModel, options: Options) -> None:
        self._loaded, self._family, self._options = loaded, loaded.family, options
        self.stop_ids = self._family.stop_ids | frozenset(options.stop_token_ids)
        self._published = published_for(options, self._family)
        self._constraints: dict[str, Constraint] = {}

    def rules(self, prompt_length: int) -> Rules:
        options, published, total = self._options, self._published, self._family.context_length
        total = total if options.max_length is None else min(total, options.max_length)
        penalty, ngram_size = options.repetition_penalty, options.no_repeat_ngram_size
        return Rules(
            int(min(options.most_new_tokens, total - prompt_length)),
            self._least_new_tokens(prompt_length),
            self.stop_ids,
            frozenset([*options.ignore_token_ids, *published.suppress_tokens]),
            published.repetition_penalty if penalty is None else penalty,
            published.no_repeat_ngram_size if ngram_size is None else ngram_size,
            self._has_stop_string if options.stop_strings else None,
            self._is_looping if options.on_loop == "stop" else None,
            published.begin_suppress_tokens,
            [list(word) for word in published.bad_words_ids if len(word) > 1 or word[0] not in self.stop_ids],
        )

    def _least_new_tokens(self, prompt_length: int) -> int:
        options, published = self._options, self._published
        if options.min_new_tokens is not None or options.min_length is not None:
            return max(options.min_new_tokens or 0, (options.min_length or 0) - prompt_length)
        return published.min_length - prompt_length if published.min_new_tokens is None else published.min_new_tokens

    def constraint(self, grammar: str) -> Constraint:
        """The grammar's cached constraint, in its initial state. Copy it before advancing it."""
        if grammar not in self._constraints:
            is_json = self._options.output_schema is not None
            self._constraints[grammar] = Constraint(self._loaded.vocabulary, grammar, self.stop_ids, is_json)
        return self._constraints[grammar]

    def write(
        self, sequence: Sequence, logits: Array, rules: Rules, sampler: Sampler, grammar: str | None
    ) -> Steps[Outcome]:
        constraint = self.constraint(grammar).copy() if grammar else None
        return decode(sequence, logits, rules, sampler, self._family.vocab_size, self._options.multibyte, constraint)

    def written(self, outcome: Outcome, grammar: str) -> Written:
        constraint, ids = self.constraint(grammar), outcome.token_ids
        return Written(constraint.text(ids), constraint.lengths(ids), outcome.logprobs)

    def sampler(self, context: RowContext) -> Sampler:
        options = self._options
        if not options.sampling:
            return Sampler()
        seed = None
        if options.seed is not None:
            # Seed from the row's content, since its position changes with batches and partitions.
            digest = hashlib.sha256(f"{options.seed}:".encode() + context.fingerprint.tobytes()).digest()
            seed = int.from_bytes(digest, "little")
        return Sampler(np.random.default_rng(seed), options.temperature, options.top_k, options.top_p)

    def _has_stop_string(self, produced: abc.Sequence[int]) -> bool:
        text = self._text(produced)
        return any(stop in text for stop in self._options.stop_strings)

    def _is_looping(self, produced: abc.Sequence[int]) -> bool:
        return len(produced) % _LOOP_CHECK_INTERVAL == 0 and is_looping(self._text(produced))

    def _text(self, produced: abc.Sequence[int]) -> str:
        return self._family.tokenizer.decode(produced, self._options.keep_special_tokens)
