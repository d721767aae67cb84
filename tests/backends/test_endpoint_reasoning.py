"""Served models that reason before they answer."""

import itertools
import time

import pytest

import sparkvlm
from sparkvlm.backends.cluster import WorkerContext
from sparkvlm.backends.endpoint.descriptor import ServedModel
from sparkvlm.core.request import Request
from sparkvlm.core.serving import Serving
from sparkvlm.tasks.questions import Generate
from tests.backends.test_endpoint import asked
from tests.backends.test_endpoint_limits import answers
from tests.backends.test_endpoint_servers import with_fields
from tests.mock_server import MODEL, chat_server, completion, error, token

# SGLang 1.0.1, srt/parser/reasoning_parser.py. The last is Gemini's, as reported.
TAGS = [
    *[("<think>", "</think>"), ("<mm:think>", "</mm:think>"), ("[THINK]", "[/THINK]"), ("◁think▷", "◁/think▷")],
    *[("<|channel>", "<channel|>"), ("<|START_THINKING|>", "<|END_THINKING|>"), ("<thought>", "</thought>")],
]


@pytest.mark.parametrize(("opening", "closing"), TAGS)
@pytest.mark.parametrize("is_in_template", [False, True])
def test_reasoning_in_the_text_is_not_the_answer(opening, closing, is_in_template):
    thought = f"{'' if is_in_template else opening}\nIs it a dog?\n{closing}\n\n"
    result, _ = asked(completion(f"{thought}A cat", [token(thought, 0.1), token("A", 0.5), token(" cat", 0.5)]))
    assert (result.text, result.confidence) == ("A cat", pytest.approx(0.5))


@pytest.mark.parametrize(
    "thought",
    [
        "<think>A dog?</think>\n<think>No.</think>\n",
        "<think>A dog?\n</think>\n</think>\n\n",
        "I end with </think> soon. A dog?</think>",
        "<thinking>A dog?</thinking>\n",
    ],
)
def test_no_part_of_the_reasoning_is_the_answer(thought):
    assert asked(f"{thought}A cat")[0].text == "A cat"
    assert asked(thought + '{"tag": "</think>"}', output_schema="tag STRING")[0].value == {"tag": "</think>"}


def test_fields_and_choices_are_read_after_the_reasoning():
    assert asked('Say {"n": 1}?</think>{"n": 2}', output_schema="n INT")[0].value == {"n": 2}
    assert asked('<think>{"answer": "a"}</think>\n{"answer": "b"}', choices=["a", "b"])[0].text == "b"


def test_an_answer_may_quote_the_tags():
    assert asked("It shows <think>x</think> in code.")[0].text == "It shows <think>x</think> in code."
    assert asked({"tag": "</think>"}, output_schema="tag STRING")[0].value == {"tag": "</think>"}


def thinker(style, needs=900):
    """Reasons for `needs` tokens, in two lines, and then answers. Like a server, it stops anywhere in that."""

    def reply(seen):
        limit = seen.body.get("max_tokens") or seen.body["max_completion_tokens"]
        is_cut, is_stopped = limit < needs, "stop" in seen.body
        answer = "" if is_cut or is_stopped else "A cat\nIt sits."
        finish, usage = "length" if is_cut and not is_stopped else "stop", {"prompt_tokens": 9, "completion_tokens": 9}
        if style in ("tags", "closing tag"):
            text = "<think>" * (style == "tags") + "Hmm." + (answer and f"\nSo.</think>{answer}")
            return completion(text, finish=finish)
        if style == "Ollama":  # openai/openai.go, ToChatCompletion
            return completion(answer, finish=finish, reasoning="Hmm.")
        # openai 3.77, types/completion_usage.py; and Gemini's, as reported
        more = {"completion_tokens_details": {"reasoning_tokens": 9}} if style == "OpenAI" else {"total_tokens": 218}
        return with_fields(completion(answer, finish=finish), usage={**usage, **more})

    return reply


STYLES = ["tags", "closing tag", "Ollama", "OpenAI", "Gemini"]


@pytest.mark.parametrize("style", STYLES)
def test_a_model_that_reasons_gets_room_for_it(style):
    with chat_server(thinker(style)) as mock:
        results = answers(mock, 2, max_concurrency=1)
    assert [(item.text, item.served_requests) for item in results] == [("A cat\nIt sits.", 2), ("A cat\nIt sits.", 1)]
    assert [seen.body["max_tokens"] for seen in mock.seen] == [200, 4096, 4096]


@pytest.mark.parametrize("style", ["tags", "Ollama", "OpenAI", "Gemini"])
def test_a_limit_that_the_user_set_is_never_raised(style):
    result, (seen,) = asked(thinker(style), max_new_tokens=200)
    assert (result.error_kind, seen.body["max_tokens"]) == ("cut_off", 200) and "still reasoning" in result.error


def test_unfinished_reasoning_without_a_tag_is_known_by_the_models_other_replies():
    with chat_server(lambda seen: thinker("closing tag", 900 if seen.text == "0" else 9000)(seen)) as mock:
        assert [item.error_kind for item in answers(mock, 2, max_concurrency=1)] == [None, "cut_off"]


def test_a_model_that_only_runs_long_keeps_the_default_limit():
    with chat_server(lambda seen: completion(f"{seen.body['max_tokens']} tokens", finish="length")) as mock:
        assert {item.text for item in answers(mock, 8)} == {"200 tokens"} and len(mock.seen) == 9


@pytest.mark.parametrize("style", ["tags", "closing tag", "Ollama"])
def test_a_stop_string_ends_the_answer_and_not_the_reasoning(style):
    result, _ = asked(thinker(style), max_new_tokens=1000, stop_strings=["\n"])
    assert (result.text, result.finish_reason) == ("A cat", "stop")


def short_only_for(text):
    """Its template opens the reasoning, which runs past any limit but for that one prompt."""
    return lambda seen: "Hm.</think>A cat" if seen.text == text else completion("Hmm.\nSo, the", finish="length")


@pytest.mark.parametrize("options", [{}, {"max_new_tokens": 50}, {"max_new_tokens": 50, "stop_strings": ["\n"]}])
def test_untagged_reasoning_is_no_answer_whatever_ends_it(options):
    with chat_server(short_only_for("easy")) as mock:
        results = sparkvlm.connect(mock.url, MODEL, max_concurrency=1).generate(["easy", "hard"], **options)
        assert [(item.text, item.error_kind) for item in results] == [("A cat", None), ("", "cut_off")]


def test_a_cut_reply_waits_for_those_in_flight_to_show_reasoning():
    def reply(seen):
        time.sleep(0.4 if seen.text == "easy" else 0.2)
        return short_only_for("easy")(seen)

    with chat_server(reply) as mock:
        results = sparkvlm.connect(mock.url, MODEL).generate(["easy", "hard"], max_new_tokens=50)
        assert [item.error_kind for item in results] == [None, "cut_off"]


def test_a_workers_next_task_knows_that_the_model_reasons():
    with chat_server(short_only_for("easy")) as mock:
        model = ServedModel.of(mock.url, MODEL, Serving(extra_body={"user": "only this test"}))
        for text, kind in ("easy", None), ("hard", "cut_off"):
            ((result,),) = model.open(WorkerContext()).answer([Request(text)], Generate(max_new_tokens=50))
            assert result.error_kind == kind


def test_a_model_that_has_answered_directly_gets_stop_strings_and_no_second_request():
    with chat_server(lambda seen: completion("A. B", finish="stop" if seen.text == "0" else "length")) as mock:
        results = sparkvlm.connect(mock.url, MODEL, max_concurrency=1).generate(["0", "1"], stop_strings=["."])
        assert [item.text for item in results] == ["A", "A"]
    assert [seen.body.get("stop") for seen in mock.seen] == [None, ["."]]


def test_a_second_request_that_fails_does_not_pass_reasoning_as_the_answer():
    count = itertools.count()
    with chat_server(lambda seen: error(500) if next(count) == 1 else thinker("closing tag")(seen)) as mock:
        results = answers(mock, 2, max_concurrency=1, request_retries=0)
    assert [(item.text, item.error_kind) for item in results] == [("", "server_error"), ("A cat\nIt sits.", None)]


def test_a_context_too_small_for_the_higher_limit_loses_no_row():
    def reply(seen):
        is_over = seen.body["max_tokens"] > 4000
        return error(400, "This model's maximum context length is 4096") if is_over else "<think>Hm.</think>A"

    with chat_server(reply) as mock:
        assert [item.text for item in answers(mock, 3, max_concurrency=1)] == ["A"] * 3


def test_finding_that_a_model_reasons_costs_a_request_budget_one_request():
    with chat_server(thinker("OpenAI"), seconds=0.05) as mock:
        assert sum(not item.error for item in answers(mock, 20, request_budget=8)) == 7


def test_short_replies_do_not_let_many_long_ones_overrun_the_budget():
    def reply(seen):
        is_cut = (limit := seen.body["max_tokens"]) == 200
        time.sleep(0.02 if is_cut else 0.2)
        finish = "length" if is_cut else "stop"
        return completion("" if is_cut else "A", finish=finish, usage=(100, limit), reasoning="Hmm.")

    with chat_server(reply) as mock:
        results = answers(mock, 16, token_budget=20_000)
    assert any(item.text for item in results) and sum(item.served_tokens for item in results) <= 20_000
