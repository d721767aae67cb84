"""An endpoint through Spark: how full two workers keep a mock server, or what a real server answers.

python -m benchmarks.endpoint OBJECTS.jsonl
python -m benchmarks.endpoint OBJECTS.jsonl --receipts RECEIPTS.jsonl --url URL --model NAME [--api-key-env NAME]

The choices are all sent at once. A short --timeout for them shows how a server with a queue is handled.
"""

import argparse
import math
import sys
import time
from collections import Counter
from pathlib import Path

from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.annotator import EndpointTransformer
from sparkvlm.base import ImageAssembler
from tests.mock_server import MODEL, chat_server

sys.path.append(str(Path(__file__).parent))
import labelled
import typed


def table_of(spark, items):
    rows = [(at, Path(item["path"]).read_bytes(), item.get("choices")) for at, item in enumerate(items)]
    table = spark.createDataFrame(rows, "id int, content binary, options array<string>")
    return ImageAssembler(inputCol="content", outputCol="image").transform(table)


def concurrency(spark, items):
    for most, repeats in (16, 2), (64, 8):
        table = table_of(spark, items * repeats).cache()
        rows = table.count()
        with chat_server(seconds=1) as mock:
            stage = EndpointTransformer(url=mock.url, model=MODEL, inputCols="image", outputCol="said")
            began = time.monotonic()
            stats = sparkvlm.measure(
                stage.setMaxConcurrency(most).transform(table), lambda df: df.select("said").collect()
            )
            seconds = time.monotonic() - began
        assert (stats.rows, stats.errors, len(mock.seen)) == (rows, 0, rows)
        busy = mock.seen[-1].at + 1 - mock.seen[0].at
        print(
            f"{rows} photos, {most} allowed: at most {mock.peak} in flight; {rows / busy / most:.0%} of the limit from "
            f"the first request to the last reply, and {rows / seconds / most:.0%} over the whole action."
        )


def real(spark, objects, receipts, where, timeout, count):
    few = math.ceil(count / 4)

    def asked(items, **params):
        stage = EndpointTransformer(inputCols="image", outputCol="said", **{"maxConcurrency": 2, **where, **params})
        found = stage.transform(table_of(spark, items)).withColumn("about", F.col("said")[0]["metadata"])
        rows = sorted(found.drop("image", "content").collect(), key=lambda row: row.id)
        requests = sum(int(row.about["served_requests"]) for row in rows)
        print(f"{requests} requests. Errors:", Counter(row.about.get("error") for row in rows))
        return zip(items, rows, strict=True)

    for item, row in asked(objects[:few], prompt="Describe this image in one sentence.", maxOutputLength=40):
        print(f"{item['label']}: {row.said[0].result!r} ({row.said_confidence})")
    at_once = {"maxConcurrency": 32, "requestTimeout": timeout}
    pairs = asked(objects[:count], prompt=labelled.OBJECT_QUESTION, choicesCol="options", **at_once)
    marked = [(row.said_confidence or 0, row.said[0].result == item["label"]) for item, row in pairs]
    print(f"Of {count}:", typed.tally(marked))
    for _, row in asked(objects[:1], choices=["猫 🐈", "鱼 🐟"]):  # whose tokens are parts of characters
        print(row.said[0].result, row.said_scores)
    for item, row in asked(
        receipts[:few], prompt=typed.RECEIPT_PROMPT, outputSchema=typed.RECEIPT_SCHEMA, dateOrder="dmy"
    ):
        print(item["total"], item["date"], row.said[0].result, row.said_field_confidence, row.said_field_reason)
    list(asked(objects[:1], prompt="word " * 50_000))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects")
    for flag in "--receipts", "--url", "--model", "--api-key-env":
        parser.add_argument(flag)
    parser.add_argument("--timeout", type=float, default=600)
    parser.add_argument("--rows", type=int, default=12, help="For choices. A quarter as many get the other questions")
    args = parser.parse_args()
    spark = sparkvlm.start(master="local[2]", params={"spark.task.cpus": 1, "spark.ui.showConsoleProgress": "false"})
    if args.url:
        where = {"url": args.url, "model": args.model, "apiKeyEnv": args.api_key_env, "requestTimeout": 600}
        real(spark, labelled.read(args.objects), labelled.read(args.receipts), where, args.timeout, args.rows)
    else:
        concurrency(spark, labelled.read(args.objects))


if __name__ == "__main__":
    main()
