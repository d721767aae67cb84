"""The kernels for processors with VNNI and bf16. Where bf16 is missing, OpenVINO runs that part in float."""

import numpy as np
import pytest

import sparkvlm
from sparkvlm.bundles import cache
from sparkvlm.core import hardware
from sparkvlm.runtimes import common, paired, processor
from sparkvlm.runtimes.ov import runtime as ov
from tests.support import EMBEDDERS, VISION, Recorder, cases, checkpoint, one, picture, tiny

AVX2, VNNI, BF16 = {"avx2"}, {"avx2", "avx512_vnni"}, {"avx2", "avx512_vnni", "avx512_bf16"}
ENCODER = ov._Encoder


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Pretends to have those instructions, and returns the encoders that OpenVINO then makes."""
    compiled, encoder = [], ov._Encoder

    def noted(*args):
        compiled.append(encoder(*args))
        return compiled[-1]

    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path))
    monkeypatch.setattr(common, "_LARGE", 1)
    monkeypatch.setattr(ov, "_Encoder", noted)
    return lambda flags: monkeypatch.setattr(processor, "flags", lambda: frozenset(flags)) or compiled


def int8_products(encoder):
    steps = encoder.request.get_compiled_model().get_runtime_model().get_ops()
    kinds = ((step.get_rt_info()[key].astype(str) for key in ("layerType", "primitiveType")) for step in steps)
    return sum(kind.startswith("FullyConnected") and kernel.lower().endswith("i8") for kind, kernel in kinds)


def load(family, **settings):
    return sparkvlm.load(checkpoint(family), **{"precision": "int8", "threads": 1, **settings})


@pytest.mark.parametrize("family", [family for family in VISION if family != "evabyte"])
def test_every_tower_stays_close_to_its_publisher(family, machine, monkeypatch):
    compiled, model, given = machine(BF16), load(family), cases(family)[0]
    seen, expected = Recorder(model, monkeypatch), given.arrays["last_logits"].ravel()
    one(model, given.request, **{**given.options, "max_new_tokens": 1})
    assert np.corrcoef(seen.logits[-1][0][0, : expected.size], expected)[0, 1] > 0.99
    assert int8_products(compiled[-1]) > 0


@pytest.mark.parametrize("family", EMBEDDERS)
def test_a_vector_is_close_to_the_exact_one_whatever_its_neighbours(family, machine):
    requests = [sparkvlm.Request(None, [picture(seed)]) for seed in range(5)]
    compiled, model = machine(BF16), load(family)
    found = [result.embedding for result in model.embed(requests)]
    assert compiled and found[::-1] == [result.embedding for result in model.embed(requests[::-1], batch_size=2)]
    exact = [result.embedding for result in sparkvlm.load(checkpoint(family), precision="fp32").embed(requests)]
    assert np.multiply(found, exact).sum(axis=1).min() > 0.99


@pytest.mark.parametrize(
    ("flags", "settings", "runs"),
    [
        (BF16, {}, "int8 and bf16"),
        (BF16, {"engine": "onnx"}, "onnx"),
        (BF16, {"precision": "fp32"}, "onnx"),
        (BF16, {"engine": "openvino", "precision": "fp32"}, "float"),
        (VNNI, {}, "onnx"),
        (VNNI, {"engine": "openvino"}, "int8"),
        (AVX2, {}, "onnx"),
        (AVX2, {"engine": "openvino"}, "float"),
    ],
)
def test_the_processor_decides_unless_the_user_has(flags, settings, runs, machine, monkeypatch):
    asked, compile_model = [], ov.OvRuntime._compile

    def noted(self, graph, lowering, **hints):
        if graph.name == "vision.onnx":
            asked.append(("int8" if lowering._int8_products else "float", *hints.values()))
        return compile_model(self, graph, lowering, **hints)

    machine(flags)
    monkeypatch.setattr(ov.OvRuntime, "_compile", noted)
    one(load("tiny_smolvlm", **settings), sparkvlm.Request("Hi", [picture()]), max_new_tokens=1)
    assert runs == (" and ".join(asked[-1]) if asked else "onnx")


@pytest.mark.parametrize("fault", ["cosine", "no such kernel"])
def test_a_tower_that_fails_its_first_image_is_not_used(fault, machine, monkeypatch):
    request, runs, run = sparkvlm.Request("Hi", [picture()]), [], ENCODER.__call__
    expected = one(tiny("tiny_smolvlm", "onnx", "int8"), request, max_new_tokens=4)

    def broken(self, inputs):
        runs.append(inputs)
        if fault != "cosine":
            raise RuntimeError(fault)
        return run(self, inputs)[:, ::-1]

    machine(BF16)
    monkeypatch.setattr(ENCODER, "__call__", broken)
    for _worker in range(2):
        with pytest.warns(UserWarning, match=fault):
            assert one(load("tiny_smolvlm"), request, max_new_tokens=4) == expected
    assert len(runs) == 1


def vectors(**settings):
    requests = [sparkvlm.Request(None, [picture(seed)]) for seed in range(3)]
    return [result.embedding for result in load(EMBEDDERS[0], **settings).embed(requests)]


def test_later_workers_load_the_tower_that_the_first_compiled(machine, monkeypatch):
    encoders = machine(BF16)
    expected = vectors(engine="openvino")
    assert vectors() == expected
    monkeypatch.setattr(ov.OvRuntime, "_compile", lambda *_, **__: pytest.fail("compiled again"))
    assert vectors() == expected
    if hardware.cores() > 1:
        vectors(threads=2)
        assert encoders[-1].request.get_compiled_model().get_property("INFERENCE_NUM_THREADS") == 2


def test_a_damaged_compiled_tower_is_compiled_again(machine):
    machine(BF16)
    expected = vectors()
    (saved,) = cache.cache_folder().glob("prepared/*/compiled.bin")
    saved.write_bytes(saved.read_bytes()[:1000])
    assert vectors() == expected


def test_with_no_room_in_the_cache_the_tower_is_still_checked(machine, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    machine(BF16)
    monkeypatch.setattr(ov.OvRuntime, "save_bf16_encoder", full)
    assert vectors() == vectors(engine="openvino")
    monkeypatch.setattr(paired, "_LEAST_COSINE", 2)
    with pytest.warns(UserWarning, match="cosine"):
        assert vectors() == vectors(engine="onnx")
