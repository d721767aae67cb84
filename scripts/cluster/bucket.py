"""Runs on the driver. The S3 bucket, seen without Spark. As a program, it checks that no job left scratch there."""

from __future__ import annotations

import functools
import io
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from pyarrow import fs

import sparkvlm

BUCKET = "sparkvlm"
REPOSITORY = Path(__file__).resolve().parents[2]
TINY_MODEL = str(REPOSITORY / "tests/data/reference/tiny_smolvlm/checkpoint")
# Ours, Hadoop's and Spark's names for what is not yet committed.
_SCRATCH = re.compile(r"_sparkvlm|_temporary|\.spark-staging|\.partial")


@functools.cache
def store() -> fs.S3FileSystem:
    found = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
    deadline = time.monotonic() + 120
    while True:
        try:
            found.create_dir(BUCKET)
            return found
        except OSError:  # the server is still starting
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def put(name: str, data: bytes) -> str:
    with store().open_output_stream(f"{BUCKET}/{name}") as file:
        file.write(data)
    return f"s3a://{BUCKET}/{name}"


def get(path: str) -> bytes:
    with store().open_input_stream(path.removeprefix("s3a://")) as file:
        return file.read()


def photo(seed: int) -> bytes:
    """Coloured squares, which differ enough for a tiny random model to answer differently."""
    squares = np.random.default_rng(seed).integers(0, 256, (2, 2, 3), np.uint8)
    Image.fromarray(squares).resize((48 + seed % 50, 48), Image.Resampling.NEAREST).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def answers_without_spark(images: dict[str, bytes]) -> list[tuple[str, str]]:
    """Each path, with the tiny model's answer in this process."""
    requests = [sparkvlm.Request("What?", [image]) for image in images.values()]
    answers = [
        result.text for result in sparkvlm.load(TINY_MODEL, precision="fp32").generate(requests, max_new_tokens=6)
    ]
    assert len(set(answers)) > 2, "these answers would not show a row that has another's"
    return list(zip(images, answers, strict=True))


def check(what: str, found: Iterable[tuple], expected: Iterable[tuple]) -> None:
    """The rows must be the same, and as many, so a key that is missing or doubled fails."""
    found, expected = sorted(found, key=repr), sorted(expected, key=repr)
    if found != expected or not found:
        odd = [
            f"{found.count(row)} of {row}, not {expected.count(row)}"
            for row in dict.fromkeys(found + expected)
            if found.count(row) != expected.count(row)
        ]
        raise AssertionError("\n".join([f"{what}:", *odd[:10]]))
    print(f"checked: {what}, {len(found)} rows", flush=True)


if __name__ == "__main__":
    files = [item.path for item in store().get_file_info(fs.FileSelector(BUCKET, recursive=True)) if item.is_file]
    if left := [path for path in files if _SCRATCH.search(path)]:
        raise SystemExit("\n".join([*left, f"{len(left)} scratch files are left."]))
    print(f"checked: none of the {len(files)} objects is scratch")
