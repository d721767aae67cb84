"""Qwen2-VL's tower, and Qwen2.5-VL's, which attends within windows in most of its layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.graphs.builder import Graph
from sparkvlm.models.layers import gated_mlp, mlp
from sparkvlm.models.qwen import EPSILON, Qwen

_SHARED = {"depth": 32, "num_heads": 16, "patch_size": 14, "spatial_merge_size": 2}


class Qwen2Vl(Qwen):
    name = "Qwen2-VL"
    model_types = ("qwen2_vl",)
    vision_defaults: ClassVar[Mapping[str, Any]] = {**_SHARED, "embed_dim": 1280, "hidden_act": "quick_gelu"}
    width_key = "embed_dim"

    def tower(self, g: Graph) -> str:
        x = self.embed_patches(g)
        for index in range(self.vision["depth"]):
            at = f"visual.blocks.{index}"
            x = g.add(x, self.attention(g, g.layer_norm(x, f"{at}.norm1", EPSILON), at))
            y = g.layer_norm(x, f"{at}.norm2", EPSILON)
            x = g.add(x, mlp(g, y, f"{at}.mlp.fc1", self.vision["hidden_act"], f"{at}.mlp.fc2"))
        return self._merged(g, g.layer_norm(x, "visual.merger.ln_q", EPSILON))

    def _merged(self, g: Graph, x: str) -> str:
        x = g.regroup(x, self.width * self.merge**2)
        return mlp(g, x, "visual.merger.mlp.0", "gelu", "visual.merger.mlp.2", "bridge")


class Qwen25Vl(Qwen2Vl):
    name = "Qwen2.5-VL"
    model_types = ("qwen2_5_vl",)
    vision_defaults: ClassVar[Mapping[str, Any]] = {
        **_SHARED,
        "hidden_size": 3584,
        "intermediate_size": 3420,
        "hidden_act": "silu",
        "window_size": 112,
        "fullatt_block_indexes": (7, 15, 23, 31),
    }
    width_key = "hidden_size"

    def tower(self, g: Graph) -> str:
        x = self.embed_patches(g)
        for index in range(self.vision["depth"]):
            at = f"visual.blocks.{index}"
            window = 0 if index in self.vision["fullatt_block_indexes"] else self._window**2
            x = g.add(x, self.attention(g, g.rms_norm(x, f"{at}.norm1", EPSILON), at, window))
            y = g.rms_norm(x, f"{at}.norm2", EPSILON)
            x = g.add(x, gated_mlp(g, y, f"{at}.mlp", self.vision["intermediate_size"], self.vision["hidden_act"]))
        return self._merged(g, g.rms_norm(x, "visual.merger.ln_q", EPSILON))

    def tower_inputs(self, places: Array) -> Tensors:
        if set(range(self.vision["depth"])) <= set(self.vision["fullatt_block_indexes"]):
            return super().tower_inputs(places)
        # Windows at the right and the bottom may be smaller, and so have seats to spare.
        side = self._window
        (rows, columns), (down, across) = (part.T for part in np.divmod(places, side))
        seats = ((rows * (columns.max() + 1) + columns) * side + down) * side + across
        seated = np.full((rows.max() + 1) * (columns.max() + 1) * side**2, -1, np.int64)
        seated[seats] = np.arange(len(seats))
        mask = (seated >= 0).astype(np.float32).reshape(-1, side**2)
        windows = {"seats": seats.astype(np.int64), "seated": np.maximum(seated, 0), "taken": mask}
        return {**super().tower_inputs(places), **windows}

    @property
    def _window(self) -> int:
        """Its side, in patches."""
        return self.vision["window_size"] // self.merge // self.patch * self.merge
