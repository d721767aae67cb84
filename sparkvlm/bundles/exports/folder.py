"""The graphs of an exported folder, in optimum's layout or Spark NLP's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkvlm.bundles.exports import onnx_graph
from sparkvlm.core.errors import CheckpointError
from sparkvlm.core.exported import ExportedGraph
from sparkvlm.runtimes import require_openvino

_SMOL, _PHI = "model.vision_model.", "model.vision_embed_tokens."
_TABLE = ("model.embed_tokens.", "model.text_model.embed_tokens.")
_DECODER = ("model.text_model.", "model.", "")
_TOWER = (_SMOL, "model.connector.", _PHI, "visual.patch_embed.")
# For each graph file, the prefixes of the checkpoint's tensor names that the export may drop. Earlier files win.
_PARTS = {
    "openvino_text_embeddings_model": _TABLE,
    "text_embeddings": _TABLE,
    "wte_model": _TABLE,
    "embed_tokens": _TABLE,
    "lm_head": ("lm_head.",),
    "openvino_vision_embeddings_pos_model": ("visual.pos_embed.",),
    "openvino_vision_embeddings_merger_model": ("visual.",),
    "openvino_vision_embeddings_model": _TOWER,
    "openvino_vision_projection_model": (f"{_PHI}img_projection.",),
    "vision_encoder": _TOWER,
    "image_embed": (f"{_SMOL}embeddings.",),
    "image_encoder": (_SMOL, f"{_SMOL}encoder."),
    "image_connector": ("model.connector.",),
    "reshape_model": (_PHI,),
    "openvino_language_model": _DECODER,
    "language_model": _DECODER,
    "openvino_model": ("",),
    "model": ("",),
    "decoder_model": _DECODER,
    "decoder_model_merged": _DECODER,
}
_VARIANTS = ("", "_fp16", "_quantized", "_int8", "_uint8", "_q4", "_q4f16")  # the most exact first
_PUBLISHED = {
    **dict.fromkeys(("idefics3", "smolvlm"), "HuggingFaceTB/SmolVLM-Instruct"),
    "qwen2_vl": "Qwen/Qwen2-VL-2B-Instruct",
    "qwen2_5_vl": "Qwen/Qwen2.5-VL-3B-Instruct",
    "qwen3_vl": "Qwen/Qwen3-VL-2B-Instruct",
    "phi3_v": "microsoft/Phi-3-vision-128k-instruct",
    "evabyte": "EvaByte/EvaByte-SFT",
    "gpt2": "openai-community/gpt2",
    "clip": "openai/clip-vit-base-patch32",
    "siglip": "google/siglip-base-patch16-224",
}


@dataclass(frozen=True)
class Export:
    folder: Path
    kind: str
    graphs: dict[Path, Sequence[str]]  # each with its entry in _PARTS

    @classmethod
    def find(cls, folder: Path) -> Export | None:
        """None if the folder has no export, or has a checkpoint too."""
        if any(folder.glob("model*.safetensors")):
            return None
        for kind, patterns in {"OpenVINO": ["*.xml"], "ONNX": ["*.onnx", "onnx/*.onnx"]}.items():
            files = {path.stem: path for pattern in patterns for path in folder.glob(pattern)}
            if files:
                graphs: dict[Path, Sequence[str]] = {}
                for part, starts in _PARTS.items():
                    path = next((files[part + variant] for variant in _VARIANTS if part + variant in files), None)
                    graphs.update({path: starts} if path else {})
                return cls(folder, kind, graphs or {min(files.values()): _DECODER})
        return None

    @property
    def files(self) -> list[Path]:
        """The graphs, and the files beside them that hold their weights."""
        beside = (path for graph in self.graphs for path in graph.parent.iterdir() if path.is_file())
        stems = "|".join(re.escape(graph.stem) for graph in self.graphs)
        return sorted({path for path in beside if re.fullmatch(rf"({stems})\..*|[^.]*|.*\.weight", path.name)})

    def read(self, path: Path) -> ExportedGraph:
        if self.kind == "OpenVINO":
            require_openvino(f"Converting the export in {self.folder}")
        try:
            if self.kind == "ONNX":
                return onnx_graph.read_export(path)
            from sparkvlm.runtimes.ov.exported import read_export  # slow to import

            return read_export(path)
        except ValueError as error:
            raise self.refusal(f"{path.name} cannot be read ({error})") from error

    def refusal(self, fault: str, config: dict[str, str] | None = None) -> CheckpointError:
        config = config or {}
        known = config.get("_name_or_path") or _PUBLISHED.get(config.get("model_type", ""))
        return CheckpointError(
            f"{self.folder} holds an exported {self.kind} model, but {fault}. Pass the checkpoint that it was made "
            f"from, as a folder or a Hugging Face id{f' such as {known}' if known else ''}."
        )
