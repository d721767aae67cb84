"""The two transformers that most families are made of: Llama's decoder and the ViT encoder."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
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
    llama3: Mapping[str, float] | None = None  # the settings of that rope scaling
    norm_offset: float = 0.0
    head_norms: bool = False  # whether each head's queries and keys are normalised

    @classmethod
    def read(cls, config: Mapping[str, Any], rope_types: Sequence[str] = ("default", "llama3")) -> Llama:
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
            rope if kind == "llama3" else None,
        )

    @property
    def cache_shape(self) -> CacheShape:
        return CacheShape(self.num_hidden_layers, self.num_key_value_heads, self.head_dim)

    def forward(self, g: Graph, prefix: str, head: str, deep_inputs: Sequence[str] = ()) -> str:
        """Each of `deep_inputs` is added after one layer, from the first on."""
        heads, kv_heads, size = self.num_attention_heads, self.num_key_value_heads, self.head_dim
        x = g.input("embeds", self.hidden_size)
        for index in range(self.num_hidden_layers):
            at = f"{prefix}.layers.{index}"
            y = self._norm(g, x, f"{at}.input_layernorm")
            sizes = {"q": heads * size, "k": kv_heads * size, "v": kv_heads * size}
            q, k, v = _projections(g, y, f"{at}.self_attn", "qkv_proj", sizes)
            if self.head_norms:
                q = g.regroup(self._norm(g, g.regroup(q, size), f"{at}.self_attn.q_norm"), sizes["q"])
                k = g.regroup(self._norm(g, g.regroup(k, size), f"{at}.self_attn.k_norm"), sizes["k"])
            y = g.cached_attention(g.rope(q, heads, size), g.rope(k, kv_heads, size), v, index, heads)
            x = g.add(x, g.linear(y, f"{at}.self_attn.o_proj"))
            y = self._norm(g, x, f"{at}.post_attention_layernorm")
            x = g.add(x, gated_mlp(g, y, f"{at}.mlp", self.intermediate_size, self.hidden_act))
            if index < len(deep_inputs):
                x = g.add(x, g.input(deep_inputs[index], self.hidden_size))
        return g.linear(self._norm(g, g.take(x, g.index_input("keep")), f"{prefix}.norm"), head, "head")

    @cached_property
    def frequencies(self) -> Array:
        plain = frequencies(self.rope_theta, self.head_dim)
        if not (scaling := self.llama3):
            return plain
        # Channels that turn often within the original context stay, those that seldom do are slowed, and the rest mix.
        turns = plain * np.float32(scaling["original_max_position_embeddings"] / (2 * math.pi))
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return (1 - kept) * plain / np.float32(scaling["factor"]) + kept * plain

    def rotation(self, start: int, stop: int) -> Tensors:
        return rotation(np.arange(start, stop)[:, None], self.frequencies)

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


def gated_mlp(g: Graph, x: str, at: str, width: int, activation: str) -> str:
    gate, up = _projections(g, x, at, "gate_up_proj", {"gate": width, "up": width})
    return g.linear(g.multiply(g.activation(gate, activation), up), f"{at}.down_proj")


def rope_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    return config.get("rope_parameters") or config.get("rope_scaling") or {}


def frequencies(theta: float, size: int, stretch: Sequence[float] | float = 1.0) -> Array:
    exponents = np.arange(0, size, 2, dtype=np.float32) / np.float32(size)
    return 1 / (np.asarray(stretch, np.float32) * np.float32(theta) ** exponents)


def rotation(positions: Array, frequencies: Array, magnitude: float = 1.0) -> Tensors:
    """The tables for `Graph.rope`. Angles are float32, as the publishers round them."""
    angles = np.ascontiguousarray(positions, np.float32) * frequencies
    return {"cos": np.cos(angles) * np.float32(magnitude), "sin": np.sin(angles) * np.float32(magnitude)}
