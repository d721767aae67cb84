"""GPT-2: learned positions, layer norm, and weights stored as [inputs, outputs]."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sparkvlm.core.decoding import CacheShape, Tensors
from sparkvlm.core.errors import RowError
from sparkvlm.core.piece import Piece
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Dense
from sparkvlm.images.picture import Picture
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.family import Family, ImageOptions, Prompt
from sparkvlm.models.layers import mlp


class Gpt2(Family):
    name = "GPT-2"
    model_types = ("gpt2",)
    embedding = "wte.weight"
    answer_lead = " "

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        config = self.config
        require(config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
        self.cache_shape = CacheShape(config["n_layer"], config["n_head"], config["n_embd"] // config["n_head"])
        self.context_length = config["n_positions"]
        self.vocab_size = config["vocab_size"]

    def tensor_name(self, stored: str) -> str:
        return stored.removeprefix("transformer.")

    def is_transposed(self, name: str) -> bool:
        return ".c_" in name

    def decoder(self, g: Graph) -> str:
        width, epsilon = self.config["n_embd"], self.config.get("layer_norm_epsilon", 1e-5)
        activation = self.config.get("activation_function", "gelu_new")
        x = g.add(g.input("embeds", width), g.take(g.tensor("wpe.weight"), g.index_input("positions")))
        for index in range(self.config["n_layer"]):
            at = f"h.{index}"
            y = g.layer_norm(x, f"{at}.ln_1", epsilon)
            q, k, v = (g.linear(y, part) for part in _conv(f"{at}.attn.c_attn").split(width, width, width))
            y = g.cached_attention(q, k, v, index, self.config["n_head"])
            x = g.add(x, g.linear(y, _conv(f"{at}.attn.c_proj")))
            y = g.layer_norm(x, f"{at}.ln_2", epsilon)
            x = g.add(x, mlp(g, y, _conv(f"{at}.mlp.c_fc"), activation, _conv(f"{at}.mlp.c_proj")))
        x = g.layer_norm(g.take(x, g.index_input("keep")), "ln_f", epsilon)
        return g.linear(x, self.head(g.weights), "head")

    def position_inputs(self, prompt: Prompt, start: int, stop: int, total: int) -> Tensors:
        return {"positions": np.arange(start, stop, dtype=np.int64)}

    def prompt(self, pieces: Sequence[Piece], pictures: Sequence[Picture], options: ImageOptions) -> Prompt:
        if pictures:
            raise RowError("placeholder_mismatch", "GPT-2 reads no images. Use a vision model, or send text only.")
        return Prompt(self.tokenizer.encode(pieces))


def _conv(name: str) -> Dense:
    return Dense(name, arrange=np.transpose)
