import numpy as np
import pytest

import sparkvlm
from sparkvlm.graphs import quantise
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.store import WeightStore
from sparkvlm.runtimes import open_runtime
from tests.support import ENGINES, SMOLVLM, TINY, Arrays, Recorder, case, cases, one, reference, tiny


def relative_error(folder, engine, precision, x, weight):
    bias = np.arange(len(weight), dtype=np.float32)
    with (folder / "layer.bin").open("wb") as file:
        g = Graph(Arrays({"a.weight": weight, "a.bias": bias}), WeightStore(file, "layer.bin"), precision)
        (folder / "layer.onnx").write_bytes(g.finish(g.linear(g.input("x", x.shape[1]), "a")).SerializeToString())
    found = open_runtime(engine, 1, None).encoder(folder / "layer.onnx")({"x": x}) - bias
    return np.linalg.norm(found - x @ weight.T) / np.linalg.norm(x @ weight.T)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-5), ("fp16", 1e-3), ("int8", 0.025), ("int4", 0.1)])
@pytest.mark.parametrize("width", [96, 256])
def test_a_layer_stays_within_its_rounding(tmp_path, engine, precision, bound, width):
    """Rounding normal values to b bits over +-3 sigma errs by about 1.7 / 2**b."""
    x, weight = np.random.default_rng(0).normal(size=(2, 40, width)).astype(np.float32)
    assert relative_error(tmp_path, engine, precision, x, weight) < bound


def test_outliers_do_not_drown_the_other_channels(tmp_path):
    x, weight = np.random.default_rng(0).normal(size=(2, 40, 256)).astype(np.float32)
    x[:, 7], weight[:, 7] = 100, weight[:, 7] / 100
    step = 105 / 255  # what plain 8-bit rounding would use
    assert relative_error(tmp_path, "onnx", "int8", x, weight) < 0.6 * step / 12**0.5


def test_the_worst_case_does_not_saturate(tmp_path):
    level = (np.ones((8, 2, 32), np.float32) @ quantise.mixer(64).T).reshape(8, 64)  # all 1 once mixed
    assert relative_error(tmp_path, "onnx", "int8", level, level) < 0.01
    weight, _ = quantise.to_int8(np.random.default_rng(0).normal(size=(500, 64)).astype(np.float32), quantise.mixer(64))
    assert 255 * np.abs(weight[:, 0::2].astype(int) + weight[:, 1::2]).max() < 2**15


@pytest.mark.parametrize("family", TINY)
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("precision", "least"), [("int8", 0.99), ("int4", 0.85)])
def test_every_family_stays_close_to_its_publisher(family, engine, precision, least, monkeypatch):
    model, given = tiny(family, engine, precision), cases(family)[0]
    seen, expected = Recorder(model, monkeypatch), given.arrays["last_logits"].ravel()
    one(model, given.request, **{**given.options, "max_new_tokens": 1})
    assert least < np.corrcoef(seen.logits[-1][0][0, : expected.size], expected)[0, 1] < 1 - 1e-7


@pytest.mark.real_weights(SMOLVLM)
def test_int8_gives_the_publishers_answer_where_it_is_clear():
    given = case("smolvlm", "grey_one_tile")
    model = sparkvlm.load(reference("smolvlm")["model"], precision="int8", threads=1)
    assert one(model, given.request, **given.options).text == given["greedy_text"]
