"""Starts a Spark session that suits inference, and tells kinds of session apart."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import secrets
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkvlm.backends.workers import usual_workers
from sparkvlm.core import hardware
from sparkvlm.spark import noise

# Spark's 10,000 rows of images would overflow an Arrow batch, whose binary columns end at 2 GiB.
ARROW_BATCH_ROWS = 32
_TASK_CPUS = "spark.task.cpus"
# The JVM's optimising compiler takes the workers' cores, for a third of the JVM's time in a short job. At about thirty
# times its usual thresholds, it leaves Spark's planner alone, and still compiles the loops of a large query.
_LATE_COMPILER = (
    "-XX:Tier4InvocationThreshold=200000 -XX:Tier4MinInvocationThreshold=20000 "
    "-XX:Tier4CompileThreshold=500000 -XX:Tier4BackEdgeThreshold=1000000"
)


def start(
    gpu: bool = False,
    apple_silicon: bool = False,
    aarch64: bool = False,
    memory: str = "4G",
    cache_folder: str = "",
    log_folder: str = "",
    cluster_tmp_dir: str = "",
    params: Mapping[str, Any] | None = None,
    real_time_output: bool = False,
    output_level: int = 1,
    skip_sparknlp_maven: bool = False,
    *,
    master: str | None = None,
    workers: int | None = None,
) -> SparkSession:
    """Get or create a session, by default on this machine's cores. `params` are further Spark settings.

    On this machine, the cores are split among at most `workers` Python processes, each of which loads the model. By
    default there is one for each core, or as many as the free memory holds of a large model.

    The arguments are those of `sparknlp.start`. There is no jar, so the ones that choose it (`apple_silicon`,
    `aarch64`, `skip_sparknlp_maven`) are ignored. Others that cannot apply raise ValueError.
    """
    if gpu:
        raise ValueError("The GPU is chosen for each stage, not for the session. Call setDevice('cuda') instead.")
    if apple_silicon and aarch64:
        raise ValueError("Pass apple_silicon or aarch64, not both.")
    if log_folder or cluster_tmp_dir or real_time_output or output_level != 1:
        raise ValueError(
            "log_folder, cluster_tmp_dir, real_time_output and output_level configure Spark NLP's jar, "
            "which sparkvlm does not use. Remove them."
        )
    if not isinstance(params, (Mapping, type(None))):
        raise TypeError("params must be a dict of Spark settings.")
    extra = {key: str(value) for key, value in (params or {}).items()}
    if cache_folder:
        os.environ["SPARKVLM_CACHE"] = cache_folder
    settings = {
        "spark.sql.execution.arrow.maxRecordsPerBatch": str(ARROW_BATCH_ROWS),
        # Answers are small, and would sit in the usual 64 KB buffer while show(5) waits for them.
        "spark.sql.execution.pandas.udf.buffer.size": "256",
    }
    cores = split_cores(master, extra)
    if workers is not None and not (cores and workers > 0):
        raise ValueError("workers is 1 or more, and sets spark.task.cpus on this machine. Elsewhere, set that instead.")
    if cores:
        settings[_TASK_CPUS] = str(hardware.threads_per_worker(cores, workers or usual_workers(cores)))
    if master := _master(master, extra):
        builder = (SparkSession.builder.remote if master.startswith("sc://") else SparkSession.builder.master)(master)
    else:
        builder = SparkSession.builder
    if not (master.startswith("sc://") if master else "SPARK_REMOTE" in os.environ):
        builder = builder.appName("sparkvlm")
        settings["spark.driver.memory"] = memory
    if master and master.startswith("local"):
        # Otherwise workers start whichever python3 is on PATH, which need not have sparkvlm.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        settings["spark.locality.wait"] = "0"  # or a task that reads HDFS can wait for ever for a nearer executor
        settings["spark.driver.defaultJavaOptions"] = _LATE_COMPILER
        if _can_preload():
            settings["spark.python.daemon.module"] = "sparkvlm.spark.daemon"
    builder = builder.config(map={**settings, **extra})
    with noise.filtered() if master and master.startswith("local") else contextlib.nullcontext():
        spark = builder.getOrCreate()
    if workers and (is_connect(spark) or spark.sparkContext.getConf().get(_TASK_CPUS, "1") != settings[_TASK_CPUS]):
        raise ValueError("A session is running already, with other workers. Call stop() on it first, or omit workers.")
    return spark


def _can_preload() -> bool:
    """Whether the workers' daemon can import sparkvlm, and safely fork afterwards, which on macOS it cannot."""
    is_installed = any(importlib.metadata.distributions(name="sparkvlm"))
    return sys.platform == "linux" and os.environ["PYSPARK_PYTHON"] == sys.executable and is_installed


def _master(master: str | None, params: Mapping[str, str]) -> str | None:
    """None where the environment names it: under spark-submit, or with SPARK_REMOTE."""
    if (master := master or params.get("spark.master")) or os.environ.keys() & {"SPARK_REMOTE", "PYSPARK_GATEWAY_PORT"}:
        return master
    cores = params.get("spark.driver.cores", "*")
    return f"local[{hardware.cores() if cores == '*' else cores}]"


def split_cores(master: str | None, params: Mapping[str, str]) -> int | None:
    """The cores that `start` would split among workers. None on a cluster, or if the settings split them."""
    local = re.fullmatch(r"local\[(\d+|\*)\]", _master(master, params) or "")
    if not local or _TASK_CPUS in params:
        return None
    return hardware.cores() if local[1] == "*" else int(local[1])


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def is_local(spark: SparkSession) -> bool:
    """Whether the session is in local mode, so that its tasks run on this machine."""
    return not is_connect(spark) and bool(re.fullmatch(r"local(\[.*\])?", spark.sparkContext.master or ""))


def task_slots(spark: SparkSession) -> int | None:
    """How many tasks can run at once, or None on Spark Connect, which does not say."""
    if is_connect(spark):
        return None
    context = spark.sparkContext
    return max(1, context.defaultParallelism // int(float(context.getConf().get(_TASK_CPUS) or 1)))


def reading_tasks(spark: SparkSession) -> int:
    """How many tasks share the reading of an input: several for each slot, since its parts differ in size."""
    return 4 * (task_slots(spark) or 16)


def known_partitions(df: DataFrame) -> int | None:
    """The number of partitions, or None if counting them would run part of the query."""
    if is_connect(df.sparkSession) or df.isStreaming:
        return None
    execution = df._jdf.queryExecution()
    # Counting the partitions of a plan that shuffles would run the shuffle.
    if any(word in execution.executedPlan().toString() for word in ("Exchange", "AdaptiveSparkPlan", "Limit")):
        return None
    return execution.toRdd().getNumPartitions()


@contextlib.contextmanager
def changed_setting(spark: SparkSession, name: str, value: str) -> Iterator[None]:
    previous = spark.conf.get(name, None)
    spark.conf.set(name, value)
    try:
        yield
    finally:
        spark.conf.unset(name) if previous is None else spark.conf.set(name, previous)


@contextlib.contextmanager
def temporary_view(df: DataFrame) -> Iterator[str]:
    """A name for the frame in SQL. On Connect, a query that uses it must run before the block ends."""
    name = f"sparkvlm_{secrets.token_hex(8)}"
    df.createTempView(name)
    try:
        yield name
    finally:
        df.sparkSession.catalog.dropTempView(name)
