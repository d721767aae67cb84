"""Labelled image sets: what to ask about each image, and whether an answer is right.

A set is a JSON Lines file beside its images. Each line has `file`, and either `choices` with a
`label`, or a receipt's `total`, or a `question` with a `label` that a right answer contains.
"""

import json
import re
from pathlib import Path
from string import ascii_uppercase

OBJECT_QUESTION = "What is the main subject of this image?"
TOTAL_QUESTION = "What is the total amount on this receipt?"


def read(labels):
    lines = Path(labels).read_text(encoding="utf-8").splitlines()
    items = [json.loads(line) for line in lines if line.strip()]
    return [{**item, "path": str(Path(labels).absolute().parent / item["file"])} for item in items]


def question(item):
    if "choices" in item:
        options = "".join(f"{letter}. {text}\n" for letter, text in zip(ascii_uppercase, item["choices"], strict=False))
        return f"Question: {OBJECT_QUESTION}\nChoices:\n{options}Answer with the letter."
    return TOTAL_QUESTION if "total" in item else item["question"]


def new_tokens(item):
    return 8 if "choices" in item else 24


def amount(text):
    """The first number with decimals, or else the first number."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", str(text))
    found = re.search(r"\d+\.\d+", text) or re.search(r"\d+", text)
    return float(found[0]) if found else None


def is_right(item, answer):
    if "choices" in item:
        letter = re.search(r"\b[A-Z]\b", answer)
        return bool(letter) and letter[0] == ascii_uppercase[item["choices"].index(item["label"])]
    if "total" in item:
        return amount(answer) == amount(item["total"])
    return item["label"].casefold() in answer.casefold()
