"""LoRA adapters give what PEFT's own merge gives, or are refused by name."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sparkvlm
from sparkvlm import CheckpointError
from sparkvlm.bundles.adapter import Merged
from sparkvlm.bundles.checkpoint import Checkpoint
from sparkvlm.bundles.source import Source
from tests.support import DATA, Recorder, case, cases, checkpoint, edited_checkpoint, one

ADAPTERS = DATA / "reference" / "adapters"
GIVEN = case("adapters", "tiny_qwen3vl.towers")


def tokens(name, given=GIVEN):
    return one(sparkvlm.load(name, precision="fp32"), given.request, **given.options).token_ids


def edited(folder, tensors=None, **changes):
    shutil.copytree(ADAPTERS / GIVEN["name"], folder, dirs_exist_ok=True)
    config = json.loads((folder / "adapter_config.json").read_text())
    config.update({"base_model_name_or_path": str(checkpoint("tiny_qwen3vl")), **changes})
    (folder / "adapter_config.json").write_text(json.dumps(config))
    file = folder / "adapter_model.safetensors"
    save_file({**load_file(file), **{f"base_model.model.{k}": v for k, v in (tensors or {}).items()}}, file)
    return folder


@pytest.mark.parametrize("given", cases("adapters"), ids=lambda given: given["name"])
def test_an_adapter_that_names_its_base(given, tmp_path, monkeypatch):
    base = given["name"].partition(".")[0]
    shutil.copytree(checkpoint(base), tmp_path / base / "checkpoint")
    model = sparkvlm.load(shutil.copytree(ADAPTERS / given["name"], tmp_path / "tuned"), precision="fp32")
    seen = Recorder(model, monkeypatch)
    one(model, given.request, **{**given.options, "max_new_tokens": 1})
    np.testing.assert_allclose(seen.logits[-1][0][0], given.arrays["last_logits"], atol=5e-4, rtol=0)
    assert one(model, given.request, **given.options).token_ids == given["greedy_ids"] != cases(base)[0]["greedy_ids"]


def test_an_adapter_beside_its_base_though_that_was_converted_before(tmp_path):
    folder = edited_checkpoint("tiny_qwen3vl", tmp_path / "model")
    assert tokens(folder) == cases("tiny_qwen3vl")[0]["greedy_ids"]
    assert tokens(edited(folder, base_model_name_or_path="no/where")) == GIVEN["greedy_ids"]
    assert tokens(edited(folder, lora_alpha=60)) != GIVEN["greedy_ids"]


def test_an_adapter_beside_a_model_that_has_it_already(tmp_path):
    folder = edited(edited_checkpoint("tiny_qwen3vl", tmp_path / "model"))
    family = Source.resolve(checkpoint("tiny_qwen3vl")).family()
    merged = Merged(Checkpoint([folder / "model.safetensors"], family.tensor_name), folder, family)
    weights = {name: merged.read(family.tensor_name(name)) for name in load_file(folder / "model.safetensors")}
    save_file(weights, tmp_path / "merged")
    (tmp_path / "merged").replace(folder / "model.safetensors")
    with pytest.raises(CheckpointError, match="merged in already"):
        tokens(folder)
    for name in "adapter_config.json", "adapter_model.safetensors":
        (folder / name).unlink()
    assert tokens(folder) == GIVEN["greedy_ids"]


def test_an_adapter_and_its_base_on_the_hub(tmp_path, monkeypatch):
    repos = {
        "our/tuned": edited(tmp_path / ("a" * 40), base_model_name_or_path="their/base"),
        "their/base": edited_checkpoint("tiny_qwen3vl", tmp_path / ("b" * 40)),
    }
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda repo, **_: str(repos[repo]))
    assert tokens("our/tuned") == GIVEN["greedy_ids"]
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert tokens("our/tuned") == GIVEN["greedy_ids"]


def test_a_hub_adapter_beside_its_base_that_an_earlier_release_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path / "cache"))
    snapshot = edited(edited_checkpoint("tiny_qwen3vl", tmp_path / ("a" * 40)))
    cached = tmp_path / "cache/hub/our/tuned/main"
    shutil.copytree(checkpoint("tiny_qwen3vl"), cached, ignore=shutil.ignore_patterns("model*"))
    (cached / "commit").write_text(snapshot.name)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(snapshot))
    assert tokens("our/tuned") == GIVEN["greedy_ids"]


def test_the_adapters_own_template_is_used(tmp_path):
    folder = edited(tmp_path / "tuned")
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "{{ messages[0].content[0].text }}"}))
    assert sparkvlm.load(folder).count_tokens("a") == 1


def test_a_bare_config_beside_its_base_or_alone(tmp_path):
    folder = shutil.copytree(DATA / "files/lora", edited_checkpoint("qwen2vl", tmp_path / "a"), dirs_exist_ok=True)
    factors, merged = load_file(folder / "adapter_model.safetensors"), edited_checkpoint("qwen2vl", tmp_path / "b")
    weights = load_file(merged / "model.safetensors")
    for at in (f"model.layers.{index}.self_attn.q_proj" for index in range(3)):
        down, up = (factors[f"base_model.model.{at}.lora_{side}.weight"].astype(np.float32) for side in "AB")
        weights[f"{at}.weight"] = weights[f"{at}.weight"].astype(np.float32) + up @ down
    save_file(weights, merged / "model.safetensors")
    given = case("qwen2vl", "landscape")
    assert tokens(folder, given) == tokens(merged, given) != given["greedy_ids"]
    with pytest.raises(CheckpointError, match="names no base model"):
        sparkvlm.load(DATA / "files/lora")


def factors(layer, inputs=32, outputs=32):
    shapes = {"A": (4, inputs), "B": (outputs, 4)}
    return {f"{layer}.lora_{side}.weight": np.ones(shape, np.float32) for side, shape in shapes.items()}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"use_dora": True}, r"use_dora=True \(DoRA\)"),
        ({"peft_type": "LOHA"}, "LOHA"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"alora_invocation_tokens": [1]}, "alora"),
        ({"next_years_variant": {"on": 1}}, "next_years_variant"),
        ({"r": 16}, "rank 4.*says 16"),
        ({"base_model_name_or_path": "/no/such/folder"}, "names the base /no/such/folder"),
        ({"base_model_name_or_path": str(checkpoint("qwen2vl"))}, "base that it was trained on"),
        ({"tensors": factors("lm_head", outputs=384)}, "both the token table and the output head"),
        ({"tensors": factors("model.language_model.layers.9.mlp.up_proj")}, "layers.9.*its base lacks"),
        ({"tensors": factors("model.language_model.layers.0.mlp.up_proj")}, "does not fit"),
    ],
)
def test_what_cannot_be_merged_is_named(tmp_path, changes, said):
    with pytest.raises(CheckpointError, match=said):
        sparkvlm.load(edited(tmp_path / "tuned", **changes))


@pytest.mark.parametrize("lost", ["adapter_config.json", "adapter_model.safetensors"])
def test_half_an_adapter_is_not_ignored(tmp_path, lost):
    (edited(edited_checkpoint("tiny_qwen3vl", tmp_path)) / lost).unlink()
    with pytest.raises(CheckpointError, match=f"has no {lost}"):
        sparkvlm.load(tmp_path)
