"""Accuracy on a labelled set. Answers are stored as they come, and a second run asks only what is missing.

python benchmarks/accuracy.py LABELS.jsonl [--model NAME] [--precision P] [--detail D]
"""

import argparse
import json
from pathlib import Path

import labelled

import sparkvlm

ANSWERS = Path(__file__).parent / "answers"
CHUNK = 8


def stored(path):
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {row["file"]: row for row in map(json.loads, lines)}


def free_answers(model, items, detail):
    requests = [sparkvlm.Request(labelled.question(item), [item["path"]]) for item in items]
    results = model.generate(
        requests, max_new_tokens=labelled.new_tokens(items[0]), image_detail=detail, on_error="fail"
    )
    return [{"answer": result.text, "prompt_tokens": result.prompt_tokens} for result in results]


def summary(items, rows):
    pairs = [(item, rows[item["file"]]) for item in items if item["file"] in rows]
    return {"rows": len(pairs), "right": sum(labelled.is_right(item, row["answer"]) for item, row in pairs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--detail", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--share", default="0/1", help="I/N: every Nth image from the Ith, to split a pass")
    parser.add_argument("--answers", type=Path, default=ANSWERS)
    args = parser.parse_args()

    items = labelled.read(args.labels)
    path = args.answers / f"{args.labels.stem}_{Path(args.model).name}_{args.precision}_{args.detail}.jsonl"
    path.parent.mkdir(exist_ok=True)
    (first, step), done = map(int, args.share.split("/")), stored(path)
    missing = [item for item in items[first::step] if item["file"] not in done]
    model = sparkvlm.load(args.model, precision=args.precision, threads=args.threads) if missing else None
    for chunk in (missing[at : at + CHUNK] for at in range(0, len(missing), CHUNK)):
        with path.open("a", encoding="utf-8") as file:
            for item, free in zip(chunk, free_answers(model, chunk, args.detail), strict=True):
                print(json.dumps({"file": item["file"], **free}), file=file)
    print(path.stem, json.dumps(summary(items, stored(path))))


if __name__ == "__main__":
    main()
