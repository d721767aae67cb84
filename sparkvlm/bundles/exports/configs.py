"""An export's small files, as a checkpoint would have them. Spark NLP's folders lack several."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from sparkvlm.bundles.exports.folder import Export
from sparkvlm.bundles.exports.naming import tensors_in
from sparkvlm.models.assets import ASSET_NAMES, Assets

_VOCABULARY, _MERGES = "vocab.txt", "merges.txt"
_END = "<|endoftext|>"
_PARTS = "{% for part in turn.content %}{{ IMAGE if part.type == 'image' else part.text }}{% endfor %}"
# The publishers' formats, for a question with images.
_TEMPLATES = {
    "qwen2_vl": (
        "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n{% endif %}"
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
        + _PARTS.replace("IMAGE", "'<|vision_start|><|image_pad|><|vision_end|>'")
        + "<|im_end|>\n{% endfor %}<|im_start|>assistant{{ '\\n' }}"
    ),
    "phi3_v": (
        "{% for turn in messages %}<|{{ turn.role }}|>\n{{ turn.content }}<|end|>\n{% endfor %}<|assistant|>{{ '\\n' }}"
    ),
}
_PHI_IMAGES = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "num_crops": 16,
}


def small_files(export: Export) -> dict[str, Path]:
    places = (
        folder / name
        for folder in (export.folder, export.folder / "assets")
        for name in (*ASSET_NAMES, _VOCABULARY, _MERGES)
    )
    return {**{path.name: path for path in places if path.is_file()}, **Assets(export.folder).sentence_files()}


def complete(export: Export, folder: Path) -> None:
    """Write what `folder`, which has copies of the export's small files, still lacks."""
    assets = Assets(folder)

    def supply(name: str, content: dict[str, Any]) -> None:
        (folder / name).write_text(json.dumps(content), encoding="utf-8")

    if not (folder / "config.json").is_file():
        supply("config.json", _gpt2_config(export))
    kind = assets.json("config.json").get("model_type")
    if kind == "gpt2" and not (folder / "tokenizer.json").is_file() and (folder / _VOCABULARY).is_file():
        supply("tokenizer.json", _gpt2_tokenizer(assets))
    if kind == "phi3_v" and not (folder / "preprocessor_config.json").is_file():
        supply("preprocessor_config.json", _PHI_IMAGES)
    if kind in _TEMPLATES and not assets.chat_template():
        supply("chat_template.json", {"chat_template": _TEMPLATES[kind]})


def _gpt2_config(export: Export) -> dict[str, Any]:
    """From the weights' shapes, and from how attention cuts a token into heads."""
    graph, files = export.read(next(iter(export.graphs))), small_files(export)
    shapes = {tensor.name.removeprefix("transformer."): tensor.shape for tensor in tensors_in(graph) if tensor.name}
    cuts = [
        node.inputs[0].inputs[1] for node in graph.nodes if node.op == "Transpose" and node.inputs[0].op == "Reshape"
    ]
    sizes = {int(last.load()[-1]) for cut in cuts if (last := cut.inputs[-1] if cut.op == "Concat" else cut).load}
    if not shapes.keys() >= {"wte.weight", "wpe.weight"} or len(sizes := sizes - {-1}) != 1 or _VOCABULARY not in files:
        raise export.refusal("it has no config.json, there or in assets")
    (vocabulary, width), tokens = shapes["wte.weight"], _lines(Assets(files[_VOCABULARY].parent), _VOCABULARY)
    return {
        "model_type": "gpt2",
        "vocab_size": vocabulary,
        "n_embd": width,
        "n_head": width // sizes.pop(),
        "n_layer": sum(bool(re.fullmatch(r"h\.\d+\.attn\.c_attn\.weight", name)) for name in shapes),
        "n_positions": shapes["wpe.weight"][0],
        "eos_token_id": tokens.index(_END) if _END in tokens else None,
    }


def _gpt2_tokenizer(assets: Assets) -> dict[str, Any]:
    ids = {token: number for number, token in enumerate(_lines(assets, _VOCABULARY))}
    merges = [line for line in _lines(assets, _MERGES) if not line.startswith("#version")]
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = {"special": True, **dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)}
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[_END], "content": _END, **flags}] if _END in ids else [],
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


def _lines(assets: Assets, name: str) -> list[str]:
    return assets.text(name).rstrip("\n").split("\n")
