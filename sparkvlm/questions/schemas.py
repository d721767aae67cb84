"""An output schema in its two forms: the JSON Schema that decoding follows, and the column's Spark type."""

from __future__ import annotations

import datetime
import decimal
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.questions import ddl
from sparkvlm.questions.field import BITS, COMMENT, Field, SparkType

_EXACT = "x-sparkType"  # keeps a DDL type that JSON Schema has no word for
_SIMPLE = {"string": "string", "integer": "long", "number": "double", "boolean": "boolean"}
_FORMATS = {"date": "date", "date-time": "timestamp"}
_OF_VALUE = {str: "string", int: "long", float: "double", bool: "boolean"}
MOST_PARTS, MOST_LEVELS = 5000, 32  # with every $ref written out
_TOO_DEEP = f"The output schema is nested more than {MOST_LEVELS} levels deep. Flatten it."


@dataclass(frozen=True)
class _Cursor:
    """The current position in a walk through a schema."""

    root: Mapping[str, Any]
    parts: Iterator[int]  # counts the nodes visited so far
    name: str = "the root"
    references: tuple[str, ...] = ()  # the $refs that were followed to get here
    level: int = 0

    def inside(self, name: str) -> _Cursor:
        return replace(self, name=name, level=self.level + 1)


def read_schema(given: Any) -> Field:
    """Parse a schema into its root field, with every $ref resolved and no additional properties allowed."""
    root = as_json_schema(given)
    if not root.keys() & {"type", "properties", "$ref", "allOf", "anyOf", "oneOf"}:
        raise ValueError("The schema has no 'properties'. Pass a JSON Schema, or a DDL string: 'total DOUBLE'.")
    closed, kind = _walk(root, _Cursor(root, itertools.count(1)))
    if not (isinstance(kind, dict) and kind["type"] == "struct"):
        raise _unsupported("the root", "it is not an object with properties")
    return Field("", closed, kind)


def as_json_schema(given: Any) -> dict[str, Any]:
    """From a JSON Schema (a dict or its text), a DDL string, a StructType or a Pydantic model."""
    try:
        schema = _converted(given)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    # Check the depth now, before `json` can hit the recursion limit. A schema's level is up to four JSON levels.
    level: list[Any] = [schema]
    for _ in range(4 * MOST_LEVELS):
        inner = (item.values() if isinstance(item, Mapping) else item for item in level)
        found = (item for items in inner for item in items if isinstance(item, (Mapping, list, tuple)))
        level = list({id(item): item for item in found}.values())
    if level:
        raise ValueError(_TOO_DEEP)
    return schema


def _converted(given: Any) -> dict[str, Any]:
    if hasattr(given, "model_json_schema"):
        return _from_pydantic(given)
    if hasattr(given, "__fields__") and hasattr(given, "schema"):  # Pydantic 1
        return given.schema()
    if hasattr(given, "jsonValue"):
        return _from_spark(given.jsonValue())
    if isinstance(given, Mapping):
        return dict(given)
    if not isinstance(given, str):
        raise ValueError(f"A schema is a JSON Schema, a DDL string, a StructType or a Pydantic model, not {given!r}.")
    try:
        return json.loads(given) if given.lstrip().startswith("{") else _from_spark(ddl.parse(given))
    except json.JSONDecodeError as error:
        raise ValueError(f"The schema is not valid JSON: {error}.") from None


def typed(value: Any, kind: SparkType) -> Any:
    """The parsed value with Python's own types for dates and times."""
    if value is None:
        return None
    if isinstance(kind, dict):
        if kind["type"] == "struct":
            return {item["name"]: typed(value.get(item["name"]), item["type"]) for item in kind["fields"]}
        if kind["type"] == "array":
            return [typed(item, kind["elementType"]) for item in value]
        return {key: typed(item, kind["valueType"]) for key, item in value.items()}
    if kind in ("float", "double"):
        return float(str(value))  # through str, a huge integer becomes infinity instead of raising
    if kind.startswith("decimal"):
        return decimal.Decimal(str(value))
    if kind == "date":
        return datetime.date.fromisoformat(value)
    if kind == "timestamp":
        return datetime.datetime.fromisoformat(value.replace("Z", "+00:00"))
    return value


def _from_pydantic(model: Any) -> dict[str, Any]:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> dict[str, Any]:
            """Pydantic's default allows a number or a string, but a column needs one type."""
            digits, places = schema.get("max_digits"), schema.get("decimal_places")
            kind = _from_spark("double" if places is None else f"decimal({digits or 18},{places})")
            bounds = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
            return {**kind, **{word: float(schema[key]) for key, word in bounds.items() if key in schema}}

    return model.model_json_schema(schema_generator=Generator)


def _from_spark(kind: SparkType) -> dict[str, Any]:
    if isinstance(kind, dict) and kind["type"] == "struct":
        properties = {item["name"]: {**_from_spark(item["type"]), **_comment(item)} for item in kind["fields"]}
        if len(properties) < len(kind["fields"]):
            raise ValueError("The schema has two fields of one name. Rename one.")
        return {"type": "object", "properties": properties, "required": list(properties)}
    if isinstance(kind, dict) and kind["type"] == "array":
        return {"type": "array", "items": _from_spark(kind["elementType"])}
    if isinstance(kind, dict) and kind.get("keyType") == "string":
        return {"type": "object", "additionalProperties": _from_spark(kind["valueType"])}
    name = str(kind)
    if name in BITS:
        return {"type": "integer", _EXACT: name}
    if name in ("float", "double"):
        return {"type": "number", _EXACT: name}
    if name in ("string", "boolean"):
        return {"type": name}
    if name in _FORMATS.values():
        return {"type": "string", "format": "date" if name == "date" else "date-time"}
    if sized := re.fullmatch(r"(?:var)?char\((\d+)\)", name):
        return {"type": "string", "maxLength": int(sized[1])}
    if sized := re.fullmatch(r"decimal(?:\((\d+)(?:,(\d+))?\))?", name):
        digits, places = int(sized[1] or 10), int(sized[2] or 0)
        if not (places <= digits and 1 <= digits <= 38):
            raise ValueError(f"The output schema's type {name} is not valid. A decimal has at most 38 digits in all.")
        limit = 10 ** min(digits - places, 15)  # as format 1 has it in saved stages and fingerprints
        bounds = {"exclusiveMinimum": -limit, "exclusiveMaximum": limit, "multipleOf": float(f"1e-{places}")}
        return {"type": "number", **bounds, _EXACT: f"decimal({digits},{places})"}
    raise ValueError(
        f"The output schema's type {name} is not supported. Use STRING, a number, BOOLEAN, DATE or TIMESTAMP."
    )


def _comment(field: Mapping[str, Any]) -> dict[str, str]:
    return {COMMENT: text} if (text := field.get("metadata", {}).get("comment")) else {}


def _walk(node: Any, cursor: _Cursor) -> tuple[dict[str, Any], SparkType]:
    """Return the node with references resolved and objects closed, and its Spark type."""
    at = cursor.name
    if max(cursor.level, len(cursor.references)) > MOST_LEVELS:
        raise ValueError(_TOO_DEEP)
    if next(cursor.parts) > MOST_PARTS:
        raise ValueError(
            f"The output schema has over {MOST_PARTS:,} parts once every $ref is written out. Ask for fewer fields."
        )
    if not isinstance(node, Mapping):
        raise _unsupported(at, "it has no type")
    node = {key: value for key, value in node.items() if key not in ("$defs", "definitions", "$schema", "$id")}
    if len(node.get("allOf", ())) == 1:
        node = {**node.pop("allOf")[0], **node}
    if reference := node.pop("$ref", None):
        return _walk(
            {**_resolve(reference, cursor), **node}, replace(cursor, references=(*cursor.references, reference))
        )
    if union := next((key for key in ("anyOf", "oneOf") if key in node), None):
        inner = cursor.inside(at)
        branches = [(item, None) if item == {"type": "null"} else _walk(item, inner) for item in node[union]]
        return {**node, union: [branch for branch, _ in branches]}, _common([kind for _, kind in branches], at)
    if "enum" in node or "const" in node:
        values = node.get("enum", [node.get("const")])
        return node, _common([_OF_VALUE.get(type(value), "?") for value in values if value is not None], at)
    names = [
        name
        for name in ([node.get("type")] if not isinstance(node.get("type"), list) else node["type"])
        if name != "null"
    ]
    name = "object" if names == [None] and "properties" in node else names[0] if len(names) == 1 else None
    if name == "object":
        return _object({"type": "object", **node}, cursor)
    if name == "array":
        items, kind = _walk(node.get("items"), cursor.inside(f"{at}[]"))
        return {**node, "items": items}, {"type": "array", "elementType": kind, "containsNull": True}
    if name not in _SIMPLE:
        raise _unsupported(at, "it has no single type")
    kind = node.pop(_EXACT, None) or (name == "string" and _FORMATS.get(node.get("format", ""))) or _SIMPLE[name]
    if kind.startswith("decimal"):  # the column's own limits, which are checked once the number has been read
        own = _from_spark(kind)
        node = {key: value for key, value in node.items() if key == "type" or own.get(key) != value}
    return node, kind


def _object(node: dict[str, Any], cursor: _Cursor) -> tuple[dict[str, Any], SparkType]:
    if not node.get("properties"):
        values, kind = _walk(node.get("additionalProperties"), cursor.inside(f"the values of {cursor.name}"))
        spark = {"type": "map", "keyType": "string", "valueType": kind, "valueContainsNull": True}
        return {**node, "additionalProperties": values}, spark
    walked = {name: _walk(item, cursor.inside(repr(name))) for name, item in node["properties"].items()}
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, (_, kind) in walked.items()]
    # A struct has no cursor for further keys, so none may be written.
    closed = {**node, "properties": {name: item for name, (item, _) in walked.items()}, "additionalProperties": False}
    return closed, {"type": "struct", "fields": fields}


def _resolve(reference: str, cursor: _Cursor) -> Mapping[str, Any]:
    root, at = cursor.root, cursor.name
    if reference in cursor.references or not reference.startswith("#/"):
        raise _unsupported(at, "it refers to itself or to another document")
    try:
        for part in reference.split("/")[1:]:
            root = root[part]
    except (KeyError, TypeError):
        raise _unsupported(at, f"{reference} is not defined") from None
    return root


def _common(kinds: list[SparkType], at: str) -> SparkType:
    first, *others = [kind for kind in kinds if kind is not None] or ["?"]
    if all(kind in ("long", "double") for kind in (first, *others)) and "double" in (first, *others):
        return "double"
    if first == "?" or any(kind != first for kind in others):
        raise _unsupported(at, "it has no single type")
    return first


def _unsupported(at: str, reason: str) -> ValueError:
    return ValueError(
        f"The output schema is not supported at {at}: {reason}. Each field needs one type that a column can hold."
    )
