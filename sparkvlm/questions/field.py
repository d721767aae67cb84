"""One part of an output schema, with both its JSON Schema and its column's type."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

SparkType = Any  # Spark's JSON form: a name, or a dict for a struct, array or map
COMMENT = "x-comment"  # a DDL comment, which serves as a description
BITS = {"byte": 8, "short": 16, "integer": 32, "long": 64}
_NULL = {"type": "null"}


@dataclass(frozen=True)
class Field:
    name: str
    node: dict[str, Any]
    kind: SparkType

    @cached_property
    def rules(self) -> dict[str, Any]:
        """The JSON Schema of a value that is not null."""
        node = dict(self.node)
        for union in node.keys() & {"anyOf", "oneOf"}:
            branches = [item for item in node.pop(union) if item != _NULL]
            node = {**branches[0], **node} if len(branches) == 1 else {**node, union: branches}
        if isinstance(node.get("type"), list) and len(names := set(node["type"]) - {"null"}) == 1:
            node["type"] = names.pop()
        return node

    @property
    def nullable(self) -> bool:
        node = self.node
        return _NULL in [*node.get("anyOf", ()), *node.get("oneOf", ())] or "null" in node.get("type", ())

    @property
    def description(self) -> str:
        return str(self.rules.get("description") or self.rules.get(COMMENT) or "").strip()

    @property
    def shape(self) -> str:
        return self.kind["type"] if isinstance(self.kind, dict) else "scalar"

    @property
    def is_plain(self) -> bool:
        """Whether it is neither a union nor an enum."""
        return not self.rules.keys() & {"anyOf", "oneOf", "enum", "const"}

    @property
    def options(self) -> list[Any]:
        return list(self.rules.get("enum", [self.rules["const"]] if "const" in self.rules else []))

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "timestamp")

    @property
    def is_integer(self) -> bool:
        return str(self.kind) in BITS

    @property
    def is_number(self) -> bool:
        return self.is_integer or str(self.kind).startswith(("float", "double", "decimal"))

    @property
    def places(self) -> int | None:
        """How many decimals the column holds, if it has a limit."""
        return 0 if self.is_integer else self._sizes[1] if self._sizes else None

    @property
    def limit(self) -> int | None:
        """The exclusive upper bound of an integer or a decimal column."""
        if self.is_integer:
            return 2 ** (BITS[self.kind] - 1)
        return 10 ** (self._sizes[0] - self._sizes[1]) if self._sizes else None

    @property
    def fields(self) -> list[Field]:
        """A struct's fields. In a union of structs they have no rules here; the grammar enforces those."""
        properties = self.rules.get("properties", {})
        listed = self.kind["fields"] if self.shape == "struct" else ()
        return [Field(item["name"], properties.get(item["name"], {}), item["type"]) for item in listed]

    @property
    def element(self) -> Field:
        """An array's element, or a map's value."""
        rule, kind = ("items", "elementType") if self.shape == "array" else ("additionalProperties", "valueType")
        return Field(self.name, self.rules.get(rule, {}), self.kind[kind])

    @property
    def without_items(self) -> Field:
        return replace(self, node={**self.rules, "items": {}})

    def only(self, fields: list[Field]) -> Field:
        """This struct, with only some of its fields."""
        properties = {item.name: item.node for item in fields}
        required = [name for name in self.rules.get("required", ()) if name in properties]
        kind = {**self.kind, "fields": [item for item in self.kind["fields"] if item["name"] in properties]}
        return Field(self.name, {**self.rules, "properties": properties, "required": required}, kind)

    @property
    def _sizes(self) -> list[int]:
        return [int(size) for size in re.findall(r"\d+", self.kind)] if str(self.kind).startswith("decimal") else []
