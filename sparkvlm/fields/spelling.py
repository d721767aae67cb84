"""Corrects letters that OCR was unsure of, in a name or an address that the labels have spelt before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparkvlm.fields.candidates import Candidate
from sparkvlm.fields.vocabulary import letters_and_digits

_UNSURE = 0.9  # OCR's confidence in a word; nine in ten right words are above it, and a PDF's own have 1
_LEAST_LETTERS = 3  # of a word; "Block A" is no misreading of "Block B"
_LETTERS_EACH = 8  # of the value, for each correction
_LOOK_ALIKE = ({"0", "o"}, {"1", "i"}, {"1", "l"}, {"5", "s"}, {"8", "b"})


def respelt(candidate: Candidate, known: Sequence[str]) -> Candidate:
    """With the one known value that differs only in such letters, if there is one. No digit becomes another."""
    if not (known and candidate.value) or candidate.key in map(letters_and_digits, known):
        return candidate
    fitting = [text for text in known if _could_be(candidate, letters_and_digits(text))]
    return replace(candidate, value=fitting[0]) if len(fitting) == 1 else candidate


def _could_be(candidate: Candidate, wanted: str) -> bool:
    if len(candidate.key) != len(wanted):
        return False
    letters = [(letter, word) for word in candidate.span.words for letter in letters_and_digits(word.text)]
    start = "".join(letter for letter, _ in letters).find(candidate.key)  # a span may begin within a word
    changes = [
        (read, right, word) for (read, word), right in zip(letters[start:], wanted, strict=False) if read != right
    ]
    return 0 < len(changes) <= len(wanted) / _LETTERS_EACH and all(
        word.confidence < _UNSURE
        and (
            {read, right} in _LOOK_ALIKE
            or ((read + right).isalpha() and sum(map(str.isalpha, word.text)) >= _LEAST_LETTERS)
        )
        for read, right, word in changes
    )
