"""Runs on the driver. One of the commands, from S3 to S3 on the cluster: commands.py COMMAND MODELS."""

from __future__ import annotations

import io
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pypdfium2
from bucket import BUCKET, REPOSITORY, TINY_MODEL, answers_without_spark, check, get, photo, put, store

COMMAND, MODELS = sys.argv[1:]


def run() -> None:
    photos = {put(f"run/photo {number}.png", photo(number)): photo(number) for number in range(12)}
    rows = _command("-m", TINY_MODEL, "--precision", "fp32", "--prompt", "What?", "--max-new-tokens", "6")
    expected = answers_without_spark(photos)
    check("each photo once, with the answer that it gets without Spark", _cells(rows, "path", "answer"), expected)


def parse() -> None:
    invoices = _invoices()
    rows = _command("-m", f"{MODELS}/parser", "--ocr", f"{MODELS}/ocr", "--max-new-tokens", "8")
    counts = {path: len(pypdfium2.PdfDocument(get(path))) if path.endswith(".pdf") else 1 for path in invoices}
    pages = [(path, number + 1) for path, count in counts.items() for number in range(count)]
    check("each page once", [(row["path"], row["page"] or 1) for row in rows], pages)
    found = {(row["path"],) for row in rows if invoices[row["path"]]["invoice_number"] in (row["markdown"] or "")}
    check("each invoice's text has its number", found, [(path,) for path in invoices])


def extract() -> None:
    invoices, names = _invoices(), ("invoice_number", "date", "total")
    rows = _command("--schema", "invoice_number STRING, date DATE, total DECIMAL(12,2)", "--ocr", f"{MODELS}/ocr")
    expected = [(path, *(label[name] for name in names)) for path, label in invoices.items()]
    check("each invoice once, with its printed values", _cells(rows, "path", *names), expected)


def _invoices() -> dict[str, dict[str, str]]:
    """Upload four PDFs, and a picture of a fifth for OCR to read. Return the labels of each."""
    labels = list(map(json.loads, (REPOSITORY / "examples/invoices.labels.jsonl").read_text().splitlines()))
    files = [(REPOSITORY / "examples" / label["path"]).read_bytes() for label in labels[:5]]
    pypdfium2.PdfDocument(files[0])[0].render(2).to_pil().save(scan := io.BytesIO(), "PNG")
    uploads = {"scan.png": scan.getvalue(), **{f"{number}.pdf": files[number] for number in range(1, 5)}}
    return {put(f"{COMMAND}/{name}", data): label for (name, data), label in zip(uploads.items(), labels, strict=False)}


def _command(*flags: str) -> list[dict]:
    output = f"{BUCKET}/{COMMAND}.parquet"
    paths = (f"s3a://{BUCKET}/{COMMAND}", "--output", f"s3a://{output}")
    cluster = ("--master", "spark://driver:7077")
    subprocess.run([sys.executable, "-m", "sparkvlm", COMMAND, *paths, *cluster, *flags], check=True)
    return pq.read_table(output, filesystem=store()).to_pylist()


def _cells(rows: list[dict], *names: str) -> list[tuple]:
    return [tuple(str(row[name]) for name in names) for row in rows]


{"run": run, "parse": parse, "extract": extract}[COMMAND]()
