"""What the backends that run a bundle on this machine share."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from functools import partial

from sparkvlm.bundles import cache
from sparkvlm.bundles.bundle import EMBEDDINGS, Bundle
from sparkvlm.core import hardware
from sparkvlm.core.options import Images, Viewing
from sparkvlm.models.family import BaseFamily, ImageOptions
from sparkvlm.runtimes import Runtime, open_runtime
from sparkvlm.runtimes.paired import Paired

_WORKING_BYTES = 256 << 20  # the runtime itself
_WORKING_SHARE = 0.3  # of the weights' size, for activations and repacking; from benchmarks/real_size.py
_IMAGE_RANGES = {
    "resample": (0, 5),
    "jpeg_quality": (1, 100),
    **dict.fromkeys(("size", "min_pixels", "max_pixels", "num_crops"), (1, math.inf)),
}


def runtime_for(bundle: Bundle, engine: str, threads: int, gpu: int | None) -> Runtime:
    _check_memory(bundle)
    prepared = partial(cache.prepared, bundle)
    # With room on this machine for a second worker, the weights are worth sharing.
    shared = gpu is None and 2 * threads <= hardware.cores()
    runtime = open_runtime(main_engine(engine), threads, gpu, prepared if shared else None)
    return Paired(runtime, threads, prepared) if engine == "auto" else runtime


def gpu_index(address: str | None) -> int:
    """From the address that Spark gave a task. Where Spark does not schedule GPUs, it is the first."""
    # Some platforms also hide the other GPUs, which renumbers ours.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return 0 if address is None else visible.index(address) if address in visible else int(address)


def main_engine(engine: str) -> str:
    return "onnx" if engine == "auto" else engine


def image_options(options: Viewing) -> ImageOptions:
    max_tokens = options.max_image_tokens if isinstance(options, Images) else None
    return ImageOptions(options.image_detail, max_tokens, options.preprocessor)


def check_images(family: BaseFamily, options: Viewing) -> None:
    preprocessor = options.preprocessor
    for key, (least, most) in _IMAGE_RANGES.items():
        value = preprocessor.get(key, least)
        if not least <= (min(value.values()) if isinstance(value, Mapping) else value) <= most:
            raise ValueError(f"{key} must be between {least} and {most}; got {value}.")
    if preprocessor.get("min_pixels", 0) > preprocessor.get("max_pixels", math.inf):
        raise ValueError("min_pixels is above max_pixels. Lower one or raise the other.")
    if unknown := sorted(set(preprocessor) - family.preprocessor_keys):
        known = ", ".join(sorted(family.preprocessor_keys)) or "none"
        raise ValueError(f"{family.name} has no image setting {unknown[0]!r}. It has: {known}.")
    for key in ("image_mean", "image_std"):
        if len(preprocessor.get(key, "rgb")) != 3:
            raise ValueError(f"{key} needs three values: red, green and blue.")
    if not all(0 < abs(value) < math.inf for value in preprocessor.get("image_std", ())):
        raise ValueError("image_std divides each colour, so its values are finite and not 0.")


def _check_memory(bundle: Bundle) -> None:
    """Better a refusal than the kernel's out-of-memory killer, which leaves no message."""
    manifest = bundle.manifest
    # The token table stays on disk, and is read a row at a time.
    weights = sum(entry.size for name, entry in manifest.files.items() if name != EMBEDDINGS)
    needed, free = weights * (1 + _WORKING_SHARE) + _WORKING_BYTES, hardware.free_memory()
    if needed > free:
        smaller = {"fp32": "precision='int8' or 'int4', ", "int8": "precision='int4', "}.get(manifest.precision, "")
        raise MemoryError(
            f"{manifest.name} in {manifest.precision} needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
            f"Use {smaller}fewer workers on each machine (raise spark.task.cpus), or a larger machine."
        )
