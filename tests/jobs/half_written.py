"""The jobs whose first halves commit 2015629 ran, to make tests/data/format_1_half_written.

Each lays out its input in `folder`: the first half, or with `whole` all of it. The outputs were made under ROOT.
"""

import pandas as pd

from tests.spark.helpers import assembler, fitted, images, stage
from tests.support import checkpoint, document

ROOT = "/data/job"
FLAGS = ["--model", checkpoint("qwen2vl"), "--precision", "fp32", "--max-new-tokens", 6, "--prompt", "What?"]


def files(folder, whole):
    """`far.png` lies outside the allowed root, so it is a `retry` row. `late.png` comes only with the second half."""
    (folder / "in").mkdir(parents=True, exist_ok=True)
    a, b, far, late, new = images(5)
    first = {"in/a.png": a, "in/b.png": b, "in/bad.png": b"junk", "in/two.pdf": document(2), "far.png": far}
    for name, data in {**first, **({"in/late.png": late, "in/new.png": new} if whole else {})}.items():
        (folder / name).write_bytes(data)
    return ["a.png", "b.png", "bad.png", "two.pdf", "../far.png", "late.png", *["new.png"] * whole]


def pipeline(spark, folder, whole):
    """The arguments of `sparkvlm.write`, less the output."""
    names = files(folder, whole)
    df = spark.createDataFrame(
        [(at, name, 19.99) for at, name in enumerate(names)], "id int, content string, price float"
    )
    roots = [str(folder / "in"), *[str(folder)] * whole]
    model = fitted(df, assembler(allowedRoots=roots, pages="each"), stage(prompt="What?"))
    return {"pipeline_model": model, "df": df, "key": "id", "keep": "price"}


def listed(folder, whole):
    names = files(folder, whole)
    (folder / "in" / "list.csv").write_text("path,note\n" + "".join(f"{name},n\n" for name in names))
    return [folder / "in" / "list.csv", *FLAGS, *["--allow-root", folder] * whole]


def photos(folder, whole):
    files(folder, whole)
    return [folder / "in", *FLAGS]


def partitioned(folder, whole):
    """With this table's name, the old ids lack the partition."""
    return _table(folder, ["shop=north", *["shop=south"] * whole])


def nested(folder, whole):
    """Here nothing in a row says which of the two folders it came from."""
    return _table(folder, ["a", *["b"] * whole])


def _table(folder, parts):
    for at, part in enumerate(parts):
        (folder / "t" / part).mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"content": images(4)[2 * at : 2 * at + 2]}).to_parquet(folder / "t" / part / "0.parquet")
        if at == 0:
            pd.DataFrame({"content": images(5)[4:]}).to_parquet(folder / "t" / part / "1.parquet")
    return [folder / "t", *FLAGS]


def objects(whole):
    """The old keys end at the `#` or `?`."""
    names = ["in/plain.png", "in/only#1.png", "in/twin?1.png", *["in/twin?2.png"] * whole]
    return dict(zip(names, images(4), strict=False))
