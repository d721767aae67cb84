import datetime
import decimal
import functools
import json
import math
import re

import jsonschema
import pydantic
import pytest
from pyspark.sql.types import StructType

from sparkvlm import Request
from sparkvlm.questions.question import plain_keywords
from sparkvlm.questions.schemas import read_schema, typed
from tests.support import ENGINES, TINY, VISION, Recorder, case, one, own_words, picture, reference, tiny

SCHEMA = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["cat", "café"]},
        "count": {"type": "integer", "minimum": 0, "maximum": 99},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        "note": {"type": ["string", "null"], "maxLength": 4},
    },
    "required": ["kind", "count", "tags", "note"],
}


@pytest.mark.parametrize("engine", ENGINES)
def test_choices_are_scored_as_transformers_scores_their_tokens(engine):
    p = {text[1:]: math.exp(found["logprob"]) for text, found in reference("tiny_gpt2")["continuations"].items()}
    masses = {choice: p[choice] + p[choice.capitalize()] for choice in ("a", "a z", "ab", "zq")}
    masses["a"] -= masses["a z"] + masses["ab"]  # both begin with its tokens
    result = one(tiny("tiny_gpt2", engine), "The picture shows", choices=list(masses))
    assert result.scores == pytest.approx({key: mass / sum(masses.values()) for key, mass in masses.items()}, rel=1e-3)
    assert result.text == "a"


def test_the_longer_choice_wins_where_the_model_goes_on():
    given = case("evabyte", "landscape")
    start = given["greedy_text"][:4]
    scores = one(tiny("evabyte"), given.request, choices=[start, start[:3], start[:3] + "z"]).scores
    logits = given.arrays["step_logits"][3].astype(float)
    going_on = math.exp(logits.max()) / sum(map(math.exp, logits))
    assert scores[start] == pytest.approx(going_on, rel=0.2)  # the capitalised spellings add a little


@pytest.mark.parametrize("family", VISION)
def test_choices_share_one_prefill_and_ignore_their_order(family, monkeypatch):
    model, choices = tiny(family), ["cat", "cat food", "a very long way to say dog, past a window's end"]
    request, seen = Request("What?", [picture()]), Recorder(tiny(family), monkeypatch)
    result = one(model, request, choices=choices, reuse_bytes=0)
    assert sum(result.scores.values()) == pytest.approx(1)
    assert result.text == max(result.scores, key=result.scores.get)
    assert sum(feed.past == 0 for feeds in seen.steps for feed in feeds) == 1
    again = one(model, Request("What?", [picture()], choices=choices[::-1]))
    assert again.scores == pytest.approx(result.scores, rel=1e-3)


def test_scores_are_the_same_across_a_window_end():
    """With the long choice, the short ones are scored on a spare track; without it, by taking tokens back."""
    model, short = tiny("evabyte"), ["ab", "ba"]
    plain, spared = (
        one(model, "Hello", choices=short + extra, prompt_format="raw").scores for extra in ([], ["z" * 40])
    )
    assert spared["ab"] / spared["ba"] == pytest.approx(plain["ab"] / plain["ba"], rel=1e-4)


@pytest.mark.parametrize("family", TINY)
def test_answers_fit_their_schema_or_regex(family, monkeypatch):
    model, prompts = tiny(family), ["One", "Two more", "Three"]
    for result in model.generate(prompts, output_schema=SCHEMA, do_sample=True, seed=1):
        jsonschema.validate(json.loads(result.text), SCHEMA)
        assert (result.value, result.finish_reason) == (json.loads(result.text), "stop")
    regex = r"[a-c]{2} and then/some more, [0-9]{2}\n?"
    assert all(re.fullmatch(regex, result.text) for result in model.generate(prompts, output_regex=regex))
    seen = Recorder(model, monkeypatch)
    result = one(model, "One", output_regex=regex)
    assert len(seen.steps) < len(result.token_ids) - 4  # forced tokens go together


def test_a_cut_off_value_is_an_error():
    result = one(tiny("qwen2vl"), "Hi", output_schema=SCHEMA, max_new_tokens=5)
    assert (result.error_kind, result.text, result.value) == ("cut_off", "", None)


def test_questions_equal_separate_calls_and_encode_once(monkeypatch):
    model, image = tiny("qwen2vl"), picture()
    questions = {
        "free": "Say",
        "pick": {"prompt": "Pick", "choices": ["x", "y"]},
        "typed": {"prompt": "Fill", "schema": SCHEMA},
    }
    seen = Recorder(model, monkeypatch)
    answers = one(model, Request(images=[image]), questions=questions).answers
    assert len(seen.views) == 1
    assert answers == {
        "free": one(model, Request("Say", [image])),
        "pick": one(model, Request("Pick", [image]), choices=["x", "y"]),
        "typed": one(model, Request("Fill", [image]), output_schema=SCHEMA),
    }


def test_an_error_names_its_question():
    questions = {"short": "Say", "long": {"prompt": "Fill", "schema": SCHEMA}}
    result = one(tiny("qwen2vl"), Request(images=[picture()]), questions=questions, max_new_tokens=3)
    assert result.error.startswith("The question 'long': The length limit")
    assert (result.answers["short"].error, result.answers["long"].error) == (None, result.error)
    with pytest.raises(ValueError, match="The question 'pick': Choices are a list"):
        tiny("qwen2vl").generate([], questions={"pick": {"prompt": "?", "choices": 3}})


def test_a_letter_is_one_token_long():
    assert one(tiny("qwen2vl"), "Which?", choices=["yes", "no"], max_new_tokens=1).text in ("yes", "no")
    assert one(tiny("tiny_gpt2"), "Which?", choices=["a", "xqzxqz"], max_new_tokens=2).error_kind == "cut_off"


def test_values_need_a_template():
    assert one(tiny("qwen2vl"), Request("A {kind}?", values={"kind": "cat"})).error_kind == "bad_prompt"


class Line(pydantic.BaseModel):
    price: float | None


class Receipt(pydantic.BaseModel):
    day: datetime.date
    lines: list[Line]
    total: decimal.Decimal = pydantic.Field(max_digits=6, decimal_places=2, ge=0)
    tip: decimal.Decimal


DDL = (
    "a TINYINT NOT NULL, `b c` DECIMAL(5, 2) COMMENT 'x, y', d ARRAY<STRUCT<e: DATE, f: BIGINT>>, g MAP<STRING, FLOAT>"
)


def test_each_way_of_writing_a_schema(spark):
    def column(schema):
        return StructType.fromJson(read_schema(schema).kind).simpleString()

    by_spark = spark.createDataFrame([], DDL).schema
    assert column(DDL) == column(by_spark) == by_spark.simpleString()
    assert column(Receipt) == "struct<day:date,lines:array<struct<price:double>>,total:decimal(6,2),tip:double>"
    assert (
        column(SCHEMA)
        == column(json.dumps(SCHEMA))
        == "struct<kind:string,count:bigint,tags:array<boolean>,note:string>"
    )


def test_a_value_fits_its_column_or_is_null_with_a_reason():
    schema = "a TINYINT, b DECIMAL(3,1), c DATE, d DECIMAL(38,18)"
    results = list(tiny("qwen2vl").generate(map(str, range(30)), output_schema=schema, do_sample=True, seed=0))
    assert [result.error for result in results] == [None] * 30
    for result in results:
        value = typed(result.value, read_schema(schema).kind)
        assert {name for name in value if value[name] is None} == set(result.field_reason)
        assert -128 <= (value["a"] or 0) < 128
        assert abs(b := value["b"] or 0) < 100 and b * 10 % 1 == 0
    assert all(any(result.value[name] is not None for result in results) for name in "ad")


@pytest.mark.parametrize(
    "schema",
    [
        "total",
        "a INT,",
        "a BINARY",
        "{not json",
        {"type": "string"},
        {"total": "number"},
        {"properties": {"a": {}}},
        {"properties": {"a": {"anyOf": [{"type": "string"}, {"type": "number"}]}}},
        {"properties": {"a": {"$ref": "#/properties/a"}}},
        {"properties": {"a": {"$ref": "other.json#/a"}}},
        {"properties": {"a": {"type": "array", "items": {"type": "string"}, "contains": {"const": "x"}}}},
        "a DECIMAL(40,2)",
    ],
)
def test_an_unsupported_schema_is_refused_up_front(schema):
    with pytest.raises(ValueError, match="schema"):
        tiny("tiny_gpt2").generate([], output_schema=schema)


@pytest.mark.parametrize("family", ["qwen2vl", "evabyte"])
def test_a_chat_is_asked_for_a_letter_in_both_directions(family):
    """Checked against the two lettered questions, each written out and scored on its own."""
    model, image, found = tiny(family), picture(), []
    for first, second in ("cat", "cat food"), ("cat food", "cat"):
        prompt = f"Question: What?\nChoices:\nA. {first}\nB. {second}\nAnswer with the letter."
        p = own_words(model, prompt, image, ["A", "B", "Answer: A", "Answer: B"])
        found.append({first: p["A"] + p["Answer: A"], second: p["B"] + p["Answer: B"]})
    expected = math.sqrt(math.prod(p["cat"] / p["cat food"] for p in found))
    scores = one(model, Request("What?", [image]), choices=["cat food", "cat"]).scores
    assert scores["cat"] / scores["cat food"] == pytest.approx(expected, rel=1e-3)


def nested(levels):
    return functools.reduce(
        lambda inner, _: {"type": "object", "properties": {"a": inner}}, range(levels), {"type": "string"}
    )


def referring(levels, names):
    defs = {f"d{at}": {"properties": {name: {"$ref": f"#/$defs/d{at + 1}"} for name in names}} for at in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": {**defs, f"d{levels}": {"type": "string"}}}


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        (referring(24, "ab"), "over 5,000 parts"),
        (referring(600, "a"), "32 levels"),
        (nested(33), "32 levels"),
        (nested(600), "32 levels"),
        ('{"properties": {"a": ' * 600 + "{}" + "}}" * 600, "32 levels"),
        ("a " + "ARRAY<" * 600 + "INT" + ">" * 600, "32 levels"),
    ],
    ids=["doubling", "chain", "one too many", "dict", "text", "DDL"],
)
def test_a_schema_past_the_limits_is_refused(schema, said):
    with pytest.raises(ValueError, match=said):
        read_schema(plain_keywords({"output_schema": schema})["output_schema"])
    assert read_schema(nested(32)).shape == "struct"
