"""SigLIP, and SigLIP 2 at a fixed resolution: a squashed image pooled by attention, and text padded to one length."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.core.errors import CheckpointError
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Dense
from sparkvlm.models.assets import SENTENCEPIECE, Assets, require
from sparkvlm.models.dual_encoder import DualEncoder, Tokens
from sparkvlm.models.layers import mlp
from sparkvlm.models.tokenizer import JsonTokenizer, well_formed

_TOWER = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
_TEXT, _VISION = {**_TOWER, "max_position_embeddings": 64}, {**_TOWER, "image_size": 224, "patch_size": 16}
_PREPROCESSOR = {"do_resize": True, "resample": 3, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Siglip(DualEncoder):
    name = "SigLIP"
    model_types = ("siglip",)
    text_defaults, vision_defaults, preprocessor_defaults = _TEXT, _VISION, _PREPROCESSOR
    # It was trained where one text in tens of thousands fits an image, and so doubts even a right label.
    # Tuned with SigLIP base on the even rows of the objects in docs/performance.md.
    label_bias = 8.0

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        require(self.vision, vision_use_head=True, num_channels=3)
        require(self._preprocessor, size={"height": self.side, "width": self.side})

    @property
    def dimension(self) -> int:
        return self.vision["hidden_size"]

    def tensor_name(self, stored: str) -> str:
        return stored.replace(".in_proj_", ".in_proj.")

    def vision_tower(self, g: Graph) -> str:
        at, heads, epsilon = "vision_model.head", self.vision["num_attention_heads"], self.vision["layer_norm_eps"]
        x = self._embedded_patches(g, g.weights.read("vision_model.embeddings.position_embedding.weight"))
        x = g.layer_norm(self._vision_layers(g, x, self.patch_count), "vision_model.post_layernorm", epsilon)

        query, key, value = Dense(f"{at}.attention.in_proj").split(*[self.dimension] * 3)
        probes = g.linear(g.take(g.tensor(f"{at}.probe"), g.index_input("probes")), query, "bridge")
        layout = {"queries": 1, "keys": self.patch_count}
        x = g.attention(probes, g.linear(x, key), g.linear(x, value), heads, self.dimension // heads, **layout)
        x = g.linear(x, f"{at}.attention.out_proj", "bridge")
        y = g.layer_norm(x, f"{at}.layernorm", epsilon)
        return g.add(x, mlp(g, y, f"{at}.mlp.fc1", self.vision["hidden_act"], f"{at}.mlp.fc2", "bridge"))

    def text_tower(self, g: Graph) -> str:
        return g.linear(self._last_text_state(g), "text_model.head", "bridge")

    def vision_inputs(self, images: Sequence[Array]) -> Tensors:
        return {"patches": np.concatenate(images), "probes": np.zeros(len(images), np.int64)}

    def fitted(self, image: Image.Image, config: Mapping[str, Any]) -> Image.Image:
        return image.resize((self.side, self.side), config["resample"]) if config["do_resize"] else image

    def tokens(self, text: str) -> Tokens:
        """The tower was trained with no mask, and reads its vector from the last pad."""
        encode, end, pad = self._tokenizer
        ids, room = encode(well_formed(text).lower()), self.text_length - 1
        kept = (*ids[:room], end)
        padded = kept + (pad,) * (self.text_length - len(kept))
        return Tokens(padded, len(kept), len(ids) > room, self._is_readable(text, ids))

    def _is_readable(self, text: str, ids: list[int]) -> bool:
        if (pieces := self._pieces) is None or pieces.unk_id() not in ids:
            return True
        known = pieces.decode([token for token in ids if token != pieces.unk_id()])
        return 2 * sum(map(str.isalnum, known)) > sum(map(str.isalnum, text))

    @cached_property
    def _pieces(self) -> Any:
        import sentencepiece

        path = self.assets.folder / SENTENCEPIECE
        return sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes()) if path.is_file() else None

    @cached_property
    def _tokenizer(self) -> tuple[Callable[[str], list[int]], int, int]:
        """How to encode, and the ids that end and pad a text. SigLIP 2 has Gemma's, and keeps punctuation."""
        if (pieces := self._pieces) is None:
            words = JsonTokenizer(self.assets)
            if "<eos>" not in words.added:
                raise CheckpointError(
                    f"{self.assets.folder / SENTENCEPIECE} is missing. Pass the publisher's whole checkpoint."
                )
            return lambda text: words.encode_text(text, True), words.added["<eos>"].id, words.added["<pad>"].id
        end = pieces.piece_to_id("</s>")
        return lambda text: pieces.encode(" ".join(text.translate(_NO_PUNCTUATION).split())), end, end
