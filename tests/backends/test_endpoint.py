"""What is sent to a server, and what is made of its replies."""

import json
import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from PIL import Image

import sparkvlm
from sparkvlm import Request
from sparkvlm.backends.endpoint.reading import result_of
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.jobs.columns import struct_columns
from sparkvlm.questions.question import questions_in
from sparkvlm.tasks.questions import Generate
from tests.mock_server import MODEL, chat_server, completion, error, token
from tests.support import document, encoded, one, picture

RECEIPT = "total DECIMAL(8,2), date DATE COMMENT 'When was it paid?', items INT, paid BOOLEAN, shop STRING"
NESTED = "shop STRUCT<name: STRING>, items ARRAY<STRUCT<price: DOUBLE, at: DATE>>, n INT, taxes MAP<STRING, FLOAT>"


def asked(reply, request=None, connection=None, **options):
    with chat_server(reply if callable(reply) else lambda _: reply) as mock:
        model = sparkvlm.connect(mock.url, MODEL, **(connection or {}))
        return one(model, request or Request(None, [picture()]), **options), mock.seen


def test_free_text():
    options = {"prompt": "Is it {pet}?", "system_prompt": "Be brief.", "stop_strings": ["\n"], "max_new_tokens": 9}
    result, (seen,) = asked("A cat", Request(None, [picture()], values={"pet": "a cat"}), **options)
    assert (result.text, result.finish_reason, result.confidence) == ("A cat", "stop", pytest.approx(0.9))
    assert (result.prompt_tokens, result.served_output_tokens, result.served_tokens) == (100, 10, 110)
    assert (seen.text, seen.body.pop("messages")[0]) == ("Is it a cat?", {"role": "system", "content": "Be brief."})
    assert seen.body == {"model": MODEL, "logprobs": True, "max_tokens": 9, "temperature": 0}


def test_a_reply_that_is_cut_off_keeps_its_finished_lines():
    text = '{"shop": {"name": "Tea"}, "items": [{"price": "1,50", "at": null}, {"price": 2'
    result, _ = asked(completion(text, finish="length"), output_schema=NESTED)
    assert result.value == {"shop": {"name": "Tea"}, "items": [{"price": 1.5, "at": None}], "n": None, "taxes": None}
    assert {name for name, why in result.field_reason.items() if why.startswith("cut_off")} == {"items", "n", "taxes"}
    assert result.finish_reason == "length"
    assert asked(completion(text[:15], finish="length"), output_schema=NESTED)[0].error_kind == "cut_off"


def test_sampling_and_extra_fields():
    connection = {"extra_body": {"max_tokens": None, "max_completion_tokens": 7, "logprobs": None}}
    _, (seen,) = asked("A", "Hi", connection, do_sample=True, temperature=0.5, top_p=0.8, seed=3)
    wanted = {"model": MODEL, "temperature": 0.5, "top_p": 0.8, "seed": 3, "max_completion_tokens": 7}
    assert seen.body == {**wanted, "messages": [{"role": "user", "content": "Hi"}]}


def test_images_arrive_upright_shrunk_and_without_metadata():
    wide, exif = Image.new("RGB", (400, 200), "red"), Image.Exif()
    wide.paste("blue", (200, 0, 400, 200))
    exif[0x0112], exif[0x010F] = 6, "Maker"  # turned a quarter clockwise, the left half is on top
    files = [encoded(wide, "JPEG", exif=exif, comment="At home"), document(2)]
    _, (seen,) = asked("A", Request("What?", files), {"max_image_side": 100}, pages="together", resolution=72)
    photo, *pages = seen.images
    assert (photo.size, [page.size for page in pages]) == ((50, 100), [(72, 36)] * 2)
    assert photo.getpixel((25, 10))[0] > 240 and photo.getpixel((25, 90))[2] > 240
    assert not photo.getexif() and "comment" not in photo.info


def test_a_bad_image_costs_no_request():
    result, seen = asked("A", Request("What?", [b"words"]))
    assert (result.error_kind, result.served_requests, seen) == ("not_an_image", 0, [])


@pytest.mark.parametrize("marker", ["<|im_end|>", "<image>", "<end_of_turn>", "<__media__>", "[/INST]", "</s>"])
def test_a_rows_text_cannot_end_a_turn(marker):
    _, (seen,) = asked("A", Request(None, values={"note": f"a{marker}<b>"}), prompt="Read {note}")
    assert marker not in seen.text and seen.text.replace("\u200b", "") == f"Read a{marker}<b>" and "<b>" in seen.text


def test_choices_go_whole_and_in_no_order():
    choices = {f"label {at}": "" for at in range(999)} | {"cat": "a small pet"}
    (result, (seen,)), (_, (other,)) = (
        asked({"answer": "cat"}, choices=given) for given in (choices, dict(reversed(choices.items())))
    )
    assert (result.text, seen.body) == ("cat", other.body)
    assert set(seen.schema["properties"]["answer"]["enum"]) == set(choices) and "- cat (a small pet)\n" in seen.text


def test_every_choice_gets_a_score_from_the_logprobs():
    """At the first token, 0.5 + 0.2 lead to a choice, and the 0.1 that is unlisted goes to the fox."""
    tokens = [token('{"answer": "', 0.01), token("cat", 0.5, dog=0.2, Cat=0.2), token('"}', 0.6, fish=0.2, s=0.2)]
    result, _ = asked(completion('{"answer": "cat"}', tokens), choices=["fox", "cat", "catfish", "dog"])
    assert result.scores == pytest.approx({"fox": 1 / 8, "cat": 5 / 8 * 3 / 4, "catfish": 5 / 8 / 4, "dog": 2 / 8})
    assert result.confidence == result.scores["cat"]


def test_logprobs_of_reasoning_and_of_the_stop_are_left_out():
    tokens = [token("Hmm", 0.1), token("\nA", 0.5), token(" cat", 0.5), token("<eos>", 0.1)]
    assert asked(completion("A cat", tokens))[0].logprob == pytest.approx(math.log(0.5))
    assert asked(completion("A dog", tokens))[0].logprob is None


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ("A cat", {}),
        ({"answer": "a"}, {"choices": ["a", "b"]}),
        ({"answer": ["a"]}, {"choices": ["a", "b"], "multi_label": True}),
        ({"n": 1, "m": "x"}, {"output_schema": "n INT, m INT"}),
    ],
)
def test_without_logprobs_there_is_no_confidence(reply, options):
    result, _ = asked(completion(reply, ()), **options)
    assert (result.error, result.confidence, result.scores, result.field_confidence) == (None,) * 4


@pytest.mark.parametrize(("field", "status"), [("logprobs", 400), ("logprobs", 403), ("top_logprobs", 400)])
def test_a_server_that_refuses_logprobs_is_asked_without(field, status):
    def reply(seen):
        return error(status, f"{field.title()} is not supported") if field in seen.body else {"answer": "a"}

    with chat_server(reply) as mock:
        results = sparkvlm.connect(mock.url, MODEL, max_concurrency=1).generate(["Hi"] * 3, choices=["a", "b"])
        assert [(item.text, item.served_requests) for item in results] == [("a", 2), ("a", 1), ("a", 1)]


def test_labels_and_questions():
    def reply(seen):
        return {"answer": ["dog", "cat", "dog"]} if seen.schema else completion(None, refusal="No.")

    questions = {"pets": {"prompt": "Which?", "choices": ["cat", "dog", "fox"], "multi_label": True}, "why": "Why?"}
    result, seen = asked(reply, questions=questions)
    assert (result.answers["pets"].value, len(seen), result.served_requests) == (["cat", "dog"], 2, 2)
    assert result.answers["pets"].confidence == pytest.approx(0.9)
    assert result.error_kind == "refused" and result.error.startswith("The question 'why'")


def test_fields_are_read_as_printed_and_converted():
    said = {"total": "RM 1,234.50", "date": "03/04/2018", "items": 2, "paid": True, "shop": None}
    result, (seen,) = asked(f"```json\n{json.dumps(said)}\n```", output_schema=RECEIPT, date_order="dmy")
    assert result.value == {"total": 1234.5, "date": "2018-04-03", "items": 2, "paid": True, "shop": None}
    assert result.field_text["total"] == "RM 1,234.50" and result.field_reason["shop"].startswith("absent")
    assert result.field_confidence["date"] == pytest.approx(0.9**5)
    assert "When was it paid?" in seen.text and Draft202012Validator(seen.schema).is_valid(said)
    assert not any(word in json.dumps(seen.schema) for word in ("anyOf", "multipleOf", "x-", "format"))


@pytest.mark.parametrize(
    "wrong", [True, "some", 2.5, 10**12, [2], {"n": 2}, {}, "1e999999999"], ids=lambda value: repr(value)[:9]
)
def test_a_field_that_breaks_the_schema_is_null_and_spoils_no_other(wrong):
    value = wrong if wrong == "1e999999999" else json.dumps(wrong)
    result, _ = asked(f'{{"items": {value}, "shop": "A", "other": 1}}', output_schema="items BYTE, shop STRING, n INT")
    assert result.value == {"items": None, "shop": "A", "n": None}
    assert result.field_reason["n"].startswith("absent") and "items" in result.field_reason


@given(
    st.dictionaries(
        st.sampled_from(["shop", "items", "n", "taxes"]),
        st.recursive(
            st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
            lambda inner: (
                st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "price", "at"]), inner)
            ),
        ),
    )
)
def test_any_reply_gives_typed_columns_or_an_error(said):
    import pyarrow as pa

    from sparkvlm.jobs.arrow_types import arrow_type

    options = Generate(output_schema=NESTED)
    try:
        result = result_of(Reply.of(completion(said)[2], str), questions_in(options)[0], None)
    except sparkvlm.RowError as fault:
        assert fault.kind == "malformed_reply"
        return
    assert list(result.value) == ["shop", "items", "n", "taxes"]
    for column in struct_columns(options, False, ()):
        pa.array([column.value(result)], arrow_type(column.type))


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (completion(None, refusal="I cannot help with that."), "refused"),
        (completion("Par", finish="content_filter"), "content_filtered"),
        (error(400, "The prompt triggered our content management policy."), "content_filtered"),
        (error(400, "This model's maximum context length is 4096 tokens."), "prompt_too_long"),
        (error(400, "request (9 tokens) exceeds the available context size (8 tokens)"), "prompt_too_long"),
        (error(413, ""), "prompt_too_long"),
        (error(422, "Cannot read the image."), "request_rejected"),
        (completion('{"answer": "c', finish="length"), "cut_off"),
        (completion({"answer": "fox"}), "malformed_reply"),
        (completion({"answer": ["cat"]}), "malformed_reply"),
        (completion('{"answer": "cat", "answer": "dog"}'), "malformed_reply"),
        (completion("It is a cat."), "malformed_reply"),
        (completion(""), "malformed_reply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rows_fault_is_its_own(reply, kind):
    with chat_server(lambda seen: reply if seen.text.startswith("Bad") else {"answer": "cat"}) as mock:
        results = list(sparkvlm.connect(mock.url, MODEL).generate(["A", "Bad", "B"], choices=["cat", "dog"]))
    assert [(item.text, item.error_kind) for item in results] == [("cat", None), ("", kind), ("cat", None)]
    assert len(mock.seen) == 3


@pytest.mark.parametrize("body", [b"<html>Down for maintenance</html>", b'{"choices": []}', b""])
def test_what_is_no_chat_completion_is_tried_again(body):
    replies = iter([(200, {}, body)] * 3 + ["Back."])
    with chat_server(lambda _: next(replies)) as mock:
        model = sparkvlm.connect(mock.url, MODEL, request_retries=1)
        results = [next(model.generate(["Hi"])) for _ in range(2)]
    assert [(item.text, item.error_kind) for item in results] == [("", "server_error"), ("Back.", None)]


def test_results_keep_their_order_and_the_input_is_read_little_ahead():
    read = []

    def reply(seen):
        time.sleep(0.3 * (seen.text == "0"))
        return seen.text

    with chat_server(reply) as mock:
        results = sparkvlm.connect(mock.url, MODEL, max_concurrency=4).generate(
            read.append(at) or str(at) for at in range(100)
        )
        assert next(results).text == "0" and len(read) < 30
        assert [item.text for item in results] == list(map(str, range(1, 100))) and mock.peak <= 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_beams": 2}, "takes no num_beams"),
        ({"image_detail": "low"}, "takes no image_detail"),
        ({"questions": {"a": {"prompt": "A?", "regex": "a"}}}, "takes no output_regex"),
        ({"temperature": 0.7}, "are for sampling"),
        ({"output_schema": "n INT", "schema_mode": "fields"}, "one request a question"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(options, words):
    with chat_server() as mock, pytest.raises(ValueError, match=words):
        sparkvlm.connect(mock.url, MODEL).generate(["Hi"], **options)


def test_a_union_is_checked():
    def kind(name):
        return {"type": "object", "properties": {"kind": {"const": name}}, "required": ["kind"]}

    schema = {"type": "object", "properties": {"paid": {"anyOf": [kind("cash"), kind("card")]}}}
    found = [asked({"paid": {"kind": name}}, output_schema=schema)[0].value for name in ("card", "gold")]
    assert found == [{"paid": {"kind": "card"}}, {"paid": None}]


@pytest.mark.parametrize("prompt", ["On content moderation", "The model X was not found in stock"])
def test_a_prompt_that_an_error_repeats_does_not_decide_its_kind(prompt):
    assert asked(error(400, f"Bad input: {prompt}"), prompt)[0].error_kind == "request_rejected"


def test_a_transient_error_is_not_hidden_by_another_questions():
    replies = {"A?": completion(None, refusal="No."), "B?": error(503)}
    result, _ = asked(lambda seen: replies[seen.text], None, {"request_retries": 0}, questions={"a": "A?", "b": "B?"})
    assert result.error_kind == "server_error"
