"""How one field of a schema is asked for by itself, and how its short answer is read."""

from __future__ import annotations

import re
from typing import Any

from sparkvlm.questions import frames
from sparkvlm.questions.field import Field
from sparkvlm.questions.frames import Frame
from sparkvlm.questions.values import Values, checked
from sparkvlm.questions.words import folded, says_nothing

_ASKS = re.compile(
    r".*\?|(what|which|who|where|when|how|is|are|does|do|give|list|name|read|write|describe|say|count) (?!of\b)",
    re.IGNORECASE | re.DOTALL,
)
# Names of fields that are copied from the image, and so may be absent. A title or a colour can always be given.
_COPIED = re.compile(r"\b(number|no|id|code|e ?mail|phone|fax|iban|url|website|address|name|brand|sku|isbn|plate)$")
_BETWEEN_ITEMS = re.compile(r"[,;](?!\d)|\n")
_COUNT = re.compile(r"(?:total )?(?:(?:num|no|nr|number|count) of|n|num|count) (.+)|(.+) count")
_PLURAL = re.compile(
    r"(?:.* )?(?:people|children|men|women|feet|teeth|mice|geese|sheep|fish|cattle|staff|\w+[^siu\W]s)"
)
# Words that only look plural, and a quantity's unit, as in `price_in_cents`.
_NOT_PLURAL = re.compile(
    r".*(?:(?:in|out)doors|(?:up|down)stairs|sideways|overseas|news|series|species|lens|gas|canvas|christmas|sales)"
    r"|.+ (?:second|minute|hour|day|week|month|year|cent|dollar|euro|gram|meter|metre|pixel|byte|degree|m)s"
)
_NO_ONE = re.compile(
    r"(?:there (?:is|are) )?(?:none|nobody|nothing|no(?! (?:\w+ )?(?:answer|idea|information|way)\b))\b"
)
# The model's reply, if it must hold a value. It may end with a full stop, as the model's own replies do.
_INTEGER, _FRACTION = r"-?[0-9]{1,18}", r"([.,][0-9]{1,9}){0,4}"
_DATE, _TIME = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}", r" [0-9]{1,2}:[0-9]{2}(:[0-9]{2})?( [AP]M)?"


def is_simple(item: Field) -> bool:
    """Whether the field can be asked for with one short question."""
    if item.shape == "array":
        return (
            item.is_plain
            and item.element.shape == "scalar"
            and bool(item.element.options or item.element.kind == "string")
        )
    return item.shape == "scalar" and not (item.is_time and "pattern" in item.rules)  # a pattern needs a grammar


def question_for(item: Field, prompt_asks_it: bool, has_images: bool = True) -> Frame:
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
    if things := counted(item):
        return frames.following(f"How many {things}{about.removeprefix(name)} are there?")
    if (scale := _scale(item)) and not description:
        return frames.following(f"On a scale of {scale}, what is the {name}?")
    if item.kind != "boolean":
        return frames.following(f"What is the {about}?")
    verb, _, rest = about.partition(" ")
    forms = {"is": f"Is this {rest}?", "has": f"Does it have {rest}?", "contains": f"Does it contain {rest}?"}
    usual = (
        f"Does this image show any {about}?" if has_images and _is_plural(name) and not rest else f"Is this {about}?"
    )
    return frames.following(forms.get(verb if rest else "", usual))


def counted(item: Field) -> str | None:
    """What an integer counts, if its name says so: `people`, `num_cats` or `dog_count`."""
    if not item.is_integer or item.options:
        return None
    name = words(item.name)
    if found := _COUNT.fullmatch(name):
        things = found[1] or found[2]
        return things if _is_plural(things) else "people" if things == "person" else f"{things}s"
    return name if _is_plural(name) else None


def is_count(item: Field) -> bool:
    return item.is_integer and (bool(counted(item)) or item.description.lower().startswith("how many "))


def may_be_absent(item: Field) -> bool:
    """Whether an image can lack the value. A count is then 0, and a rating can always be given."""
    return not (is_count(item) or _scale(item))


def pattern_for(item: Field) -> str:
    """A regular expression for a reply that holds a number, a date or a timestamp."""
    if item.is_time:
        return _DATE + _TIME * (item.kind == "timestamp") + r"\.?"
    return _INTEGER + _FRACTION * (not item.is_integer) + r"\.?"


def presence_question(item: Field) -> Frame | None:
    """A yes-or-no question on whether the field is in the image, since a model invents a value that is not."""
    name = _known_name(item)
    if not (name and item.shape == "scalar"):
        return None
    things = counted(item)
    return _yes_or_no(f"Does this image show any {things}?" if things else f"Is there a {name} in this image?")


def is_copied(item: Field) -> bool:
    """Whether the field is one that the model copies from the image, so that every reply to it needs checking."""
    is_amount = item.is_number and not item.is_integer
    return bool(item.is_time or is_amount or item.nullable or _COPIED.search(_known_name(item)))


def confirmation(item: Field, text: str) -> Frame:
    """A yes-or-no question on whether the model's reply is the field's value."""
    return _yes_or_no(f'Is "{text.removesuffix(".")}" the {_known_name(item)}?')


def read(text: str, item: Field, values: Values) -> Any:
    """Convert a short answer to the field's type. Raises NoValue."""
    if item.shape == "array":
        texts = [] if says_nothing(text) else _BETWEEN_ITEMS.split(_without_preamble(text, item))
        parts = [_truncated(re.sub(r"^(?:[-*]|\d+[.)]|and) ", "", part.strip()), item.element) for part in texts]
        seen = [part.casefold() for part in parts]
        items = [part for at, part in enumerate(parts) if part and seen[at] not in seen[:at]]
        return checked(items[: item.rules.get("maxItems")], item)
    if is_count(item) and _NO_ONE.match(folded(text)) and not re.search(r"\d|,| but | than ", text):
        return checked(0, item)
    if item.kind != "string" or says_nothing(text):
        return values.converted(text, item)
    return checked(_truncated(_without_preamble(text, item), item), item)


def finished_items(text: str) -> str:
    """A list that was cut off, without its last item."""
    return text[: max((found.start() for found in _BETWEEN_ITEMS.finditer(text)), default=0)]


def words(name: str) -> str:
    """`invoiceDate` and `invoice_date` are both `invoice date`."""
    return " ".join(re.sub(r"(?<=[a-z\d])(?=[A-Z])|[_-]", " ", name).lower().split())


def _known_name(item: Field) -> str:
    """The field's name in words, or nothing if a description shows that the name may mean nothing."""
    name = words(item.name)
    if item.description and name not in item.description.lower():
        return "date" if item.is_time else ""
    return name


def _yes_or_no(question: str) -> Frame:
    return frames.yes_or_no(Frame(after=question, default="", alone=True))


def _is_plural(name: str) -> bool:
    return bool(_PLURAL.fullmatch(name)) and not _NOT_PLURAL.fullmatch(name)


def _scale(item: Field) -> str | None:
    """The range of an integer that has a rating's usual bounds."""
    least, most = item.rules.get("minimum"), item.rules.get("maximum")
    return f"{least} to {most}" if item.is_integer and least in (0, 1) and most in (5, 10) else None


def _without_preamble(text: str, item: Field) -> str:
    """Strip an opening that repeats the question ("The total is"), and a final full stop."""
    return re.sub(rf"^(?:the )?{re.escape(words(item.name))}(?: is| are|:) ", "", text, flags=re.I).removesuffix(".")


def _truncated(text: str, item: Field) -> str:
    return text[: item.rules.get("maxLength")]
