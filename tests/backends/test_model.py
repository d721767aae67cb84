import itertools

import numpy as np
import pytest

import sparkvlm
from sparkvlm import Request
from sparkvlm.core import hardware
from sparkvlm.runtimes.processor import has_fast_int8
from tests.support import ENGINES, TINY, VISION, Recorder, bad_files, case, checkpoint, encoded, one, picture, tiny

GREEDY = case("tiny_gpt2", "greedy")


def ids(results):
    return [result.token_ids for result in results]


def test_lengths_and_stops():
    model, expected = tiny("tiny_gpt2"), GREEDY["greedy_ids"]
    length = GREEDY.arrays["input_ids"].size
    for options, count, reason in [
        ({"max_new_tokens": 0}, 0, "length"),
        ({"max_length": length + 5}, 5, "length"),
        ({"max_length": length - 1}, 0, "length"),
        ({"stop_token_ids": [expected[2]]}, 3, "stop"),
    ]:
        result = one(model, GREEDY.request, **options)
        assert (result.token_ids, result.finish_reason, result.prompt_tokens) == (expected[:count], reason, length)
    assert len(one(model, GREEDY.request, min_new_tokens=200).token_ids) == 200
    assert len(one(model, GREEDY.request, min_new_tokens=999, max_new_tokens=999).token_ids) == 256 - length


def test_a_stop_string_cuts_the_text():
    given = case("phi3v", "landscape")
    result = one(tiny("phi3v"), given.request, stop_strings=["never", "nightu"], **given.options)
    assert (result.text, result.finish_reason) == (given["greedy_text"].partition("nightu")[0], "stop")
    assert len(result.token_ids) < 24


def test_the_mean_log_probability():
    given = case("qwen2vl", "landscape")
    logits = given.arrays["step_logits"].astype(float)
    expected = (logits.max(axis=1) - np.logaddexp.reduce(logits, axis=1)).mean()
    assert one(tiny("qwen2vl"), given.request, **given.options).logprob == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_seeded_row_ignores_its_company(engine):
    model, prompts = tiny("tiny_gpt2", engine), [f"Row {'x' * count}" for count in range(7)]
    options = {"do_sample": True, "seed": 5, "max_new_tokens": 12}
    together = ids(model.generate(prompts, **options))
    assert ids(model.generate(prompts[::-1], batch_size=1, **options)) == together[::-1]
    assert ids(model.generate(prompts, **{**options, "seed": 6})) != together
    assert ids(model.generate(prompts, max_new_tokens=12)) != together


@pytest.mark.parametrize("family", ["phi3v", "evabyte"])
def test_beams_survive_a_rewritten_cache(family):
    """The best beam's score must be the one that the model gives its tokens when fed them afresh."""
    given, model = case(family, "rope_crossing" if family == "phi3v" else "short_text"), tiny(family)
    best = one(model, given.request, num_beams=3, **given.options)
    assert best.token_ids == one(tiny(family, "openvino"), given.request, num_beams=3, **given.options).token_ids
    picks = iter(best.token_ids)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparkvlm.engine.sampling.Sampler.pick", lambda *_: next(picks))
        assert one(model, given.request, **given.options).logprob == pytest.approx(best.logprob, abs=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("limit", "most"), [({"batch_size": 3}, 3), ({"kv_cache_bytes": 2 * 64 * 512}, 2), ({"kv_cache_bytes": 1}, 1)]
)
def test_the_batch_is_bounded(engine, limit, most, monkeypatch):
    model = tiny("tiny_gpt2", engine)
    seen = Recorder(model, monkeypatch)
    results = model.generate([GREEDY.request] * 6, max_new_tokens=40, **limit)
    assert [found[:24] for found in ids(results)] == [GREEDY["greedy_ids"]] * 6
    assert max(map(len, seen.steps)) == most


def test_generation_is_lazy_and_calls_do_not_share_a_cache():
    model, counter = tiny("tiny_gpt2"), itertools.count()
    first = model.generate((GREEDY.request for _ in counter), max_new_tokens=24)
    second = model.generate(itertools.repeat("Other"), max_new_tokens=9)
    assert next(counter) == 0
    assert [a.token_ids for a, _ in itertools.islice(zip(first, second, strict=False), 40)] == [
        GREEDY["greedy_ids"]
    ] * 40


def test_bad_rows_leave_their_neighbours_alone(tmp_path):
    good = case("qwen2vl", "enlarged")
    bad = {kind: Request("Hi", [data]) for kind, data in bad_files().items()}
    bad.update(
        missing_image=Request("Hi", [None]),
        file_not_found=Request("Hi", [tmp_path / "absent.png"]),
        placeholder_mismatch=Request("<|im_start|>user\nHi", [picture()]),
        prompt_too_long=Request("long " * 500),
        too_many_images=Request("Hi", [b""] * 65),
        empty_prompt=Request(),
        bad_source=Request("Hi", [3]),
    )
    rows = [row for request in bad.values() for row in (request, good.request)]
    results = list(tiny("qwen2vl").generate(rows, max_new_tokens=24, max_input_length=400))
    assert [(result.error_kind, result.text, result.finish_reason) for result in results[::2]] == [
        (kind, "", "error") for kind in bad
    ]
    assert ids(results[1::2]) == [good["greedy_ids"]] * len(bad)
    with pytest.raises(sparkvlm.RowError, match=r"absent\.png"):
        list(tiny("qwen2vl").generate([good.request, bad["file_not_found"]], on_error="fail", max_new_tokens=1))


def test_a_prompt_beyond_the_context():
    assert one(tiny("tiny_gpt2"), "q" * 256).error_kind == "prompt_too_long"
    assert "characters" in one(tiny("tiny_gpt2"), "q" * 99, max_prompt_chars=98).error


@pytest.mark.parametrize(
    "options",
    [
        {"top_p": 0},
        {"temperature": -1},
        {"batch_size": 0},
        {"max_new_tokens": 1.5},
        {"min_new_tokens": 5, "max_new_tokens": 4},
        {"num_beams": 2, "do_sample": True},
        {"stop_token_ids": [128001]},
        {"image_detail": "high"},
        {"system_prompt": "No template"},
        {"multibyte": True},
        {"choices": ["a", "a"]},
        {"choices": ["a"], "do_sample": True},
        {"stop_strings": "end"},
        {"output_regex": "("},
        {"questions": {"a": {"promt": "x"}}},
        {"page_range": "3-1"},
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_at_once(options):
    with pytest.raises(ValueError):
        tiny("tiny_gpt2").generate([], **options)


@pytest.mark.parametrize("family", VISION)
@pytest.mark.parametrize(("engine", "precision"), [("onnx", "fp32"), ("onnx", "int8"), ("openvino", "fp32")])
def test_reuse_saves_work_and_changes_nothing(family, engine, precision, monkeypatch):
    model, image = tiny(family, engine, precision), encoded(picture(size=(200, 150)))
    rows = [Request(f"Question {'?' * count}", [image]) for count in range(4)]
    rows.append(Request("Question", [encoded(picture(1, (200, 150)))]))
    seen = Recorder(model, monkeypatch)
    plain = [one(model, row, max_new_tokens=8, reuse_bytes=0) for row in rows]
    views, fed = len(seen.views), seen.tokens_fed
    reused = list(model.generate(rows, max_new_tokens=8))
    assert ids(reused) == ids(plain)
    assert (len(seen.views) - views) * 5 == views * 2
    assert seen.tokens_fed - fed < 0.7 * fed
    if engine == "onnx":  # to the last bit, whatever the neighbours
        assert [result.logprob for result in reused] == [result.logprob for result in plain]


def test_a_system_prompt_is_run_once(monkeypatch):
    model = tiny("qwen2vl")
    seen = Recorder(model, monkeypatch)
    results = list(model.generate(list("abcd"), system_prompt="Be kind. " * 40, max_new_tokens=1))
    assert seen.tokens_fed < 2 * results[0].prompt_tokens


def test_a_model_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", lambda: 100_000)
    with pytest.raises(MemoryError, match="precision='int8'"):
        sparkvlm.load(checkpoint("qwen2vl"), precision="fp32")
    monkeypatch.undo()
    model = tiny("qwen2vl")
    monkeypatch.setattr(hardware, "free_memory", lambda: 100_000)
    assert one(model, "Hi", kv_cache_bytes=1000).error_kind == "row_too_large"


@pytest.mark.parametrize("family", TINY)
def test_auto_follows_the_documented_rule(family):
    model = sparkvlm.load(checkpoint(family))
    int8 = family in VISION and has_fast_int8()
    assert (model.engine, model.precision) == ("onnx", "int8" if int8 else "fp32")
