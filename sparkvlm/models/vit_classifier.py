"""ViT with a classification head: one linear layer on the class token, whose outputs the config names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError
from sparkvlm.graphs.weights import Weights
from sparkvlm.images.picture import Size
from sparkvlm.models import pixels
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.vit import Vit

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label_classification", "multi_label_classification", "regression"
_PREPROCESSOR = {"do_resize": True, "size": 224, "resample": 2, "image_mean": 0.5, "image_std": 0.5}
_HEADLESS = {"ViTModel", "ViTForMaskedImageModeling"}
# From the names that transformers 5 gives a layer's parts to those of transformers 4.
_RENAMED = {
    "q_proj": "attention.query",
    "k_proj": "attention.key",
    "v_proj": "attention.value",
    "o_proj": "output.dense",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
    "layers": "encoder.layer",
}


class VitClassifier(Vit):
    name = "ViT"
    model_types = ("vit",)
    trims_last_layer = True

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        if _HEADLESS.intersection(self.config.get("architectures") or ()):
            raise self._no_head()
        self.labels = _labels(self.config)  # one for each output; a name may be repeated
        # As in transformers' pipeline, a lone output is a probability unless the config says that it is a number.
        self.problem_type = self.config.get("problem_type") or (MULTI_LABEL if len(self.labels) == 1 else None)
        if self.problem_type != REGRESSION:
            known = MULTI_LABEL if self.problem_type == MULTI_LABEL or len(self.labels) == 1 else SINGLE_LABEL
            require(self.config, problem_type=known)
        elif len({name.lower() for name in self.labels}) < len(self.labels):
            raise CheckpointError(f"Two outputs of {assets.folder} have one name. Rename one in id2label.")
        self._preprocessor = config = _preprocessor(assets)
        last = "crop_size" if config.get("do_center_crop") else "size"
        if _size(config[last]) != self.input_size and (config["do_resize"] or last == "crop_size"):
            raise CheckpointError(
                f"The preprocessor of {assets.folder} has {last}={config[last]}, which does not give the "
                f"image_size={self.config['image_size']} of its config.json. Set it as it was in training."
            )
        if _size(config["size"]) is None and len(set(self.input_size)) > 1:
            raise ValueError("an oblong crop after a resize by shortest_edge is not implemented")

    @property
    def input_size(self) -> Size:
        width, height = _size(self.config["image_size"]) or (0, 0)
        return width, height

    @property
    def resized_edges(self) -> set[int]:
        size = self._preprocessor["size"]
        return set(_size(size) or [size["shortest_edge"]])

    def tensor_name(self, stored: str) -> str:
        name = re.sub(r"^(_orig_mod\.|module\.)*(vit\.)?", "", stored)  # torch.compile and DataParallel add the first
        return re.sub(rf"\b({'|'.join(map(re.escape, _RENAMED))})\b", lambda found: _RENAMED[found[0]], name)

    def side_tensors(self, weights: Weights) -> dict[str, Array]:
        """The head stays in floats, and outside the tower, whose vector a cascade may train on."""
        if "classifier.weight" not in weights:
            raise self._no_head()
        weight = np.ascontiguousarray(weights.read("classifier.weight"))
        if weight.shape != (len(self.labels), self.dimension):
            raise CheckpointError(
                f"The head of {self.assets.folder} has {weight.shape[0]} output(s) on {weight.shape[-1]} values, and "
                f"its config.json has {len(self.labels)} label(s) on {self.dimension}. "
                "Name each output in id2label, numbered from 0. Beside a LoRA adapter, save its own config.json."
            )
        has_bias = "classifier.bias" in weights
        return {"weight": weight, "bias": weights.read("classifier.bias") if has_bias else np.zeros_like(weight[:, 0])}

    def fitted(self, image: Image.Image, config: Mapping[str, Any]) -> Image.Image:
        size, (width, height) = _size(self._preprocessor["size"]), self.input_size
        if size is None:
            return pixels.centre_crop(image, max(self.resized_edges), width, config)
        image = image.resize(size, config["resample"]) if config["do_resize"] else image
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return image.crop((left, top, left + width, top + height)) if config.get("do_center_crop") else image

    def _no_head(self) -> CheckpointError:
        return CheckpointError(
            f"{self.assets.folder} has no classification head of one linear layer (classifier.weight). Pass a "
            "checkpoint of ViTForImageClassification. Merge a LoRA adapter that brings the head with PEFT first."
        )


def _labels(config: Mapping[str, Any]) -> list[str]:
    """An output without a name is called as transformers calls it, which leaves out id2label for two outputs."""
    given = {int(at): "" if name is None else str(name) for at, name in (config.get("id2label") or {}).items()}
    count = max(given) + 1 if given else config.get("num_labels", 2)
    return [given[at] if given.get(at, "").strip() else f"LABEL_{at}" for at in range(count)]


def _preprocessor(assets: Assets) -> dict[str, Any]:
    if not (assets.optional("preprocessor_config.json") or assets.optional("processor_config.json")):
        raise CheckpointError(
            f"{assets.folder} has no preprocessor_config.json, which says how images were scaled in training. "
            "Save the image processor there too, or copy that file from the model that was fine-tuned."
        )
    config = {**_PREPROCESSOR, **{key: value for key, value in assets.preprocessor().items() if value is not None}}
    require(config, crop_pct=None, do_pad=False)
    return {**config, **{key: np.broadcast_to(config[key], 3).tolist() for key in ("image_mean", "image_std")}}


def _size(stored: Any) -> Size | None:
    """From a number, a height and a width, or a dict of those. It is None where only the shorter side is fixed."""
    if isinstance(stored, Mapping):
        return None if stored.get("shortest_edge") else (stored["width"], stored["height"])
    height, width = np.broadcast_to(stored, 2).tolist()
    return width, height
