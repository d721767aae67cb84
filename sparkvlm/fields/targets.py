"""What a field's type, name and description say about the print to look for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from sparkvlm.fields.vocabulary import CONCEPTS, concepts_in
from sparkvlm.questions.field import Field
from sparkvlm.questions.fields import words

# These say what sort of value follows, and not which one.
GENERIC = frozenset({"invoice", "number", "date", "amount", "total", "name", "final", "inclusive", "net", "code"})
_KINDS_OF_TEXT = (
    *("email", "website", "phone", "fax", "iban", "currency", "address", "date", "time", "number", "reference"),
    *("total", "subtotal", "amount", "price", "seller", "customer"),
)
_SAME_KIND = {
    **dict.fromkeys(("total", "subtotal", "price"), "amount"),
    **dict.fromkeys(("number", "reference"), "code"),
    **dict.fromkeys(("seller", "customer"), "party"),
    "fax": "phone",
}


@dataclass(frozen=True)
class Target:
    field: Field

    @property
    def name(self) -> str:
        return self.field.name

    @cached_property
    def described(self) -> frozenset[str]:
        return frozenset(concepts_in(self.field.description))

    @cached_property
    def concepts(self) -> frozenset[str]:
        """Its name's. A short description stands in for a name that means nothing here."""
        named = frozenset(concepts_in(words(self.name)))
        is_explained = not named & CONCEPTS and self.described & CONCEPTS and len(self.described) <= 4
        return self.described & CONCEPTS if is_explained else named

    @cached_property
    def specific(self) -> frozenset[str]:
        """What a caption must say. The total has none, and nor do the document's own date and number."""
        specific = self.concepts - GENERIC
        if self.kind == "amount" and not specific and "net" in self.concepts:
            return frozenset({"subtotal"})
        return specific - {"due"} if self.kind == "amount" else specific - {"seller"}

    @cached_property
    def kind(self) -> str:
        item = self.field
        if item.shape == "array" or item.options:
            return "rows" if item.shape == "array" else "option"
        if item.is_time or item.is_number:
            return "date" if item.is_time else "amount"
        kind = next((kind for kind in _KINDS_OF_TEXT if kind in self.concepts), "text")
        return _SAME_KIND.get(kind, kind)


def targets_of(root: Field) -> list[Target]:
    """Raises ValueError for a field that is no printed text, number, date or table."""
    for item in root.fields:
        is_table = item.shape == "array" and item.element.shape == "struct"
        for part in item.element.fields if is_table else [item]:
            if part.shape != "scalar" or part.kind == "boolean" or (part.options and part.kind != "string"):
                raise ValueError(
                    f"The field {part.name!r} cannot be pointed at on a page. Extraction takes strings, numbers, "
                    "dates and timestamps, and arrays of structs of those. Ask a model about it with `run --schema`."
                )
        if is_table and not any(part.is_number for part in item.element.fields):
            raise ValueError(f"The rows of {item.name!r} are found by their numbers. Give its struct a numeric field.")
    if not root.fields:
        raise ValueError("The schema has no fields. Give it some, such as 'total DOUBLE, date DATE'.")
    return list(map(Target, root.fields))
