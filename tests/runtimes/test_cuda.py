"""The publishers' answers on an NVIDIA GPU. These need one, and `onnxruntime-gpu`."""

import numpy as np
import onnxruntime
import pytest

import sparkvlm
from tests.backends.test_embedder import expected as expected_vectors
from tests.backends.test_embedder import vectors
from tests.support import EMBEDDERS, TINY, Recorder, cases, checkpoint, one, reference, tiny

pytestmark = pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu and a GPU"
)
TOLERANCE = 2e-2  # half precision keeps three digits


@pytest.fixture(scope="module", params=[family for family in TINY if family != "evabyte"])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family):
    return sparkvlm.load(checkpoint(family), device="cuda")


def test_each_case_alone(family, model, monkeypatch):
    seen = Recorder(model, monkeypatch)
    for given in cases(family):
        expected = given.arrays["last_logits"].ravel()
        one(model, given.request, **{**given.options, "max_new_tokens": 1, "min_new_tokens": 0})
        np.testing.assert_allclose(seen.logits[-1][0][0, : expected.size], expected, atol=TOLERANCE, rtol=0)
        assert one(model, given.request, **given.options).token_ids == given["greedy_ids"], given["name"]


def test_rows_join_and_leave_a_batch(family, model):
    every = cases(family)
    alike = [given for given in every if given.options == every[0].options] * 3
    results = model.generate((given.request for given in alike), batch_size=2, **every[0].options)
    assert [result.token_ids for result in results] == [given["greedy_ids"] for given in alike]


def test_a_shared_prefix_changes_no_answer(family, model):
    requests = [sparkvlm.Request(text, cases(family)[0].pictures) for text in ("What?", "And where?", "Why is that?")]
    apart, shared = (model.generate(requests, max_new_tokens=6, reuse_bytes=size) for size in (0, 1 << 28))
    assert [row.token_ids for row in apart] == [row.token_ids for row in shared]


def test_typed_answers_are_the_cpus(family, model):
    requests = [sparkvlm.Request(text, cases(family)[0].pictures) for text in ("What?", "And what is that there?")]
    asked = {"kind": {"prompt": "What?", "choices": ["cat", "cat food"]}, "size": {"prompt": "?", "regex": "[0-9]cm"}}
    found, expected = (list(engine.generate(requests, questions=asked)) for engine in (model, tiny(family)))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.answers["kind"].scores == pytest.approx(theirs.answers["kind"].scores, abs=TOLERANCE)
        assert (ours.error, ours.answers["size"].text) == (None, theirs.answers["size"].text)


@pytest.mark.parametrize("embedder", EMBEDDERS)
def test_image_and_text_vectors(embedder):
    case, images, right = expected_vectors(embedder)
    found = vectors(sparkvlm.load(checkpoint(embedder), device="cuda"), [*case["texts"], *images])
    np.testing.assert_allclose(found, np.concatenate([right["texts"], right["images"]]), atol=TOLERANCE / 10, rtol=0)


def test_sentence_vectors():
    found = vectors(sparkvlm.load(checkpoint("tiny_bert"), device="cuda"), reference("tiny_bert")["texts"])
    right = np.load(checkpoint("tiny_bert").parent / "vectors.npz")["mean"]
    np.testing.assert_allclose(found, right, atol=TOLERANCE / 10, rtol=0)
