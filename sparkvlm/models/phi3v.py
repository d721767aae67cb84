"""Phi-3-vision and Phi-3.5-vision: a mosaic of CLIP tiles and an overview, into a long-rope decoder."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array, CacheRule, Tensors
from sparkvlm.core.errors import CheckpointError, RowError
from sparkvlm.core.piece import Piece
from sparkvlm.graphs.builder import Graph
from sparkvlm.images.picture import Picture, Size
from sparkvlm.models import pixels
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.family import ImageOptions, ImagePlan, Prompt, VisionFamily, over_token_cap
from sparkvlm.models.layers import Llama, frequencies, mlp, rope_config, rotation, vit_layer

# The publisher's code fixes the tower as CLIP ViT-L/14, and its configs do not describe it.
_CLIP = {
    "hidden_size": 1024,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}
_TILE, _PATCH, _MERGE = 336, 14, 2
_SIDE = _TILE // _PATCH // _MERGE  # tokens along a tile


class Phi3V(VisionFamily):
    name = "Phi-3-vision"
    model_types = ("phi3_v",)
    embedding = "model.embed_tokens.weight"
    turn_markers = ("<|user|>", "<|system|>", "<s><|")
    stop_tokens = ("</s>", "<|endoftext|>", "<|end|>")
    placeholder = r"<\|image_\d+\|>"
    placeholder_example = "<|image_n|>, numbered from 1,"
    preprocessor_keys = pixels.NORMALISING_KEYS | {"resample", "num_crops"}

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        config = self.config
        self._text = Llama.read(config, ("su", "longrope"))
        self._clip: dict[str, Any] = {**_CLIP, **config.get("vision_config_override", {})}
        require(
            config["embd_layer"],
            hd_transform_order="sub_glb",
            projection_cls="mlp",
            use_hd_transform=True,
            with_learnable_separator=True,
        )
        require(config["img_processor"], name="clip_vision_model", type_feature="patch")
        self._stretch = rope_config(config)["short_factor"], rope_config(config)["long_factor"]
        self._short = config["original_max_position_embeddings"]
        self.context_length = config["max_position_embeddings"]
        if (config.get("sliding_window") or self.context_length) < self.context_length:
            raise CheckpointError(
                "A sliding_window shorter than the context is not implemented. Pass the publisher's config."
            )
        self._magnitude = math.sqrt(1 + max(0, math.log(self.context_length / self._short)) / math.log(self._short))
        self.cache_shape = self._text.cache_shape
        self.cache_rule = CacheRule(restart_after=self._short)  # the cached keys were turned by the short table
        self.vocab_size = config["vocab_size"]

    def tensor_name(self, stored: str) -> str:
        return self.embedding if stored == "model.vision_embed_tokens.wte.weight" else stored

    def decoder(self, g: Graph) -> str:
        return self._text.forward(g, "model", self.head(g.weights))

    def tower(self, g: Graph) -> str:
        """A crop's 144 embeddings, then the two separators'."""
        top = "model.vision_embed_tokens"
        at, side = f"{top}.img_processor.vision_model", _SIDE * _MERGE
        places = g.weights.read(f"{at}.embeddings.position_embedding.weight")
        x = g.linear(g.input("patches", 3 * _PATCH**2), f"{at}.embeddings.patch_embedding", "bridge")
        x = g.stack(x, g.tensor(f"{at}.embeddings.class_embedding"))
        x = g.add(x, g.constant(places[[*1 + pixels.block_order(side, side, _MERGE), 0]]))
        x = g.layer_norm(x, f"{at}.pre_layrnorm", self._clip["layer_norm_eps"])
        outputs = range(self._clip["num_hidden_layers"] + 1)  # the first is the first layer's input
        for index in range(outputs[self.config["img_processor"].get("layer_idx", -2)]):
            x = vit_layer(g, x, f"{at}.encoder.layers.{index}", self._clip)
        x = g.take(x, g.constant(np.arange(side * side, dtype=np.int64)))
        x = g.regroup(x, self._clip["hidden_size"] * _MERGE**2)
        x = g.stack(x, g.tensor(f"{top}.sub_GN"), g.tensor(f"{top}.glb_GN"))
        return mlp(g, x, f"{top}.img_projection.0", "gelu", f"{top}.img_projection.2", "bridge")

    def position_inputs(self, prompt: Prompt, start: int, stop: int, total: int) -> Tensors:
        table = frequencies(self._text.rope_theta, self._text.head_dim, self._stretch[total > self._short])
        return rotation(np.arange(start, stop)[:, None], table, self._magnitude)

    def image_tag(self, number: int) -> str:
        return f"<|image_{number}|>"

    def chat_content(self, text: str, captions: Sequence[str]) -> str:
        return "".join(f"{caption}{self.image_tag(number)}\n" for number, caption in enumerate(captions, 1)) + text

    def prompt(self, pieces: Sequence[Piece], pictures: Sequence[Picture], options: ImageOptions) -> Prompt:
        stretches = self.around_images(pieces, len(pictures))
        tags = [tag for piece in pieces if piece.markup for tag in re.findall(self.placeholder, piece.text)]
        if tags != [self.image_tag(number + 1) for number in range(len(pictures))]:
            raise RowError(
                "placeholder_mismatch",
                f"The prompt's image tags are {', '.join(tags)}. Number them from 1, in order and without gaps.",
            )
        plans = [self._plan(picture, options) for picture in pictures]
        bos, ids = self.token_id("<s>"), []
        for number, stretch in enumerate(stretches):
            # The publisher encodes each stretch apart, so a BOS follows every image.
            text = self.tokenizer.encode(stretch)
            ids += [-number] * plans[number - 1].tokens if number else []
            ids += text if text[:1] == [bos] and not number else [bos, *text]
        return Prompt(ids, plans, [at for at, token in enumerate(ids) if token < 0])

    def _plan(self, picture: Picture, options: ImageOptions) -> ImagePlan:
        config = self.preprocessor(options)
        size = _fit(picture, config["num_crops"], options)
        columns, rows = _cover(size)

        def views() -> list[Tensors]:
            image = picture.rgb(None if options.detail == "reference" else size)
            # Resizing rounds between its two passes, so a portrait is turned as the publisher turns it.
            if picture.size[0] < picture.size[1]:
                image = image.transpose(Image.Transpose.TRANSPOSE).resize(size[::-1], config.get("resample", 2))
                image = image.transpose(Image.Transpose.TRANSPOSE)
            else:
                image = image.resize(size, config.get("resample", 2))
            canvas = Image.new("RGB", (columns * _TILE, rows * _TILE), "white")
            canvas.paste(image, ((canvas.width - size[0]) // 2, (canvas.height - size[1]) // 2))
            mosaic = pixels.normalise(canvas, config)
            # With one tile, the overview is that tile.
            overview = [_to_tile(_to_tile(mosaic, 1), 0)] if rows * columns > 1 else []
            return [
                {"patches": pixels.patches(crop, _PATCH, _MERGE)} for crop in pixels.tiles(mosaic, _TILE) + overview
            ]

        def assemble(outputs: list[Array]) -> Array:
            row_end, between = outputs[0][-2:]
            crops = np.stack(outputs)[:, :-2].reshape(len(outputs), _SIDE, _SIDE, -1)
            mosaic = crops[: rows * columns].reshape(rows, columns, _SIDE, _SIDE, -1).swapaxes(1, 2)
            lines = [*mosaic.reshape(rows * _SIDE, columns * _SIDE, -1), None, *crops[-1]]
            return np.vstack([part for line in lines for part in ([between] if line is None else [line, row_end])])

        return ImagePlan(pixels.plan_key(picture, options), _tokens(size), views, assemble, (rows, columns))


def _fit(picture: Picture, crops: int, options: ImageOptions) -> Size:
    """The size to resize to, before the white bands."""
    size = picture.size
    ratio = max(size) / min(size)
    along = max(count for count in range(1, crops + 1) if count == 1 or count * math.ceil(count / ratio) <= crops)
    if options.detail != "reference":
        along = 1 if options.detail == "low" else max(pixels.tiles_needed(picture, _TILE, (along, along)))
    for count in range(along, 0, -1):
        longer, shorter = count * _TILE, int(count * _TILE / ratio)
        if not shorter:
            raise RowError(
                "image_shape", f"The image is too thin for Phi-3-vision: {size[0]} x {size[1]}. Crop or pad it."
            )
        fitted = (longer, shorter) if size[0] >= size[1] else (shorter, longer)
        if options.max_tokens is None or _tokens(fitted) <= options.max_tokens:
            return fitted
    raise over_token_cap(_tokens((_TILE, _TILE)), options)


def _cover(size: Size) -> Size:
    return math.ceil(size[0] / _TILE), math.ceil(size[1] / _TILE)


def _tokens(size: Size) -> int:
    columns, rows = _cover(size)
    return _SIDE * rows * (_SIDE * columns + 1) + 1 + _SIDE * (_SIDE + 1)


def _to_tile(values: Array, axis: int) -> Array:
    """Resample one axis with torch's bicubic, which unlike Pillow's neither antialiases nor clips."""
    length, a = values.shape[axis], -0.75
    centres = (np.arange(_TILE) + 0.5) * length / _TILE - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)[:, None]
    t = np.abs(centres - taps)
    kernel = np.where(t <= 1, ((a + 2) * t - (a + 3)) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4))
    weights = kernel.astype(np.float32).reshape(4, _TILE, *[1] * (2 - axis))
    parts = [values.take(tap, axis, mode="clip") * weight for tap, weight in zip(taps, weights, strict=True)]
    return np.sum(parts, axis=0)
