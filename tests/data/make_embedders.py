"""Writes the tiny CLIP, SigLIP and SigLIP 2 in reference/, and transformers' vectors for them and for SigLIP base.

Needs Python 3.11, torch, transformers and sentencepiece (5.27.1 and Pillow 13.0.0 made the committed files).
It imports nothing of sparkvlm.
"""

import contextlib
import io
import json
import string
import tempfile
from pathlib import Path

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers as tf
from make_tiny import HERE, randomised
from PIL import Image

TINY_IMAGES = [f"../qwen2vl/images/{name}.png" for name in ("landscape_1", "portrait_half_1", "two_images_1")]
PHOTOS = ["chelsea.png", "coffee.png", "rocket.jpg", "../../photos/camera.png"]
TEXTS = [
    "a sleeping cat",
    "  A Cup, of COFFEE!\t(1/2 <full>)\n",
    "Caf\u00e9 \ufb01ve \u0130 \u732b \U0001f408 it's 2026",
    "a rocket on its pad, and " * 30,
]
LABELS, TEMPLATES = ["cat", "cup of coffee", "rocket"], ["This is a photo of {}.", "a {}"]
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = {**SIZES, "image_size": 48, "patch_size": 16}
CORPUS = [*TEXTS[:2], TEXTS[3][:50], *LABELS, *TEMPLATES, string.ascii_lowercase, string.digits]


def trained_bpe(splitter, **settings):
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = splitter
    core.train_from_iterator([text.lower() for text in CORPUS], tokenizers.trainers.BpeTrainer(**settings))
    model = json.loads(core.to_str())["model"]
    return list(model["vocab"]), [tuple(pair) for pair in model["merges"]]


def numbered(tokens):
    return {token: at for at, token in enumerate(dict.fromkeys(tokens))}


def tiny_clip(folder):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokens, merges = trained_bpe(tokenizers.pre_tokenizers.Whitespace(), end_of_word_suffix="</w>")
    ends = ["<|startoftext|>", "<|endoftext|>"]
    vocab = numbered([*alphabet, *(char + "</w>" for char in alphabet), *tokens, *ends])
    words = tf.CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=77)
    text = {**SIZES, "vocab_size": len(vocab), "bos_token_id": vocab[ends[0]], "eos_token_id": vocab[ends[1]]}
    config = tf.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=24)
    images = tf.CLIPImageProcessorPil(size={"shortest_edge": 48}, crop_size={"height": 48, "width": 48})
    return saved(tf.CLIPModel(config), images, words, folder)


def tiny_siglip(folder):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # the model records these paths
        rules, model = Path("rules.tsv"), Path("spiece")
        rules.write_text("2581\t20\n")  # the usual table is 200 kB, and transformers relies on this line of it
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(text.lower() for text in CORPUS),
            model_writer=(trained := io.BytesIO()),
            normalization_rule_tsv=str(rules),
            vocab_size=80,
            hard_vocab_limit=False,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
        )
        model.write_bytes(trained.getvalue())
        return siglip_with(tf.SiglipTokenizer(str(model)), folder)


def tiny_siglip2(folder):
    tokens, merges = trained_bpe(tokenizers.pre_tokenizers.Metaspace(prepend_scheme="never"))
    vocab = numbered(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *(f"<0x{at:02X}>" for at in range(256)), *tokens])
    words = tf.GemmaTokenizer(vocab=vocab, merges=merges, add_bos_token=False, add_eos_token=True, padding_side="right")
    return siglip_with(words, folder)


def siglip_with(words, folder):
    text = {**SIZES, "vocab_size": len(words), "bos_token_id": None, "eos_token_id": 1}
    model = tf.SiglipModel(tf.SiglipConfig(text_config=text, vision_config=VISION))
    return saved(model, tf.SiglipImageProcessorPil(size={"height": 48, "width": 48}), words, folder)


def saved(model, images, words, folder):
    model = randomised(model, torch.float16, folder)
    model.logit_scale.fill_(2.5)
    model.half().save_pretrained(folder / "checkpoint")
    for part in images, words:
        part.save_pretrained(folder / "checkpoint")
    return model.float(), images, words, TINY_IMAGES


def siglip(folder):
    name = "google/siglip-base-patch16-224"
    kinds = tf.SiglipModel, tf.SiglipImageProcessorPil, tf.SiglipTokenizer
    return *(kind.from_pretrained(name) for kind in kinds), PHOTOS


def record(folder, model, images, words, paths):
    files = [folder / path if "/" in path else HERE.parents[2] / "examples/images" / path for path in paths]
    pixels = images([Image.open(file).convert("RGB") for file in files], return_tensors="pt")["pixel_values"]
    length = model.config.text_config.max_position_embeddings

    def run(texts):
        # SigLIP 2's model card asks for lower case, and for no attention mask.
        texts = [text.lower() for text in texts] if isinstance(words, tf.GemmaTokenizer) else texts
        ids = words(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")["input_ids"]
        return model(input_ids=ids, pixel_values=pixels)

    found, labelled = run(TEXTS), [run([form.format(label) for label in LABELS]) for form in TEMPLATES]
    np.savez_compressed(
        folder / "vectors.npz",
        images=found.image_embeds,
        texts=found.text_embeds,
        logits=labelled[0].logits_per_image,
        anything=run([TEMPLATES[0].format("something")]).logits_per_image,
        labels=torch.stack([some.text_embeds for some in labelled]),
        scale=model.logit_scale.detach().exp(),
    )
    data = {"images": paths, "texts": TEXTS, "labels": LABELS, "templates": TEMPLATES}
    (folder / "cases.json").write_text(json.dumps({"versions": {"transformers": tf.__version__}, **data}))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for make in (tiny_clip, tiny_siglip, tiny_siglip2, siglip):
        (target := HERE / make.__name__).mkdir(exist_ok=True)
        record(target, *make(target))
