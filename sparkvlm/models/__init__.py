"""Private. One module for each family: its forward pass, its prompt and its pixel layout."""

from __future__ import annotations

from sparkvlm.core.errors import CheckpointError
from sparkvlm.models.assets import Assets
from sparkvlm.models.bert import Bert
from sparkvlm.models.clip import Clip
from sparkvlm.models.dinov2 import Dinov2
from sparkvlm.models.evabyte import EvaByte
from sparkvlm.models.family import BaseFamily
from sparkvlm.models.gpt2 import Gpt2
from sparkvlm.models.phi3v import Phi3V
from sparkvlm.models.qwen2vl import Qwen2Vl, Qwen25Vl
from sparkvlm.models.qwen3vl import Qwen3Vl
from sparkvlm.models.siglip import Siglip
from sparkvlm.models.smolvlm import SmolVlm
from sparkvlm.models.vit_classifier import VitClassifier

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
DEFAULT_EMBEDDER = "google/siglip-base-patch16-224"
DEFAULT_PARSER = "ibm-granite/granite-docling-258M"
_FAMILIES: tuple[type[BaseFamily], ...] = (
    *(SmolVlm, Qwen2Vl, Qwen25Vl, Qwen3Vl, Phi3V, EvaByte, Gpt2),
    *(Siglip, Clip, Dinov2, VitClassifier, Bert),
)


def family_for(assets: Assets) -> BaseFamily:
    config = assets.json("config.json")
    if config.get("quantization_config"):
        raise CheckpointError(
            f"{assets.folder} is already quantised. Pass the original checkpoint and choose a precision."
        )
    model_type = config.get("model_type")
    for family in _FAMILIES:
        if model_type in family.model_types:
            with assets.translate_config_errors():
                return family(assets)
    known = ", ".join(name for family in _FAMILIES for name in family.model_types)
    raise CheckpointError(
        f"{assets.folder} has the unknown model_type {model_type!r}. Pass a checkpoint of type: {known}."
    )
