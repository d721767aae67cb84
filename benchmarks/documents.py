"""How well and how fast `sparkvlm parse` reads PDFs, against poppler's text. Needs pdftoppm and pdftotext.

python -m benchmarks.documents FOLDER [--keep FOLDER] [--dpi 200] [--route scan|layer] [FLAGS OF PARSE]
"""

import argparse
import html
import json
import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections import Counter
from pathlib import Path

COPIES = 20  # of each PDF, for the text layer's speed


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
    started = time.monotonic()
    command = [sys.executable, "-m", "sparkvlm", "parse", source, "-o", output, "--no-spark", "--overwrite", *flags]
    subprocess.run(command, check=True, capture_output=True)
    rows = [json.loads(line) for line in output.read_text(encoding="utf-8").splitlines()]
    return rows, (time.monotonic() - started) / len(rows)


def report(title, rows, seconds, folder):
    print(f"{title}: {len(rows)} pages, {seconds:.2f} s a page, the command's start included")
    total = Counter()
    for (name, page), row in {(Path(row["path"]).stem, row["page"]): row for row in rows}.items():
        count = counts(row["markdown"], folder / f"{name}.pdf", page)
        total += Counter() if "right_to_left" in name else count
        about = f"{row['route']}, {row['finish_reason']}, {len(row['tables'])} table(s)"
        print(f"  {name} p. {page}: {about}, {shares(count)}")
    print(f"  left to right, together: {shares(total)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, help="where to leave the outputs")
    parser.add_argument("--dpi", default="200")
    parser.add_argument("--route", choices=["scan", "layer"], action="append")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        work, pdfs = Path(scratch), sorted(args.folder.glob("*.pdf"))
        (outputs := args.keep or work).mkdir(exist_ok=True)
        if "scan" in (args.route or ["scan"]):
            (work / "scans").mkdir()
            for pdf in pdfs:
                first = ["-r", args.dpi, "-f", "1", "-l", "1", "-singlefile", "-png"]
                subprocess.run(["pdftoppm", *first, pdf, work / "scans" / pdf.stem], check=True)
            report("First pages as scans", *parse(work / "scans", outputs / "scans.jsonl", flags), args.folder)
        if "layer" in (args.route or ["layer"]):
            for copy in range(COPIES):
                (work / f"layers/{copy}").mkdir(parents=True)
                for pdf in pdfs:
                    (work / f"layers/{copy}" / pdf.name).write_bytes(pdf.read_bytes())
            always = ["--text-layer", "always", *flags]
            report("Their own text", *parse(work / "layers", outputs / "layers.jsonl", always), args.folder)


if __name__ == "__main__":
    main()
