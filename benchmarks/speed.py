"""Times sparkvlm and its peers in turns, each in its own process and environment. Run it on an idle machine.

python benchmarks/speed.py LABELS.jsonl [SUITE ...] [--peers FOLDER] [--rounds N] [--only PATTERN]

It prints a line of JSON for each run, then a table for each suite. The first round tries every setting of each peer.
Later rounds repeat ours and the best of the peers. The suite `page` reads the PDFs in $SPARKVLM_PAGES.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import labelled
import measure
import pypdfium2
import standings
from PIL import Image, ImageDraw

HERE = Path(__file__).parent
SMALL, LARGE = (f"HuggingFaceTB/SmolVLM-{size}-Instruct" for size in ("256M", "500M"))
SIGLIP, GRANITE = "google/siglip-base-patch16-224", "ibm-granite/granite-docling-258M"
# Billions of operations, at two for each multiply-add. SmolVLM-256M: a tile, a 79-token prefill and 47 further tokens.
SMOLVLM_ROW, SIGLIP_ROW = {"linear": 174 + 17 + 13, "attention": 39}, {"linear": 34, "attention": 1.4}
VIT, VIT_ROW = "google/vit-base-patch16-224", {"linear": 33.7, "attention": 1.4}
FP32, DTYPES = {"precision": "fp32"}, ["float32", *["bfloat16"] * measure.has_bf16()]
FOUR_LABELS = ["an animal", "a vehicle", "food", "a tool"]
QUESTIONS = ["What is this?", "What colour is it?", "Is it indoors?", "Is there a person?", "How many are there?"]
# Each export of optimum-intel's, and what is asked of OpenVINO beyond its defaults.
OPTIMUM = {
    "fp32 export": ("fp32", {}),
    "int8 export": ("int8", {}),
    "int8 export, float activations": ("int8", {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}),
    "calibrated int8": ("calibrated", {}),
    "fp32": ("fp32", {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}),
}


def peers(folder, batch, tiling, model="smolvlm"):
    gguf = {
        "server": f"{folder}/llama-server",
        "weights": f"{folder}/{model}.gguf",
        "projector": f"{folder}/{model}_{tiling}.gguf",
    }
    return {
        "transformers": {"contender": "transformers_direct", "python": f"{folder}/hf/bin/python", "batch": batch},
        "optimum": {"contender": "optimum_intel", "python": f"{folder}/ov/bin/python", "batch": batch},
        "llama": {"contender": "llama_cpp", "batch": batch, **gguf},
    }


def settings_of(transformers, optimum, exports):
    """What is tried of those two peers. Left alone, OpenVINO picks bf16 where the processor has it."""
    for dtype in DTYPES:
        yield f"transformers, {dtype.replace('float32', 'fp32')}", {**transformers, "dtype": dtype}
    for name, (export, settings) in OPTIMUM.items():
        yield f"optimum-intel, {name}", {**optimum, "export": f"{exports}_{export}", "ov": settings}


def spread_out(entries, rows, batches):
    """Each entry in one process and in one for each core, with just enough rows to fill its batches."""
    for name, spec in entries:
        for batch, each_core in batches:
            some, where = (rows[: batch * measure.CORES], ", on each core") if each_core else (rows[:batch], "")
            yield (
                f"{name}, batch {batch}{where}",
                {**spec, "batch": batch, "each_core": each_core, "rows": some},
            )


def in_spark(transformers, rows, batch):
    for dtype in DTYPES:
        spec = {**transformers, "contender": "predict_batch", "inside": transformers["contender"], "dtype": dtype}
        name = f"transformers, {dtype.replace('float32', 'fp32')}, batch {batch}, in predict_batch_udf"
        yield name, {**spec, "batch": batch, "rows": rows[: 2 * batch * measure.CORES]}


def same_work(items, folder):
    """One tile and exactly 48 new tokens a row."""
    rows = [(item["path"], "Describe this image.") for item in items]
    work = {"model": SMALL, "new_tokens": 48, "exact_length": True, "one_tile": True, "operations": SMOLVLM_ROW}
    ours = {**work, "contender": "sparkvlm_spark", "rows": rows[:64]}
    usual = {**ours, "one_tile": False, "options": {"max_image_tokens": 64}}  # `auto`, held to one tile
    theirs = {name: {**work, **spec} for name, spec in peers(folder, 8, "one_tile").items()}
    yield "sparkvlm", usual
    entries = settings_of(theirs["transformers"], theirs["optimum"], f"{folder}/export")
    yield from spread_out(entries, rows, [(16, False), (8, True)])
    yield from in_spark(theirs["transformers"], rows, 8)
    yield "sparkvlm, one worker", {**usual, "workers": 1}
    yield "sparkvlm, fp32", {**ours, "load": FP32, "rows": rows[:32]}
    # It cannot encode fewer: an image is always an overview and at least one tile.
    yield "llama.cpp, q8_0, 8 slots, two tiles", {**theirs["llama"], "rows": rows[:8], "operations": None}


def page(items, folder):
    """First pages at 200 dpi, one for each core, in the publisher's tiles and read to their ends."""
    rows, pdfs = [], sorted(Path(os.environ["SPARKVLM_PAGES"]).glob("*.pdf"))
    for pdf in pdfs[: max(2, measure.CORES)]:
        pypdfium2.PdfDocument(pdf)[0].render(200 / 72).to_pil().save(scan := f"{folder}/{pdf.stem}.png")
        rows.append((scan, "Convert this page to docling."))
    strip = Image.new("RGB", (800, 100), "white")
    ImageDraw.Draw(strip).text((20, 30), "A line to warm up on", "black", font_size=24)
    strip.save(warm_up := f"{folder}/strip.png")
    work = {"model": GRANITE, "new_tokens": 1500, "rows": rows, "warm_up": [(warm_up, rows[0][1])]}
    theirs = {name: {**work, **spec} for name, spec in peers(folder, len(rows), "tiled", "granite").items()}
    yield "sparkvlm", {**work, "contender": "sparkvlm_spark", "options": {"image_detail": "reference"}}
    entries = settings_of(theirs["transformers"], theirs["optimum"], f"{folder}/granite")
    yield from spread_out(entries, rows, [(len(rows), False), (1, True)])
    yield "llama.cpp, q8_0", theirs["llama"]


def defaults(items, folder):
    """The labelled question, at each tool's own image settings. At 13 tiles a row, two rows are sample enough."""
    rows = [(item["path"], labelled.question(item)) for item in items]
    work = {"model": SMALL, "new_tokens": labelled.new_tokens(items[0]), "graded": True}
    slow = {**work, "rows": rows[:2]}
    theirs = {name: {**slow, **spec} for name, spec in peers(folder, 1, "tiled").items()}
    ours = {**work, "contender": "sparkvlm_spark", "rows": rows}
    yield "sparkvlm", ours
    yield "transformers", theirs["transformers"]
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
    rows = [(item["path"], None) for item in items]
    work = {"model": SIGLIP, "labels": FOUR_LABELS, "operations": SIGLIP_ROW}
    ours = {**work, "contender": "sparkvlm_spark", "rows": rows}
    yield "sparkvlm", ours
    yield "sparkvlm, one worker", {**ours, "workers": 1}
    yield "sparkvlm, without Spark", {**ours, "contender": "sparkvlm_direct", "rows": rows[:64]}
    yield "sparkvlm, fp32", {**ours, "load": FP32, "rows": rows[:100]}
    theirs = zero_shot_peers(work, folder)
    yield from spread_out(settings_of(*theirs, f"{folder}/siglip"), rows, [(32, False), (16, True)])
    yield from in_spark(theirs[0], rows, 16)


def zero_shot_peers(work, folder):
    return [{**work, "contender": "zero_shot", "python": f"{folder}/{name}/bin/python"} for name in ("hf", "ov")]


def write(items, folder):
    """2,000 photos under `write`, with the job's start, against the model's steady rate without Spark."""
    rows = [(items[at % len(items)]["path"], None) for at in range(2000)]
    work = {"model": SIGLIP, "labels": FOUR_LABELS, "contender": "sparkvlm_direct", "rows": rows[:200]}
    yield "sparkvlm, alone", work
    yield "sparkvlm, write", {**work, "contender": "sparkvlm_write", "rows": rows, "warm_up": []}
    yield "sparkvlm, alone on each core", {**work, "each_core": True}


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
    yield "sparkvlm, fp32", {**work, "contender": "sparkvlm_direct", "load": FP32}
    for name, spec in settings_of(*zero_shot_peers(work, folder), f"{folder}/siglip"):
        yield name, {**spec, "batch": len(items), "warm_up": []}


def classify(items, folder):
    """ViT base with its own labels. A peer warms up on a whole batch, since torch prepares bf16 for each shape."""
    rows, work = [(item["path"], None) for item in items], {"model": VIT, "operations": VIT_ROW}
    yield "sparkvlm", {**work, "contender": "sparkvlm_spark", "rows": rows * 2}
    yield "sparkvlm, without Spark", {**work, "contender": "sparkvlm_direct", "rows": rows, "each_core": True}
    theirs = {**work, "contender": "image_classifier", "python": f"{folder}/hf/bin/python"}
    for dtype in DTYPES:
        name, some = (
            f"transformers, {dtype.replace('float32', 'fp32')}",
            rows[: (16 if dtype == "float32" else 48) * measure.CORES],
        )
        for batch, each_core in (16, False), (1, True), (8, True):
            spec = {**theirs, "dtype": dtype, "batch": batch, "each_core": each_core, "warm_up": rows[-batch:]}
            yield f"{name}, batch {batch}{', on each core' * each_core}", {**spec, "rows": some}


def all_classes(items, folder):
    """How often ViT's best of its 1,000 labels is the photo's."""
    work = {"model": VIT, "rows": [(item["path"], None) for item in items], "named": True, "warm_up": []}
    yield "sparkvlm", {**work, "contender": "sparkvlm_direct"}
    yield "sparkvlm, fp32", {**work, "contender": "sparkvlm_direct", "load": FP32}
    for dtype in DTYPES:
        spec = {**work, "contender": "image_classifier", "python": f"{folder}/hf/bin/python", "batch": 8}
        yield f"transformers, {dtype.replace('float32', 'fp32')}", {**spec, "dtype": dtype}


def one_tile(items, folder):
    """The labelled question in one tile, which shows what each tool's 8-bit tower costs in answers."""
    rows = [(item["path"], labelled.question(item)) for item in items]
    work = {"model": SMALL, "new_tokens": labelled.new_tokens(items[0]), "graded": True, "one_tile": True, "rows": rows}
    yield "sparkvlm", {**work, "contender": "sparkvlm_direct"}
    yield "sparkvlm, fp32", {**work, "contender": "sparkvlm_direct", "load": FP32, "each_core": True}
    theirs = {name: {**work, **spec, "each_core": True} for name, spec in peers(folder, 8, "one_tile").items()}
    yield from settings_of(theirs["transformers"], theirs["optimum"], f"{folder}/export")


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


GENERATORS = (same_work, one_tile, page, defaults, questions, gpt2, scale, qwen, cuda)
EMBEDDERS = (zero_shot, write, zero_shot_scale, all_labels, classify, all_classes)
SUITES = {suite.__name__: suite for suite in GENERATORS + EMBEDDERS}


def run(spec, items):
    image, prompt = spec["rows"][0]
    # For each of Spark's workers, an image that is timed last, if at all.
    count = measure.CORES if spec["contender"] in ("sparkvlm_spark", "predict_batch") else 1
    spec = {"warm_up": [(image and item["path"], prompt) for item in items[-count:]], **spec}
    started = time.time()
    line, peak = measure.watched([spec.get("python", sys.executable), HERE / "contenders.py"], json.dumps(spec))
    found = json.loads(line)
    answers, rate = found.pop("answers"), len(spec["rows"]) / found["seconds"]
    found["mean_answer_length"] = sum(map(len, answers)) / len(answers)
    found.update(rows=len(answers), rows_per_second=rate, peak_gb=peak / 1e9)
    found["first_row_seconds"] = found.pop("first_row_at") - started
    found.update({"right": sum(map(labelled.is_right, items, answers))} if spec.get("graded") else {})
    if spec.get("named"):  # ImageNet's labels list several names, and a set has the first
        firsts = (answer.partition(", ")[0] for answer in answers)
        found["right"] = sum(item["label"] == first for item, first in zip(items, firsts, strict=True))
    return {**{key: round(value, 4) for key, value in found.items()}, "first_answer": answers[0][:60]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("suites", nargs="*", default=["same_work", "defaults"], help=", ".join(SUITES))
    parser.add_argument("--peers", type=Path, default=HERE / ".work", help="the folder that setup_peers.sh made")
    parser.add_argument("--only", default="", help="run only the entries whose 'SUITE: NAME' matches this")
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each entry gets")
    parser.add_argument("--after", type=Path, help="the lines of a run that broke off, to go on from")
    args = parser.parse_args()
    items, failed, processor = labelled.read(args.labels), [], measure.processor()
    runs = standings.read(args.after) if args.after else []
    for turn in range(args.rounds):
        for suite in args.suites:
            contenders = standings.worth_repeating(suite, runs)
            for name, spec in SUITES[suite](items, args.peers.absolute()):
                is_due = sum((found["suite"], found["name"]) == (suite, name) for found in runs) <= turn
                if is_due and re.search(args.only, f"{suite}: {name}") and (not turn or name in contenders):
                    # A shared machine's speed drifts, so it is measured before each entry.
                    about = {"processor": processor, "rates": measure.rates(), "operations": spec.get("operations")}
                    try:
                        runs.append({"suite": suite, "name": name, **run(spec, items), **about})
                        print(json.dumps(runs[-1]), flush=True)
                    except subprocess.SubprocessError as error:
                        failed.append(f"{suite}: {name}")
                        print(error, file=sys.stderr)
    print(standings.tables(runs), file=sys.stderr)
    sys.exit(f"These failed: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
