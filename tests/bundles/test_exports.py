"""Exports of the tiny checkpoints give those checkpoints' answers. tests/data/make_exports.py made them."""

import json
import re
import shutil
import tarfile

import numpy as np
import onnx
import pytest

import sparkvlm
from sparkvlm import CheckpointError, Request
from sparkvlm.annotator import Qwen2VLTransformer
from sparkvlm.bundles.checkpoint import Checkpoint, weight_files
from sparkvlm.bundles.exports.folder import Export
from sparkvlm.bundles.exports.weights import ExportedWeights
from sparkvlm.bundles.source import Source
from tests.support import DATA, case, cases, checkpoint, one, picture, tiny


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    with tarfile.open(DATA / "exports.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("exports"))
    return folder


@pytest.fixture
def copy(exports, tmp_path):
    return lambda name: shutil.copytree(exports / name, tmp_path / name)


def assert_answers_as(folder, family):
    model = sparkvlm.load(folder, precision="fp32", threads=1)
    for given in cases(family)[:2]:
        assert one(model, given.request, **given.options).token_ids == given["greedy_ids"]
    return model


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *((name, "tiny_idefics3") for name in ("smolvlm", "spark_nlp_smolvlm")),
        *((name, "tiny_gpt2") for name in ("gpt2", "gpt2_onnx")),
        ("qwen25vl", "tiny_qwen25vl"),
        ("qwen3vl", "tiny_qwen3vl"),
        ("spark_nlp_phi3v", "phi3v"),
    ],
)
def test_an_exact_export_gives_the_publishers_tokens(exports, name, family):
    assert_answers_as(exports / name, family)


@pytest.mark.parametrize("name", ["clip", "clip_onnx", "siglip", "siglip_onnx"])
def test_an_embedders_export_gives_its_checkpoints_scores(exports, name):
    models = sparkvlm.load(exports / name, precision="fp32"), tiny(f"tiny_{name.removesuffix('_onnx')}")
    found, expected = (one(model, Request(None, [picture()]), choices=["a", "b"], multi_label=True) for model in models)
    assert found.scores == pytest.approx(expected.scores, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "family", "levels"),
    [
        ("smolvlm_int8", "tiny_idefics3", 127),
        ("gpt2_onnx_int8", "tiny_gpt2", 127),
        ("smolvlm_int4", "tiny_idefics3", 7),
        ("qwen2vl_int4", "qwen2vl", 7),
        ("gpt2_int4", "tiny_gpt2", 7),
        ("clip_onnx_int4", "tiny_clip", 7),
    ],
)
@pytest.mark.slow
def test_a_quantised_exports_weights_are_within_a_step_of_the_checkpoints(exports, name, family, levels):
    found = Source.resolve(exports / name).family()
    weights = ExportedWeights(Export.find(exports / name), found)
    original = Checkpoint(weight_files(checkpoint(family)), found.tensor_name)
    for tensor in original:
        expected = original.read(tensor).ravel()
        assert np.abs(weights.read(tensor).ravel() - expected).max() <= np.abs(expected).max() / levels, tensor
    assert sparkvlm.load(exports / name, precision="int8").name == name


@pytest.mark.parametrize(("name", "family"), [("gpt2", "tiny_gpt2"), ("spark_nlp_smolvlm", "tiny_idefics3")])
def test_norms_and_biases_with_no_name_at_all_are_known_by_their_place(copy, name, family):
    for path in (folder := copy(name)).glob("*.xml"):
        nameless = r'(<layer id="(\d+)" name=")(?![^"]*MatMul")__module[^"]*'
        path.write_text(re.sub(nameless, r"\1Node_\2", path.read_text()))
    assert_answers_as(folder, family)


def test_spark_nlps_gpt2_with_only_a_vocabulary(exports, tmp_path):
    spec = json.loads((checkpoint("tiny_gpt2") / "tokenizer.json").read_text(encoding="utf-8"))["model"]
    (assets := tmp_path / "assets").mkdir()
    words = [*sorted(spec["vocab"], key=spec["vocab"].get), "<|endoftext|>"]
    (assets / "vocab.txt").write_text("\r\n".join(words) + "\r\n", encoding="utf-8")
    (assets / "merges.txt").write_text("\n".join(["#version: 0.2", *map(" ".join, spec["merges"])]), encoding="utf-8")
    shutil.copy(exports / "gpt2_onnx/model.onnx", tmp_path)
    assert one(assert_answers_as(tmp_path, "tiny_gpt2"), "The é").text == one(tiny("tiny_gpt2"), "The é").text


def test_spark_nlps_folders_get_the_publishers_chat_format(copy):
    qwen, phi = copy("qwen2vl_int4"), copy("spark_nlp_phi3v")
    (qwen / "assets").mkdir()
    for path in (*qwen.glob("*.json"), qwen / "chat_template.jinja"):
        kept = path.name in ("config.json", "preprocessor_config.json", "tokenizer.json")
        path.rename(qwen / "assets" / path.name) if kept else path.unlink()
    (qwen / "openvino_rotary_embeddings_model.xml").write_text("glue, which has no weights and is never read")
    for name in ("tokenizer_config.json", "preprocessor_config.json"):
        (phi / "assets" / name).unlink()
    assert Qwen2VLTransformer.loadSavedModel(qwen, None, use_openvino=True).getEngine() == "openvino"
    for folder, family in ((qwen, "qwen2vl"), (phi, "phi3v")):
        given = case(family, "landscape")
        said = given["messages"][-1]["content"]
        request = Request(said.removeprefix("<|image_1|>\n") if family == "phi3v" else said[-1]["text"], given.pictures)
        options = {**given.options, "prompt_format": "auto"}
        options.update({"preprocessor": {"num_crops": 4}} if family == "phi3v" else {})
        assert sparkvlm.load(folder).count_tokens(request, **options) == given.arrays["input_ids"].size


def test_weights_with_no_names_are_refused_with_the_checkpoint_to_use(copy):
    for path in (folder := copy("smolvlm")).glob("*.xml"):
        path.write_text(re.sub(r'(<layer id="(\d+)" name=")[^"]*', r"\1Node_\2", path.read_text()))
    with pytest.raises(CheckpointError, match=r"none of its weights could be model\..*such as HuggingFaceTB/"):
        sparkvlm.load(folder)


def test_an_export_that_computes_something_more_is_refused(copy):
    model = onnx.load((folder := copy("gpt2_onnx")) / "model.onnx")
    at, layer = next((at, node) for at, node in enumerate(model.graph.node) if node.op_type == "Gemm")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(32, dtype=np.float32), "smooth_scale"))
    model.graph.node.insert(at, onnx.helper.make_node("Mul", [layer.input[0], "smooth_scale"], ["smoothed"]))
    layer.input[0] = "smoothed"
    onnx.save(model, folder / "model.onnx")
    with pytest.raises(CheckpointError, match="smooth_scale has no place in GPT-2"):
        sparkvlm.load(folder)


@pytest.mark.parametrize(
    ("name", "file", "change"),
    [
        ("smolvlm", "openvino_language_model.bin", "cut"),
        ("smolvlm", "openvino_language_model.bin", "remove"),
        ("smolvlm", "openvino_language_model.xml", "cut"),
        ("smolvlm", "openvino_vision_embeddings_model.xml", "remove"),
        ("smolvlm", "config.json", "remove"),
        ("gpt2_onnx", "model.onnx", "cut"),
        ("clip_onnx_int4", "onnx/model_q4.onnx.data", "cut"),
        ("clip_onnx_int4", "onnx/model_q4.onnx.data", "remove"),
    ],
)
def test_a_damaged_export(copy, name, file, change):
    path = (folder := copy(name)) / file
    path.unlink() if change == "remove" else path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(CheckpointError, match="holds an exported"):
        sparkvlm.load(folder)
