"""The jobs of tests/data/format_2_nightly, which commit d5290dd ran, and of tests/data/format_3.

Each folder there has a job's output and, for the command, its input.
"""

import contextlib

import pandas as pd
import pytest
from pyspark.sql import functions as F

from sparkvlm import functions
from tests.mock_server import MODEL, chat_server, is_warm, tinted
from tests.support import checkpoint, serving

HOST = "photos.example"
LINKS = [f"http://{HOST}/photo?id={at}&Expires=1&Signature=old" for at in range(3)]
INPUTS = {"signed_list": "in.csv", "signed_table": "in.parquet", "cascade": "in.csv"}


@contextlib.contextmanager
def servers():
    """Yields the model's server. HOST is a loopback proxy's, so that its URLs do not change with the port."""

    def photo(request):
        return 200, {}, tinted(1, int(request.path.partition("id=")[2].partition("&")[0]))[0]

    with chat_server(is_warm) as mock, serving(photo) as (proxy, _), pytest.MonkeyPatch.context() as patch:
        for name in "HTTP_PROXY", "http_proxy":
            patch.setenv(name, proxy)
        for name in "NO_PROXY", "no_proxy":
            patch.setenv(name, "127.0.0.1")
        yield mock


def lay_out(name, folder):
    frame = pd.DataFrame({"url": [f"http://{HOST}/photo?id={at}" for at in range(50)] if name == "cascade" else LINKS})
    (frame.to_parquet if name == "signed_table" else frame.to_csv)(folder / INPUTS[name], index=False)


def command(name, folder, mock):
    """It spells out a default. The cascade's first run had `--sample 2`."""
    flags = ["run", folder / INPUTS[name], "--endpoint", mock.url, "-m", MODEL, "-p", "Is it warm?", "--no-spark"]
    flags += ["--choices", "yes,no", "--max-new-tokens", 200, "--allow-host", HOST, "-o", folder / "out.csv"]
    first = ["--first", checkpoint("tiny_clip"), "--precision", "fp32", "--target-agreement", 0.8, "--fit-rows", 40]
    return flags + first * (name == "cascade")


def days(spark, mock, some, larger=True):
    """The first two arguments of `write`. Its key was id and day."""
    rows = [(at, day, tinted(1, at)[0]) for at in range(2) for day in some]
    prompt = F.when(F.col("id") > 0 if larger else F.col("id") < 0, "Warm?").otherwise("Is it warm?")
    asked = functions.generate("content", prompt, MODEL, url=mock.url, choices=["yes", "no"], max_new_tokens=200)
    return asked, spark.createDataFrame(rows, "id int, day int, content binary")
