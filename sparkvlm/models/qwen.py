"""What Qwen's vision models share: a whole image at its own resolution, and rotary positions along three axes."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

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
from sparkvlm.models.layers import Llama, frequencies, rope_config, rotation

EPSILON = 1e-6
_LOW_TOKENS = 64  # 224 x 224 pixels
# What `auto` gives a photo, which is the top of the range that the publisher suggests, and what it gives print.
_PHOTO_TOKENS, _PRINT_TOKENS = 1280, 4096
_FRAME_TOKENS = 256  # and a clip's frame, so that 64 of them take half of Qwen2-VL's context
_MAX_ASPECT = 200


class Qwen(VisionFamily):
    embedding = "model.embed_tokens.weight"
    stop_tokens = ("<|im_end|>", "<|endoftext|>")
    preprocessor_keys = pixels.NORMALISING_KEYS | {"resample", "min_pixels", "max_pixels"}

    vision_defaults: ClassVar[Mapping[str, Any]]  # published configs leave out what equals transformers' defaults
    width_key: ClassVar[str] = "hidden_size"

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        text = {**self.config, **(self.config.get("text_config") or {})}
        self.config = {**text, **self.config}
        self.text = Llama.read(text, ("default", "mrope"))
        self.vision: dict[str, Any] = {**self.vision_defaults, **self.config["vision_config"]}
        self.patch, self.merge = self.vision["patch_size"], self.vision["spatial_merge_size"]
        self.width = self.vision[self.width_key]
        self._head = self.width // self.vision["num_heads"]
        require(self._preprocessor, do_resize=True, patch_size=self.patch, merge_size=self.merge)
        self._axes = self.rotary_axes(rope_config(text)["mrope_section"])
        self._pad = assets.tokens.get("image_token", "<|image_pad|>")
        self.placeholder, self.placeholder_example = re.escape(self._pad), f"<|vision_start|>{self._pad}<|vision_end|>"
        self.cache_shape = self.text.cache_shape
        self.context_length = text.get("max_position_embeddings", 32768)
        self.vocab_size = text["vocab_size"]

    def rotary_axes(self, sections: Sequence[int]) -> Array:
        """The axis that turns each pair of a head's channels: time, row or column."""
        return np.repeat([0, 1, 2], sections)

    def tensor_name(self, stored: str) -> str:
        return stored.replace("model.language_model.", "model.").replace("model.visual.", "visual.")

    def decoder(self, g: Graph) -> str:
        return self.text.forward(g, "model", self.head(g.weights), self.deep_inputs)

    def embed_patches(self, g: Graph) -> str:
        # A still image is the same in every frame, so the kernel's time axis can be summed away.
        layer = Dense("visual.patch_embed.proj", arrange=lambda kernel: kernel.sum(axis=2))
        return g.linear(g.input("patches", 3 * self.patch**2), layer, "bridge")

    def attention(self, g: Graph, x: str, at: str, window: int = 0) -> str:
        """Over the whole image, or within windows of at most that many patches."""
        heads, size = self.vision["num_heads"], self._head
        q, k, v = (g.linear(x, part) for part in Dense(f"{at}.attn.qkv").split(*[self.width] * 3))
        parts = g.rope(q, heads, size), g.rope(k, heads, size), v, heads, size
        return g.linear(g.window_attention(*parts, window) if window else g.attention(*parts), f"{at}.attn.proj")

    def tower_inputs(self, places: Array) -> Tensors:
        """All but the pixels, from each patch's row and column."""
        theta = rope_config(self.vision).get("rope_theta", 10000.0)
        return rotation(places.repeat(self._head // 4, axis=1), np.tile(frequencies(theta, self._head // 2), 2))

    def position_inputs(self, prompt: Prompt, start: int, stop: int, total: int) -> Tensors:
        known = prompt.positions
        assert known is not None
        positions = known[start:stop]
        if stop > len(known):
            later = np.arange(max(start, len(known)), stop) - len(known) + known.max() + 1
            positions = np.concatenate([positions, _on_all_axes(later)])
        return rotation(positions[:, self._axes], self.text.frequencies)

    def prompt(self, pieces: Sequence[Piece], pictures: Sequence[Picture], options: ImageOptions) -> Prompt:
        plans = [self._plan(picture, options) for picture in pictures]
        ids = self.tokenizer.encode(self.with_markup(pieces, [self._pad * plan.tokens for plan in plans]))
        pad = self.token_id(self._pad)
        slots = [at for at, token in enumerate(ids) if token == pad]
        return Prompt(ids, plans, slots, positions=_positions(len(ids), slots, plans))

    def _plan(self, picture: Picture, options: ImageOptions) -> ImagePlan:
        config = self.preprocessor(options)
        columns, rows = self._grid(picture, config, options)
        size = (columns * self.merge * self.patch, rows * self.merge * self.patch)

        def views() -> list[Tensors]:
            image = picture.rgb(None if options.detail == "reference" else size).resize(size, config.get("resample", 3))
            order = pixels.block_order(rows * self.merge, columns * self.merge, self.merge)
            places = np.stack(np.divmod(order, columns * self.merge), axis=1)
            patches = pixels.patches(pixels.normalise(image, config), self.patch, self.merge)
            return [{"patches": patches, **self.tower_inputs(places)}]

        def assemble(outputs: list[Array]) -> Array:
            return np.hstack(np.split(outputs[0], 1 + len(self.deep_inputs)))

        return ImagePlan(pixels.plan_key(picture, options), rows * columns, views, assemble, (rows, columns))

    def _grid(self, picture: Picture, config: Mapping[str, Any], options: ImageOptions) -> Size:
        """Columns and rows of tokens."""
        size = picture.size
        if max(size) / min(size) > _MAX_ASPECT:
            raise RowError(
                "image_shape", f"{self.name} reads no image over {_MAX_ASPECT} times as long as wide. Crop or pad it."
            )
        unit, area, limits = self.patch * self.merge, size[0] * size[1], config.get("size") or {}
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
        if columns * rows > (cap := _most_tokens(columns * rows, picture, options)):
            columns, rows = (min(side, cap) for side in shrunk(cap * unit**2))
        return columns, rows


def _most_tokens(tokens: int, picture: Picture, options: ImageOptions) -> int:
    """A limit that the user has set takes the place of `auto`'s own."""
    if options.detail == "low":
        return min(_LOW_TOKENS, options.max_tokens or _LOW_TOKENS)
    is_limited = options.max_tokens or options.preprocessor.keys() & {"min_pixels", "max_pixels"}
    if is_limited or options.detail == "reference":
        return options.max_tokens or tokens
    if picture.frame:
        return _FRAME_TOKENS
    return _PRINT_TOKENS if tokens > _PHOTO_TOKENS and picture.printed else _PHOTO_TOKENS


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
