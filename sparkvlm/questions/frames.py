"""The instructions that go before and after a user's prompt. docs/typed-answers.md compares their accuracy."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_uppercase

from sparkvlm.questions.templates import CHOICE

_SUBJECT = "What is the main subject of this image?"
_YES_OR_NO = " Answer yes or no."
_AS_JSON = re.compile(r",? (?:as|in|into|using) (?:an? )?(?:valid )?JSON(?: object| format)?\b", re.IGNORECASE)
_ABOUT_JSON = re.compile(r'\bJSON\b|\{\s*"', re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.?!]\s)|(?<=\n)")


@dataclass(frozen=True)
class Frame:
    before: str = ""
    after: str = ""
    default: str = "Describe this image."  # the prompt of a row that has none
    values: Mapping[str, str] = field(default_factory=dict)  # for fields of the prompt that need no column
    wants_json: bool = True
    alone: bool = False  # leaves the user's prompt out

    def edited(self, prompt: str) -> str:
        """The user's prompt for this frame. Unless `wants_json`, requests for JSON are cut, or the model would obey."""
        if self.alone:
            return ""
        if self.wants_json or not _ABOUT_JSON.search(prompt):
            return prompt
        sentences = _SENTENCE_END.split(_AS_JSON.sub("", prompt))
        return "".join(sentence for sentence in sentences if not _ABOUT_JSON.search(sentence)).strip()


def following(question: str) -> Frame:
    """A question that is put after the user's prompt, if there is one."""
    return Frame(after=f"\n{question}", default="", wants_json=False)


def briefly(question: Frame) -> Frame:
    return _around(question, "", "\nGive a very brief answer.")


def open_question(question: Frame | None) -> Frame:
    return _around(question, "", " Answer briefly.")


def as_asked(question: Frame | None) -> Frame:
    return _around(question, "", "")


def in_a_sentence(choice: str) -> str:
    """The choice as the start of a full-sentence answer."""
    article = "" if re.match(r"(?i)(an?|the) ", choice) else "a "
    return f"The image shows {article}{choice}"


def lettered(question: Frame | None, shown: Sequence[str]) -> Frame:
    lines = "".join(f"{letter}. {text}\n" for letter, text in zip(ascii_uppercase, shown, strict=False))
    return _around(question, "Question: ", f"\nChoices:\n{lines}Answer with the letter.")


def yes_or_no(question: Frame) -> Frame:
    return _around(question, "", _YES_OR_NO)


def confirming(question: Frame | None, choice: str) -> Frame:
    return _around(question, "", f" Is it {choice}?{_YES_OR_NO}")


def applying(question: Frame | None, choice: str, has_images: bool) -> Frame:
    asked = f"Does this image show {choice}?" if has_images else f'Does "{choice}" apply?'
    return _around(question or Frame(default="", wants_json=False), "", f"\n{asked}{_YES_OR_NO}")


def filling(choice: str, markup: bool) -> Frame:
    """For a prompt with a {choice} field."""
    return Frame(after="" if markup else _YES_OR_NO, values={CHOICE: choice})


def listing(shown: Sequence[str], many: bool, key: str) -> Frame:
    """Lists all the choices at once, for a strong model behind an endpoint."""
    lines = "".join(f"- {text}\n" for text in shown)
    wanted = "a list of every choice that applies, perhaps none" if many else "the one best choice"
    after = f'\nChoices:\n{lines}Reply with a JSON object whose "{key}" is {wanted}.'
    return Frame(after=after, default="What does this image show?" if many else _SUBJECT)


def to_schema(schema: str) -> Frame:
    """Puts the schema in the prompt, since a server may enforce it without showing it to the model."""
    after = f"\nReply with a JSON object that follows this schema. Use null for what is not there.\n{schema}"
    return Frame(after=after, default="Read this image.")


def _around(question: Frame | None, before: str, after: str) -> Frame:
    inner = question or Frame(default=_SUBJECT)
    return replace(inner, before=before + inner.before, after=inner.after + after)
