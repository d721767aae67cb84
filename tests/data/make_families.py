"""Writes the tiny Qwen2.5-VL, Qwen3-VL and Idefics3 checkpoints, LoRA adapters, and granite-docling's cases.

Needs what make_tiny.py needs, and peft (0.22 made the committed files). It imports nothing of sparkvlm.
"""

import json
import sys

import torch
import transformers as tf
from make_tiny import HERE, randomised, record, tokenizer
from PIL import Image

TEXT = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
# A BOS that opens every turn, as granite-docling's does, and all that transformers gives a template.
ROLES = (
    "{% for turn in messages %}{{ bos_token + turn.role }}<|end_of_role|>"
    "{% for part in turn.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "{{ eos_token }}{% endfor %}{% generation %}{{ bos_token }}assistant {% endgeneration %}"
    "{{ {'z': '<é>', 'a': strftime_now('%Y') | length} | tojson }}<|end_of_role|>"
)


def asked(folder, model, processor, name, paths, question="What is shown?", **settings):
    content = [*[{"type": "image"}] * len(paths), {"type": "text", "text": question}]
    messages = [{"role": "user", "content": content}]
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
    pictures = [Image.open(folder / path).convert("RGB") for path in paths] or None
    inputs = processor(text=prompt, images=pictures, return_tensors="pt", **settings)
    return record(folder, model, name, inputs, {}, messages=messages, prompt=prompt, images=paths, **settings)


def qwen(folder, kind, text, vision, patch):
    words = tf.AutoTokenizer.from_pretrained(HERE / "qwen2vl/checkpoint")
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    config = getattr(tf, f"{kind}Config")(
        text_config={**TEXT, "vocab_size": 384, "bos_token_id": None, "eos_token_id": words.eos_token_id, **text},
        vision_config={"hidden_size": 32, "num_heads": 2, "out_hidden_size": 32, "patch_size": patch, **vision},
        tie_word_embeddings=kind == "Qwen3VL",
        **{f"{key}_token_id": words.convert_tokens_to_ids(f"<|{name}|>") for key, name in names.items()},
    )
    model = getattr(tf, f"{kind}ForConditionalGeneration")(config)
    model.generation_config = tf.GenerationConfig(eos_token_id=words.eos_token_id)
    model = randomised(model, torch.bfloat16, folder)
    images = tf.Qwen2VLImageProcessorPil(patch_size=patch, size={"shortest_edge": 4096, "longest_edge": 200704})
    videos = tf.Qwen3VLVideoProcessor() if kind == "Qwen3VL" else tf.Qwen2VLVideoProcessor()
    processor = getattr(tf, f"{kind}Processor")(images, words, videos, chat_template=words.chat_template)
    processor.save_pretrained(folder / "checkpoint")
    # In Qwen2.5-VL's windows of four tokens a side, the first divides evenly, and the last is under one window.
    for name in ("landscape", "portrait_half", "shrunk", "enlarged"):
        yield asked(folder, model, processor, name, [f"../qwen2vl/images/{name}_1.png"])
    yield asked(folder, model, processor, "two_images", [f"../qwen2vl/images/two_images_{n}.png" for n in (1, 2)])
    yield asked(folder, model, processor, "text_only", [])


def tiny_qwen25vl(folder):
    text = {"num_hidden_layers": 2, "rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
    vision = {"depth": 3, "intermediate_size": 44, "fullatt_block_indexes": [1], "tokens_per_second": 2}
    return qwen(folder, "Qwen2_5_VL", text, vision, 14)


def tiny_qwen3vl(folder):
    rope = {"rope_type": "default", "rope_theta": 5000, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    text = {"num_hidden_layers": 3, "head_dim": 32, "rope_parameters": rope}
    vision = {"depth": 3, "intermediate_size": 64, "num_position_embeddings": 144, "deepstack_visual_indexes": [0, 1]}
    return qwen(folder, "Qwen3VL", text, vision, 16)


def tiny_idefics3(folder):
    """With granite-docling's kind of markers, and Llama 3's rope scaling over all three of its ranges."""
    tags = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    start, end = "<|start_of_role|>", "<|end_of_text|>"
    specials = [start, "<|end_of_role|>", end, "<global-img>", *tags, "<fake_token_around_image>", "<image>"]
    words = tokenizer([*specials, "<end_of_utterance>"], bos_token=start, eos_token=end, pad_token=end)
    rope = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}
    config = tf.Idefics3Config(
        text_config={
            **TEXT,
            "model_type": "llama",
            "num_hidden_layers": 2,
            "vocab_size": len(words),
            "max_position_embeddings": 4096,
            "rope_parameters": {"rope_type": "llama3", "rope_theta": 1000.0, **rope},
        },
        vision_config={**TEXT, "num_hidden_layers": 2, "image_size": 64, "patch_size": 8},
        scale_factor=2,
        image_token_id=words.convert_tokens_to_ids("<image>"),
        pad_token_id=words.pad_token_id,
    )
    model = tf.Idefics3ForConditionalGeneration(config)
    model.generation_config = tf.GenerationConfig(eos_token_id=words.eos_token_id)
    model = randomised(model, torch.bfloat16, folder)
    images = tf.Idefics3ImageProcessorPil(size={"longest_edge": 256}, max_image_size={"longest_edge": 64})
    processor = tf.Idefics3Processor(images, words, image_seq_len=16, chat_template=ROLES)
    processor.save_pretrained(folder / "checkpoint")
    yield asked(folder, model, processor, "tiled", ["../qwen2vl/images/landscape_1.png"])
    yield asked(folder, model, processor, "text_only", [])


def granite(folder):
    model = tf.Idefics3ForConditionalGeneration.from_pretrained(GRANITE, dtype=torch.float32)
    model.generation_config.use_cache = True
    processor, question = tf.AutoProcessor.from_pretrained(GRANITE, backend="pil"), "Convert this page to docling."
    for name, split in [("tiled", True), ("one_tile", False)]:
        case = asked(folder, model, processor, name, ["heading.png"], question, do_image_splitting=split)
        said = [token for token in case["greedy_ids"] if token != processor.tokenizer.eos_token_id]
        yield {**case, "greedy_text": processor.decode(said), "options": {"keep_special_tokens": True}}


def adapters(folder):
    """Each with the logits after PEFT's own merge. An adapter's name begins with its base's."""
    import peft

    jobs = {
        "tiny_qwen3vl.towers": (
            "Qwen3VLForConditionalGeneration",
            {"target_modules": ["q_proj", "down_proj", "qkv", "linear_fc1"], "modules_to_save": ["q_norm"]},
            {"use_rslora": True, "rank_pattern": {"down_proj": 2}, "alpha_pattern": {r"0\.attn\.qkv": 3}},
        ),
        "tiny_idefics3.tables": (
            "Idefics3ForConditionalGeneration",
            {"target_modules": ["embed_tokens", "lm_head", "patch_embedding", "fc1"], "bias": "lora_only"},
            {},
        ),
        "tiny_gpt2.transposed": ("GPT2LMHeadModel", {"target_modules": ["c_attn", "c_proj"]}, {"lora_bias": True}),
    }
    for name, (kind, targets, more) in jobs.items():
        base = HERE / name.partition(".")[0]
        model = getattr(tf, kind).from_pretrained(base / "checkpoint", dtype=torch.float32)
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **targets, **more))
        for weight in (weight for weight in model.parameters() if weight.requires_grad):
            weight += 0.05 * torch.randn_like(weight)
        model.peft_config["default"].base_model_name_or_path = f"../{base.name}/checkpoint"
        model.save_pretrained(folder / name)
        (folder / name / "README.md").unlink()
        given = json.loads((base / "cases.json").read_text())["cases"][0]
        pictures = {"images": [Image.open(base / path).convert("RGB") for path in given["images"]]}
        reader = (tf.AutoProcessor if given["images"] else tf.AutoTokenizer).from_pretrained(base / "checkpoint")
        if given["images"]:
            reader.image_processor = tf.AutoImageProcessor.from_pretrained(base / "checkpoint", backend="pil")
        inputs = reader(text=given["prompt"], return_tensors="pt", **(pictures if given["images"] else {}))
        yield record(folder, model.merge_and_unload(), name, inputs, {}, prompt=given["prompt"], images=given["images"])


GRANITE = "ibm-granite/granite-docling-258M"

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or ("tiny_qwen25vl", "tiny_qwen3vl", "tiny_idefics3", "granite", "adapters"):
        torch.manual_seed(0)
        (target := HERE / name).mkdir(exist_ok=True)
        about = {"model": GRANITE, "weights": "published"} if name == "granite" else {"weights": "random"}
        data = {**about, "versions": {"transformers": tf.__version__}, "cases": list(globals()[name](target))}
        (target / "cases.json").write_text(json.dumps(data), encoding="utf-8")
