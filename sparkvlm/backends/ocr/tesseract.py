"""Reads a page with the program Tesseract, which must be installed on every worker."""

from __future__ import annotations

import cmath
import csv
import io
import itertools
import os
import socket
import statistics
import subprocess

from PIL import Image

from sparkvlm.backends.ocr.page import OcrPage, TextLine
from sparkvlm.core.errors import RowError
from sparkvlm.images.page_text import Box, Word
from sparkvlm.images.upright import QUARTER, levelled

_SECONDS = 300


class TesseractReader:
    def __init__(self, languages: str) -> None:
        self._languages, host = languages, socket.gethostname()
        try:
            installed = _run(["--list-langs"], b"").splitlines()[1:]
        except FileNotFoundError:
            raise ValueError(f"Tesseract is not installed on {host}. Install it on every worker.") from None
        # Without `osd`, it would read a page that is upside down as nonsense.
        if missing := [name for name in (*languages.split("+"), "osd") if name not in installed]:
            raise ValueError(f"Tesseract on {host} has no data for {missing[0]!r}. Install it on every worker.")

    def __call__(self, image: Image.Image) -> OcrPage:
        frame = levelled(image)
        (view := frame.view(image)).save(file := io.BytesIO(), "PPM")
        try:
            table = _run(["stdin", "stdout", "-l", self._languages, "--psm", "1", "tsv"], file.getvalue())
        except subprocess.TimeoutExpired:
            raise RowError("render_timeout", f"Tesseract took over {_SECONDS} s on this page. Shrink it.") from None
        rows = csv.DictReader(io.StringIO(table), delimiter="\t", quoting=csv.QUOTE_NONE)
        words = (row for row in rows if (row["text"] or "").strip())
        lines = itertools.groupby(words, lambda row: (row["block_num"], row["par_num"], row["line_num"]))
        read = [[_word(row, *view.size) for row in line] for _, line in lines]
        # Tesseract turns the page by itself, and gives boxes on the page as it was. Its words' order shows the turn.
        way = sum((_centre(line[-1].box) - _centre(line[0].box) for line in read), 0j)
        upright = frame.turned(round(cmath.phase(way) / QUARTER))
        read = [[word._replace(box=upright.box_in(frame, word.box)) for word in line] for line in read]
        return OcrPage(list(map(_line, read)), upright)


def _centre(box: Box) -> complex:
    return complex(box.left + box.right, box.top + box.bottom) / 2


def _word(row: dict[str, str], width: int, height: int) -> Word:
    left, top, across, down = (int(row[name]) for name in ("left", "top", "width", "height"))
    box = Box(left / width, top / height, (left + across) / width, (top + down) / height)
    return Word(row["text"], box, confidence=max(0.0, float(row["conf"]) / 100))


def _line(words: list[Word]) -> TextLine:
    letters = [word.confidence for word in words for _ in word.text]
    # A letter is about half as wide as high.
    return TextLine(words, Box.around([word.box for word in words]), statistics.fmean(letters), len(letters) / 2)


def _run(arguments: list[str], data: bytes) -> str:
    environment = {**os.environ, "OMP_THREAD_LIMIT": "1"}  # its threads gain little, and fight other workers'
    done = subprocess.run(
        ["tesseract", *arguments], input=data, capture_output=True, env=environment, timeout=_SECONDS, check=False
    )
    if done.returncode:
        raise RuntimeError(
            f"Tesseract ended with status {done.returncode}: {done.stderr.decode(errors='replace')[-500:]}"
        )
    return done.stdout.decode(errors="replace")
