"""Runs under spark-submit. Two nights of `write` for each argument, which is FORMAT:FAULT or FORMAT:FAULT:FAULT."""

from __future__ import annotations

import os
import sys
import traceback

from bucket import BUCKET, REPOSITORY, TINY_MODEL, answers_without_spark, check, photo, put, store
from pyspark.ml import Pipeline
from tripwire import PORT

import sparkvlm
from sparkvlm.annotator import SmolVLMTransformer
from sparkvlm.base import ImageAssembler

ROOT = f"s3a://{BUCKET}"
OUTPUTS = {"parquet": f"{ROOT}/captions.parquet", "delta": f"{ROOT}/captions", "iceberg": "lake.photos.captions"}
SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # Like Hive's, Glue's and REST catalogues, and unlike Hadoop's, this one keeps a dropped table's files.
    "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.lake.type": "jdbc",
    "spark.sql.catalog.lake.jdbc.schema-version": "V1",  # or Spark 4 cannot ask whether a table exists
    "spark.sql.catalog.lake.uri": "jdbc:sqlite:/home/catalogue.db",
    "spark.sql.catalog.lake.warehouse": f"{ROOT}/lake",
}
spark = sparkvlm.start(params=SETTINGS)
spark.sparkContext.setLogLevel("WARN")


def nights(kind: str, *faults: str) -> None:
    """A fault strikes the worker that fetches its link. The last one is on the second night, when rows are replaced."""
    folder, horse = f"nightly-{kind}", (REPOSITORY / "examples/more/horse.png").read_bytes()
    links = [f"http://store:{PORT}/{kind}/{fault}" for fault in faults]
    images = {put(f"{folder}/{number}.png", photo(number)): photo(number) for number in range(12)}
    images |= dict.fromkeys(links[:-1], horse)
    night(kind, f"{ROOT}/{folder}", images, (len(images), 0, 0))

    for number in 0, 1:
        store().delete_file(f"{BUCKET}/{folder}/{number}.png")
        del images[f"{ROOT}/{folder}/{number}.png"]
    tonight = {put(f"{folder}/{number}.png", photo(20 + number)): photo(20 + number) for number in range(9, 15)}
    tonight[links[-1]] = horse
    night(kind, f"{ROOT}/{folder}", images | tonight, (len(tonight), len(images.keys() - tonight), 2))


def night(kind: str, folder: str, images: dict[str, bytes], counts: tuple[int, int, int]) -> None:
    links = [(path, "1") for path in images if path.startswith("http")]
    files = sparkvlm.list_images(spark, folder).union(spark.createDataFrame(links, "path string, version string"))
    assembler = ImageAssembler(inputCol="path", outputCol="image", allowedRoots=[folder], allowedHosts=["store"])
    model = SmolVLMTransformer.pretrained(TINY_MODEL).setInputCols("image").setOutputCol("answer")
    pipeline = Pipeline(stages=[assembler, model.setPrompt("What?").setPrecision("fp32").setMaxOutputLength(6)])
    output, form = OUTPUTS[kind], None if kind == "iceberg" else kind
    stats = sparkvlm.write(
        pipeline.fit(files), files, output, key="path", version="version", format=form, prune=True, rowsPerStep=8
    )
    table = spark.read.format(form).load(output) if form else spark.table(output)
    found = [(row.path, "".join(row.result)) for row in table.select("path", "answer.result").collect()]
    expected = answers_without_spark(images)
    check(f"{kind}: each key once, with the answer that it gets without Spark", found, expected)
    assert (stats.rows, stats.skipped, stats.pruned) == counts, (stats, counts)


seen = spark.sparkContext.parallelize(range(2), 2).map(lambda _: (os.path.exists(TINY_MODEL), sparkvlm.__file__))
for sees_model, package in seen.collect():
    assert not sees_model, "a worker sees the driver's files"
    assert package.startswith("/home/"), f"{package} is not from the archive"
spark.sql("CREATE NAMESPACE IF NOT EXISTS lake.photos")
failed = False
for argument in sys.argv[1:]:
    try:
        nights(*argument.split(":"))
    except Exception:
        traceback.print_exc()
        failed = True
spark.stop()
sys.exit(failed)
