"""Times sparkvlm and its peers in turns, each in its own process and environment. Run it on an idle machine.

python benchmarks/speed.py LABELS.jsonl [SUITE ...] [--peers FOLDER] [--rounds N]
"""

import argparse
import itertools
import json
import os
import re
import sys
import time
from pathlib import Path

import labelled
import measure

HERE = Path(__file__).parent
SMALL, LARGE = (f"HuggingFaceTB/SmolVLM-{size}-Instruct" for size in ("256M", "500M"))
SIGLIP = "google/siglip-base-patch16-224"
# SmolVLM-256M: a tile, a 79-token prefill and 47 further tokens, at two operations for each multiply-add.
ROW_GIGAFLOP = 213 + 17 + 13
FP32, INT8 = {"precision": "fp32"}, {"precision": "int8"}
QUESTIONS = ["What is this?", "What colour is it?", "Is it indoors?", "Is there a person?", "How many are there?"]


def peers(folder, batch, tiling):
    gguf = {
        "server": f"{folder}/llama-server",
        "weights": f"{folder}/q8_0.gguf",
        "projector": f"{folder}/{tiling}.gguf",
    }
    return {
        "transformers": {"contender": "transformers_udf", "python": f"{folder}/hf/bin/python", "batch": batch},
        "optimum": {"contender": "optimum_intel", "python": f"{folder}/ov/bin/python", "batch": batch},
        "llama": {"contender": "llama_cpp", "batch": batch, **gguf},
    }


def same_work(items, folder):
    """One tile and exactly 48 new tokens a row. Each tool gets enough rows to fill its batch."""
    rows = [(item["path"], "Describe this image.") for item in items]
    work = {"model": SMALL, "new_tokens": 48, "exact_length": True, "one_tile": True, "gigaflop": ROW_GIGAFLOP}
    ours, theirs = {**work, "contender": "sparkvlm_spark", "rows": rows[:64]}, peers(folder, 8, "one_tile")

    def peer(name, batch, **more):
        return {**work, **theirs[name], "batch": batch, "rows": rows[:batch], **more}

    yield "sparkvlm fp32", {**ours, "load": FP32}
    for batch in 8, 16, 32:
        yield f"transformers fp32, batch {batch}", peer("transformers", batch)
    yield "sparkvlm int8", {**ours, "load": INT8}
    for precision, batch in itertools.product(("fp32", "int8"), (8, 16)):
        yield f"optimum-intel {precision}, batch {batch}", peer("optimum", batch, export=f"{folder}/export_{precision}")
    yield "sparkvlm fp32, OpenVINO", {**ours, "load": {**FP32, "engine": "openvino"}, "rows": rows[:32]}
    # It cannot encode fewer: an image is always an overview and at least one tile.
    yield "llama.cpp q8_0, 8 slots, two tiles", peer("llama", 8, gigaflop=ROW_GIGAFLOP + 213 + 15)
    yield "sparkvlm int8, two workers", {**ours, "load": INT8, "workers": 2}


def defaults(items, folder):
    """The labelled question, at each tool's own image settings. At 13 tiles a row, two rows are sample enough."""
    rows = [(item["path"], labelled.question(item)) for item in items]
    work = {"model": SMALL, "new_tokens": labelled.new_tokens(items[0]), "graded": True}
    slow = {**work, "rows": rows[:2]}
    theirs = {name: {**slow, **spec} for name, spec in peers(folder, 1, "tiled").items()}
    ours = {**work, "contender": "sparkvlm_spark", "rows": rows}
    yield "sparkvlm", ours
    yield "transformers", {**theirs["transformers"], "contender": "transformers_direct"}
    yield "sparkvlm without Spark", {**ours, "contender": "sparkvlm_direct"}
    yield "optimum-intel", {**theirs["optimum"], "export": f"{folder}/export_fp32"}
    yield "llama.cpp", theirs["llama"]
    yield "sparkvlm fp32", {**ours, "load": FP32, "rows": rows[:32]}
    yield "sparkvlm 500M", {**ours, "model": LARGE, "rows": rows[:32]}
    yield (
        "sparkvlm fp32, reference",
        {**slow, "contender": "sparkvlm_direct", "load": FP32, "options": {"image_detail": "reference"}},
    )
    yield "sparkvlm int8, reference", {**slow, "contender": "sparkvlm_direct", "options": {"image_detail": "reference"}}


def questions(items, folder):
    """One tile and 8 new tokens for each question."""
    work = {"contender": "sparkvlm_direct", "model": SMALL, "one_tile": True, "new_tokens": 8, "exact_length": True}
    paths = [item["path"] for item in items[:16]]
    yield "one question", {**work, "rows": [(path, QUESTIONS[0]) for path in paths]}
    yield "five questions", {**work, "rows": [(path, text) for path in paths for text in QUESTIONS]}


def gpt2(items, folder):
    """64 prompts, each answered to the end of its sentence or for 64 tokens."""
    openings = ["The {} is", "I once saw a {} that", "Nobody knows why the {}", "According to a new study of the {},"]
    rows = [(None, openings[at % 4].format(item["label"])) for at, item in enumerate(items[:64])]
    work = {"model": "openai-community/gpt2", "new_tokens": 64, "stop_ids": [13], "rows": rows}
    yield "sparkvlm fp32", {**work, "contender": "sparkvlm_direct"}
    for batch in (16, 32, 64):
        peer = {"contender": "transformers_direct", "python": f"{folder}/hf/bin/python", "batch": batch}
        yield f"transformers, batch {batch}", {**work, **peer}


def scale(items, folder):
    """A tiny random checkpoint, so that everything but the model shows."""
    tiny = HERE.parent / "tests/data/reference/tiny_smolvlm/checkpoint"
    work = {"contender": "sparkvlm_spark", "model": str(tiny), "new_tokens": 8, "options": {"reuse_bytes": 0}}
    rows = [(item["path"], "Describe this image.") for item in items[:200]]
    yield "200 rows", {**work, "rows": rows}
    yield "2,000 rows", {**work, "rows": rows * 10}


def qwen(items, folder):
    """Qwen2-VL-2B's shape with random weights (see real_size.py), int4, 16 new tokens."""
    work = {
        "new_tokens": 16,
        "exact_length": True,
        "rows": [(item["path"], "Describe this image.") for item in items[:2]],
    }
    yield (
        "sparkvlm",
        {**work, "contender": "sparkvlm_direct", "model": f"{folder}/qwen2vl", "load": {"precision": "int4"}},
    )
    peer = {"contender": "openvino_genai", "python": f"{folder}/ov/bin/python", "export": f"{folder}/export_qwen2vl"}
    yield "OpenVINO GenAI", {**work, **peer}


def zero_shot(items, folder):
    """The same four labels for every photo."""
    rows, labels = [(item["path"], None) for item in items], ["an animal", "a vehicle", "food", "a tool"]
    work = {"model": SIGLIP, "labels": labels, "rows": rows[:64]}
    ours = {**work, "contender": "sparkvlm_direct"}
    yield "sparkvlm", ours
    yield "SmolVLM-256M", {**ours, "model": SMALL, "rows": rows[:16]}
    yield "sparkvlm in Spark", {**work, "contender": "sparkvlm_spark", "workers": 2, "rows": rows, "warm_up": rows[-2:]}
    yield "sparkvlm fp32", {**ours, "load": FP32}
    for batch in 8, 32:
        peer = {**work, "contender": "zero_shot", "batch": batch}
        yield f"transformers fp32, batch {batch}", {**peer, "python": f"{folder}/hf/bin/python"}
        for precision in "fp32", "int8":
            export = {"python": f"{folder}/ov/bin/python", "export": f"{folder}/siglip_{precision}"}
            yield f"optimum-intel {precision}, batch {batch}", {**peer, **export}


def zero_shot_scale(items, folder):
    work = {"contender": "sparkvlm_spark", "model": SIGLIP, "labels": items[0]["choices"], "workers": 2}
    rows = [(item["path"], None) for item in items[:100]]
    yield "100 rows", {**work, "rows": rows}
    yield "1,000 rows", {**work, "rows": rows * 10}


def all_labels(items, folder):
    """Every label of the set, for every photo."""
    labels = sorted({label for item in items for label in item["choices"]})
    work = {"model": SIGLIP, "labels": labels, "rows": [(item["path"], None) for item in items], "named": True}
    yield "sparkvlm", {**work, "contender": "sparkvlm_direct"}
    yield "transformers fp32", {**work, "contender": "zero_shot", "python": f"{folder}/hf/bin/python", "batch": 8}


def cuda(items, folder):
    """`same_work` on an NVIDIA GPU, without Spark. Both tools run in this environment."""
    rows = [(items[at % len(items)]["path"], "Describe this image.") for at in range(256)]
    work = {"model": os.environ.get("SPARKVLM_MODEL", SMALL), "new_tokens": 48, "exact_length": True, "one_tile": True}
    work.update(rows=rows, warm_up=rows[:64])
    yield (
        "sparkvlm",
        {**work, "contender": "sparkvlm_direct", "load": {"device": "cuda"}, "options": {"reuse_bytes": 0}},
    )
    for dtype in "float32", "bfloat16":
        peer = {"contender": "transformers_direct", "device": "cuda", "dtype": dtype, "batch": 64}
        yield f"transformers {dtype}, batch 64", {**work, **peer}


SUITES = {
    suite.__name__: suite
    for suite in (same_work, defaults, questions, gpt2, scale, qwen, zero_shot, zero_shot_scale, all_labels, cuda)
}


def run(spec, items):
    image, prompt = spec["rows"][0]
    spec = {"warm_up": [(image and items[-1]["path"], prompt)], **spec}  # an image that is timed last, if at all
    started = time.time()
    line, peak = measure.watched([spec.get("python", sys.executable), HERE / "contenders.py"], json.dumps(spec))
    found = json.loads(line)
    answers, rate = found.pop("answers"), len(spec["rows"]) / found["seconds"]
    found.update(rows=len(answers), rows_per_second=rate, peak_gb=peak / 1e9)
    found["first_row_seconds"] = found.pop("first_row_at") - started
    found.update({"useful_gigaflops": rate * spec["gigaflop"]} if "gigaflop" in spec else {})
    found.update({"right": sum(map(labelled.is_right, items, answers))} if spec.get("graded") else {})
    if spec.get("named"):
        found["right"] = sum(item["label"] == answer for item, answer in zip(items, answers, strict=True))
    return {**{key: round(value, 4) for key, value in found.items()}, "first_answer": answers[0][:60]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("suites", nargs="*", default=["same_work", "defaults"], help=", ".join(SUITES))
    parser.add_argument("--peers", type=Path, default=HERE / ".work", help="the folder that setup_peers.sh made")
    parser.add_argument("--only", default="", help="run only the entries whose name matches this pattern")
    parser.add_argument("--rounds", type=int, default=1, help="how many turns each entry gets")
    args = parser.parse_args()
    items, runs = labelled.read(args.labels), []
    for suite in args.suites * args.rounds:
        for name, spec in SUITES[suite](items, args.peers.absolute()):
            if re.search(args.only, name):
                # A shared machine's speed drifts, so it is measured before each entry.
                runs.append({"suite": suite, "name": name, "gigaflops": round(measure.gigaflops()), **run(spec, items)})
                print(json.dumps(runs[-1]), flush=True)
    for found in runs:
        if "useful_gigaflops" in found:
            share = found["useful_gigaflops"] / max(other["gigaflops"] for other in runs)
            print(f"{found['name']}: {share:.0%} of the arithmetic limit", file=sys.stderr)


if __name__ == "__main__":
    main()
