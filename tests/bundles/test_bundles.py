import json
import os
import shutil
import subprocess
import sys

import huggingface_hub
import ml_dtypes  # noqa: F401
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sparkvlm
from sparkvlm import CheckpointError
from sparkvlm.bundles import cache, source, transfer
from sparkvlm.bundles.source import Source
from tests.support import case, checkpoint, edited_checkpoint, one

GIVEN = case("qwen2vl", "enlarged")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def answer(name):
    return one(sparkvlm.load(name, precision="fp32"), GIVEN.request, **GIVEN.options).token_ids


def test_converted_once_for_each_revision_and_precision(tmp_path):
    folder = edited_checkpoint("qwen2vl", tmp_path / "model")
    first = Source.resolve(folder).bundle("fp32").folder
    written = first.stat().st_mtime_ns
    assert Source.resolve(folder).bundle("fp32").folder.stat().st_mtime_ns == written
    assert Source.resolve(folder).bundle("int8").folder != first
    os.utime(folder / "model.safetensors", (1, 1))
    assert Source.resolve(folder).bundle("fp32").folder != first


def test_a_hub_model_works_offline_once_cached(tmp_path, monkeypatch):
    snapshot = edited_checkpoint("qwen2vl", tmp_path / ("c0ffee" * 6))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(snapshot))
    assert answer("Qwen/Qwen2-VL-2B-Instruct") == GIVEN["greedy_ids"]
    assert sparkvlm.load("qwen2_vl_2b_instruct_int4").precision == "int4"
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    shutil.rmtree(snapshot)
    assert answer("Qwen/Qwen2-VL-2B-Instruct") == GIVEN["greedy_ids"]
    with pytest.raises(CheckpointError, match="could not be downloaded"):
        sparkvlm.load("other/model")


def test_a_failed_conversion_leaves_nothing_and_a_damaged_bundle_is_made_again(empty_cache, monkeypatch):
    def dying(_, target, *args):
        (target / "half").write_text("")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(source, "convert", dying)
        answer(checkpoint("qwen2vl"))
    assert not any(path.is_dir() for path in (empty_cache / "bundles").iterdir())
    (Source.resolve(checkpoint("qwen2vl")).bundle("fp32").folder / "vision.bin").write_bytes(b"")
    assert answer(checkpoint("qwen2vl")) == GIVEN["greedy_ids"]


def test_workers_that_start_at_once_receive_once_though_the_first_dies(tmp_path):
    bundle = Source.resolve(checkpoint("qwen2vl")).bundle("fp32")
    code = f"""
import os, pathlib, sys, time
from sparkvlm.bundles import transfer, bundle
transfer.PART_BYTES, sent = 100_000, bundle.Bundle.open(pathlib.Path({str(bundle.folder)!r}))
def parts():
    for index, part in enumerate(transfer.parts(sent)):
        yield part if index < 3 or sys.argv[1] == "lives" else os._exit(9)
        time.sleep(0.02)
    print("unreachable")
bundle = transfer.receive(sent.manifest, (print(end=".", flush=True) or part for part in parts()))
assert all((bundle.folder / name).read_bytes() == (sent.folder / name).read_bytes() for name in sent.manifest.files)
"""
    assert subprocess.run([sys.executable, "-c", code, "dies"], check=False).returncode == 9
    assert not (cache.cache_folder() / "bundles" / bundle.manifest.digest).exists()
    workers = [subprocess.Popen([sys.executable, "-c", code, "lives"], stdout=subprocess.PIPE) for _ in range(3)]
    assert sorted(bool(worker.communicate()[0]) for worker in workers) == [False, False, True]
    assert [worker.returncode for worker in workers] == [0, 0, 0]


def test_a_bundle_that_arrives_changed_or_short_is_refused():
    bundle = Source.resolve(checkpoint("qwen2vl")).bundle("fp32")
    (whole,) = transfer.parts(bundle)
    for parts, said in ([whole[:9999], b"x", whole[10000:]], "hash"), ([whole[:-5]], "ends in the middle"):
        with pytest.raises(CheckpointError, match=said):
            transfer.receive(bundle.manifest, parts)


def test_a_bundle_keeps_its_precision_and_its_format(tmp_path):
    folder = shutil.copytree(Source.resolve(checkpoint("qwen2vl")).bundle("fp32").folder, tmp_path / "copy")
    assert sparkvlm.load(folder).precision == "fp32"
    with pytest.raises(CheckpointError, match="cannot become int8"):
        sparkvlm.load(folder, precision="int8")
    manifest = json.loads((folder / "sparkvlm.json").read_text())
    (folder / "sparkvlm.json").write_text(json.dumps({**manifest, "format_version": 99}))
    with pytest.raises(CheckpointError, match="Upgrade"):
        sparkvlm.load(folder)


def test_qwens_nested_layout_with_an_untied_head(tmp_path):
    """The head's rows are the embedding's, reversed, so the publisher's first token comes out mirrored."""
    folder = edited_checkpoint("qwen2vl", tmp_path / "model")
    flat, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    rope = {"rope_type": "default", "rope_theta": flat.pop("rope_theta"), **flat.pop("rope_scaling")}
    top = {key: flat.pop(key) for key in ("model_type", "vision_config")}
    nested = {**top, "tie_word_embeddings": False, "text_config": {**flat, "rope_parameters": rope}}
    (folder / "config.json").write_text(json.dumps(nested))
    renamed = {
        name.replace("model.", "model.language_model.").replace("visual.", "model.visual."): value
        for name, value in tensors.items()
    }
    renamed["lm_head.weight"] = np.ascontiguousarray(tensors["model.embed_tokens.weight"][::-1])
    save_file(renamed, folder / "model.safetensors")
    assert answer(folder)[0] == 383 - GIVEN["greedy_ids"][0]


@pytest.mark.parametrize(
    ("family", "changes", "said"),
    [
        ("qwen2vl", {"model_type": "llava"}, "unknown model_type 'llava'.*qwen2_vl"),
        ("qwen2vl", {"use_sliding_window": True}, "use_sliding_window=True.*not implemented"),
        ("qwen2vl", {"hidden_act": "relu2"}, "'relu2' is not implemented"),
        ("qwen2vl", {"quantization_config": {"bits": 4}}, "already quantised"),
        ("qwen2vl", {"num_hidden_layers": 4}, "no tensor model.layers.3"),
        ("evabyte", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_scaling='linear'"),
        ("phi3v", {"sliding_window": 100}, "sliding_window"),
    ],
)
def test_a_config_we_cannot_honour(tmp_path, family, changes, said):
    with pytest.raises(CheckpointError, match=said):
        sparkvlm.load(edited_checkpoint(family, tmp_path / "model", **changes))


@pytest.mark.parametrize(
    ("remove", "write", "said"),
    [
        ("*00002-of*", None, "shard is missing.*00002-of"),
        (None, "model-00001-of-00002.safetensors", "00001-of.*truncated"),
        (None, "config.json", "config.json is truncated"),
        ("model*", "openvino_model.xml", "exported OpenVINO"),
        ("*", "model.onnx", "exported ONNX"),
        ("model*", "pytorch_model.bin", "PyTorch .bin"),
    ],
)
def test_a_folder_we_cannot_read(tmp_path, remove, write, said):
    folder = edited_checkpoint("evabyte", tmp_path / "model")
    for path in folder.glob(remove or "none"):
        path.unlink()
    if write:
        old = (folder / write).read_bytes() if (folder / write).exists() else b""
        (folder / write).write_bytes(old[:-100])
    with pytest.raises(CheckpointError, match=said):
        sparkvlm.load(folder)
