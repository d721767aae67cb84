"""What real checkpoints hold, and what a broken one is told."""

import json
import shutil

import pytest

import sparkvlm
from sparkvlm import CheckpointError, Request
from tests.models.test_reference import input_ids
from tests.support import case, checkpoint, edited_checkpoint, one, tiny


def test_a_raw_prompt_is_known_by_the_checkpoints_own_marker():
    given, model = case("tiny_idefics3", "tiled"), tiny("tiny_idefics3")
    assert input_ids(model, given.request, image_detail="reference") == given.arrays["input_ids"].tolist()
    assert model.count_tokens("<|im_start|>") > model.count_tokens("<|im_start|>", prompt_format="raw")


@pytest.mark.parametrize("name", ["landscape", "portrait"])
def test_an_evabyte_without_a_template_gets_the_publishers_format(tmp_path, name):
    model = sparkvlm.load(edited_checkpoint("evabyte", tmp_path, "tokenizer_config.json", chat_template=None))
    given = case("evabyte", name)
    *system, user = (turn["content"] for turn in given["messages"])
    request, options = Request(user[-1]["text"], given.pictures), {"system_prompt": next(iter(system), None)}
    assert input_ids(model, request, image_detail="reference", **options) == given.arrays["input_ids"].ravel().tolist()


def test_special_tokens_can_be_kept():
    given, model = case("tiny_idefics3", "text_only"), tiny("tiny_idefics3")
    added = json.loads((checkpoint("tiny_idefics3") / "tokenizer.json").read_text(encoding="utf-8"))["added_tokens"]
    said = [token["content"] for token in added if token["id"] in given["greedy_ids"]]
    plain, kept = (one(model, given.request, **given.options, keep_special_tokens=keep).text for keep in (False, True))
    assert said and all(token in kept and token not in plain for token in said)
    stopped = one(model, given.request, **given.options, keep_special_tokens=True, stop_strings=said[:1])
    assert stopped.text == kept.partition(said[0])[0] and stopped.finish_reason == "stop"
    with pytest.raises(ValueError, match="special tokens"):
        model.generate(["Hi"], keep_special_tokens=True, choices=["a", "b"])


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("tokenizer.json", '"<image>"', '"<picture>"', "has no token <image>"),
        ("tokenizer.json", '"BPE"', '"Other"', "tokenizer.json"),
        ("tokenizer.json", '"added_tokens"', '"more"', "lack the key 'added_tokens'"),
        ("chat_template.jinja", "{% endgeneration %}", "", "cannot be used"),
        ("chat_template.jinja", "strftime_now", "moon_phase", "'moon_phase' is undefined"),
        ("processor_config.json", '"size"', '"other"', "lack the key 'size'"),
        ("config.json", '"hidden_size": 32', '"hidden_size": 48', "do not fit its config.json"),
        ("config.json", '"scale_factor": 2', '"scale_factor": 4', "do not fit its config.json"),
        ("config.json", '"num_key_value_heads": 1', '"num_key_value_heads": 2', "do not fit its config.json"),
        ("config.json", '"vocab_size": 403', '"vocab_size": 500', "do not fit its config.json"),
        ("config.json", '"vocab_size": 403', '"vocab_size": 300', "vocab_size is 300"),
        ("config.json", '"num_hidden_layers": 2', '"num_hidden_layers": "two"', "cannot be used"),
        ("config.json", '"patch_size": 8', '"patch_size": 0', "cannot be used"),
        ("config.json", '"low_freq_factor"', '"other"', "lack the key 'low_freq_factor'"),
        ("config.json", '"llama3"', '"yarn"', "rope_scaling='yarn'"),
    ],
)
def test_a_checkpoint_that_cannot_run_is_refused_on_loading(tmp_path, file, old, new, said):
    path = shutil.copytree(checkpoint("tiny_idefics3"), tmp_path / "model") / file
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(CheckpointError, match=said):
        sparkvlm.load(path.parent)
