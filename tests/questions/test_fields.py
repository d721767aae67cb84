"""Schemas, with a model whose words are scripted, and then with the tiny ones."""

import datetime
import decimal
import json
import math
import typing

import numpy as np
import pydantic
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from sparkvlm import Request
from sparkvlm.backends.generator.dialogue import Dialogue
from sparkvlm.backends.generator.writing import Writer
from sparkvlm.core.piece import Piece
from sparkvlm.engine.protocols import Outcome
from sparkvlm.jobs.columns import table_columns
from sparkvlm.questions.confidence import Written
from sparkvlm.questions.fields import question_for
from sparkvlm.questions.frames import following
from sparkvlm.questions.objects import read_object
from sparkvlm.questions.schemas import read_schema
from sparkvlm.questions.unfinished import finished_part
from sparkvlm.questions.values import Values
from sparkvlm.tasks.questions import Generate
from tests.support import DATA, ENGINES, VISION, Recorder, one, picture, tiny


@pytest.fixture
def scripted(monkeypatch):
    """Takes replies, by a word of their question. A reply of None is something that the model does not see.

    A pair is the free reply, and the reply under a grammar. A float is the logit of "yes".
    """
    model = tiny("qwen2vl")
    tokenizer, stop = model._backend.loaded.family.tokenizer, min(model._backend.loaded.family.stop_ids)

    def ask(replies, image=None, **options):
        def reply(question):
            return next(text for word, text in replies.items() if word in question)

        def write(self, sequence, logits, rules, sampler, grammar):
            yield from ()
            text = reply(tokenizer.decode(sequence.tokens)) or "10."
            text = text[bool(grammar)] if isinstance(text, tuple) else text
            ids = [*tokenizer.encode([Piece(text, False)]), stop][: rules.max_new_tokens]
            return Outcome(ids, "stop" if ids[-1] == stop else "length", -0.01, [-0.01] * len(ids))

        def odds_of_yes(self, frame):
            yield from ()
            said = reply(frame.after)
            return said if isinstance(said, float) else -4.0 if said in (None, "No") else 4.0

        monkeypatch.setattr(Writer, "write", write)
        monkeypatch.setattr(Dialogue, "odds_of_yes", odds_of_yes)
        return one(model, Request(None, [image or picture()]), schema_mode="fields", **options)

    return ask


def test_each_field_is_converted_or_is_null_with_its_own_reason(scripted):
    replies = {
        "total": "RM 1,234.50.",
        "day": "03/04/2018.",
        "tip": None,
        "shop": "The shop is Mr. Tea.",
        "paid": "No",
        "email": "unanswerable.",
        "seats": "300",
        "words": "Tea, cake, tea, and jam.",
        "story": "On and on " * 40,
    }
    schema = "total DECIMAL(10,2), day DATE, tip DOUBLE, shop STRING, paid BOOLEAN, email STRING, seats TINYINT"
    result = scripted(replies, output_schema=f"{schema}, words ARRAY<STRING>, story STRING", max_new_tokens=30)
    known = {"total": 1234.5, "shop": "Mr. Tea", "paid": False, "words": ["Tea", "cake", "jam"]}
    kinds = {"day": "ambiguous", "tip": "absent", "email": "absent", "seats": "invalid", "story": "cut_off"}
    assert result.value == json.loads(result.text) == {**known, **dict.fromkeys(kinds)}
    assert {name: reason.partition(":")[0] for name, reason in result.field_reason.items()} == kinds
    assert "date_order" in result.field_reason["day"]
    assert (result.field_text["total"], result.field_text["day"]) == ("RM 1,234.50.", "03/04/2018.")
    assert (result.error, result.finish_reason, result.confidence) == (None, "length", 0)
    assert result.field_confidence["total"] > 0.8 and set(result.field_confidence) == set(result.value)
    assert scripted(replies, output_schema="day DATE", date_order="dmy").value == {"day": "2018-04-03"}


def test_a_description_is_the_question(scripted):
    class Bill(pydantic.BaseModel):
        f1: int = pydantic.Field(description="How many guests were there?", le=9)

    for schema in Bill, "f1 INT COMMENT 'How many guests were there?'":
        assert scripted({"How many guests were there?": "Two.", "": "7"}, output_schema=schema).value == {"f1": 2}
    assert scripted({"": "12"}, output_schema=Bill).field_reason == {"f1": "invalid: 12 breaks the schema's maximum."}


@pytest.mark.parametrize(
    ("name", "rules", "question"),
    [
        *((name, {}, "How many people are there?") for name in ("people", "numberOfPeople", "person_count")),
        *((name, {}, "How many doors are there?") for name in ("doors", "num_doors", "door_count")),
        ("cars", {"description": "parked only"}, "How many cars (parked only) are there?"),
        *((name, {}, f"What is the {name}?") for name in ("year", "status", "class", "price in cents", "number plate")),
        ("rating", {"minimum": 1, "maximum": 5}, "On a scale of 1 to 5, what is the rating?"),
        ("digit", {"minimum": 0, "maximum": 9}, "What is the digit?"),
        ("taxes", {"type": "number"}, "What is the taxes?"),
        ("flags", {"type": "boolean"}, "Does this image show any flags?"),
        ("outdoors", {"type": "boolean"}, "Is this outdoors?"),
    ],
)
def test_a_fields_question_follows_its_type(name, rules, question):
    (field,) = read_schema({"properties": {name: {"type": "integer", **rules}}}).fields
    assert question_for(field, False).after.strip() == question


@pytest.mark.parametrize(
    ("column", "replies", "there", "expected"),
    [
        ("people INT", ("Cat.", "2."), -4.0, 2),
        *(("people INT", (nobody, "7"), -4.0, 0) for nobody in ("No one.", "None.", "There are no people.")),
        ("people INT", ("Unanswerable.", "7"), 4.0, None),
        ("people INT", ("2 million", "2"), 4.0, None),
        ("floor INT", ("Lift.", "3"), 4.0, 3),
        ("floor INT", ("Cat.", "3"), 0.5, None),
        ("total DOUBLE", ("Cash.", "1,234.50"), 4.0, 1234.5),
        ("total DOUBLE", ("Cash.", "10"), 0.5, None),
        ("day DATE", ("Monday.", "2018-03-05"), 4.0, "2018-03-05"),
    ],
)
def test_a_reply_without_a_value_is_asked_for_again_unless_that_would_invent_one(
    scripted, column, replies, there, expected
):
    result = scripted({"Is there a": there, "": replies}, output_schema=column)
    assert (list(result.value.values()), bool(result.field_reason)) == ([expected], expected is None)


@pytest.mark.parametrize(("is_page", "confirmed", "kept"), [(True, 4.0, True), (True, 2.5, False), (False, 4.0, False)])
def test_a_value_that_is_denied_is_kept_if_the_model_confirms_it_on_a_page(scripted, is_page, confirmed, kept):
    replies = {"Is there a": -2.0, 'Is "AB12" the invoice number?': confirmed, "": "AB12."}
    page = DATA / "page_1.png" if is_page else None
    result = scripted(replies, page, output_schema="invoice_number STRING")
    assert result.value == {"invoice_number": "AB12" if kept else None}
    assert not kept or result.confidence < 0.2


def test_arrays_keep_their_finished_items_at_the_length_limit(scripted):
    reply = "tea, jam, " + "and then a very long last item " * 3
    result = scripted({"": reply}, output_schema="words ARRAY<STRING>", max_new_tokens=16)
    assert (result.value, result.finish_reason, result.confidence) == ({"words": ["tea", "jam"]}, "length", 0)
    assert result.field_reason["words"].startswith("cut_off: Only its finished part")
    reply = '{"lines": [{"n": 1}, {"n": 2}, {"n": 3' + "0" * 200
    result = scripted(
        {"shop": "Tea", "": reply}, output_schema="shop STRING, lines ARRAY<STRUCT<n: INT>>", max_new_tokens=50
    )
    assert (result.value["lines"], list(result.field_reason)) == ([{"n": 1}, {"n": 2}], ["lines"])


@pytest.mark.parametrize(
    ("text", "kept", "is_inside"),
    [
        ('{"a": 1, "b": 23', {"a": 1}, False),
        ('{"a": "x", "b"', {"a": "x"}, False),
        ('{"a": [1, 2, 3', {"a": [1, 2]}, True),
        ('{"a": [1, 2]', {"a": [1, 2]}, False),
        ('{"a": ["x", "y,\\"]', {"a": ["x"]}, True),
        ('```json\n{"a": [{"n": [1]}, {"n": [2, 3], "m', {"a": [{"n": [1]}]}, True),
        ('{"a": {"n": 1, "m": [true, fa', {"a": {"n": 1, "m": [True]}}, True),
        *((text, None, False) for text in ("", "Sorry, no", '{"a": [{"n": 1, ', '{"a": "x', '{"a": NaN, ', "{a, b")),
    ],
)
def test_the_finished_part_of_an_object(text, kept, is_inside):
    part, inside = finished_part(text)
    assert (json.loads(part.removeprefix("```json") or "null"), inside) == (kept, is_inside)


def test_a_whole_object_keeps_what_was_finished():
    flags = {"type": "array", "items": {"type": "boolean"}, "minItems": 200}
    schema = {"properties": {"paid": {"type": "boolean"}, "flags": flags}, "required": ["paid", "flags"]}
    result = one(tiny("qwen2vl"), "Hi", output_schema=schema, max_new_tokens=40)
    assert (result.error, result.finish_reason, result.value["flags"]) == (None, "length", None)
    assert isinstance(result.value["paid"], bool) and result.field_reason["flags"].startswith("cut_off")


def test_a_decimal_column_gets_every_digit(scripted):
    number, options = "12345678901234567890.123456789012345678", {"output_schema": "amount DECIMAL(38,18)"}
    column = table_columns((), Generate(**options), False, ())[1]
    assert column.value(scripted({"": number}, **options)) == decimal.Decimal(number)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Extract the total from this receipt as JSON.", "Extract the total from this receipt."),
        ('This is a bill. Reply with JSON only. Use {"total": 1}', "This is a bill."),
        ("A bill from {shop}. ", "A bill from {shop}. "),
    ],
)
def test_a_field_is_not_asked_for_as_json(prompt, expected):
    assert following("What?").edited(prompt) == expected


class Line(pydantic.BaseModel):
    day: datetime.date
    price: float | None


class Order(pydantic.BaseModel):
    lines: list[Line]
    tags: set[typing.Literal["a", "b"]]


def test_an_objects_values_are_converted_and_scored_by_their_own_tokens():
    tokens = {
        '{"lines": [{"day": ': None,
        '"': -5.0,
        "5 März": -0.1,
        " 2018": -0.2,
        '", "price": ': -5.0,
        '"1.234,50 €"': -0.4,
        '}, {"day": "31/02/2018", "price": ': None,
        "null": -0.5,
        '}], "tags": ["': None,
        "b": -0.6,
        '", "b", "a"]}': None,
    }
    written = Written("".join(tokens), [len(text.encode()) for text in tokens], list(tokens.values()))
    read_object(written, read_schema(Order), values := Values("dmy"))
    lines = [{"day": "2018-03-05", "price": decimal.Decimal("1234.5")}, {"day": None, "price": None}]
    assert values.value == {"lines": lines, "tags": ["b", "a"]}
    sure = {"lines[0].day": math.exp(-0.3), "lines[0].price": math.exp(-0.4), "tags": math.exp(-0.6), "lines": 0}
    assert {name: values.confidence[name] for name in sure} == pytest.approx(sure)
    assert [reason[:6] for reason in values.reason.values()] == ["unread", "absent"]
    assert values.text["lines[0].price"] == "1.234,50 €"


@pytest.mark.parametrize("family", VISION)
def test_fields_and_a_nested_object_share_one_prefill(family, monkeypatch):
    class Mixed(pydantic.BaseModel):
        kind: typing.Literal["a", "b", "c"]
        sizes: list[bool] = pydantic.Field(max_length=2)
        tags: set[typing.Literal["a", "b"]]
        name: str = pydantic.Field(max_length=3)

    model, seen = tiny(family), Recorder(tiny(family), monkeypatch)
    options = {"output_schema": Mixed, "schema_mode": "fields", "max_new_tokens": 40, "reuse_bytes": 0}
    result = one(model, Request("Fill", [picture()]), **options)
    assert list(result.value) == list(Mixed.model_fields)
    Mixed.model_validate({**result.value, "name": result.value["name"] or ""})
    assert sum(feed.past == 0 for feeds in seen.steps for feed in feeds) == 1


INT = {"type": "integer", "minimum": 1 - 2**31, "maximum": 2**31 - 1}
NAMES = [f"field_number_{number}" for number in range(12)]
TWELVE = {"properties": dict.fromkeys(NAMES, INT), "required": NAMES}  # its forced keys once overran the KV cache
CONSTRAINTS = [
    {"output_schema": TWELVE, "schema_mode": "object"},
    {"output_schema": "a INT, b BOOLEAN, c DATE"},
    {"output_regex": r"(\d and then a long forced stretch, ){9}"},
    {"choices": [f"choice number {number}" for number in range(7)]},
    {"choices": ["one", "and another"], "multi_label": True},
]


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=10)
@given(limit=st.integers(1, 130), batch=st.integers(1, 6), constraint=st.sampled_from(CONSTRAINTS), rows=st.just(4))
@example(limit=88, batch=4, constraint=CONSTRAINTS[0], rows=12)
@example(limit=92, batch=4, constraint=CONSTRAINTS[0], rows=12)
def test_no_limit_or_batch_size_ends_a_job(engine, limit, batch, constraint, rows):
    noise = [np.random.default_rng(seed).integers(0, 256, (64, 64, 3), np.uint8) for seed in range(rows)]
    requests = [Request("What?", [Image.fromarray(pixels)]) for pixels in noise]
    model, options = tiny("tiny_smolvlm", engine), {**constraint, "max_new_tokens": limit, "image_detail": "low"}
    results = list(model.generate(requests, batch_size=batch, **options))
    assert len(results) == rows and {result.error_kind for result in results} <= {None, "cut_off"}
    alone = one(model, requests[-1], **options)
    assert (results[-1].text, results[-1].token_ids) == (alone.text, alone.token_ids)
