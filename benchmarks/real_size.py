"""Writes seeded random checkpoints at the large families' real shapes, converts each to int4, and generates.

python benchmarks/real_size.py [FAMILY ...] [--work FOLDER] [--keep]. It needs 20 GB of disk.
A FAMILY may also be a folder with the published configs of a Qwen2.5-VL or a Qwen3-VL.
"""

import argparse
import json
import math
import os
import shutil
import sys
import time
from pathlib import Path

import measure
import ml_dtypes
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

ROOT = Path(__file__).parent.parent
SHARD_BYTES = 1 << 30
# Each family's tiny checkpoint, scaled up: the config's changes, each tensor dimension's real size
# and each stack's depth.
FAMILIES = {
    "qwen2vl": {
        "config": {
            "hidden_size": 1536,
            "intermediate_size": 8960,
            "num_hidden_layers": 28,
            "max_window_layers": 28,
            "num_attention_heads": 12,
            "vocab_size": 151936,
            "rope_scaling": {"mrope_section": [16, 24, 24]},
            "vision_config": {"depth": 32, "embed_dim": 1280, "num_heads": 16, "hidden_size": 1536},
        },
        "preprocessor_config": {"max_pixels": 12845056},
        "sizes": {96: 1536, 160: 8960, 32: 256, 384: 151936, 64: 1280, 192: 3840, 256: 5120},
        "depths": {"model.layers": 28, "visual.blocks": 32},
    },
    "phi3v": {
        "config": {
            "hidden_size": 3072,
            "intermediate_size": 8192,
            "num_hidden_layers": 32,
            "num_attention_heads": 32,
            "num_key_value_heads": 32,
            "vocab_size": 32064,
            "original_max_position_embeddings": 4096,
            "max_position_embeddings": 131072,
            "sliding_window": 262144,
            "rope_scaling": {"short_factor": [1.0] * 48, "long_factor": [32.0] * 48},
            "img_processor": {"image_dim_out": 1024},
            "vision_config_override": None,
        },
        "sizes": {96: 3072, 160: 8192, 288: 9216, 320: 16384, 768: 32064, 48: 1024, 112: 4096, 192: 4096},
        "depths": {"model.layers": 32, "encoder.layers": 24},
    },
    "evabyte": {
        "config": {
            "hidden_size": 4096,
            "intermediate_size": 11008,
            "num_hidden_layers": 32,
            "num_attention_heads": 32,
            "num_key_value_heads": 32,
            "window_size": 2048,
            "chunk_size": 16,
        },
        "sizes": {96: 4096, 160: 11008, 6: 32, 16: 128},
        "depths": {"model.layers": 32},
    },
}
GENERATE = """
import json, sys, time, sparkvlm
from PIL import Image
started = time.perf_counter()
model = sparkvlm.load(sys.argv[1], precision="int4", engine=sys.argv[3])
loaded, request = time.perf_counter(), sparkvlm.Request("Describe this image.", [sys.argv[2]])
(result,) = model.generate([request], min_new_tokens=8, max_new_tokens=8, image_detail="low", on_error="fail")
assert result.logprob > -100  # so not NaN
print(json.dumps({"load_seconds": round(loaded - started, 1), "row_seconds": round(time.perf_counter() - loaded, 1),
                  "prompt_tokens": result.prompt_tokens}))
"""


def merged(base, changes):
    result = {**base, **{key: merged(base[key], new) if isinstance(new, dict) else new for key, new in changes.items()}}
    return {key: value for key, value in result.items() if value is not None}


def real_shapes(tiny, family):
    for path in sorted(tiny.glob("*.safetensors")):
        with safe_open(path, "np") as file:
            for name in sorted(file.keys()):
                shape = [family["sizes"].get(size, size) for size in file.get_slice(name).get_shape()]
                stack = next((stack for stack in family["depths"] if f"{stack}." in name), None)
                if stack is None:
                    yield name, shape
                elif f"{stack}.0." in name:
                    names = (name.replace(f"{stack}.0.", f"{stack}.{at}.") for at in range(family["depths"][stack]))
                    yield from ((deeper, shape) for deeper in names)


def qwen_shapes(config):
    text, vision, is_third = config.get("text_config", config), config["vision_config"], "text_config" in config
    width, inner, tower, merged = (
        text["hidden_size"],
        text["intermediate_size"],
        *(n * vision["hidden_size"] for n in (1, 4)),
    )
    head = text.get("head_dim", width // text["num_attention_heads"])
    queries, keys, wide = (
        head * text["num_attention_heads"],
        head * text["num_key_value_heads"],
        vision["intermediate_size"],
    )

    def layers(at, has_bias, **shapes):
        for name, shape in shapes.items():
            yield f"{at}.{name}.weight", shape
            yield from [(f"{at}.{name}.bias", shape[:1])] * has_bias

    yield from layers("model", False, embed_tokens=[text["vocab_size"], width], norm=[width])
    for at in (f"model.layers.{index}" for index in range(text["num_hidden_layers"])):
        yield from layers(at, False, input_layernorm=[width], post_attention_layernorm=[width])
        yield from layers(
            f"{at}.self_attn", not is_third, q_proj=[queries, width], k_proj=[keys, width], v_proj=[keys, width]
        )
        yield from layers(
            f"{at}.self_attn", False, o_proj=[width, queries], **dict.fromkeys(["q_norm", "k_norm"] * is_third, (head,))
        )
        yield from layers(
            f"{at}.mlp", False, gate_proj=[inner, width], up_proj=[inner, width], down_proj=[width, inner]
        )
    yield from layers("visual.patch_embed", is_third, proj=[tower, 3, 2, *[vision["patch_size"]] * 2])
    for at in (f"visual.blocks.{index}" for index in range(vision["depth"])):
        yield from layers(at, is_third, norm1=[tower], norm2=[tower])
        yield from layers(f"{at}.attn", True, qkv=[3 * tower, tower], proj=[tower, tower])
        *widening, narrowing = ("linear_fc1", "linear_fc2") if is_third else ("gate_proj", "up_proj", "down_proj")
        yield from layers(f"{at}.mlp", True, **dict.fromkeys(widening, (wide, tower)), **{narrowing: [tower, wide]})
    if not is_third:
        yield "visual.merger.ln_q.weight", [tower]
        yield from layers("visual.merger.mlp", True, **{"0": [merged, merged], "2": [width, merged]})
        return
    yield "visual.pos_embed.weight", [vision["num_position_embeddings"], tower]
    deep = [f"deepstack_merger_list.{index}" for index in range(len(vision["deepstack_visual_indexes"]))]
    for name in ("merger", *deep):
        norm = [merged if name in deep else tower]
        yield from layers(f"visual.{name}", True, norm=norm, linear_fc1=[merged, merged], linear_fc2=[width, merged])


def write_configs(name, folder):
    """Return each tensor's shape."""
    if name not in FAMILIES:
        shutil.copytree(name, folder, dirs_exist_ok=True)
        shutil.copy(ROOT / "tests/data/reference/qwen2vl/checkpoint/tokenizer.json", folder)
        return dict(qwen_shapes(json.loads((folder / "config.json").read_text())))
    family, tiny = FAMILIES[name], ROOT / "tests/data/reference" / name / "checkpoint"
    shutil.copytree(tiny, folder, ignore=shutil.ignore_patterns("model*"), dirs_exist_ok=True)
    for file in ("config", "preprocessor_config"):
        config = merged(json.loads((tiny / f"{file}.json").read_text()), family.get(file, {}))
        (folder / f"{file}.json").write_text(json.dumps(config))
    return dict(real_shapes(tiny, family))


def write_checkpoint(name, folder):
    random, shapes = np.random.default_rng(0), write_configs(name, folder)
    normal, shards, size = random.standard_normal(1 << 16, np.float32), [[]], 0
    for tensor, shape in shapes.items():
        size += 2 * math.prod(shape)
        shards += [[]] * (size > SHARD_BYTES * len(shards))
        shards[-1].append(tensor)

    def draw(tensor):
        shape = shapes[tensor]
        values = normal / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 else normal / 50 + tensor.endswith("weight")
        # Picking from a table of normal values is several times faster than drawing billions.
        return values.astype(ml_dtypes.bfloat16)[random.integers(0, 1 << 16, shape, np.uint16)]

    index = {tensor: f"model-{number:05}.safetensors" for number, shard in enumerate(shards) for tensor in shard}
    for shard in shards:
        save_file({tensor: draw(tensor) for tensor in shard}, folder / index[shard[0]], {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": index}))
    return size // 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--work", type=Path, default=ROOT / "benchmarks/.work")
    parser.add_argument("--engines", nargs="+", default=["onnx", "openvino"])
    parser.add_argument("--keep", action="store_true", help="keep the checkpoint and the bundle")
    args = parser.parse_args()
    for name in args.families:
        folder = args.work / Path(name).name
        os.environ["SPARKVLM_CACHE"] = cache = f"{folder}_cache"
        shutil.rmtree(cache, ignore_errors=True)
        found = {"family": folder.name, "parameters": write_checkpoint(name, folder)}
        started = time.perf_counter()
        bundle, peak = measure.watched([sys.executable, "-m", "sparkvlm", "convert", folder, "--precision", "int4"])
        found.update(convert_seconds=round(time.perf_counter() - started), convert_peak_gb=round(peak / 1e9, 2))
        found["bundle_gb"] = round(sum(path.stat().st_size for path in Path(bundle).iterdir()) / 1e9, 2)
        for engine in args.engines:
            line, peak = measure.watched(
                [sys.executable, "-c", GENERATE, bundle, ROOT / "examples/images/chelsea.png", engine]
            )
            found[engine] = {**json.loads(line), "peak_gb": round(peak / 1e9, 1)}
        print(json.dumps(found), flush=True)
        if not args.keep:
            shutil.rmtree(folder)
            shutil.rmtree(cache)


if __name__ == "__main__":
    main()
