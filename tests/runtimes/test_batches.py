import subprocess
import sys

import pytest

import sparkvlm
from sparkvlm.backends.local import gpu_index
from sparkvlm.runtimes.ort import runtime
from tests.support import cases, checkpoint


def test_older_onnx_runtimes_feed_row_by_row(monkeypatch):
    monkeypatch.setattr(runtime, "RAGGED", False)
    model, every = sparkvlm.load(checkpoint("evabyte"), precision="fp32"), cases("evabyte")
    results = model.generate([given.request for given in every], multibyte=True, **every[0].options)
    assert [result.token_ids for result in results] == [given["greedy_ids"] for given in every]


@pytest.mark.parametrize(("device", "said"), [("cuda", "onnxruntime-gpu"), ("gpu", "Intel GPU")])
def test_a_missing_gpu_is_an_error(device, said):
    from sparkvlm.runtimes.ov import runtime as other

    if "no CUDA" not in runtime.describe() or "GPU" in other.describe():
        pytest.skip("this machine has a GPU")
    with pytest.raises(ValueError, match=said):
        sparkvlm.load(checkpoint("qwen2vl"), device=device)


def test_an_openvino_without_paged_attention_still_encodes(monkeypatch):
    monkeypatch.delattr("sparkvlm.runtimes.ov.paged.ov.op._PagedAttentionExtension")
    with pytest.raises(ValueError, match=r"paged attention.*engine='onnx'"):
        sparkvlm.load(checkpoint("qwen2vl"), engine="openvino")
    (result,) = sparkvlm.load(checkpoint("tiny_clip"), engine="openvino").embed([sparkvlm.Request("a cat")])
    assert result.embedding


@pytest.mark.parametrize(("visible", "index"), [("", 3), ("3", 0), ("2,3", 1)])
def test_the_gpu_comes_from_the_tasks_resources(visible, index, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_index("3") == index


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
@pytest.mark.parametrize("engine", ["onnx", "openvino"])
def test_vision_attention_holds_no_patches_by_patches_matrix(engine):
    """12,544 patches: one such matrix would be 630 MB for each of the 4 heads."""
    code = f"""
import re, sparkvlm, PIL.Image
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
model = sparkvlm.load({str(checkpoint("qwen2vl"))!r}, engine={engine!r}, precision="fp32", threads=2)
before, request = peak(), sparkvlm.Request("Hi", [PIL.Image.new("RGB", (1568, 1568))])
(result,) = model.generate([request], max_new_tokens=1, preprocessor={{"max_pixels": 10**7}})
assert result.prompt_tokens > 3136
print((peak() - before) // 1024)
"""
    assert int(subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout) < 400
