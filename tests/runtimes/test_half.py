"""What CUDA is given, with the CPU standing in as the device: half precision, and a cache that stays in place."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import sparkvlm
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.bundles.source import Source
from sparkvlm.core.options import Loading
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.store import WeightStore
from sparkvlm.runtimes import open_runtime
from sparkvlm.runtimes.ort import runtime
from sparkvlm.runtimes.ort.device_batch import DeviceBatch
from sparkvlm.runtimes.ort.lowering import Lowering
from tests.support import DATA, ENGINES, Arrays, Recorder, cases, checkpoint, edited_checkpoint, one, picture


def as_on_cuda(family, precision):
    model = sparkvlm.load(checkpoint(family), precision=precision, threads=1)
    loaded, folder = model._backend.loaded, Source.resolve(checkpoint(family)).bundle(precision).folder
    shape = loaded.family.cache_shape
    session = runtime.OrtRuntime(1, None)._session(folder / "decoder.onnx", Lowering(shape, runtime.RAGGED, True))

    def batch(*limits):
        return DeviceBatch(session, shape, *limits, runtime.RAGGED, device="cpu", index=0)

    loaded.decoder, loaded.on_gpu = SimpleNamespace(batch=batch), True
    model._descriptor = replace(model._descriptor, loading=Loading(device="cuda"))
    return model


@pytest.mark.parametrize(("family", "precision"), [("qwen2vl", "fp32"), ("qwen2vl", "fp16"), ("phi3v", "fp16")])
def test_the_publishers_answers(family, precision):
    model, every = as_on_cuda(family, precision), cases(family)
    alike = [given for given in every if given.options == every[0].options]
    results = model.generate([given.request for given in alike], **{**alike[0].options, "max_new_tokens": 4})
    assert [result.token_ids for result in results] == [given["greedy_ids"][:4] for given in alike]
    with pytest.raises(ValueError, match="not done on a GPU"):
        one(model, "Hi", num_beams=2)


def test_a_shared_prefix_is_copied_and_not_run_again(monkeypatch):
    model = as_on_cuda("qwen2vl", "fp16")
    seen = Recorder(model, monkeypatch)
    requests = [sparkvlm.Request(text, [picture(size=(200, 200))]) for text in ("What?", "And where?", "Why is that?")]
    apart, fed = list(model.generate(requests, max_new_tokens=6, reuse_bytes=0)), seen.tokens_fed
    shared = list(model.generate(requests, max_new_tokens=6))
    assert [(row.token_ids, row.logprob) for row in shared] == [(row.token_ids, row.logprob) for row in apart]
    assert seen.tokens_fed - fed <= fed - 2 * (200 // 28) ** 2


@pytest.mark.parametrize("name", ["qwen2_vl_2b_instruct_int4", "phi_3_vision_128k_instruct"])
@pytest.mark.parametrize(("device", "precision"), [("cpu", "int4"), ("cuda", "fp16"), ("gpu", "fp32")])
def test_a_default_name_gets_a_precision_that_its_device_runs(name, device, precision, monkeypatch):
    folder = checkpoint("phi3v" if "phi" in name else "qwen2vl")
    monkeypatch.setattr("sparkvlm.bundles.hub.configs", lambda *_: (name, folder))
    monkeypatch.setattr("sparkvlm.bundles.hub.weights", lambda *_: folder)
    source = Source.resolve(name)
    assert LocalModel(source, Loading(device=device)).bundle().manifest.precision == precision
    with pytest.raises(ValueError, match="CPU only"):
        LocalModel(source, Loading(device="cuda", precision="int4")).bundle()
    with pytest.raises(ValueError, match="CPU only"):
        LocalModel(replace(source, base=None), Loading(device="cuda")).bundle()


def test_an_mlp_may_grow_past_half_precision(tmp_path):
    x, weight = np.abs(np.random.default_rng(0).normal(size=(2, 8, 64))).astype(np.float32)
    with (tmp_path / "layer.bin").open("wb") as file:
        g = Graph(Arrays({"a.weight": weight}), WeightStore(file, "layer.bin"), "fp16")
        output = g.linear(g.multiply(g.input("x", 64), g.input("x", 64)), "a")
        (tmp_path / "layer.onnx").write_bytes(g.finish(output).SerializeToString())
    found = open_runtime("onnx", 1, None).encoder(tmp_path / "layer.onnx")({"x": 1000 * x})
    np.testing.assert_allclose(found, (1000 * x) ** 2 @ weight.T, rtol=2e-3)


@pytest.mark.parametrize(
    ("family", "norm", "options"),
    [
        ("tiny_smolvlm", "post_layernorm.weight", {}),
        ("tiny_smolvlm", "text_model.norm.weight", {"choices": ["cat", "dog"]}),
        ("tiny_siglip", "post_layernorm.weight", {"choices": ["cat", "dog"]}),
        ("tiny_siglip", "final_layer_norm.weight", {"choices": ["cat", "dog"]}),
    ],
)
def test_an_overflow_is_an_error_and_not_an_answer(family, norm, options, tmp_path):
    for path in edited_checkpoint(family, tmp_path).glob("*.safetensors"):
        weights = safetensors.numpy.load_file(path)
        safetensors.numpy.save_file({k: v * np.inf if k.endswith(norm) else v for k, v in weights.items()}, path)
    result = one(sparkvlm.load(tmp_path, precision="fp32"), sparkvlm.Request(None, [picture()]), **options)
    assert (result.error_kind, result.text) == ("overflow", "")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stored_version_2_bundle_opens(engine):
    folder, given = DATA / "bundle_2", cases("tiny_gpt2")[0]
    assert json.loads((folder / "sparkvlm.json").read_text())["format_version"] == 2
    result = one(sparkvlm.load(folder, engine=engine), given.request, **{**given.options, "max_new_tokens": 4})
    assert result.token_ids == given["greedy_ids"][:4]


def test_cuda_is_asked_for_full_precision(monkeypatch):
    """Only the request is checked. ONNX Runtime's own benchmarks turn TF32 off with the same option."""
    graph, asked = Source.resolve(checkpoint("tiny_gpt2")).bundle("fp32").folder / "decoder.onnx", []

    def session(model, options, providers):
        asked.extend(providers)
        return SimpleNamespace(disable_fallback=list, get_providers=lambda: ["CUDAExecutionProvider"])

    monkeypatch.setattr(runtime, "_start_cuda", list)
    monkeypatch.setattr(runtime.ort, "InferenceSession", session)
    runtime.OrtRuntime(1, 0).decoder(graph, Source.resolve(checkpoint("tiny_gpt2")).family().cache_shape)
    assert asked == [("CUDAExecutionProvider", {"device_id": 0, "use_tf32": 0})]
