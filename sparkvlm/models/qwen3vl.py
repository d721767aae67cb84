"""Qwen3-VL, dense: learned patch positions, and features from inside the tower added to the decoder's first layers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Weights
from sparkvlm.models.assets import Assets
from sparkvlm.models.layers import mlp
from sparkvlm.models.qwen import EPSILON, Qwen


class Qwen3Vl(Qwen):
    name = "Qwen3-VL"
    model_types = ("qwen3_vl",)
    vision_defaults: ClassVar[Mapping[str, Any]] = {
        "depth": 27,
        "hidden_size": 1152,
        "num_heads": 16,
        "hidden_act": "gelu_pytorch_tanh",
        "patch_size": 16,
        "spatial_merge_size": 2,
        "deepstack_visual_indexes": (8, 16, 24),
    }

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        self.text = replace(self.text, head_norms=True)
        self._tapped = list(self.vision["deepstack_visual_indexes"])
        self.deep_inputs = tuple(f"deepstack_{number}" for number in range(len(self._tapped)))

    def rotary_axes(self, sections: Sequence[int]) -> Array:
        """The axes take turns, so that each gets both slow and fast channels."""
        axes = np.zeros(self.text.head_dim // 2, np.int64)
        for axis in (1, 2):
            axes[axis : 3 * sections[axis] : 3] = axis
        return axes

    def tower(self, g: Graph) -> str:
        """The image's embeddings, then as many rows again for each of `deep_inputs`."""
        x, deep, merged = g.add(self.embed_patches(g), g.input("places", self.width)), [], self.width * self.merge**2
        for index in range(self.vision["depth"]):
            at = f"visual.blocks.{index}"
            x = g.add(x, self.attention(g, g.layer_norm(x, f"{at}.norm1", EPSILON), at))
            y = g.layer_norm(x, f"{at}.norm2", EPSILON)
            x = g.add(x, _mlp(g, y, f"{at}.mlp", self.vision["hidden_act"], "body"))
            if index in self._tapped:
                at = f"visual.deepstack_merger_list.{self._tapped.index(index)}"
                deep.append(_mlp(g, g.layer_norm(g.regroup(x, merged), f"{at}.norm", EPSILON), at, "gelu", "bridge"))
        x = g.regroup(g.layer_norm(x, "visual.merger.norm", EPSILON), merged)
        return g.stack(_mlp(g, x, "visual.merger", "gelu", "bridge"), *deep)

    def side_tensors(self, weights: Weights) -> dict[str, Array]:
        return {"places": weights.read("visual.pos_embed.weight")}

    def tower_inputs(self, places: Array) -> Tensors:
        rows, columns = (_bilinear(count, len(self._places)) for count in places.max(axis=0) + 1)
        grid = columns @ np.tensordot(rows, self._places, 1)
        return {**super().tower_inputs(places), "places": grid[places[:, 0], places[:, 1]]}

    @cached_property
    def _places(self) -> Array:
        """The learned positions, [side, side, width]."""
        table = self.assets.side_tensors()["places"]
        return table.reshape(math.isqrt(len(table)), -1, self.width)


def _mlp(g: Graph, x: str, at: str, activation: str, role: str) -> str:
    return mlp(g, x, f"{at}.linear_fc1", activation, f"{at}.linear_fc2", role)


def _bilinear(count: int, side: int) -> Array:
    """[count, side]: the weights that stretch `side` values to `count`, with the ends kept in place."""
    distance = np.linspace(0, side - 1, count)[:, None] - np.arange(side)
    return np.maximum(0, 1 - np.abs(distance)).astype(np.float32)
