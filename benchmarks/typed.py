"""Typed answers on the labelled sets. Methods are tuned on their even rows, and reported on the odd ones.

python benchmarks/typed.py OBJECTS.jsonl RECEIPTS.jsonl [--model NAME] [--half report] [--works four,60,...]
"""

import argparse
import datetime
import json
import random
import re
import time
from decimal import Decimal
from pathlib import Path

import labelled

import sparkvlm
from sparkvlm.models import DEFAULT_MODEL

RECEIPT_PROMPT = "Extract the total and the date from this receipt as JSON."
RECEIPT_SCHEMA = "total DECIMAL(10,2), date DATE"
LABEL_DATES = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y", "%d %b %Y", "%Y/%m/%d", "%Y%m%d")
WORKS = "four,26,27,60,tags,receipts,receipts_object,plain_totals"


def drawn(item, pool, count):
    """The row's own label among others that are drawn at random, seeded by its file's name."""
    others = [label for label in pool if label != item["label"]]
    random.Random(item["file"]).shuffle(others)
    return sorted([item["label"], *others[: count - 1]])


def tally(marks):
    """Each mark is a confidence, and whether the answer is right."""
    surer = sorted(marks, key=lambda mark: -mark[0])[: len(marks) // 2]
    return {"right": sum(right for _, right in marks), "right_in_the_surer_half": sum(right for _, right in surer)}


def picked(model, items, lists, **options):
    if re.search("siglip|clip", model.name.lower()):
        del options["prompt"]
    requests = [sparkvlm.Request(None, [item["path"]], choices=some) for item, some in zip(items, lists, strict=True)]
    return list(model.generate(requests, on_error="fail", **options))


def choices(model, items, lists):
    results = picked(model, items, lists, prompt=labelled.OBJECT_QUESTION)
    return tally([(max(r.scores.values()), r.text == item["label"]) for item, r in zip(items, results, strict=True)])


def knockout(model, items, lists):
    """The baseline: groups of at most five, whose winners meet."""
    while len(lists[0]) > 5:
        count = -(-len(lists[0]) // 5)
        groups = [some[at::count] for some in lists for at in range(count)]
        results = picked(model, [item for item in items for _ in range(count)], groups, prompt=labelled.OBJECT_QUESTION)
        lists = [[result.text for result in results[at : at + count]] for at in range(0, len(results), count)]
    return choices(model, items, lists)


def tags(model, items, lists):
    results = picked(model, items, lists, prompt="Which of these are in the image?", multi_label=True)
    found = sum(item["label"] in result.value for item, result in zip(items, results, strict=True))
    return {
        "true_tags_found": found,
        "others_given": sum(len(r.value) for r in results) - found,
        "others": 7 * len(items),
    }


def label_date(text):
    for form in LABEL_DATES:
        try:
            return datetime.datetime.strptime(text, form).date().isoformat()
        except ValueError:
            continue
    raise ValueError(f"The label {text!r} is in no known form.")


def receipts(model, items, **options):
    requests = [sparkvlm.Request(RECEIPT_PROMPT, [item["path"]]) for item in items]
    results = list(model.generate(requests, output_schema=RECEIPT_SCHEMA, date_order="dmy", **options))
    totals, dates = [], []
    for item, result in zip(items, results, strict=True):
        value, sure = result.value or {}, result.field_confidence or {}
        right = value.get("total") is not None and Decimal(str(value["total"])) == Decimal(item["total"])
        totals.append((0 if value.get("total") is None else sure["total"], right))
        dates.append((value.get("date"), label_date(item["date"])))
    return {
        "totals": tally(totals),
        "null_totals": sum((result.value or {}).get("total") is None for result in results),
        "dates_right": sum(found == wanted for found, wanted in dates),
        "other_dates": [pair for pair in dates if pair[0] != pair[1]],
    }


def plain_totals(model, items):
    requests = [sparkvlm.Request(labelled.question(item), [item["path"]]) for item in items]
    results = model.generate(requests, max_new_tokens=labelled.new_tokens(items[0]))
    return {"right": sum(labelled.is_right(item, result.text) for item, result in zip(items, results, strict=True))}


def run(work, model, photos, scans, pool):
    if work.startswith("receipts"):
        return len(scans), receipts(model, scans, schema_mode=work.partition("_")[2] or "auto")
    if work == "plain_totals":
        return len(scans), plain_totals(model, scans)
    if work == "four":
        return len(photos), choices(model, photos, [item["choices"] for item in photos])
    method = {"tags": tags, "knockout": knockout}.get(work.partition("_")[0], choices)
    count = 8 if work == "tags" else int(work.rpartition("_")[2])
    return len(photos), method(model, photos, [drawn(item, pool, count) for item in photos])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", type=Path)
    parser.add_argument("receipts", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--half", choices=("tune", "report", "both"), default="report")
    parser.add_argument("--works", default=WORKS, help="also any number of labels, and knockout_NUMBER")
    parser.add_argument("--rows", type=int, help="only the first of the half")
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--timed", action="store_true", help="load the model for each work, so that none reuses another"
    )
    args = parser.parse_args()

    everything = labelled.read(args.objects)
    pool = sorted({label for item in everything for label in item["choices"]})
    half = {"tune": slice(0, None, 2), "report": slice(1, None, 2), "both": slice(None)}[args.half]
    photos, scans = (items[half][: args.rows] for items in (everything, labelled.read(args.receipts)))
    model = None
    for work in args.works.split(","):
        if args.timed or not model:
            model = sparkvlm.load(args.model, threads=args.threads)
            picked(model, everything[-2:-1], [["a", "b"]], prompt="What?")
        started = time.monotonic()
        rows, found = run(work, model, photos, scans, pool)
        found.update({"seconds_a_row": round((time.monotonic() - started) / rows, 2)} if args.timed else {})
        print(json.dumps({"model": model.name, "half": args.half, "work": work, "rows": rows, **found}), flush=True)


if __name__ == "__main__":
    main()
