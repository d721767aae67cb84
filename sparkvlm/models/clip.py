"""CLIP: the centre of an image through a ViT with a class token, and text through a causal transformer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from PIL import Image

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.graphs.builder import Graph
from sparkvlm.models import pixels
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.dual_encoder import DualEncoder, Tokens
from sparkvlm.models.tokenizer import JsonTokenizer, well_formed

_TOWER = {"num_hidden_layers": 12, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_TEXT = {**_TOWER, "hidden_size": 512, "num_attention_heads": 8, "max_position_embeddings": 77}
_VISION = {**_TOWER, "hidden_size": 768, "num_attention_heads": 12, "image_size": 224, "patch_size": 32}
_PREPROCESSOR = {
    "do_resize": True,
    "size": 224,
    "resample": 3,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


class Clip(DualEncoder):
    name = "CLIP"
    model_types = ("clip",)
    text_defaults, vision_defaults, preprocessor_defaults = _TEXT, _VISION, _PREPROCESSOR

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        size, crop = self._preprocessor["size"], self._preprocessor.get("crop_size")
        size = size if isinstance(size, int) else size.get("shortest_edge", size)
        crop = crop["height"] if isinstance(crop, dict) and crop["height"] == crop["width"] else crop
        require(self.vision, num_channels=3)
        settings = {**self._preprocessor, "size": size, "crop_size": crop}
        require(settings, do_center_crop=True, size=self.side, crop_size=self.side)

    @property
    def dimension(self) -> int:
        return self.config.get("projection_dim", 512)

    def vision_tower(self, g: Graph) -> str:
        at, epsilon = "vision_model", self.vision["layer_norm_eps"]
        # The patch embedding has no bias, so a patch of zeros becomes the class token by this sum.
        places = g.weights.read(f"{at}.embeddings.position_embedding.weight").copy()
        places[0] += g.weights.read(f"{at}.embeddings.class_embedding")
        x = g.layer_norm(self._embedded_patches(g, places), f"{at}.pre_layrnorm", epsilon)
        x = g.take(self._vision_layers(g, x, len(places)), g.index_input("keep"))
        return g.linear(g.layer_norm(x, f"{at}.post_layernorm", epsilon), "visual_projection", "bridge")

    def text_tower(self, g: Graph) -> str:
        return g.linear(self._last_text_state(g, causal=1), "text_projection", "bridge")

    def vision_inputs(self, images: Sequence[Array]) -> Tensors:
        return self._with_class_tokens(images)

    def fitted(self, image: Image.Image, config: Mapping[str, Any]) -> Image.Image:
        return pixels.centre_crop(image, self.side, self.side, config)

    def tokens(self, text: str) -> Tokens:
        """Attention is causal, so padding would change nothing."""
        ids, room = self._tokenizer.encode_text(well_formed(text), True), self.text_length - 2
        start, end = (self._tokenizer.added[name].id for name in ("<|startoftext|>", "<|endoftext|>"))
        return Tokens((start, *ids[:room], end), min(len(ids), room) + 2, len(ids) > room)

    @cached_property
    def _tokenizer(self) -> JsonTokenizer:
        return JsonTokenizer(self.assets)
