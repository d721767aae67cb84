"""Retries, outages, limits, budgets and the key, for one worker."""

import email.utils
import itertools
import logging
import threading
import time
import traceback

import pytest

import sparkvlm
from sparkvlm.backends.cascade.backend import Routing
from sparkvlm.backends.cascade.descriptor import Agreement, ModelCascade
from sparkvlm.backends.cluster import WorkerContext
from sparkvlm.backends.endpoint.descriptor import ServedModel
from sparkvlm.backends.endpoint.limits import WorkerQuota
from sparkvlm.core.errors import TRANSIENT_ERRORS
from sparkvlm.core.serving import Serving
from sparkvlm.core.usage import Usage
from sparkvlm.tasks.questions import Generate
from tests.mock_server import MODEL, chat_server, completion, error
from tests.support import one

KEY = "sk-never/shown-1234"


def answers(mock, count, **options):
    return list(sparkvlm.connect(mock.url, MODEL, **options).generate(map(str, range(count))))


@pytest.mark.parametrize(
    ("fault", "least"),
    [
        (lambda: error(429, Retry_After="1"), 1),
        (lambda: error(503, Retry_After=email.utils.formatdate(time.time() + 2, usegmt=True)), 1),
        (lambda: error(500, Retry_After="soon"), 0.3),
        (lambda: error(500, "Context size has been exceeded."), 0.3),
        (lambda: completion("A", finish="abort"), 0.3),
    ],
)
def test_a_busy_server_is_asked_again_and_no_sooner_than_it_says(fault, least):
    with chat_server(lambda seen: fault() if len(mock.seen) == 1 else seen.text) as mock:
        (result,) = answers(mock, 1)
    assert (result.text, result.served_requests) == ("0", 2) and mock.seen[1].at - mock.seen[0].at >= least


def test_a_pause_holds_the_other_rows_back_too():
    with chat_server(lambda seen: error(429, Retry_After="1") if seen is mock.seen[0] else seen.text) as mock:
        assert [item.text for item in answers(mock, 3, requests_per_minute=120)] == ["0", "1", "2"]
    assert mock.seen[1].at - mock.seen[0].at >= 1


def test_a_pause_of_an_hour_is_not_waited_for_or_ignored():
    with chat_server(lambda _: error(429, Retry_After="3600")) as mock:
        assert {item.error_kind for item in answers(mock, 20, max_concurrency=1)} == {"server_error"}
    assert len(mock.seen) == 1


def test_an_outage_gives_transient_errors_without_retrying_every_row():
    with chat_server(lambda _: error(503), seconds=0.05) as mock:
        results = answers(mock, 200, max_concurrency=8, request_retries=1)
    assert {item.error_kind for item in results} == {"server_error"} and len(mock.seen) < 100


def test_the_server_is_used_again_once_it_is_back():
    with chat_server(lambda seen: error(502) if len(mock.seen) <= 12 else seen.text) as mock:
        results = answers(mock, 20, max_concurrency=1, request_retries=0)
    assert [item.text for item in results] == [""] * 12 + list(map(str, range(12, 20)))


def test_a_slow_server_and_a_dropped_connection_are_transient():
    def drop(_):
        raise ConnectionResetError

    with chat_server(seconds=1) as slow, chat_server(drop) as broken:
        kinds = [answers(mock, 1, request_timeout=0.3, request_retries=0)[0].error_kind for mock in (slow, broken)]
    assert kinds == ["timeout", "unreachable"] and set(kinds) <= set(TRANSIENT_ERRORS)


def test_requests_are_spaced():
    with chat_server() as mock:
        began = time.monotonic()
        answers(mock, 6, requests_per_minute=600)
    assert all(seen.at - began >= 0.1 * at for at, seen in enumerate(mock.seen))


def test_the_limit_holds_across_calls():
    with chat_server(seconds=0.1) as mock:
        model = sparkvlm.connect(mock.url, MODEL, max_concurrency=3)
        threads = [threading.Thread(target=lambda: list(model.generate(["Hi"] * 9))) for _ in range(2)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert (len(mock.seen), mock.peak) == (18, 3)


@pytest.mark.parametrize(("budget", "sent"), [({"request_budget": 7}, 7), ({"token_budget": 800}, 7)])
def test_a_budget_is_never_passed(budget, sent):
    with chat_server(seconds=0.02) as mock:
        kinds = [item.error_kind for item in answers(mock, 50, **budget)]
    assert (len(mock.seen), kinds.count(None), kinds.count("over_budget")) == (sent, sent, 50 - sent)


def test_a_token_budget_needs_a_server_that_counts():
    with chat_server(lambda _: completion("A", usage=None)) as mock:
        assert answers(mock, 1)[0].text == "A"
        with pytest.raises(sparkvlm.EndpointError, match="reports no usage"):
            answers(mock, 5, token_budget=1000)


@pytest.mark.parametrize(("workers", "total"), list(itertools.product([1, 3, 7], [7, 32])))
def test_the_workers_shares_add_up(workers, total):
    serving = Serving(max_concurrency=total, request_budget=total + 5, requests_per_minute=total)
    shares = [
        WorkerQuota.of(serving, WorkerContext(index=index, workers=workers, spent=Usage(5))) for index in range(workers)
    ]
    assert sum(item.concurrency for item in shares) == sum(item.budget.requests for item in shares) == total
    assert sum(60 / item.interval for item in shares) == pytest.approx(total)


@pytest.mark.parametrize(("owner", "most"), [("llamacpp", 0), ("vllm", 4), ("a gateway", 4)])
def test_a_wrong_model_fails_at_once(owner, most):
    with chat_server(owner=owner) as mock, pytest.raises(sparkvlm.EndpointError, match="mick"):
        list(sparkvlm.connect(mock.url, "mick", max_concurrency=4).generate(["Hi"] * 100))
    assert len(mock.seen) <= most


def test_a_redirect_is_not_followed():
    with chat_server() as other, chat_server(lambda _: error(307, Location=f"{other.url}/chat/completions")) as mock:
        with pytest.raises(sparkvlm.EndpointError, match="HTTP 307"):
            answers(mock, 1)
        assert other.seen == []


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions", None])
def test_addresses_as_people_paste_them(ending):
    with chat_server() as mock:
        url = mock.url.removesuffix("/v1") if ending is None else mock.url + ending
        assert one(sparkvlm.connect(url, MODEL), "Hi").text == "Hi"


def test_the_key_comes_from_a_variable_or_a_file(monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", KEY)
    (tmp_path / "key").write_text(f"{KEY}\r\n", encoding="utf-8-sig")
    with chat_server(key=KEY) as mock:
        for source in {"api_key_env": "MY_KEY"}, {"api_key_file": tmp_path / "key"}:
            assert answers(mock, 1, **source)[0].text == "0"
        with pytest.raises(sparkvlm.EndpointError, match="OTHER_KEY is empty or unset"):
            answers(mock, 1, api_key_env="OTHER_KEY")


def test_openais_own_variables_go_to_no_server(monkeypatch):
    for name in "OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID":
        monkeypatch.setenv(name, KEY)
    with chat_server() as mock:
        answers(mock, 1)
    assert KEY not in str(mock.seen[0].headers) and "authorization" not in mock.seen[0].headers


def test_the_key_is_in_no_error_or_log(monkeypatch, caplog):
    monkeypatch.setenv("MY_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    with chat_server(key="another") as mock, pytest.raises(sparkvlm.EndpointError, match="refused the key") as caught:
        answers(mock, 100, api_key_env="MY_KEY")
    replies = iter([error(400, KEY), error(503, KEY), completion(None, refusal=KEY), (200, {}, KEY.encode())])
    with chat_server(lambda _: next(replies)) as mock:
        results = answers(mock, 4, api_key_env="MY_KEY", request_retries=0)
    assert all("[key]" in item.error for item in results)
    assert KEY not in "".join([*traceback.format_exception(caught.value), caplog.text, str(results)])


@pytest.mark.parametrize(
    "mistake", [{"api_key_env": KEY}, {"api_key_file": KEY}, {"url": f"?key={KEY}"}, {"url": f"/u:{KEY}@x"}]
)
def test_a_key_in_the_wrong_place_is_refused_and_not_repeated(mistake):
    with chat_server() as mock, pytest.raises(ValueError, match="key") as caught:
        sparkvlm.connect(model=MODEL, **{**mistake, "url": mock.url + mistake.get("url", "")})
    assert KEY not in str(caught.value)


def test_a_reply_that_was_broken_off_counts_against_the_budget():
    with chat_server(lambda _: completion("A", finish="abort")) as mock:
        assert [item.served_tokens for item in answers(mock, 1, token_budget=150)] == [110]


def test_nothing_more_is_sent_once_a_row_has_failed_the_call():
    with chat_server(lambda _: completion(None, refusal="No.")) as mock:
        model = sparkvlm.connect(mock.url, MODEL, requests_per_minute=600, max_concurrency=2)
        with pytest.raises(sparkvlm.RowError) as kept:
            list(model.generate(["Hi"] * 100, on_error="fail"))
        time.sleep(0.2)
        sent = len(mock.seen)
        time.sleep(0.4)
    assert kept.value.kind == "refused" and len(mock.seen) == sent < 8


def test_a_cascade_keeps_one_budget_through_a_worker_s_calls():
    with chat_server(lambda _: {"answer": "a"}) as mock:
        served = ServedModel.of(mock.url, MODEL, Serving(request_budget=3))
        cascade = ModelCascade(served, served, Generate(choices=["a"]), Agreement(), Routing(None))
        model = sparkvlm.Model(cascade)
        kinds = [item.error_kind for _ in range(2) for item in model.generate(["Hi"] * 2, choices=["a"])]
    assert (kinds.count("over_budget"), len(mock.seen)) == (1, 3)
