"""Where servers differ. Each test names the source of the reply that its mock gives.

"Reported" means that the server is closed, and that the reply is as its users quote it in public.
"""

import contextlib
import itertools
import json
import logging
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkvlm
from sparkvlm.backends.endpoint.descriptor import ServedModel
from sparkvlm.backends.endpoint.limits import Capacity
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.core.serving import Serving
from tests.backends.test_endpoint import asked
from tests.backends.test_endpoint_limits import answers
from tests.mock_server import MODEL, chat_server, completion, error, token
from tests.support import DATA


def response(status, body):
    return status, {}, json.dumps(body).encode()


def with_fields(reply, **fields):
    return response(200, {**json.loads(reply[2]), **fields})


def openai_error(message, param=None, code=None, status=400):
    """openai 3.77, types/shared/error_object.py."""
    return response(
        status, {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}}
    )


def gemini_error(status, message, name):
    """Reported: Google's error, in a list."""
    return response(status, [{"error": {"code": status, "message": message, "status": name}}])


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("content_filter: RECITATION", "content_filtered"),  # Gemini's, as reported
        *[("SAFETY", "content_filtered"), ("PROHIBITED_CONTENT", "content_filtered")],  # google-genai 3.12, types.py
        *[("OTHER", "malformed_reply"), ("MALFORMED_RESPONSE", "malformed_reply"), ("STOP", None)],
        *[("pause_turn", "malformed_reply"), ("end_turn", None), ("stop_sequence", None)],  # anthropic 2.25, StopReason
        (None, None),
    ],
)
def test_a_reply_that_the_model_did_not_end_is_no_answer(reason, kind):
    result, _ = asked(completion("It was the best of", finish=reason))
    assert (result.error_kind, result.text) == (kind, "" if kind else "It was the best of")


@pytest.mark.parametrize("reason", ["MAX_TOKENS", "model_context_window_exceeded"])
def test_other_names_for_the_length_limit(reason):
    """From the same two packages."""
    assert asked(completion("It was", finish=reason))[0].finish_reason == "length"


def test_a_reply_of_ollamas_with_split_characters_has_a_confidence():
    """Recorded from Ollama 0.24.0. SGLang 1.0.1 does the same for SentencePiece (entrypoints/openai/utils.py)."""
    body = json.loads((DATA / "ollama_reply.json").read_text(encoding="utf-8"))
    result, _ = asked(response(200, body), output_schema="answer STRING")
    assert result.value == {"answer": "猫 🐈 é"} and result.field_confidence["answer"] > 0
    logprobs = [item["logprob"] for item in body["choices"][0]["logprobs"]["content"]]
    assert asked(response(200, body))[0].logprob == pytest.approx(sum(logprobs) / len(logprobs))


@pytest.mark.parametrize(
    "written",
    [
        [token("\ufffd", 0.9), token("\ufffd", 0.4)],  # the choices part somewhere in these
        [token("猫", 0.6, **{"\ufffd": 0.4})],  # the rival token could start any of the three
    ],
)
def test_scores_that_depend_on_lost_bytes_are_null(written):
    reply = completion('{"answer": "猫"}', [token('{"answer": "'), *written, token('"}')])
    result, _ = asked(reply, choices=["猫", "狗", "鸟"])
    assert (result.text, result.scores, result.confidence) == ("猫", None, None)


def test_choices_that_differ_after_a_split_character_have_scores():
    tokens = [token('{"answer": "'), token("\ufffd"), token("\ufffd"), token(" a", 0.75, **{" b": 0.25}), token('"}')]
    result, _ = asked(completion('{"answer": "猫 a"}', tokens), choices=["猫 a", "猫 b"])
    assert result.scores == pytest.approx({"猫 a": 0.75, "猫 b": 0.25})


@given(st.text('a "é猫的🐈', min_size=1, max_size=12).filter(str.strip), st.data())
def test_tokens_are_matched_wherever_characters_are_split(text, data):
    raw = text.encode()
    cuts = sorted({0, len(raw), *data.draw(st.sets(st.integers(0, len(raw))))})
    tokens = [token(raw[start:stop].decode(errors="replace")) for start, stop in itertools.pairwise(cuts)]
    reply = Reply.of(completion(text, tokens)[2], str)
    assert b"".join(item.data for item in reply.tokens) == raw and len(reply.tokens) == len(tokens)


def test_a_prompt_that_ollama_cut_short_is_an_error():
    """Ollama 0.24.0, given 4,515 tokens for a context of 4,096, answered with these fields."""
    reply = completion("----", usage=(4096, 5))
    assert asked(with_fields(reply, system_fingerprint="fp_ollama"))[0].error_kind == "prompt_too_long"
    assert asked(reply)[0].error_kind is None


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (openai_error("You exceeded your current quota", None, "insufficient_quota", 429), "no credit"),
        (error(400, "Your credit balance is too low to access the Anthropic API."), "no credit"),
        (gemini_error(400, "Please pass a valid API key", "INVALID_ARGUMENT"), "refused the key.*: Please pass"),
        (gemini_error(400, "API key expired.", "INVALID_ARGUMENT"), "refused the key"),
    ],
    ids=["OpenAI", "Anthropic", "Gemini", "Gemini, expired"],
)
def test_a_fault_of_the_account_stops_the_job(reply, words):
    """All as reported."""
    with chat_server(lambda _: reply) as mock, pytest.raises(sparkvlm.EndpointError, match=words):
        answers(mock, 100, max_concurrency=4, request_retries=1)
    assert len(mock.seen) <= 8


def test_a_quota_for_a_minute_does_not_stop_the_job():
    """Alibaba's code, and Gemini's words, as reported."""
    replies = iter([openai_error("Allocated quota exceeded", None, "insufficient_quota", 429), "Back."])
    assert asked(lambda _: next(replies))[0].text == "Back."
    busy = gemini_error(429, "You exceeded your current quota", "RESOURCE_EXHAUSTED")
    assert asked(busy, None, {"request_retries": 0})[0].error_kind == "server_error"


def reasoning_model(seen):
    """OpenAI's and Azure's, as reported. They name one parameter at a time."""
    for name in "max_tokens", "stop", "logprobs":
        if name in seen.body:
            advice = " Use 'max_completion_tokens' instead." * (name == "max_tokens")
            return openai_error(f"Unsupported parameter: '{name}' is not supported with this model.{advice}", name)
    if (value := seen.body.get("temperature", 1)) != 1:
        message = f"Unsupported value: 'temperature' does not support {value} with this model."
        return openai_error(f"{message} Only the default (1) value is supported.", "temperature")
    return "A cat. It sits."


def test_a_reasoning_model_is_asked_in_its_own_terms(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sparkvlm"), "propagate", True)
    with chat_server(reasoning_model) as mock:
        model = sparkvlm.connect(mock.url, MODEL, max_concurrency=1)
        results = list(model.generate(["Hi"] * 3, max_new_tokens=700, stop_strings=["."]))
    assert [(item.text, item.served_requests) for item in results] == [("A cat", 4), ("A cat", 2), ("A cat", 1)]
    assert {**mock.seen[-1].body, "messages": 0} == {"model": MODEL, "messages": 0, "max_completion_tokens": 700}
    assert caplog.text.count("rejected temperature. The model samples") == 1


@pytest.mark.parametrize("limit", [None, 700])
def test_rejections_do_not_spend_a_request_budget_many_times_over(limit):
    with chat_server(reasoning_model, seconds=0.05) as mock:
        results = list(sparkvlm.connect(mock.url, MODEL, request_budget=12).generate(["Hi"] * 20, max_new_tokens=limit))
    assert (len(mock.seen), sum(not item.error for item in results)) == (12, 9)  # three fields are rejected, once each
    assert mock.peak > 1


@pytest.mark.parametrize(
    ("connection", "options"),
    [({}, {"do_sample": True, "temperature": 0.5}), ({}, {"temperature": 0}), ({"extra_body": {"temperature": 0}}, {})],
)
def test_a_temperature_that_the_user_set_is_never_dropped(connection, options):
    with chat_server(reasoning_model) as mock:
        model = sparkvlm.connect(mock.url, MODEL, **connection)
        list(model.generate(["Hi"]))  # which may teach it that the server takes no temperature
        (result,) = model.generate(["Hi"], **options)
    assert result.error_kind == "request_rejected" and "'temperature' does not support" in result.error


def test_options_that_turn_a_penalty_or_minimum_off_are_accepted():
    assert asked("A", repetition_penalty=1.0, no_repeat_ngram_size=0, min_new_tokens=0, min_length=0)[0].text == "A"


def test_the_users_max_completion_tokens_is_the_only_limit():
    result, seen = asked(reasoning_model, None, {"extra_body": {"max_completion_tokens": 2000}})
    assert result.text and [item.body.keys() & {"max_tokens"} for item in seen] == [set()] * 3
    assert seen[-1].body["max_completion_tokens"] == 2000


def test_a_rejection_that_only_mentions_a_field_changes_no_other_request():
    with chat_server(lambda seen: error(400, "Bad input {'temperature': 0}") if seen.text == "0" else "A") as mock:
        assert [item.error_kind for item in answers(mock, 2, max_concurrency=1)] == ["request_rejected", None]
    assert mock.seen[-1].body["temperature"] == 0


def test_reasoning_that_is_counted_only_in_the_total_is_within_the_budget():
    """Gemini's, as reported."""
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1000}
    with chat_server(lambda _: with_fields(completion("A"), usage=usage)) as mock:
        results = answers(mock, 20, token_budget=3500)
    assert len(mock.seen) == 3 and {item.served_output_tokens for item in results if not item.error} == {900}


def strict_mode(answer):
    """The limits in OpenAI's guide to structured outputs, with the messages as reported."""

    def reply(seen):
        values = seen.schema["properties"]["answer"]["enum"]
        problems = {
            "Expected at most 1000 enum values in total within a single schema": len(values) > 1000,
            "Expected at most 15000 total characters": len(values) > 250 and len("".join(values)) > 15000,
            '" is not allowed in string literals for structured outputs (strict=true).': '"' in "".join(values),
        }
        if seen.body["response_format"]["json_schema"]["strict"] and any(problems.values()):
            return openai_error(f"Invalid schema for response_format 'answer': {max(problems, key=problems.get)}")
        return {"answer": answer}

    return reply


@pytest.mark.parametrize(
    "others",
    [[f"label {at}" for at in range(1000)], [f"{at:060}" for at in range(300)], ['a 12" record']],
    ids=["count", "length", "characters"],
)
def test_choices_beyond_strict_mode_are_asked_without_it_and_still_checked(others):
    with chat_server(strict_mode("cat")) as mock:
        model = sparkvlm.connect(mock.url, MODEL, max_concurrency=1)
        results = [
            *model.generate(["A", "B"], choices=["cat", *others]),
            *model.generate(["C"], choices=["cat", "dog"]),
        ]
    assert [item.text for item in results] == ["cat"] * 3
    assert [seen.body["response_format"]["json_schema"]["strict"] for seen in mock.seen] == [True, False, False, True]
    assert asked(strict_mode("fox"), choices=["cat", *others])[0].error_kind == "malformed_reply"


def databricks(said, takes_json_object):
    """The limits in Databricks' page on structured outputs. The message has the form of those that are reported."""

    def reply(seen):
        kind, problem = seen.body.get("response_format", {}).get("type"), None
        if kind == "json_object" and not takes_json_object:  # as for its Claude models
            problem = "Response format type json_object is not supported"
        elif kind == "json_schema" and (len(seen.schema["properties"]) > 64 or "anyOf" in json.dumps(seen.schema)):
            problem = "Invalid JSON schema - it is not supported"
        return response(400, {"error_code": "BAD_REQUEST", "message": problem}) if problem else said

    return reply


@pytest.mark.parametrize("takes_json_object", [True, False])
def test_a_schema_that_is_refused_is_still_in_the_prompt_and_still_checked(takes_json_object):
    wide = ", ".join(f"n{at} INT" for at in range(65))
    result, seen = asked(databricks({"n0": 1, "n1": "many"}, takes_json_object), output_schema=wide)
    assert (result.value["n0"], result.value["n1"]) == (1, None) and "n1" in result.field_reason
    assert seen[-1].body.get("response_format") == ({"type": "json_object"} if takes_json_object else None)
    assert '"n64"' in seen[-1].text
    kinds = [{"type": "object", "properties": {"kind": {"const": name}}, "required": ["kind"]} for name in "ab"]
    union = {"type": "object", "properties": {"paid": {"anyOf": kinds}}}
    found = [asked(databricks({"paid": {"kind": name}}, takes_json_object), output_schema=union)[0] for name in "bc"]
    assert [item.value for item in found] == [{"paid": {"kind": "b"}}, {"paid": None}]


@pytest.mark.slow
def test_a_server_that_answers_one_at_a_time_is_not_left_to_time_out():
    """Ollama's default (OLLAMA_NUM_PARALLEL=1). It forgets a waiting request whose client has gone."""
    turn, timeout = threading.Semaphore(), 2

    def reply(seen):
        if turn.acquire(timeout=timeout):
            time.sleep(0.15)
            turn.release()
        else:
            time.sleep(timeout)
        return seen.text

    with chat_server(reply) as mock:
        results = answers(mock, 60, request_timeout=timeout, request_retries=0)
    assert [item.error or item.text for item in results] == list(map(str, range(60)))
    assert len(mock.seen) <= 60 + 32


@pytest.mark.slow
def test_a_server_that_turns_requests_away_gets_fewer_at_once():
    """Ollama with a full queue: server/sched.go, ErrMaxQueue."""
    places = threading.Semaphore(3)

    def reply(seen):
        if not places.acquire(blocking=False):
            return error(503, "server busy, please try again.  maximum pending requests exceeded")
        time.sleep(0.1)
        places.release()
        return seen.text

    with chat_server(reply) as mock:
        assert [item.text for item in answers(mock, 100)] == list(map(str, range(100)))
    assert len(mock.seen) < 220


@pytest.mark.parametrize(("fault", "limits"), [("timed_out", [2, 4, 8, 8]), ("refused", [4, 5, 6, 7])])
def test_capacity_grows_back_up_to_the_limit(fault, limits):
    capacity = Capacity(8, timeout=100)
    late, shrink = capacity.mark(), getattr(capacity, fault)
    with capacity.slot():
        assert not shrink([late])  # with no sign of life, it may be a short outage
        [capacity.answered(capacity.mark()) for _ in range(4)]
        assert shrink([late])
    for limit in limits:
        assert capacity.mark().limit == limit
        [capacity.answered(capacity.mark()) for _ in range(limit)]


@pytest.mark.parametrize("held", [3, 31])
def test_one_refusal_lowers_the_limit_to_what_the_server_holds(held):
    capacity = Capacity(32, timeout=100)
    capacity.answered(capacity.mark())
    with contextlib.ExitStack() as in_flight:
        [in_flight.enter_context(capacity.slot()) for _ in range(held + 1)]
        assert capacity.refused([capacity.mark()])
    assert capacity.mark().limit == held


def test_the_last_request_in_a_queue_that_was_too_long_uses_no_retry():
    capacity = Capacity(8, timeout=100)
    first = capacity.mark()
    [capacity.answered(capacity.mark()) for _ in range(4)]
    last = capacity.mark()  # no reply comes after it is sent
    assert capacity.timed_out([first]) and capacity.timed_out([last]) and capacity.mark().limit == 2


@pytest.mark.slow
def test_a_worker_that_gets_no_answers_sends_one_at_a_time_and_soon_gives_up():
    """As one of two workers did behind the other's requests, at a real Ollama. Or the server has hung."""
    with chat_server(seconds=1) as mock:
        assert {item.error_kind for item in answers(mock, 16, request_timeout=0.3)} == {"timeout"}
    assert 2 * 16 < len(mock.seen) <= 3 * 16 + 8  # two rounds, eight alone, and a last round; not six rounds


def verify(mock, name=MODEL):
    ServedModel.of(mock.url, name, Serving()).verify()


def test_a_key_that_only_the_list_of_models_refuses_is_good():
    """Anthropic's, as reported in Jeffser/Alpaca#727."""
    refusal = response(
        401, {"type": "error", "error": {"type": "authentication_error", "message": "Invalid bearer token"}}
    )
    with chat_server(models=refusal) as mock:
        verify(mock)
        assert answers(mock, 1)[0].text == "0" and mock.seen[0].body["max_tokens"] == 1
    with chat_server(lambda _: refusal, models=refusal) as mock, pytest.raises(sparkvlm.EndpointError, match="bearer"):
        verify(mock)


def test_an_adapter_that_is_not_listed_is_tried():
    """SGLang 1.0.1 takes `base:adapter` (entrypoints/openai/serving_base.py), and answers to any other name."""

    def reply(seen):
        return error(400, "Got LoRA adapter that has never been loaded") if "lost" in seen.body["model"] else "A"

    with chat_server(reply, owner="sglang") as mock:
        verify(mock, f"{MODEL}:tuned")
        assert next(sparkvlm.connect(mock.url, f"{MODEL}:tuned").generate(["Hi"])).text == "A"
        for name in f"{MODEL}:lost", "other:tuned", "other":
            with pytest.raises(sparkvlm.EndpointError, match=f"has no model '{name}'"):
                verify(mock, name)
