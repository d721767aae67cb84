"""Writes the tiny BERT in reference/, and sentence-transformers' vectors for it and for three published models.

Needs torch and sentence-transformers (5.3.0, with transformers 4.57.6, made the committed files).
It imports nothing of sparkvlm.
"""

import json
import shutil
import string
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from sentence_transformers import SentenceTransformer, models

REFERENCE = Path(__file__).parent / "reference"
TEXTS = [
    "How much are the harbour dues?",
    "  Boats under NINE metres pay half,\tin winter (1/2 <rate>).\n",
    "Caf\u00e9 \ufb01ve \u0130 \u732b \U0001f408 it's 2026",
    "Die Hafengeb\u00fchr betr\u00e4gt zw\u00f6lf Euro. \u041f\u043e\u0440\u0442 \u0437\u0430\u043a\u0440\u044b\u0442.",
    "a",
    "a rocket on its pad, and " * 90,
]
SPECIAL = "a [SEP] b [CLS][MASK]"
POOLING, TRANSFORMER, PROMPTS = (
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
NO_MEAN = {"pooling_mode_mean_tokens": False}
# Each variant changes some keys of one file.
VARIANTS = {
    "mean": (POOLING, {}),
    "cls": (POOLING, {**NO_MEAN, "pooling_mode_cls_token": True}),
    "max": (POOLING, {**NO_MEAN, "pooling_mode_max_tokens": True}),
    "named_pooling": (POOLING, {"pooling_mode": "max"}),
    "lower_case": (TRANSFORMER, {"do_lower_case": True}),
    "uncased_tokenizer": ("tokenizer_config.json", {"do_lower_case": True}),
    "tokenizers_limit": (TRANSFORMER, {"max_seq_length": None}),
    "default_prompt": (PROMPTS, {"prompts": {"topic": "On: "}, "default_prompt_name": "topic"}),
}
PUBLISHED = {
    "sentence-transformers/all-MiniLM-L6-v2": ("", ""),
    "intfloat/e5-small-v2": ("passage: ", "query: "),  # from its model card
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": ("", ""),
}


def write_tiny(folder, scratch):
    letters = string.ascii_letters + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation, "the", "pay", "half"]
    (scratch / "vocab.txt").write_text("\n".join([*pieces, *(f"##{letter}" for letter in letters)]))
    tokenizer = tf.BertTokenizerFast(str(scratch / "vocab.txt"), do_lower_case=False, model_max_length=72)
    tokenizer.add_tokens(["[NOTE]"], special_tokens=True)
    tokenizer.add_tokens(["harbour"])
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    bert = tf.BertModel(tf.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=80, **sizes))
    for name, weight in bert.named_parameters():
        weight.data.normal_(float(name.endswith("LayerNorm.weight")), 0.2)
    bert.save_pretrained(scratch)
    tokenizer.save_pretrained(scratch)
    modules = [models.Transformer(str(scratch), max_seq_length=64), models.Pooling(32), models.Normalize()]
    model = SentenceTransformer(modules=modules, prompts={"query": "Q: ", "document": "D: "})
    model.save(str(folder), create_model_card=False)


def tiny_vectors(checkpoint, scratch):
    vectors = {}
    for name, (file, changes) in VARIANTS.items():
        folder = shutil.copytree(checkpoint, scratch / name)
        (folder / file).write_text(json.dumps({**json.loads((folder / file).read_text()), **changes}))
        model = SentenceTransformer(str(folder))
        vectors[name] = (model.encode if model.default_prompt_name else model.encode_document)(TEXTS)
    model = SentenceTransformer(str(checkpoint))
    vectors.update(query=model.encode_query(TEXTS), bare=model.encode(TEXTS), own=model.encode(TEXTS, prompt="Own "))
    model.tokenizer.split_special_tokens = True
    return {**vectors, "special": model.encode_document([SPECIAL])}


def published_vectors():
    for name, prefixes in PUBLISHED.items():
        model = SentenceTransformer(name)
        for role, prefix in zip(("document", "query"), prefixes, strict=True):
            yield f"{name.partition('/')[2]}.{role}", model.encode(TEXTS, prompt=prefix, normalize_embeddings=True)


def main():
    folder = REFERENCE / "tiny_bert"
    with tempfile.TemporaryDirectory() as scratch:
        write_tiny(folder / "checkpoint", Path(scratch))
        np.savez_compressed(folder / "vectors.npz", **tiny_vectors(folder / "checkpoint", Path(scratch)))
    np.savez_compressed(folder / "published.npz", **dict(published_vectors()))
    (folder / "cases.json").write_text(json.dumps({"texts": TEXTS, "special": SPECIAL, "variants": VARIANTS}, indent=1))


if __name__ == "__main__":
    main()
