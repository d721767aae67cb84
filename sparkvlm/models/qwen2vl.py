"""Qwen2-VL: a whole image at its own resolution, and rotary positions along time, rows and columns."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.core.errors import RowError
from sparkvlm.core.piece import Piece
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Dense
from sparkvlm.images.picture import Picture, Size
from sparkvlm.models import pixels
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.family import ImageOptions, ImagePlan, Prompt, VisionFamily
from sparkvlm.models.layers import Llama, frequencies, mlp, output_head, rope_config, rotation

_VISION_DEFAULTS = {
    "depth": 32,
    "embed_dim": 1280,
    "num_heads": 16,
    "hidden_act": "quick_gelu",
    "patch_size": 14,
    "spatial_merge_size": 2,
}
_EPSILON = 1e-6
_LOW_TOKENS = 64  # 224 x 224 pixels
_MAX_ASPECT = 200
_PAD = "<|image_pad|>"


class Qwen2Vl(VisionFamily):
    name = "Qwen2-VL"
    model_types = ("qwen2_vl",)
    embedding = "model.embed_tokens.weight"
    turn_markers = ("<|im_start|>",)
    stop_tokens = ("<|im_end|>", "<|endoftext|>")
    placeholder = re.escape(_PAD)
    placeholder_example = f"<|vision_start|>{_PAD}<|vision_end|>"
    preprocessor_keys = pixels.NORMALISING_KEYS | {"resample", "min_pixels", "max_pixels"}

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        text = {**self.config, **(self.config.get("text_config") or {})}
        self._tying = {**text, **self.config}
        self._text = Llama.read(text, ("default", "mrope"))
        self._vision: dict[str, Any] = {**_VISION_DEFAULTS, **self.config["vision_config"]}
        self._patch, self._merge = self._vision["patch_size"], self._vision["spatial_merge_size"]
        self._head = self._vision["embed_dim"] // self._vision["num_heads"]
        require(self._preprocessor, do_resize=True, patch_size=self._patch, merge_size=self._merge)
        self._axes = np.repeat([0, 1, 2], rope_config(text)["mrope_section"])  # the axis that turns each pair
        self.cache_shape = self._text.cache_shape
        self.context_length = text.get("max_position_embeddings", 32768)
        self.vocab_size = text["vocab_size"]

    def tensor_name(self, stored: str) -> str:
        return stored.replace("model.language_model.", "model.").replace("model.visual.", "visual.")

    def decoder(self, g: Graph) -> str:
        return self._text.forward(g, "model", output_head(g, self._tying, self.embedding))

    def tower(self, g: Graph) -> str:
        width, heads = self._vision["embed_dim"], self._vision["num_heads"]
        # A still image is the same in every frame, so the kernel's time axis can be summed away.
        patch_embedding = Dense("visual.patch_embed.proj", arrange=lambda kernel: kernel.sum(axis=2))
        x = g.linear(g.input("patches", 3 * self._patch**2), patch_embedding, "bridge")
        for index in range(self._vision["depth"]):
            at = f"visual.blocks.{index}"
            y = g.layer_norm(x, f"{at}.norm1", _EPSILON)
            q, k, v = (g.linear(y, part) for part in Dense(f"{at}.attn.qkv").split(width, width, width))
            y = g.attention(g.rope(q, heads, self._head), g.rope(k, heads, self._head), v, heads, self._head)
            x = g.add(x, g.linear(y, f"{at}.attn.proj"))
            y = g.layer_norm(x, f"{at}.norm2", _EPSILON)
            x = g.add(x, mlp(g, y, f"{at}.mlp.fc1", self._vision["hidden_act"], f"{at}.mlp.fc2"))
        x = g.regroup(g.layer_norm(x, "visual.merger.ln_q", _EPSILON), width * self._merge**2)
        return mlp(g, x, "visual.merger.mlp.0", "gelu", "visual.merger.mlp.2", "bridge")

    def position_inputs(self, prompt: Prompt, start: int, stop: int, total: int) -> Tensors:
        known = prompt.positions
        assert known is not None
        positions = known[start:stop]
        if stop > len(known):
            later = np.arange(max(start, len(known)), stop) - len(known) + known.max() + 1
            positions = np.concatenate([positions, _on_all_axes(later)])
        return rotation(positions[:, self._axes], frequencies(self._text.rope_theta, self._text.head_dim))

    def prompt(self, pieces: Sequence[Piece], pictures: Sequence[Picture], options: ImageOptions) -> Prompt:
        plans = [self._plan(picture, options) for picture in pictures]
        ids = self.tokenizer.encode(self.with_markup(pieces, [_PAD * plan.tokens for plan in plans]))
        pad = self.tokenizer.added[_PAD].id
        slots = [at for at, token in enumerate(ids) if token == pad]
        return Prompt(ids, plans, slots, positions=_positions(len(ids), slots, plans))

    def _plan(self, picture: Picture, options: ImageOptions) -> ImagePlan:
        config = self.preprocessor(options)
        columns, rows = self._grid(picture.size, config, options)
        size = (columns * self._merge * self._patch, rows * self._merge * self._patch)

        def views() -> list[Tensors]:
            image = picture.rgb(None if options.detail == "reference" else size).resize(size, config.get("resample", 3))
            order = pixels.block_order(rows * self._merge, columns * self._merge, self._merge)
            places = np.stack(np.divmod(order, columns * self._merge), axis=1)  # each patch's row and column
            theta = rope_config(self._vision).get("rope_theta", 10000.0)
            tables = rotation(places.repeat(self._head // 4, axis=1), np.tile(frequencies(theta, self._head // 2), 2))
            return [{"patches": pixels.patches(pixels.normalise(image, config), self._patch, self._merge), **tables}]

        return ImagePlan(pixels.plan_key(picture, options), rows * columns, views, grid=(rows, columns))

    def _grid(self, size: Size, config: Mapping[str, Any], options: ImageOptions) -> Size:
        """Columns and rows of tokens."""
        if max(size) / min(size) > _MAX_ASPECT:
            raise RowError(
                "image_shape", f"Qwen2-VL reads no image over {_MAX_ASPECT} times as long as wide. Crop or pad it."
            )
        unit, area, limits = self._patch * self._merge, size[0] * size[1], config.get("size") or {}
        least = config.get("min_pixels") or limits.get("shortest_edge") or limits["min_pixels"]
        most = config.get("max_pixels") or limits.get("longest_edge") or limits["max_pixels"]

        def shrunk(pixels: int) -> Size:
            scale = math.sqrt(area / pixels)
            return max(1, math.floor(size[0] / scale / unit)), max(1, math.floor(size[1] / scale / unit))

        columns, rows = round(size[0] / unit), round(size[1] / unit)  # halves go to the even side, as published
        if columns * rows * unit**2 > most:
            columns, rows = shrunk(most)
        elif columns * rows * unit**2 < least:
            scale = math.sqrt(least / area)
            columns, rows = math.ceil(size[0] * scale / unit), math.ceil(size[1] * scale / unit)
        cap = min(options.max_tokens or columns * rows, _LOW_TOKENS if options.detail == "low" else columns * rows)
        if columns * rows > cap:
            columns, rows = (min(side, cap) for side in shrunk(cap * unit**2))
        return columns, rows


def _positions(length: int, slots: Sequence[int], plans: Sequence[ImagePlan]) -> Array:
    """[tokens, 3]: time, row and column. Text counts on all three, and resumes past an image's longer side."""
    parts, at, position, used = [], 0, 0, 0
    for plan in plans:
        text = slots[used] - at
        parts.append(_on_all_axes(position + np.arange(text)))
        parts.append(position + text + np.indices((1, *plan.grid)).reshape(3, -1).T)
        at, position, used = slots[used] + plan.tokens, position + text + max(plan.grid), used + plan.tokens
    return np.concatenate([*parts, _on_all_axes(position + np.arange(length - at))])


def _on_all_axes(positions: Array) -> Array:
    return positions[:, None].repeat(3, axis=1)
