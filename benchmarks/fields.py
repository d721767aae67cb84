"""Measures field extraction. QUALITY is a folder with receipt_fields.jsonl and invoices/.

python -m benchmarks.fields accuracy QUALITY --ocr FOLDER   # right fields, with no labels and after learning
python -m benchmarks.fields invoices QUALITY --ocr FOLDER   # real invoices, and generated ones
python -m benchmarks.fields options QUALITY --ocr FOLDER    # other ways to choose with no labels
python -m benchmarks.fields cost QUALITY --ocr FOLDER       # seconds beside `run --schema`; needs an idle machine
python -m benchmarks.fields rate QUALITY --ocr FOLDER       # right fields a core-hour, by both routes

Text is compared by its letters and digits.
"""

import argparse
import json
import pickle
import statistics
import tempfile
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np

import sparkvlm
from benchmarks import labelled
from benchmarks.cost import per_core_hour, processor_seconds
from sparkvlm.backends import registry
from sparkvlm.backends.answers import answer
from sparkvlm.backends.cluster import THIS_MACHINE, WorkerContext
from sparkvlm.backends.extractor.backend import UNSURE, row_confidence
from sparkvlm.backends.extractor.descriptor import Extractor
from sparkvlm.core.options import Loading
from sparkvlm.core.request import Request
from sparkvlm.fields.document import Document
from sparkvlm.fields.extraction import Reading
from sparkvlm.fields.learnt import Learnt
from sparkvlm.fields.locating import key_of
from sparkvlm.fields.targets import targets_of
from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.questions.values import Values
from sparkvlm.review.learning import Accuracy, learn
from sparkvlm.tasks.extract import Extract
from tests import invoices as generated

RECEIPT = {"output_schema": "total DECIMAL(12,2), date DATE, company STRING, address STRING", "date_order": "dmy"}
INVOICE = {"output_schema": "invoice_number STRING, date DATE, total DECIMAL(12,2), vendor STRING"}
ITEMS = "items ARRAY<STRUCT<description: STRING, quantity: DOUBLE, amount: DECIMAL(12,2)>>"
TASK = Extract.of(RECEIPT)
TARGETS = targets_of(TASK.root)
EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def asker(model, keywords):
    task, backend = model.task(keywords), model.deployed(THIS_MACHINE).open(WorkerContext())
    return lambda files: list(answer(backend, task, (Request(None, [file]) for file in files)))


def receipts(args, part):
    """Each with its words, which are kept in the cache."""
    read = asker(Extractor.of(args.ocr, Loading(), only_reads=True), RECEIPT)
    rows = [row for row in labelled.read(args.quality / "receipt_fields.jsonl") if row["part"] == part]
    for row in rows:
        if not (kept := args.cache / f"{Path(row['file']).stem}.words").exists():
            kept.write_bytes(pickle.dumps(read([row["path"]])[0]))
        row["read"] = pickle.loads(kept.read_bytes())
        row["reading"] = Reading(Document(row["read"].payload), TARGETS, "dmy")
    return rows


def is_right(value, label, field):
    try:
        wanted = label if field.kind == "string" else Values("dmy").converted(label, field)
    except ValueError:
        return False
    return key_of(Decimal(str(value)) if isinstance(value, float) else value) == key_of(wanted)


def accuracy(args):
    taught, rows = receipts(args, "learn"), receipts(args, args.part)
    shops = {key_of(row["company"]) for row in taught}
    is_new = [key_of(row["company"]) not in shops for row in rows]

    def show(title, marks):
        cells = [f"{sum(column)} ({np.mean(column):.0%})" for column in [*zip(*marks, strict=True), [*map(all, marks)]]]
        print("", title, len(marks), *cells, "", sep=" | ")

    print("| | Receipts |", " | ".join(target.name for target in TARGETS), "| All four |")
    for count in (0, 10, 25, 50):
        labels = [(row["file"], row["read"], {t.name: row[t.name] for t in TARGETS}) for row in taught[:count]]
        started, learnt = time.monotonic(), learn(TASK, Accuracy(), labels) if count else Learnt()
        seconds, made = time.monotonic() - started, [row["reading"].extracted([], learnt) for row in rows]
        pairs = list(zip(rows, made, strict=True))
        marks = [[is_right(own.values.value[t.name], row[t.name], t.field) for t in TARGETS] for row, own in pairs]
        show(f"{count} labels", marks)
        if count in (0, 50):
            show("shops not among the 50", [own for own, new in zip(marks, is_new, strict=True) if new])
            order = np.argsort([-row_confidence(own, [], row["reading"]) for row, own in pairs])
            show("the surer half", [marks[at] for at in order[: len(order) // 2]])
            sure = np.mean([[own.values.confidence[t.name] for t in TARGETS] for own in made], axis=0)
            print("", "mean confidence", "", *(f"{value:.0%}" for value in sure), "", "", sep=" | ")
    print(f"Learning took {seconds:.0f} s.\n{learnt.summary}")
    for target in TARGETS:
        pools = ((row, row["reading"].pools[target.name].candidates) for row in rows)
        found = sum(any(is_right(item.value, row[target.name], target.field) for item in some) for row, some in pools)
        print(f"{target.name}: {found} of {len(rows)} are among the candidates")


def invoices(args):
    model, right = Extractor.of(args.ocr, Loading()), 0
    files = sorted(args.quality.glob("invoices/*.pdf"))
    for file, result in zip(
        files, asker(model, {"output_schema": f"{INVOICE['output_schema']}, {ITEMS}"})(files), strict=True
    ):
        (wanted,) = json.loads(file.with_suffix(".json").read_bytes())
        labels = {"invoice_number": wanted["invoice_number"], "date": wanted["date"], "total": wanted["amount"]}
        wrong = {name: result.value[name] for name in labels if key_of(result.value[name]) != key_of(labels[name])}
        right += 3 - len(wrong)
        lines = [line for line in wanted.get("lines", ()) if "qty" in line]
        same = sum(any(_is_line(item, line) for item in result.value["items"] or ()) for line in lines)
        print(f"{file.stem}: wrong {wrong}; {same} of {len(lines)} lines, in {len(result.value['items'] or ())} rows")
    print(f"{right} of {3 * len(files)} numbers, dates and totals")
    ask = asker(model, {"output_schema": generated.SCHEMA})
    for title, layouts in ("Tuned", generated.TUNED), ("Later", generated.LATER):
        counts, faults = Counter(), Counter()
        for name, layout in layouts.items():
            made = [generated.invoice(layout, seed, 23 if seed == 100 else None) for seed in range(100, 105)]
            for (_, wanted), result in zip(made, ask([data for data, _ in made]), strict=True):
                for field, value in json.loads(result.text, parse_float=str).items():
                    outcome = "right" if value == wanted[field] else "null" if value is None else "wrong"
                    counts["absent" if wanted[field] is None else field, outcome] += 1
                    faults[name, field, outcome] += outcome != "right"
        print(title, dict(sorted(counts.items())), dict(+faults), sep="\n  ")


def _is_line(item, line):
    """The labels leave out a product's code, which is printed in its description."""
    numbers = line["qty"], line.get("price_subtotal", line.get("price"))
    name = key_of(line.get("name") or line["desc"])
    return (item["quantity"], item["amount"]) == numbers and key_of(item["description"] or "").endswith(name)


def options(args):
    rows, embedder = receipts(args, "tune"), sparkvlm.load(EMBEDDER)
    made = [row["reading"].extracted([], Learnt()).values for row in rows]

    def vectors(texts):
        return np.array([result.embedding for result in embedder.embed([Request(text) for text in texts])])

    for target in TARGETS[:2]:
        by_vector = 0
        for row in rows:
            some = [item for item in row["reading"].pools[target.name].candidates if item.value is not None]
            some.sort(key=lambda item: -item.span.cell.row)  # of equal captions, the last
            if some:
                name, *captions = vectors([target.name, *(i.span.caption or i.span.heading or "-" for i in some)])
                by_vector += is_right(some[np.argmax(captions @ name)].value, row[target.name], target.field)
        ours = sum(
            is_right(own.value[target.name], row[target.name], target.field)
            for row, own in zip(rows, made, strict=True)
        )
        print(
            f"{target.name}, of {len(rows)}: {ours} by the built-in weights, {by_vector} by vectors",
            flush=True,
        )
    unsure = [(row, own) for row, own in zip(rows, made, strict=True) if min(own.confidence.values()) < UNSURE][:16]
    helped = Extractor.of(args.ocr, Loading(), model=registry.resolve(args.model, Loading()))
    counts = Counter()
    for (row, own), result in zip(unsure, asker(helped, RECEIPT)([row["path"] for row, _ in unsure]), strict=True):
        for target in (target for target in TARGETS if own.confidence[target.name] < UNSURE):
            before, after = (
                is_right(value[target.name], row[target.name], target.field) for value in (own.value, result.value)
            )
            counts.update(unsure=1, right_without=before, right_with=after)
    print(f"Fields of {len(unsure)} receipts, with {args.model} as the fallback: {dict(counts)}")


def cost(args):
    """Seconds for each document after the first, which loads the models. Both routes use every core."""
    scans = [row["path"] for row in labelled.read(args.quality / "receipt_fields.jsonl") if row["part"] == "report"]
    pdfs = [
        file for file in sorted(args.quality.glob("invoices/*.pdf")) if file.stem != "QualityHosting"
    ]  # one page each
    for title, files, keywords in (
        ("receipt", scans[: args.rows + 1], RECEIPT),
        ("invoice", pdfs[: args.rows + 1], INVOICE),
    ):
        seconds = []
        for model, times in (Extractor.of(args.ocr, Loading()), 3), (registry.resolve(args.model, Loading()), 1):
            (ask := asker(model, keywords))(files[:1])
            runs = []
            for _ in range(times):
                started, results = time.monotonic(), ask(files[1:])
                runs.append((time.monotonic() - started) / len(results))
                assert not any(result.error for result in results), results
            seconds.append(statistics.median(runs))
        ours, theirs = seconds
        print(
            f"{len(files) - 1} {title}s: extract {ours:.2f} s, run --schema {theirs:.2f} s each; {ours / theirs:.3f}",
            flush=True,
        )


def rate(args):
    """With no labels, on one thread. Another receipt comes first, and loads the models."""
    rows = [row for row in labelled.read(args.quality / "receipt_fields.jsonl") if row["part"] == args.part]
    (first, *rows), loading = rows[: args.rows + 1], Loading(threads=1)
    routes = {"extract": Extractor.of(args.ocr, loading), "run --schema": registry.resolve(args.model, loading)}
    for name, model in routes.items():
        (ask := asker(model, RECEIPT))([first["path"]])
        started, results = processor_seconds(), ask([row["path"] for row in rows])
        seconds = processor_seconds() - started
        values = [(row, result.value) for row, result in zip(rows, results, strict=True) if result.value]
        right = sum(is_right(value[t.name], row[t.name], t.field) for row, value in values for t in TARGETS)
        print(
            f"{name}: {seconds / len(rows):.2f} processor seconds a receipt; {right} of {len(rows) * len(TARGETS)} "
            f"fields, {per_core_hour(right, seconds)}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["accuracy", "invoices", "options", "cost", "rate"])
    parser.add_argument("quality", type=Path)
    parser.add_argument("--ocr", default="auto")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--part", default="report", choices=["report", "tune"])
    parser.add_argument("--rows", type=int, default=6, help="documents of each kind that are timed")
    parser.add_argument("--cache", type=Path, help="a folder of your own that keeps OCR's words between runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        args.cache = args.cache or Path(folder)
        args.cache.mkdir(exist_ok=True)
        globals()[args.what](args)


if __name__ == "__main__":
    main()
