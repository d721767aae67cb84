"""The two transformers that most families are made of: Llama's decoder and the ViT encoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkvlm.core.decoding import Array, CacheShape, Tensors
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Dense
from sparkvlm.models.assets import require


@dataclass(frozen=True)
class Llama:
    """Fields keep the publishers' names."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    hidden_act: str
    rms_norm_eps: float
    rope_theta: float
    norm_offset: float = 0.0

    @classmethod
    def read(cls, config: Mapping[str, Any], rope_types: Sequence[str] = ("default",)) -> Llama:
        rope = rope_config(config)
        if (kind := rope.get("rope_type", rope.get("type"))) not in rope_types:
            require({"rope_scaling": kind}, rope_scaling=rope_types[0])
        require({**config, **rope}, partial_rotary_factor=1.0, rope_interleaved=False, use_sliding_window=False)
        heads = config.get("num_attention_heads", 32)
        return cls(
            config["hidden_size"],
            config["intermediate_size"],
            config["num_hidden_layers"],
            heads,
            config.get("num_key_value_heads") or heads,
            config.get("head_dim") or config["hidden_size"] // heads,
            config.get("hidden_act", "silu"),
            config.get("rms_norm_eps", 1e-6),
            rope.get("rope_theta", config.get("rope_theta", 10000.0)),
        )

    @property
    def cache_shape(self) -> CacheShape:
        return CacheShape(self.num_hidden_layers, self.num_key_value_heads, self.head_dim)

    def forward(self, g: Graph, prefix: str, head: str) -> str:
        heads, kv_heads, size = self.num_attention_heads, self.num_key_value_heads, self.head_dim
        x = g.input("embeds", self.hidden_size)
        for index in range(self.num_hidden_layers):
            at = f"{prefix}.layers.{index}"
            y = self._norm(g, x, f"{at}.input_layernorm")
            sizes = {"q": heads * size, "k": kv_heads * size, "v": kv_heads * size}
            q, k, v = _projections(g, y, f"{at}.self_attn", "qkv_proj", sizes)
            y = g.cached_attention(g.rope(q, heads, size), g.rope(k, kv_heads, size), v, index, heads)
            x = g.add(x, g.linear(y, f"{at}.self_attn.o_proj"))
            y = self._norm(g, x, f"{at}.post_attention_layernorm")
            sizes = {"gate": self.intermediate_size, "up": self.intermediate_size}
            gate, up = _projections(g, y, f"{at}.mlp", "gate_up_proj", sizes)
            x = g.add(x, g.linear(g.multiply(g.activation(gate, self.hidden_act), up), f"{at}.mlp.down_proj"))
        return g.linear(self._norm(g, g.take(x, g.index_input("keep")), f"{prefix}.norm"), head, "head")

    def rotation(self, start: int, stop: int) -> Tensors:
        return rotation(np.arange(start, stop)[:, None], frequencies(self.rope_theta, self.head_dim))

    def _norm(self, g: Graph, x: str, name: str) -> str:
        return g.rms_norm(x, name, self.rms_norm_eps, self.norm_offset)


def _projections(g: Graph, x: str, prefix: str, fused: str, sizes: dict[str, int]) -> list[str]:
    """Apply layers that some publishers store apart and others as one."""
    if f"{prefix}.{fused}.weight" in g.weights:
        return [g.linear(x, part) for part in Dense(f"{prefix}.{fused}").split(*sizes.values())]
    return [g.linear(x, f"{prefix}.{name}_proj") for name in sizes]


def vit_layer(g: Graph, x: str, at: str, config: Mapping[str, Any], **layout: int) -> str:
    """One layer of SigLIP or CLIP, for images or for text. `layout` is as for `Graph.attention`."""
    heads, epsilon = config["num_attention_heads"], config["layer_norm_eps"]
    y = g.layer_norm(x, f"{at}.layer_norm1", epsilon)
    q, k, v = (g.linear(y, f"{at}.self_attn.{name}_proj") for name in "qkv")
    y = g.attention(q, k, v, heads, config["hidden_size"] // heads, **layout)
    x = g.add(x, g.linear(y, f"{at}.self_attn.out_proj"))
    y = g.layer_norm(x, f"{at}.layer_norm2", epsilon)
    return g.add(x, mlp(g, y, f"{at}.mlp.fc1", config["hidden_act"], f"{at}.mlp.fc2"))


def mlp(g: Graph, x: str, first: Dense | str, activation: str, second: Dense | str, role: str = "body") -> str:
    return g.linear(g.activation(g.linear(x, first, role), activation), second, role)


def output_head(g: Graph, config: Mapping[str, Any], embedding: str) -> str:
    tied = config.get("tie_word_embeddings", "lm_head.weight" not in g.weights)
    return embedding.removesuffix(".weight") if tied else "lm_head"


def rope_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    return config.get("rope_parameters") or config.get("rope_scaling") or {}


def frequencies(theta: float, size: int, stretch: Sequence[float] | float = 1.0) -> Array:
    exponents = np.arange(0, size, 2, dtype=np.float32) / np.float32(size)
    return 1 / (np.asarray(stretch, np.float32) * np.float32(theta) ** exponents)


def rotation(positions: Array, frequencies: Array, magnitude: float = 1.0) -> Tensors:
    """The tables for `Graph.rope`. Angles are float32, as the publishers round them."""
    angles = np.ascontiguousarray(positions, np.float32) * frequencies
    return {"cos": np.cos(angles) * np.float32(magnitude), "sin": np.sin(angles) * np.float32(magnitude)}
