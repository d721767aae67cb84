"""How one field of a schema is asked for by itself, and how its short answer is read."""

from __future__ import annotations

import re
from typing import Any

from sparkvlm.questions import frames
from sparkvlm.questions.field import Field
from sparkvlm.questions.frames import Frame
from sparkvlm.questions.values import Values, checked
from sparkvlm.questions.words import says_nothing

_ASKS = re.compile(
    r".*\?|(what|which|who|where|when|how|is|are|does|do|give|list|name|read|write|describe|say|count) (?!of\b)",
    re.IGNORECASE | re.DOTALL,
)
# Names of fields that are copied from the image, and so may be absent. A title or a colour can always be given.
_COPIED = re.compile(r"\b(number|no|id|code|e ?mail|phone|fax|iban|url|website|address|name|brand|sku|isbn|plate)$")


def is_simple(item: Field) -> bool:
    """Whether the field can be asked for with one short question."""
    if item.shape == "array":
        return (
            item.is_plain
            and item.element.shape == "scalar"
            and bool(item.element.options or item.element.kind == "string")
        )
    return item.shape == "scalar" and not (item.is_time and "pattern" in item.rules)  # a pattern needs a grammar


def question_for(item: Field, prompt_asks_it: bool) -> Frame:
    name, description = words(item.name), item.description
    if _ASKS.match(description):
        return frames.following(description)
    if prompt_asks_it and not description:
        return Frame(wants_json=False)
    about = f"{name} ({description.rstrip('.')})" if description else name
    if item.shape == "array":
        return frames.following(
            f"What are the {about}?" if item.element.options else f"List the {about}, separated by commas."
        )
    if item.kind != "boolean":
        return frames.following(f"What is the {about}?")
    verb, _, rest = about.partition(" ")
    forms = {"is": f"Is this {rest}?", "has": f"Does it have {rest}?", "contains": f"Does it contain {rest}?"}
    return frames.following(forms.get(verb if rest else "", f"Is this {about}?"))


def presence_question(item: Field) -> Frame | None:
    """A yes-or-no question on whether the field is in the image, since a model invents a value that is not."""
    name = words(item.name)
    if item.description and name not in item.description.lower():  # the name may mean nothing
        name = "date" if item.is_time else ""
    printed = item.is_time or (item.is_number and not item.is_integer) or item.nullable or _COPIED.search(name)
    if not (name and printed and item.shape == "scalar"):
        return None
    return frames.yes_or_no(Frame(after=f"Is there a {name} in this image?", default="", alone=True))


def read(text: str, item: Field, values: Values) -> Any:
    """Convert a short answer to the field's type. Raises NoValue."""
    if item.shape == "array":
        texts = [] if says_nothing(text) else re.split(r"[,;](?!\d)|\n", _without_preamble(text, item))
        parts = [_truncated(re.sub(r"^(?:[-*]|\d+[.)]|and) ", "", part.strip()), item.element) for part in texts]
        seen = [part.casefold() for part in parts]
        items = [part for at, part in enumerate(parts) if part and seen[at] not in seen[:at]]
        return checked(items[: item.rules.get("maxItems")], item)
    if item.kind != "string" or says_nothing(text):
        return values.converted(text, item)
    return checked(_truncated(_without_preamble(text, item), item), item)


def words(name: str) -> str:
    """`invoiceDate` and `invoice_date` are both `invoice date`."""
    return " ".join(re.sub(r"(?<=[a-z\d])(?=[A-Z])|[_-]", " ", name).lower().split())


def _without_preamble(text: str, item: Field) -> str:
    """Strip an opening that repeats the question ("The total is"), and a final full stop."""
    return re.sub(rf"^(?:the )?{re.escape(words(item.name))}(?: is| are|:) ", "", text, flags=re.I).removesuffix(".")


def _truncated(text: str, item: Field) -> str:
    return text[: item.rules.get("maxLength")]
