"""Writes the tiny SmolVLM and GPT-2 checkpoints in reference/, with transformers' outputs for them.

Needs torch and transformers (5.27.1 and Pillow 13.0.0 made the committed files). It imports nothing of sparkvlm.
"""

import json
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as tf
from PIL import Image

HERE = Path(__file__).parent / "reference"
TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
    "{{ '' if turn.content[0].type == 'image' else ' ' }}"
    "{% for part in turn.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{{ 'Assistant:' if add_generation_prompt else '' }}"
)


def tokenizer(specials, **names):
    spec = json.loads((HERE / "qwen2vl/checkpoint/tokenizer.json").read_text(encoding="utf-8"))
    core = tokenizers.Tokenizer.from_str(json.dumps({**spec, "added_tokens": [], "normalizer": None}))
    core.add_special_tokens(specials)
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, **names)


def randomised(model, dtype, folder, **saving):
    for name, weight in model.named_parameters():
        spread = 0.1 if weight.dim() <= 1 else 1.5 / weight[0].numel() ** 0.5
        weight.normal_(float("weight" in name and weight.dim() == 1), spread)
    model.to(dtype).save_pretrained(folder / "checkpoint", **saving)
    return type(model).from_pretrained(folder / "checkpoint", dtype=torch.float32)


def record(folder, model, name, inputs, options, **fields):
    length = inputs["input_ids"].shape[1]
    ids = model.generate(**inputs, max_new_tokens=24, do_sample=False, **options)[0, length:].tolist()
    np.savez_compressed(
        folder / f"{name}.npz", input_ids=inputs["input_ids"][0], last_logits=model(**inputs).logits[0, -1]
    )
    return {"name": name, "npz": f"{name}.npz", "greedy_ids": ids, "options": options, **fields}


def smolvlm(folder):
    """At the 2.2B's geometry: 384-pixel tiles, 14-pixel patches, merged three by three."""
    tags = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    specials = ["<|im_start|>", "<global-img>", *tags, "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
    words = tokenizer(specials, bos_token="<|im_start|>", eos_token="<end_of_utterance>", pad_token="<|im_start|>")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = tf.SmolVLMConfig(
        text_config={
            **sizes,
            "model_type": "llama",
            "num_key_value_heads": 1,
            "vocab_size": len(words),
            "max_position_embeddings": 4096,
        },
        vision_config={**sizes, "image_size": 384, "patch_size": 14},
        scale_factor=3,
        image_token_id=words.convert_tokens_to_ids("<image>"),
        pad_token_id=words.pad_token_id,
    )
    model = tf.SmolVLMForConditionalGeneration(config)
    model.generation_config = tf.GenerationConfig(eos_token_id=words.eos_token_id)
    model = randomised(model, torch.float16, folder, max_shard_size="100KB")
    images = tf.Idefics3ImageProcessorPil(size={"longest_edge": 768}, max_image_size={"longest_edge": 384})
    processor = tf.Idefics3Processor(images, words, image_seq_len=81, chat_template=TEMPLATE)
    processor.save_pretrained(folder / "checkpoint")
    for name, files, split in [
        ("tiled", ["landscape_1.png"], True),
        ("tall", ["portrait_half_1.png"], True),
        ("two_unsplit", ["two_images_1.png", "two_images_2.png"], False),
        ("text_only", [], True),
    ]:
        paths = [f"../qwen2vl/images/{file}" for file in files]
        content = [*[{"type": "image"}] * len(files), {"type": "text", "text": "What is shown?"}]
        messages = [{"role": "user", "content": content}]
        prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
        pictures = [Image.open(folder / path).convert("RGB") for path in paths] or None
        inputs = processor(text=prompt, images=pictures, do_image_splitting=split, return_tensors="pt")
        yield record(
            folder, model, name, inputs, {}, messages=messages, prompt=prompt, images=paths, do_image_splitting=split
        )


def gpt2(folder):
    words = tokenizer(["<|endoftext|>"], eos_token="<|endoftext|>")
    end = {"eos_token_id": words.eos_token_id, "bos_token_id": words.eos_token_id}
    config = tf.GPT2Config(vocab_size=len(words), n_positions=256, n_embd=32, n_layer=2, n_head=2, **end)
    model = randomised(tf.GPT2LMHeadModel(config), torch.float32, folder)
    words.save_pretrained(folder / "checkpoint")
    prompt = "The picture shows"
    inputs = words(prompt, return_tensors="pt")
    usual = model.generate(**inputs, max_new_tokens=24, do_sample=False, num_beams=3)[
        0, inputs["input_ids"].shape[1] :
    ].tolist()
    stops = [words.eos_token_id, usual[-1], usual[2]]
    for name, options in {
        "greedy": {},
        "beams": {"num_beams": 4},
        "beams_that_end": {"num_beams": 3, "eos_token_id": stops},
        "beams_with_rules": {"num_beams": 2, "repetition_penalty": 1.4, "no_repeat_ngram_size": 2},
        "at_least": {"min_new_tokens": 9, "eos_token_id": stops},
        "ignored": {"suppress_tokens": usual[:4]},
    }.items():
        yield record(folder, model, name, inputs, options, prompt=prompt, images=[])


def choice_logprobs(folder):
    """For each text, the log-probability that the tiny GPT-2 continues the prompt with it."""
    model, words = (kind.from_pretrained(folder / "checkpoint") for kind in (tf.GPT2LMHeadModel, tf.AutoTokenizer))
    prompt, found = words("The picture shows")["input_ids"], {}
    for text in (" a", " A", " a z", " A z", " ab", " Ab", " zq", " Zq"):
        ids = words(text)["input_ids"]
        logprobs = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        found[text] = {"ids": ids, "logprob": float(logprobs[range(len(ids)), ids].sum())}
    return found


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for make in (smolvlm, gpt2):
        target = HERE / f"tiny_{make.__name__}"
        target.mkdir(exist_ok=True)
        data = {"weights": "random", "versions": {"transformers": tf.__version__}, "cases": list(make(target))}
        data.update({"continuations": choice_logprobs(target)} if make is gpt2 else {})
        (target / "cases.json").write_text(json.dumps(data), encoding="utf-8")
