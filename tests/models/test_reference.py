"""Every family gives its publisher's ids, logits and tokens, on both engines."""

import numpy as np
import pytest

import sparkvlm
from sparkvlm.backends.generator.prompts import RowPrompts
from sparkvlm.core.options import Options
from sparkvlm.images.reader import Reader
from tests.support import ALL_TESTS, ENGINES, TINY, Recorder, case, cases, one, reference, resizes_as_reference, tiny

REAL = [
    pytest.param(family, marks=pytest.mark.real_weights(reference(family)["model"]))
    for family in ("smolvlm", "gpt2", "granite")
]
RANDOM = (*TINY, "tiny_idefics3")


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="module", params=[*RANDOM, *REAL])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, engine):
    if family in RANDOM:
        return tiny(family, engine)
    return sparkvlm.load(reference(family)["model"], engine=engine, precision="fp32", threads=1)


def affordable(family, model):
    """With real weights, a tiled image is slow. So ONNX Runtime meets only the smaller ones, and OpenVINO none."""
    every, most = family in RANDOM or ALL_TESTS, 700 if model.engine == "onnx" else 100
    return [given for given in cases(family) if every or given.arrays["input_ids"].size < most]


def input_ids(model, request, **keywords):
    options = Options(**keywords)
    prompts = RowPrompts(model._backend.loaded.family, request, Reader().row_pictures(request.images, 64), options)
    return list(prompts.build().token_ids)


def test_each_case_alone(family, model, monkeypatch):
    seen, tolerance = Recorder(model, monkeypatch), 5e-4 if family in RANDOM else 2e-3
    for given in affordable(family, model):
        expected, name = given.arrays, given["name"]
        assert input_ids(model, given.request, **given.options) == expected["input_ids"].ravel().tolist(), name
        assert model.count_tokens(given.request, **given.options) == expected["input_ids"].size
        one(model, given.request, **{**given.options, "max_new_tokens": 1, "min_new_tokens": 0})
        last = seen.logits[-1][0][0, : expected["last_logits"].size]
        if family in ("tiny_smolvlm", "tiny_qwen3vl") and not all(map(resizes_as_reference, given.pictures)):
            continue
        np.testing.assert_allclose(last, expected["last_logits"].ravel(), atol=tolerance, rtol=0, err_msg=name)
        result = one(model, given.request, **given.options)
        assert result.token_ids == given["greedy_ids"], name
        assert result.text == given["greedy_text"], name
        if "step_logits" in expected:
            last = seen.logits[-1][0][0, : expected["last_logits"].size]
            np.testing.assert_allclose(last, expected["step_logits"][-1], atol=tolerance, rtol=0, err_msg=name)


def test_a_mixed_batch(family, model, monkeypatch):
    every = [given for given in cases(family) if family in RANDOM or given.arrays["input_ids"].size < 200]
    options = max((given.options for given in every), key=[given.options for given in every].count)
    alike = [given for given in every if given.options == options] * 2
    seen = Recorder(model, monkeypatch)
    results = model.generate((given.request for given in alike), batch_size=max(2, len(alike) - 1), **options)
    assert [result.token_ids for result in results] == [given["greedy_ids"] for given in alike]
    assert max(map(len, seen.steps)) > 1


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("tiny_smolvlm", "two_unsplit"),
        ("tiny_smolvlm", "text_only"),
        ("qwen2vl", "two_images"),
        ("qwen2vl", "text_only"),
        ("tiny_qwen25vl", "two_images"),
        ("tiny_qwen3vl", "two_images"),
        ("tiny_idefics3", "tiled"),
    ]
    + [(family, name) for family in ("phi3v", "evabyte") for name in ("landscape", "portrait")],
)
def test_a_plain_question_is_wrapped_as_the_publisher_wraps_it(family, name):
    given = case(family, name)
    *system, user = (turn["content"] for turn in given["messages"])
    question = user.removeprefix("<|image_1|>\n") if isinstance(user, str) else user[-1]["text"]
    options = {**given.options, "prompt_format": "auto", "system_prompt": next(iter(system), None)}
    found = input_ids(tiny(family), sparkvlm.Request(question, given.pictures), **options)
    assert found == given.arrays["input_ids"].ravel().tolist()
