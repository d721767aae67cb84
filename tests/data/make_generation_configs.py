"""Writes reference/generation_configs.json: transformers' tokens from tiny checkpoints with other generation configs.

Needs torch and transformers (5.27.1 made the committed file). It imports nothing of sparkvlm.
"""

import json
import shutil
import tempfile
from pathlib import Path

import transformers as tf

HERE = Path(__file__).parent / "reference"
PROMPT = "The picture shows"


def generated(family, config, file="generation_config.json", **arguments):
    """The config is written into a copy of the checkpoint, so that transformers reads it by its own rules."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(HERE / family / "checkpoint", name, dirs_exist_ok=True))
        (folder / file).write_text(json.dumps({**json.loads((folder / file).read_text()), **config}))
        if file == "config.json":
            (folder / "generation_config.json").unlink()
        kind = tf.AutoModelForCausalLM if family == "tiny_gpt2" else tf.AutoModelForImageTextToText
        model, words = kind.from_pretrained(folder, dtype="float32"), tf.AutoTokenizer.from_pretrained(folder)
    inputs = words(PROMPT, return_tensors="pt", return_token_type_ids=False)
    ids = model.generate(**inputs, max_new_tokens=24, do_sample=False, **arguments)[0, inputs["input_ids"].shape[1] :]
    return {"family": family, "file": file, "config": config, "options": arguments, "ids": ids.tolist()}


def main():
    gpt2, qwen = "tiny_gpt2", "tiny_qwen25vl"
    cases = {"plain": generated(gpt2, {}), "plain_qwen": generated(qwen, {})}
    usual = cases["plain"]["ids"]
    ends = {"eos_token_id": [360, usual[2]]}
    words = [[usual[3]], usual[1:3]]
    published = {"do_sample": True, "repetition_penalty": 1.05, "temperature": 0.1, "top_k": 1, "top_p": 0.001}
    cases |= {
        "qwen_as_published": generated(qwen, published),
        "penalty": generated(gpt2, {"repetition_penalty": 1.3}),
        "penalty_turned_off": generated(gpt2, {"repetition_penalty": 1.3}, repetition_penalty=1.0),
        "penalty_replaced": generated(gpt2, {"repetition_penalty": 1.3}, repetition_penalty=0.8),
        "in_config_json": generated(gpt2, {"repetition_penalty": 1.3}, "config.json"),
        "ngrams": generated(gpt2, {"no_repeat_ngram_size": 1}),
        "ngrams_turned_off": generated(gpt2, {"no_repeat_ngram_size": 1}, no_repeat_ngram_size=0),
        "suppressed": generated(gpt2, {"suppress_tokens": usual[2:4]}),
        "suppressed_at_first": generated(gpt2, {"begin_suppress_tokens": [usual[0], *usual[3:]]}),
        "bad_words": generated(gpt2, {"bad_words_ids": words}),
        "bad_words_in_beams": generated(gpt2, {"bad_words_ids": words, "repetition_penalty": 1.3}, num_beams=2),
        "stop_token_as_bad_word": generated(gpt2, {**ends, "bad_words_ids": [[usual[2]], [0]]}),
        "min_new_tokens": generated(gpt2, {**ends, "min_new_tokens": 9}),
        "min_length": generated(gpt2, {**ends, "min_length": 30}),
        "min_new_tokens_over_min_length": generated(gpt2, {**ends, "min_length": 30, "min_new_tokens": 1}),
        "minimum_turned_off": generated(gpt2, {**ends, "min_length": 30}, min_new_tokens=0),
    }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    (HERE / "generation_configs.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
