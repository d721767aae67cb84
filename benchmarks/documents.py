"""How well and how fast `sparkvlm parse` reads PDFs, against poppler's text. Needs pdftoppm and pdftotext.

python -m benchmarks.documents FOLDER [--ocr OCR] [--prose PDF] [--turns DEGREES ...] [--keep FOLDER] [FLAGS OF PARSE]

Each PDF is read from its own text, and its first page as a scan, both straight and turned. With --prose, that PDF's
pages are read as scans with OCR and without, to compare their cost. Every cost includes the command's start.
"""

import argparse
import html
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

import pypdfium2
from PIL import Image

from benchmarks.cost import is_right_page, per_core_hour, processor_seconds

TURNS = (0, -10, 4, 90, 180, 270)


def words(text):
    return Counter(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).lower()))


def counts(markdown, pdf, page):
    """Words in both, in poppler's text, and in the Markdown."""
    printed = subprocess.check_output(["pdftotext", "-f", str(page), "-l", str(page), pdf, "-"], text=True)
    found, expected = words(html.unescape(markdown.replace("<!-- image -->", ""))), words(printed)
    return Counter(both=(found & expected).total(), expected=expected.total(), found=found.total())


def shares(count):
    recall, precision = (count["both"] / max(1, count[total]) for total in ("expected", "found"))
    return f"recall {recall:.3f}, precision {precision:.3f}"


def parse(source, output, flags):
    """The rows, and the seconds and processor seconds that the command took."""
    command = [sys.executable, "-m", "sparkvlm", "parse", source, "-o", output, "--no-spark", "--overwrite", *flags]
    started, before = time.monotonic(), processor_seconds()
    subprocess.run(command, check=True, capture_output=True)
    elapsed, spent = time.monotonic() - started, processor_seconds() - before
    return [json.loads(line) for line in output.read_text(encoding="utf-8").splitlines()], elapsed, spent


def report(title, rows, elapsed, spent, folder):
    totals, right = defaultdict(Counter), 0
    for row in rows:
        name, _, scanned = Path(row["path"]).stem.partition("@")
        page, _, turn = scanned.partition("@")
        count = counts(row["markdown"], folder / f"{name}.pdf", page or row["page"])
        totals[name, turn, row["route"]] += count
        right += is_right_page(**count)
    print(
        f"{title}: {len(rows)} pages, {sum(not row['prompt_tokens'] for row in rows)} without the model, "
        f"{elapsed / len(rows):.2f} s and {spent / len(rows):.2f} processor seconds a page; "
        f"{right} pages right, {per_core_hour(right, spent)}"
    )
    for key, count in totals.items():
        print(f"  {', '.join(filter(None, key))}: {shares(count)}", flush=True)


def scans(folder, pages):
    """From a PDF, a page's number and a turn in degrees."""
    folder.mkdir()
    for pdf, page, turn in pages:
        path = folder / f"{pdf.stem}@{page}@{turn}.png"
        one = ["-r", "200", "-f", str(page), "-l", str(page), "-singlefile", "-png"]
        subprocess.run(["pdftoppm", *one, pdf, path.with_suffix("")], check=True)
        Image.open(path).rotate(turn, Image.BICUBIC, True, fillcolor="white").save(path)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ocr", default="auto")
    parser.add_argument("--prose", type=Path)
    parser.add_argument("--turns", type=int, nargs="+", default=TURNS)
    parser.add_argument("--keep", type=Path, help="where to leave the outputs")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        work, pdfs = Path(scratch), sorted(args.folder.glob("*.pdf"))
        (outputs := args.keep or work).mkdir(exist_ok=True)

        def run(title, source, ocr=args.ocr, folder=args.folder):
            report(title, *parse(source, outputs / f"{title}.jsonl", ["--ocr", ocr, *flags]), folder)

        if pdfs:
            run("Their own text", args.folder / "*.pdf")
            run("First pages as scans", scans(work / "first", itertools.product(pdfs, [1], args.turns)))
        if args.prose:
            pages = range(1, len(pypdfium2.PdfDocument(args.prose)) + 1)
            source = scans(work / "prose", itertools.product([args.prose], pages, [0]))
            run("Prose by OCR", source, folder=args.prose.parent)
            run("Prose without OCR", source, "none", args.prose.parent)


if __name__ == "__main__":
    main()
