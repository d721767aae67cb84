"""What the job engine costs on a tiny checkpoint: a first night, a rerun, and a night that adds 1% more rows.

python benchmarks/jobs.py [--rows N ...] [--rounds N] [--against CHECKOUT] [--reruns] [--files] [--without-spark]

Run it on an idle machine. Each run has a new process and a new session, as a nightly job does. Figures are the
medians of the rounds. `--against` names a checkout of another commit, which takes turns with this one.
The input is a Parquet table or, with `--files`, a folder of photos that Spark reads as `binaryFile`.
"""

import argparse
import collections
import io
import itertools
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
CHECKPOINT = ROOT / "tests/data/reference/qwen2vl/checkpoint"
FILE_ROWS, IMAGE_BYTES = 1000, 40_000
SHARES = ("read", "shuffled", "scratch")  # bytes, which are given as a multiple of the input's size


def add_rows(folder, first, end, as_files):
    """Small photos, padded with noise to a thumbnail's size, so that the model is quick and the bytes count."""
    random = np.random.default_rng(first)

    def image():
        Image.fromarray(random.integers(0, 256, (56, 56, 3), np.uint8)).save(buffer := io.BytesIO(), "JPEG")
        return buffer.getvalue() + random.bytes(IMAGE_BYTES - buffer.tell())

    folder.mkdir(parents=True, exist_ok=True)
    for start in range(first, end, FILE_ROWS):
        ids = range(start, min(end, start + FILE_ROWS))
        if as_files:
            for number in ids:
                (folder / f"{number}.jpg").write_bytes(image())
        else:
            pq.write_table(pa.table({"id": ids, "content": [image() for _ in ids]}), folder / f"{start}.parquet")
    return sum(path.stat().st_size for path in folder.iterdir())


def has_files(folder):
    return (folder / "in/0.jpg").exists()


def on_spark(folder):
    """Two executors in processes of their own, so that the driver's memory is the driver's alone."""
    from pyspark.ml import PipelineModel
    from pyspark.sql import functions as F

    import sparkvlm
    from sparkvlm.annotator import Qwen2VLTransformer
    from sparkvlm.base import ImageAssembler

    node = Path(tempfile.mkdtemp(dir=folder))
    settings = {
        "spark.executorEnv.SPARKVLM_CACHE": node,
        "spark.ui.showConsoleProgress": "false",
        "spark.ui.liveUpdate.period": 0,
        "spark.hadoop.parquet.hadoop.vectored.io.enabled": "false",  # Spark does not count such reads
    }
    spark = sparkvlm.start(master="local-cluster[2,1,2048]", memory="1g", params=settings)
    calls, java, heaps = spark.sparkContext.accumulator(0), spark._jvm.java.lang, []
    scratch = [0]

    @F.udf("binary")
    def upstream(content):
        calls.add(1)
        return content

    def note_sizes(_=None):
        scratch.append(sum(path.stat().st_size for path in folder.glob("spark/_sparkvlm/**/*")))
        java.System.gc()
        heaps.append(java.Runtime.getRuntime().totalMemory() - java.Runtime.getRuntime().freeMemory())

    if has_files(folder):
        df = spark.read.format("binaryFile").load(str(folder / "in")).withColumnRenamed("path", "id")
    else:
        df = spark.read.parquet(str(folder / "in")).withColumn("content", upstream("content"))
    annotator = Qwen2VLTransformer.pretrained(CHECKPOINT).setParams(inputCols="image", outputCol="answer")
    model = PipelineModel(
        [ImageAssembler(inputCol="content", outputCol="image"), annotator.setMaxOutputLength(4).setPrecision("fp32")]
    )
    spark.sparkContext.setJobGroup("write", "")
    stats = sparkvlm.write(model, df, folder / "spark", key="id", resume=True, progress=note_sizes)
    note_sizes()
    time.sleep(2)  # the counters arrive after the tasks
    store = spark.sparkContext._jsc.sc().statusStore().executorList(False)
    executors = [store.apply(at) for at in range(store.size())]
    found = {
        "answered": stats.rows,
        "steps": len(heaps) - 1,
        "seconds": stats.seconds,
        "spark_jobs": len(spark.sparkContext.statusTracker().getJobIdsForGroup("write")),
        "read": sum(executor.totalInputBytes() for executor in executors),
        "shuffled": sum(executor.totalShuffleRead() for executor in executors),
        "scratch": max(scratch),
        "upstream_calls": calls.value,
        "driver_heap_mb": max(heaps) / 1e6,
        "model_loaded": any(node.glob("bundles/*/sparkvlm.json")),
    }
    if not stats.rows:  # once more, now that the JVMs have loaded and compiled Spark's code
        found["warm_seconds"] = sparkvlm.write(model, df, folder / "spark", key="id", resume=True).seconds
    return found


def in_process(folder):
    from click.testing import CliRunner

    from sparkvlm.cli import main

    flags = ["run", folder / "in", "-m", CHECKPOINT, "--precision", "fp32", "--max-new-tokens", 4, "--no-spark"]
    began, before = time.monotonic(), psutil.Process().io_counters().read_chars
    said = CliRunner().invoke(
        main, list(map(str, [*flags, "-o", folder / "in_process", "--resume"])), catch_exceptions=False
    )
    return {
        "answered": int(said.output.partition(" row(s) in")[0].split()[-1]),
        "seconds": time.monotonic() - began,
        "read": psutil.Process().io_counters().read_chars - before,  # of any file, by the worker too
        "model_loaded": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0,  # only the worker loads one
    }


def measure(runner, folder, checkout):
    """In a process of its own, whose peak memory is then this run's."""
    command = [sys.executable, Path(__file__).resolve(), "--runner", runner, "--folder", folder]
    environment = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "PYTHONPATH": str(checkout)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=folder, check=False)
    if done.returncode:
        raise subprocess.SubprocessError(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def nights(runner, folder, rows, checkout):
    """One round. It leaves the input as it found it."""
    yield "first", measure(runner, folder, checkout)
    yield "rerun", measure(runner, folder, checkout)
    before = set(folder.glob("in/*"))
    add_rows(folder / "in", rows, rows + rows // 100, has_files(folder))
    yield "night", measure(runner, folder, checkout)
    for path in set(folder.glob("in/*")) - before:
        path.unlink()
    shutil.rmtree(folder / runner)


def reruns(runner, folder, rows, checkout):
    if not (folder / runner).exists():
        measure(runner, folder, checkout)
    yield "rerun", measure(runner, folder, checkout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--reruns", action="store_true", help="repeat only the rerun")
    parser.add_argument("--files", action="store_true")
    parser.add_argument("--without-spark", action="store_true")
    parser.add_argument("--runner", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.runner:
        found = {"spark": on_spark, "in_process": in_process}[arguments.runner](arguments.folder)
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
        print(json.dumps({**found, "driver_python_mb": peak / 1e3}))
        return
    runner = "in_process" if arguments.without_spark else "spark"
    checkouts = {"this": ROOT, **({"other": arguments.against.resolve()} if arguments.against else {})}
    for rows in arguments.rows:
        found = collections.defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            for name in checkouts:
                size = add_rows(Path(folder, name, "in"), 0, rows, arguments.files)
            for _, (name, checkout) in itertools.product(range(arguments.rounds), checkouts.items()):
                for run, figures in (reruns if arguments.reruns else nights)(
                    runner, Path(folder, name), rows, checkout
                ):
                    figures.update({key: figures[key] / size for key in SHARES if key in figures})
                    found[name, run].append(figures)
                    print(f"{rows} rows, {name} checkout, {run}: {figures['seconds']:.1f} s", file=sys.stderr)
        for (name, run), rounds in found.items():
            medians = {key: round(statistics.median_low(each[key] for each in rounds), 3) for key in rounds[0]}
            print(json.dumps({"rows": rows, "runner": runner, "checkout": name, "run": run, **medians}), flush=True)


if __name__ == "__main__":
    main()
