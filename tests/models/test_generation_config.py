"""A checkpoint's generation config, against the tokens that transformers gives with the same file."""

import json

import pytest

import sparkvlm
from sparkvlm.core.options import Options
from sparkvlm.jobs.fingerprint import short_hash
from tests.support import DATA, edited_checkpoint, one, tiny

CASES = json.loads((DATA / "reference" / "generation_configs.json").read_text(encoding="utf-8"))
PROMPT = "The picture shows"


def with_config(folder, config, family="tiny_gpt2", file="generation_config.json"):
    edited_checkpoint(family, folder, file, **config)
    if file == "config.json":
        (folder / "generation_config.json").unlink()
    return sparkvlm.load(folder, engine="onnx", precision="fp32", threads=1)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("plain")])
def test_the_tokens_are_transformers(name, tmp_path):
    case = CASES[name]
    model = with_config(tmp_path, case["config"], case["family"], case["file"])
    assert one(model, PROMPT, max_new_tokens=24, prompt_format="raw", **case["options"]).token_ids == case["ids"]
    if not (case["options"] or "eos_token_id" in case["config"]):  # the setting is one that matters here
        assert case["ids"] not in (CASES["plain"]["ids"], CASES["plain_qwen"]["ids"])


@pytest.mark.parametrize("options", [{"output_regex": "1{6}"}, {"choices": ["a a", "b"]}])
def test_typed_answers_are_not_bent_by_it(options, tmp_path):
    model = with_config(tmp_path, {"no_repeat_ngram_size": 1, "repetition_penalty": 2.0, "min_new_tokens": 30})
    ours, plain = (one(item, PROMPT, **options) for item in (model, tiny("tiny_gpt2")))
    assert (ours.error, ours.text, ours.confidence) == (None, plain.text, plain.confidence)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"sequence_bias": [[[5], 2.0]]}, "sets sequence_bias"),
        ({"forced_eos_token_id": 0}, "sets forced_eos_token_id=0"),
        ({"repetition_penalty": "high"}, "cannot be used"),
        ({"suppress_tokens": [99999]}, "lists of ids from 0 to"),
        ({"bad_words_ids": [[]]}, "lists of ids from 0 to"),
    ],
)
def test_what_cannot_be_honoured_is_refused(config, words, tmp_path):
    with pytest.raises(sparkvlm.CheckpointError, match=words):
        with_config(tmp_path, config).generate([PROMPT])


def test_an_output_made_without_the_checkpoints_penalty_can_be_continued_without_it():
    neutral = Options(repetition_penalty=1.0, no_repeat_ngram_size=0, min_new_tokens=0, min_length=0)
    assert short_hash(neutral.for_fingerprint("settings"), keep_defaults=True) == short_hash({})
    assert Options(repetition_penalty=1.05).for_fingerprint("settings") == {"repetition_penalty": 1.05}
