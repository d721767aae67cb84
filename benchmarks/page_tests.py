"""Checks parsed pages against tests in olmOCR-Bench's format.

    sparkvlm parse FOLDER_OF_PDFS --output pages.jsonl
    python -m benchmarks.page_tests tests.jsonl pages.jsonl

A text must be absent only from the elements that are not marked as headers or footers. Formulas are counted apart:
olmOCR-Bench compares them as rendered, and this script compares their LaTeX without spaces, braces or fonts.
"""

import argparse
import html
import json
import re
import unicodedata
from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np

_PLAIN = str.maketrans("\u2018\u2019\u201a\u201c\u201d\u201e\u2013\u2014\u2011\u2012\u2212\xb5", "'''\"\"\"-----\u03bc")
_STEPS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def normal(text):
    return " ".join(unicodedata.normalize("NFC", text).translate(_PLAIN).split())


def distances(wanted, text, anywhere=True):
    """For each place in the text, the fewest edits that make `wanted` end there."""
    letters, places = np.array([ord(letter) for letter in text], int), np.arange(len(text) + 1)
    row = places * (not anywhere)
    for count, letter in enumerate(wanted, 1):
        row = np.concatenate([[count], np.minimum(row[1:] + 1, row[:-1] + (letters != ord(letter)))])
        row = np.minimum.accumulate(row - places) + places
    return row


def ends(wanted, text, max_diffs):
    return np.flatnonzero(distances(normal(wanted), text) <= max_diffs)


def is_found(test, text):
    wanted, first, last = test["text"], test.get("first_n"), test.get("last_n")
    if first or last:
        text = text[: first or 0] + (text[-last:] if last else "")
    if not test.get("case_sensitive", True):
        wanted, text = wanted.lower(), text.lower()
    return len(ends(wanted, text, test.get("max_diffs", 0))) > 0


def has_cell(test, rows):
    """A heading may be any cell above, or to the left."""

    def matches(name, places):
        cells = (normal(rows[y][x]) for y, x in places if 0 <= y < len(rows) and 0 <= x < len(rows[y]))
        return any(distances(normal(test[name]), cell, False)[-1] <= test.get("max_diffs", 0) for cell in cells)

    for y, x in ((y, x) for y, row in enumerate(rows) for x in range(len(row))):
        places = {name: [(y + down, x + across)] for name, (down, across) in _STEPS.items()}
        places |= {"top_heading": [(n, x) for n in range(y)], "left_heading": [(y, n) for n in range(x)]}
        if matches("cell", [(y, x)]) and all(matches(name, near) for name, near in places.items() if test.get(name)):
            return True
    return False


def bare(latex):
    return re.sub(r"\\(?:math(?:bf|rm|it)|boldsymbol|left|right|limits|[,;! ])|[\s{}]", "", latex)


def passes(test, page):
    text = normal(html.unescape(re.sub(r"\\([^\w\s]|_)", r"\1", page["markdown"] or "")))
    elements, tables = page["elements"] or [], page["tables"] or []
    if test["type"] == "present":
        return is_found(test, text)
    if test["type"] == "absent":
        cells = iter(" ".join(map(" ".join, table["rows"])) for table in tables)
        kept = (item for item in elements if item["kind"] not in ("page_header", "page_footer"))
        parts = (next(cells, "") if item["kind"] == "table" else item.get("text") or "" for item in kept)
        return not is_found(test, normal(" ".join(parts)))
    if test["type"] == "order":
        before, after = (
            ends(test[name], text, test.get("max_diffs", 0)) - len(normal(test[name])) for name in ("before", "after")
        )
        return bool(len(before) and len(after) and before.min() < after.max())
    if test["type"] == "table":
        return any(has_cell(test, table["rows"]) for table in tables)
    if test["type"] == "math":
        return bare(test["math"]) in bare(page["markdown"] or "")
    raise ValueError(f"Test {test['id']} has the unknown type {test['type']!r}.")


def records(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").split("\n") if line.strip()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tests", help="a JSONL file of tests")
    parser.add_argument("pages", help="the JSONL output of `sparkvlm parse`")
    arguments = parser.parse_args()
    pages = {(PurePosixPath(row["path"]).name, row.get("page") or 1): row for row in records(arguments.pages)}
    passed, total = Counter(), Counter()
    for test in records(arguments.tests):
        page = pages.get((PurePosixPath(test["pdf"]).name, test["page"]))
        is_read = page is not None and page.get("markdown") is not None
        is_right = is_read and passes(test, page)
        for name in [test["type"], *(["all but math"] if test["type"] != "math" else [])]:
            passed[name] += is_right
            total[name] += 1
        if not is_right:
            print(f"failed: {test['id']} ({test['type']}){'' if is_read else ', whose page was not read'}")
    for name in sorted(total, key=lambda name: (name == "all but math", name)):
        print(f"{name}: {passed[name]} of {total[name]}")


if __name__ == "__main__":
    main()
