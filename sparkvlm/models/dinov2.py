"""DINOv2: the centre of an image through a ViT with scaled branches. It was trained without texts, and reads none."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array
from sparkvlm.graphs.builder import Graph
from sparkvlm.models import pixels
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.vit import Vit

WHOLE_IMAGE = "whole_image"  # our own setting: squash the image to a square, in place of cropping its centre
_CUBIC = -0.75  # torch's coefficient; Pillow's is -0.5


class Dinov2(Vit):
    name = "DINOv2"
    model_types = ("dinov2",)
    preprocessor_keys = Vit.preprocessor_keys | {WHOLE_IMAGE}
    norms, mlp_layers = ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2")

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        require(self.config, use_swiglu_ffn=False)
        self._preprocessor = {"do_resize": True, "resample": 3, **assets.preprocessor()}
        self.side = self._preprocessor["crop_size"]["height"]
        require(self._preprocessor, do_center_crop=True, crop_size={"height": self.side, "width": self.side})
        self._shorter = self._preprocessor["size"]["shortest_edge"]
        require(self._preprocessor, size={"shortest_edge": self._shorter})

    @property
    def resized_edges(self) -> set[int]:
        return {self._shorter}

    def tensor_name(self, stored: str) -> str:
        return stored.removeprefix("dinov2.")

    def places(self, stored: Array) -> Array:
        """They were learnt for a larger image, and are resampled to the crop's grid."""
        learnt = math.isqrt(len(stored) - 1)
        mix, grid = _bicubic(learnt, self.side // self.patch), stored[1:].reshape(learnt, learnt, -1)
        resampled = np.einsum("ya,xb,abw->yxw", mix, mix, grid, optimize=True).astype(np.float32)
        return np.concatenate([stored[:1], resampled.reshape(self.patch_count, -1)])

    def scaled(self, g: Graph, x: str, at: str, branch: int) -> str:
        return g.multiply(x, g.tensor(f"{at}.layer_scale{branch}.lambda1"))

    def fitted(self, image: Image.Image, config: Mapping[str, Any]) -> Image.Image:
        if config.get(WHOLE_IMAGE):
            return image.resize((self.side, self.side), config["resample"]) if config["do_resize"] else image
        return pixels.centre_crop(image, self._shorter, self.side, config)


def _bicubic(old: int, new: int) -> Array:
    """The [new, old] matrix that resamples an axis as torch does: four taps, no antialiasing, and edges repeated."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    weights = np.where(d <= 1, ((_CUBIC + 2) * d - _CUBIC - 3) * d**2 + 1, _CUBIC * (((d - 5) * d + 8) * d - 4))
    return (weights[..., None] * np.eye(old)[taps.clip(0, old - 1)]).sum(axis=1)
