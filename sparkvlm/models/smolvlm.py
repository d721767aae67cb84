"""SmolVLM (Idefics3): square tiles through SigLIP, merged by pixel shuffle, into a Llama decoder."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from sparkvlm.core.decoding import Tensors
from sparkvlm.core.piece import Piece
from sparkvlm.graphs.builder import Graph
from sparkvlm.images.picture import Picture, Size
from sparkvlm.models import pixels
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.clips import Clip
from sparkvlm.models.family import ImageOptions, ImagePlan, Prompt, VisionFamily, over_token_cap
from sparkvlm.models.layers import Llama, vit_layer

# Published configs leave out what equals transformers' defaults.
_VISION_DEFAULTS = {
    "hidden_size": 1152,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
_LONGEST_EDGE = 4096  # the publisher's processor never goes above this
_UNDER_TWENTY = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
]
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")


class SmolVlm(VisionFamily):
    name = "SmolVLM"
    model_types = ("idefics3", "smolvlm")
    embedding = "model.text_model.embed_tokens.weight"
    asks_by_field = True
    yes_bias = 0.4
    preprocessor_keys = pixels.NORMALISING_KEYS | {"resample", "do_resize", "size", "do_image_splitting"}

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        text = self.config["text_config"]
        require(text, model_type="llama", qk_layer_norms=False, use_resampler=False)
        self._text = Llama.read(text)
        self._vision: dict[str, Any] = {**_VISION_DEFAULTS, **self.config["vision_config"]}
        self._merge = self.config.get("scale_factor", 2)
        self.tile, self.patch = self._vision["image_size"], self._vision["patch_size"]
        require(self._preprocessor, max_image_size={"longest_edge": self.tile})
        self.tile_tokens = (self.tile // self.patch // self._merge) ** 2
        self.cache_shape = self._text.cache_shape
        self.context_length = text.get("max_position_embeddings", 2048)
        self.vocab_size = text["vocab_size"]
        self.image_token = self.placeholder_example = assets.tokens.get("image_token", "<image>")
        self.placeholder = re.escape(self.image_token)
        self._fence = assets.tokens.get("fake_image_token", "<fake_token_around_image>")
        self._overview = assets.tokens.get("global_image_token", "<global-img>")
        self._knows_video = self.config["model_type"] == "smolvlm"  # which is SmolVLM2's; the others are "idefics3"
        # The publisher's video processor makes one tile of each frame. Unless saved apart, it has the images' settings.
        saved = assets.optional("processor_config.json").get("video_processor") or {}
        self._for_frames = {**saved, "do_image_splitting": False}

    @cached_property
    def answer_lead(self) -> str:
        return super().answer_lead if self.chat else " "

    @cached_property
    def stop_tokens(self) -> tuple[str, ...]:  # type: ignore[override]
        end = self.assets.tokens.get("end_of_utterance_token", "<end_of_utterance>")
        return (end,) if end in self._chat_markup or not self.chat else ()

    @cached_property
    def _opening(self) -> list[int]:
        """What every prompt starts with. granite-docling's BOS opens each turn instead, and its config says so."""
        bos = self.assets.tokens.get("bos_token", "<|im_start|>")
        usual = bos in self.turn_markers
        return [self.token_id(bos)] if self.assets.optional("tokenizer_config.json").get("add_bos_token", usual) else []

    def decoder(self, g: Graph) -> str:
        return self._text.forward(g, "model.text_model", self.head(g.weights))

    def tower(self, g: Graph) -> str:
        at, side = "model.vision_model", self.tile // self.patch
        places = g.weights.read(f"{at}.embeddings.position_embedding.weight")
        x = g.linear(g.input("patches", 3 * self.patch**2), f"{at}.embeddings.patch_embedding", "bridge")
        x = g.add(x, g.constant(places[pixels.block_order(side, side, self._merge)]))
        for index in range(self._vision["num_hidden_layers"]):
            x = vit_layer(g, x, f"{at}.encoder.layers.{index}", self._vision)
        x = g.layer_norm(x, f"{at}.post_layernorm", self._vision["layer_norm_eps"])
        x = g.regroup(x, self._vision["hidden_size"] * self._merge**2)
        return g.linear(x, "model.connector.modality_projection.proj", "bridge")

    def position_inputs(self, prompt: Prompt, start: int, stop: int, total: int) -> Tensors:
        return self._text.rotation(start, stop)

    def prompt(self, pieces: Sequence[Piece], pictures: Sequence[Picture], options: ImageOptions) -> Prompt:
        plans = [self._plan(picture, options) for picture in pictures]
        ids = self.tokenizer.encode(self.with_markup(pieces, [self._markup(*plan.grid) for plan in plans]))
        ids = ids if ids[:1] == self._opening else [*self._opening, *ids]
        image = self.token_id(self.image_token)
        return Prompt(ids, plans, [at for at, token in enumerate(ids) if token == image])

    def clip_captions(self, clip: Clip) -> list[str]:
        """SmolVLM2 was trained on these words, with times in whole seconds."""
        if not self._knows_video:
            return super().clip_captions(clip)
        count, length = _in_words(len(clip)), datetime.timedelta(seconds=int(clip[0].duration))
        opening = f"You are provided the following series of {count} frames from a {length} [H:MM:SS] video.\n"
        first, *rest = ("\nFrame from {:02}:{:02}:".format(*divmod(int(frame.seconds), 60)) for frame in clip)
        return [opening + first, *rest, "\n\n"]

    def _markup(self, rows: int, columns: int) -> str:
        tile = self.image_token * self.tile_tokens
        overview = f"{self._fence}{self._overview}{tile}{self._fence}"
        if rows * columns == 1:
            return overview
        lines = (
            "".join(f"{self._fence}<row_{row + 1}_col_{column + 1}>{tile}" for column in range(columns))
            for row in range(rows)
        )
        return "\n".join([*lines, "", overview])

    def _plan(self, picture: Picture, options: ImageOptions) -> ImagePlan:
        config, as_video = self.preprocessor(options), self._knows_video and picture.frame is not None
        if as_video:
            config = {**config, **self._for_frames, **options.preprocessor}
        first = picture.size
        if config.get("do_resize", True):
            first = pixels.scaled_size(first, min(config["size"]["longest_edge"], _LONGEST_EDGE))
        columns, rows = self._grid(picture, first, config, options)
        target = (columns * self.tile, rows * self.tile)
        resample = config.get("resample", 1)

        def views() -> list[Tensors]:
            image = picture.rgb(None if as_video or options.detail == "reference" else target)
            # The publisher goes by way of `first`. That detour is kept wherever we promise its answers.
            if (as_video or options.detail != "auto") and image.size == picture.size:
                image = image.resize(first, resample)
            image = image.resize(target, resample)
            parts = pixels.tiles(pixels.normalise(image, config), self.tile)
            if len(parts) > 1:
                parts.append(pixels.normalise(image.resize((self.tile, self.tile), resample), config))
            return [{"patches": pixels.patches(part, self.patch, self._merge)} for part in parts]

        key = pixels.plan_key(picture, options)
        return ImagePlan(key, self._tokens(columns, rows), views, grid=(rows, columns))

    def _grid(self, picture: Picture, first: Size, config: Mapping[str, Any], options: ImageOptions) -> Size:
        """Columns and rows of tiles."""
        size, (columns, rows) = picture.size, self._cover(first)
        if options.detail == "low" or not config.get("do_image_splitting", True):
            columns = rows = 1
        elif options.detail == "auto" and not (picture.frame and options.preprocessor.get("do_image_splitting")):
            columns, rows = pixels.tiles_needed(picture, self.tile, (columns, rows))
        while options.max_tokens is not None and self._tokens(columns, rows) > options.max_tokens:
            if columns == rows == 1:
                raise over_token_cap(self.tile_tokens, options)
            # Take from the direction in which the picture's pixels are spread thinnest.
            if rows == 1 or (columns > 1 and columns / size[0] > rows / size[1]):
                columns -= 1
            else:
                rows -= 1
        return columns, rows

    def _cover(self, size: Size) -> Size:
        """The publisher's grid. Its floating-point steps decide borderline cases, so they are kept."""
        width, height = size
        ratio = width / height
        if width >= height:
            columns = math.ceil(width / self.tile)
            return columns, max(1, math.ceil(int(columns * self.tile / ratio) / self.tile))
        rows = math.ceil(height / self.tile)
        return max(1, math.ceil(int(rows * self.tile * ratio) / self.tile)), rows

    def _tokens(self, columns: int, rows: int) -> int:
        return self.tile_tokens * (1 if columns * rows == 1 else columns * rows + 1)


def _in_words(number: int) -> str:
    """As the publisher spells a count of frames. A thousand of them fit in no SmolVLM2's context."""
    if number < 20:
        return _UNDER_TWENTY[number]
    if number < 100:
        return _TENS[number // 10 - 2] + (f"-{_in_words(number % 10)}" if number % 10 else "")
    return f"{_in_words(number // 100)} hundred" + (f" and {_in_words(number % 100)}" if number % 100 else "")
