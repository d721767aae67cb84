"""Measures OCR's words and speed on scans of PDFs, beside rapidocr on the same weights and Tesseract.

python -m benchmarks.ocr PDF ... --model FOLDER [--peer PYTHON] [--turns DEGREES ...] [--rounds N]

Each PDF's first page is rendered at 150 dpi, and its own text says which words are right. PYTHON has rapidocr,
onnxruntime, openvino and psutil. Every reader runs in its own process on one thread, and is timed once it has loaded.
Tesseract is left out where it is not installed.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from PIL import Image

from benchmarks.cost import is_right_page, per_core_hour, processor_seconds

TURNS = (4, -10, 90, 180, 270)


def ours(model, **loading):
    import sparkvlm

    loaded = sparkvlm.load(model, **loading)
    return lambda path: next(loaded.generate([sparkvlm.Request(None, [path])])).text


def peer(engine, side=2000):
    """Without its model for upside-down lines, which only costs time on upright pages."""
    from rapidocr import EngineType, RapidOCR

    settings = {f"{part}.engine_type": EngineType(engine) for part in ("Det", "Rec")}
    settings.update(
        {"EngineConfig.onnxruntime.intra_op_num_threads": 1, "EngineConfig.openvino.inference_num_threads": 1}
    )
    settings["Global.max_side_len"] = side
    reader = RapidOCR(params={**settings, "Global.use_cls": False, "Rec.rec_batch_num": 1, "Global.log_level": "error"})
    return lambda path: "\n".join(reader(path).txts or ())


READERS = {
    "sparkvlm": lambda model: ours(model, threads=1),
    "sparkvlm, fp32": lambda model: ours(model, threads=1, precision="fp32"),
    "Tesseract": lambda _: ours("tesseract"),
    "rapidocr, ONNX Runtime": lambda _: peer("onnxruntime"),
    "rapidocr, OpenVINO": lambda _: peer("openvino"),
    "rapidocr, OpenVINO, 1120 pixels": lambda _: peer("openvino", 1120),
}


def work(name, model, *paths):
    read = READERS[name](model)
    read(paths[0])
    started = processor_seconds()
    texts = list(map(read, paths))
    print(json.dumps({"seconds": (processor_seconds() - started) / len(paths), "texts": texts}))


def words(text):
    return Counter(re.findall(r"\w+", text.lower().replace("\ufffe", " ")))


def scores(texts, printed):
    right = sum((words(text) & own).total() for text, own in zip(texts, printed, strict=True))
    found = sum(words(text).total() for text in texts)
    return f"recall {right / sum(own.total() for own in printed):.3f}, precision {right / max(1, found):.3f}"


def right_pages(texts, printed):
    pairs = zip(map(words, texts), printed, strict=True)
    return sum(is_right_page((found & own).total(), own.total(), found.total()) for found, own in pairs)


def main():
    import pypdfium2

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdfs", nargs="+")
    parser.add_argument("--model", required=True)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--turns", type=int, nargs="*", default=TURNS)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    pages = [pypdfium2.PdfDocument(path)[0] for path in args.pdfs]
    printed = [words(page.get_textpage().get_text_range()) for page in pages]
    with tempfile.TemporaryDirectory() as folder:

        def run(name, turn):
            paths = [Path(folder) / f"{at}_{turn}.png" for at in range(len(pages))]
            for page, path in zip(pages, paths, strict=True):
                page.render(150 / 72).to_pil().rotate(turn, Image.BICUBIC, True, fillcolor="white").save(path)
            python = args.peer if name.startswith("rapidocr") else sys.executable
            done = subprocess.run(
                [python, "-m", "benchmarks.ocr", "work", name, args.model, *paths], stdout=subprocess.PIPE, check=True
            )
            return json.loads(done.stdout.splitlines()[-1])

        for turn in args.turns:
            print(f"Turned by {turn}:", scores(run("sparkvlm", turn)["texts"], printed), flush=True)
        runs = defaultdict(list)
        for name in [name for name in READERS if name != "Tesseract" or shutil.which("tesseract")] * args.rounds:
            runs[name].append(run(name, 0))
        for name, some in runs.items():
            seconds = statistics.median(item["seconds"] for item in some)
            right = right_pages(texts := some[0]["texts"], printed)
            print(
                f"{name}: {seconds:.2f} processor seconds a page, {scores(texts, printed)}; "
                f"{right} of {len(pages)} pages, {per_core_hour(right, seconds * len(pages))}"
            )


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["work"] else main()
