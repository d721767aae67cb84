"""A model and how to run it, before it is loaded. docs/performance.md gives the reasons for what `auto` means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from sparkvlm.backends.embedder import checks as embedder
from sparkvlm.backends.generator import checks as generator
from sparkvlm.backends.handles import Handle, Spec
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.bundles.source import Source
from sparkvlm.core.options import CLASSIFYING, Labelling, Loading, Options
from sparkvlm.models.dual_encoder import DualEncoder
from sparkvlm.models.family import Family
from sparkvlm.questions.question import check_choices
from sparkvlm.runtimes.processor import has_fast_int8

_ENGINE_OF = {"cuda": "onnx", "gpu": "openvino"}
_FLOATS = ("fp32", "fp16")


@dataclass(frozen=True)
class ModelSpec:
    source: Source
    loading: Loading

    columns = ()

    def __post_init__(self) -> None:
        device = self.loading.device
        if _ENGINE_OF.get(device, self.engine) != self.engine:
            raise ValueError(f"device={device!r} runs on engine={_ENGINE_OF[device]!r}. Leave the engine at auto.")

    @property
    def engine(self) -> str:
        """On a CPU, `auto` is left for each executor to settle."""
        return _ENGINE_OF.get(self.loading.device, "auto") if self.loading.engine == "auto" else self.loading.engine

    @property
    def reads_images(self) -> bool:
        return self.source.family().reads_images

    @property
    def is_embedder(self) -> bool:
        return isinstance(self.source.family(), DualEncoder)

    @property
    def parts(self) -> Sequence[Spec]:
        return [self]

    def fields(self, row_choices: bool) -> list[str]:
        return []

    def for_fingerprint(self) -> dict[str, Any]:
        return {}

    def takes(self, option: str) -> bool:
        if self.is_embedder:
            return any(option in group.declared() for group in CLASSIFYING)
        return option not in Labelling.declared()

    def handle(self, local: Callable[[Any], Handle], workers: int) -> Handle:
        return local(self)

    def check(self, options: Options, row_choices: bool) -> None:
        check_choices(options, row_choices)
        if isinstance(family := self.source.family(), DualEncoder):
            embedder.check_options(family, options, row_choices)
        else:
            generator.check_options(cast(Family, family), options)

    def bundle(self, fast_int8: Callable[[], bool] = has_fast_int8) -> Bundle:
        """`fast_int8` asks the machines that will run the model, and is called only if it matters."""
        precision, device = self.loading.precision, self.loading.device
        if precision == "auto":
            precision = self._usual_precision(fast_int8)
        if precision == "int4" and self.is_embedder:
            raise ValueError("int4 is for a decoder, and this model has none. Use int8 or fp32.")
        if device != "cpu" and precision not in _FLOATS:
            raise ValueError(f"{precision} runs on the CPU only. On a GPU, use precision='fp16' or 'fp32'.")
        return self.source.bundle(precision)

    def _usual_precision(self, fast_int8: Callable[[], bool]) -> str:
        implied, device = self.source.precision, self.loading.device
        if implied and (device == "cpu" or implied in _FLOATS or self.source.base is None):
            return implied
        if device != "cpu":
            return "fp16" if device == "cuda" else "fp32"  # OpenVINO's GPU plugin halves a model by itself
        return "int8" if self.reads_images and fast_int8() else "fp32"
