"""One table gives the same answers by every route."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import functions
from sparkvlm.base import LightPipeline
from tests.cli.helpers import SHORT, invoke, written
from tests.spark.helpers import assembler, fitted, images, stage
from tests.support import checkpoint, one, tiny

MOMENT = datetime.datetime(2026, 1, 2, 3, 4, 5, 120_000, datetime.timezone.utc)
# Each column's cells, and how they should read in the prompt.
CELLS = {
    "price": (pa.array([19.99, 0.0005, 1], pa.float32()), ["19.99", "0.0005"]),
    "large": (pa.array([1e7, 20.0, 1]), ["10000000.0", "20.0"]),
    "count": (pa.array([3, -1, None], pa.int64()), ["3", "-1"]),
    "sold": (pa.array([True, False, True]), ["true", "false"]),
    "cost": (pa.array(map(decimal.Decimal, ["19.9", "0", "1"]), pa.decimal128(12, 8)), ["19.90000000", "0.00000000"]),
    "day": (pa.array([MOMENT.date()] * 3), ["2026-01-02"] * 2),
    "at": (
        pa.array([MOMENT, MOMENT.replace(microsecond=0), MOMENT]),
        ["2026-01-02 03:04:05.12", "2026-01-02 03:04:05"],
    ),
    "tags": (pa.array([["a", "b"], [], ["c"]]), ["[a, b]", "[]"]),
}
PROMPT = " ".join(f"{{{name}}}" for name in CELLS)


def test_every_route_gives_the_same_answers(spark, on_spark, tmp_path):
    files, paths = images(3), [tmp_path / f"{at}.png" for at in range(3)]
    table = pa.table({"id": range(3), "content": files, **{name: cells for name, (cells, _) in CELLS.items()}})
    pq.write_table(table, tmp_path / "in.parquet")
    df = spark.read.parquet(str(tmp_path / "in.parquet"))
    prompts = [" ".join(texts[at] for _, texts in CELLS.values()) for at in range(2)]
    results = [
        one(tiny("qwen2vl"), sparkvlm.Request(*row), max_new_tokens=6) for row in zip(prompts, files, strict=False)
    ]
    expected = [(r.text.strip(), r.prompt_tokens, pytest.approx(r.logprob, abs=1e-6)) for r in results] + [
        "missing_value"
    ]

    def of_columns(rows):
        return [row["error_kind"] or (row["answer"], row["prompt_tokens"], row["logprob"]) for row in rows]

    def of_annotations(rows):
        found = [(row["answer"][0].result.strip(), row["answer"][0].metadata) for row in rows]
        return [m.get("error_kind") or (text, int(m["prompt_tokens"]), float(m["logprob"])) for text, m in found]

    model, options = fitted(df, assembler(), stage(prompt=PROMPT)), {"precision": "fp32", "max_new_tokens": 6}
    call = functions.generate("content", PROMPT, checkpoint("qwen2vl"), **options)
    functions.register(spark, "by_route", checkpoint("qwen2vl"), prompt=PROMPT, **options)
    # A SQL function is not told its arguments' types, so times are cast, as the docs say.
    in_sql = F.expr(f"by_route(content, NULL, {', '.join(CELLS).replace('at,', 'string(at),')})")
    cells = [{**row, "price": np.float32(row["price"])} for row in table.drop(["content"]).to_pylist()]
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    routes = {
        "stage": of_annotations(model.transform(df).collect()),
        "function": of_columns(row[0] for row in df.select(call).collect()),
        "sql": of_columns(row[0] for row in df.select(in_sql).collect()),
        "light": of_annotations(LightPipeline(model).fullAnnotate(list(map(str, paths)), metadata=cells)),
    }
    copied = []
    for name, flags in ("spark", on_spark), ("alone", ["--no-spark"]):
        invoke("run", tmp_path / "in.parquet", "-p", PROMPT, *SHORT, *flags, "-o", tmp_path / name)
        routes[name] = of_columns(rows := written(tmp_path / name, "id"))
        copied.append([[row[column] for column in CELLS] for row in rows])
    assert routes == dict.fromkeys(routes, expected)
    assert copied[0] == copied[1]
    assert copied[0][0] == ['["a","b"]' if name == "tags" else texts[0] for name, (_, texts) in CELLS.items()]
