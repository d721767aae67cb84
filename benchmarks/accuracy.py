"""Accuracy on a labelled set. Answers are stored as they come, and a second run asks only what is missing.

python benchmarks/accuracy.py LABELS.jsonl [--model NAME] [--precision P] [--detail D] [--typed]
"""

import argparse
import json
from pathlib import Path

import labelled

import sparkvlm

ANSWERS = Path(__file__).parent / "answers"
RECEIPT_PROMPT, RECEIPT_SCHEMA = (
    "Extract the total and the date from this receipt as JSON.",
    "total DOUBLE, date STRING",
)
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


def typed_answers(model, items, detail):
    requests = [sparkvlm.Request(None, [item["path"]], choices=item.get("choices")) for item in items]
    if "choices" in items[0]:
        results = model.generate(requests, prompt=labelled.OBJECT_QUESTION, image_detail=detail)
        return [{"typed": result.text, "confidence": round(max(result.scores.values()), 4)} for result in results]
    results = model.generate(requests, prompt=RECEIPT_PROMPT, output_schema=RECEIPT_SCHEMA, image_detail=detail)
    return [{"typed": result.value} for result in results]


def summary(items, rows):
    pairs = [(item, rows[item["file"]]) for item in items if item["file"] in rows]
    found = {"rows": len(pairs), "right": sum(labelled.is_right(item, row["answer"]) for item, row in pairs)}
    if not all("typed" in row for _, row in pairs):
        return found
    if "choices" in items[0]:
        marks = [row["typed"] == item["label"] for item, row in sorted(pairs, key=lambda pair: -pair[1]["confidence"])]
        return {**found, "choices_right": sum(marks), "in_the_surer_half": sum(marks[: len(marks) // 2])}
    finished = [(item, row["typed"]) for item, row in pairs if row["typed"]]
    totals = sum(value["total"] == labelled.amount(item["total"]) for item, value in finished)
    dates = sum(value["date"] == item.get("date") for item, value in finished)
    return {**found, "finished": len(finished), "typed_totals_right": totals, "dates_right": dates}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--detail", default="auto")
    parser.add_argument("--typed", action="store_true", help="also ask with choices, or with a receipt's schema")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--share", default="0/1", help="I/N: every Nth image from the Ith, to split a pass")
    parser.add_argument("--answers", type=Path, default=ANSWERS)
    args = parser.parse_args()

    items = labelled.read(args.labels)
    path = args.answers / f"{args.labels.stem}_{Path(args.model).name}_{args.precision}_{args.detail}.jsonl"
    path.parent.mkdir(exist_ok=True)
    (first, step), done = map(int, args.share.split("/")), stored(path)
    needed = "typed" if args.typed else "answer"
    missing = [item for item in items[first::step] if needed not in done.get(item["file"], ())]
    model = sparkvlm.load(args.model, precision=args.precision, threads=args.threads) if missing else None
    for chunk in (missing[at : at + CHUNK] for at in range(0, len(missing), CHUNK)):
        typed = typed_answers(model, chunk, args.detail) if args.typed else [{}] * len(chunk)
        with path.open("a", encoding="utf-8") as file:
            for item, free, more in zip(chunk, free_answers(model, chunk, args.detail), typed, strict=True):
                print(json.dumps({"file": item["file"], **free, **more}), file=file)
    print(path.stem, json.dumps(summary(items, stored(path))))


if __name__ == "__main__":
    main()
