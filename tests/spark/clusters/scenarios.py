"""Drivers that each need a JVM of their own. test_clusters.py starts each in its own process."""

import contextlib
import dataclasses
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pyspark
import pytest
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import functions
from sparkvlm.annotator import Cascade, EndpointTransformer
from sparkvlm.base import Finisher
from sparkvlm.bundles.bundle import Bundle, FileEntry
from sparkvlm.bundles.source import Source
from sparkvlm.bundles.transfer import PART_BYTES
from sparkvlm.jobs.claim import JobError
from tests.cli.helpers import SHORT, invoke, written
from tests.jobs import half_written
from tests.mock_server import MODEL, chat_server, is_warm, tinted
from tests.spark.helpers import (
    INTERPRETED,
    MANY_QUERIES,
    STAGES,
    assembler,
    classifier,
    documents,
    embedded,
    embeddings,
    expected,
    fitted,
    generated,
    images,
    read,
    run,
    stage,
    table,
    texts,
)
from tests.spark.mishaps import check_fingerprints, check_mishaps
from tests.spark.nights import check_nights
from tests.spark.stages.test_chunker import check_chunk_nights
from tests.support import (
    ALL_TESTS,
    DATA,
    ROOT,
    bad_files,
    checkpoint,
    child_environment,
    document,
    encoded,
    huge_png,
    picture,
    serving,
    slow_pdf,
)

QUIET = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.sql.shuffle.partitions": 2}
OLD = pyspark.__version__.startswith("3.")


def conf(name):
    lines = (ROOT / "conf" / name).read_text(encoding="utf-8").splitlines()
    return dict(line.split() for line in lines if line and not line.startswith("#"))


def our(word):
    """This driver's own descendants whose command has that word."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] if word in " ".join(child.cmdline()) else []
    return found


def python_workers():
    daemons = our("sparkvlm.spark.daemon")
    return [process for process in daemons if process.ppid() in {daemon.pid for daemon in daemons}]


def padded(folder, size):
    """A stage whose bundle has that many bytes more."""
    bundle = Source.resolve(checkpoint("qwen2vl")).bundle("fp32")
    shutil.copytree(bundle.folder, folder)
    with (folder / "padding").open("wb") as file:
        file.truncate(size)
    files = {**bundle.manifest.files, "padding": FileEntry.of(folder / "padding")}
    dataclasses.replace(bundle.manifest, files=files).write(folder)
    return STAGES["qwen2vl"].loadSavedModel(folder).setParams(inputCols="input", outputCol="answer", maxOutputLength=6)


def cluster(folder):
    node, files = folder / "node", images(24)
    small = {
        "spark.executor.cores": 1,
        "spark.task.cpus": 1,
        "spark.executor.memory": "1g",
        "spark.driver.memory": "1g",
    }
    isolated = {"spark.executorEnv.SPARKVLM_CACHE": node, "spark.executorEnv.HF_HUB_OFFLINE": 1}
    spark = sparkvlm.start(
        master="local-cluster[2,1,1024]",
        params={**conf("cpu-cluster.conf"), **QUIET, **INTERPRETED, **small, **isolated},
    )

    # A bundle of several parts, which exists nowhere but in the broadcast by the time the job runs.
    size = 2**31 + 1 if ALL_TESTS else 2 * PART_BYTES + 1
    annotator = padded(big := folder / "big", size)
    answers = annotator.transform(assembler().transform(table(spark, files[:4]).repartition(2)))
    shutil.rmtree(big)
    assert texts(sorted(answers.select("id", "answer").collect())) == expected(files[:4])
    (received,) = node.glob("bundles/*/padding")
    assert received.stat().st_size == size
    shutil.rmtree(received.parent)

    df = table(spark, files[:4])
    assert texts(run(df, assembler(), stage(modelShipping="never"))) == expected(files[:4])
    assert not list(node.glob("bundles/*/sparkvlm.json"))
    fitted(df, assembler(), stage(precision="auto")).save((folder / "saved").as_uri())
    loaded = PipelineModel.load((folder / "saved").as_uri())
    assert texts(sorted(loaded.transform(df).collect())) == expected(
        files[:4], sparkvlm.load(checkpoint("qwen2vl")).precision
    )

    # At full size it is as large as SmolVLM-256M, and so as the driver's heap, which the broadcast has filled.
    padded(big, min(size, 950 << 20)).save(str(folder / "large"))
    manifest = Bundle.open(big).manifest
    shutil.rmtree(big)
    assert STAGES["qwen2vl"].load(str(folder / "large"))._source.bundle("fp32").manifest == manifest
    shutil.rmtree(folder / "large")

    # Each process has its own working folder, as each machine has its own disk.
    with pytest.raises(JobError, match="the driver sees 0"):
        sparkvlm.write(loaded, df, "/proc/self/cwd/unshared", key="id")

    victims, killed, lock = (
        {8: python_workers, 20: lambda: our("CoarseGrainedExecutorBackend")[:1]},
        [],
        threading.Lock(),
    )

    def respond(request):
        with lock:
            for due in [count for count in victims if len(seen) >= count][:1]:
                killed.append([process.kill() for process in victims.pop(due)()])
        return 200, {}, files[int(request.path[1:])]

    with serving(respond) as (url, seen):
        links = spark.range(24).select(
            "id", F.concat(F.lit(f"{url}/"), "id").alias("content"), F.lit("What?").alias("text")
        )
        model = fitted(links, assembler(allowedHosts="127.0.0.1"), stage())
        sparkvlm.write(model, links, folder / "out", key="id", rowsPerStep=12)
    rows = sorted(spark.read.parquet(str(folder / "out")).collect())
    assert [bool(some) for some in killed] == [True, True]
    assert ([row.id for row in rows], texts(rows)) == (list(range(24)), expected(files))


def large_rows(folder):
    """5 GB in one partition, on the settings of conf/local.conf."""
    spark = sparkvlm.start(params={**conf("local.conf"), **QUIET, "spark.driver.memory": "1g"})
    image = encoded(picture(size=(28, 28)), "JPEG")
    content = F.concat(F.lit(image), F.repeat(F.format_string("%08d", "id"), 2**17).cast("binary"))
    df, peak, done = spark.range(5000, numPartitions=1).withColumn("content", content), [0], threading.Event()

    def watch():
        while not done.wait(1):
            with contextlib.suppress(psutil.Error):
                peak.extend(process.memory_info().rss for process in python_workers())

    threading.Thread(target=watch, daemon=True).start()
    answers = fitted(df, assembler(), stage(maxOutputLength=1, reuseBytes=1 << 20)).transform(df)
    reasons = answers.groupBy(F.col("answer")[0]["metadata"]["output_tokens"]).count().collect()
    done.set()
    assert [tuple(row) for row in reasons] == [("1", 5000)]
    assert 0 < max(peak) < 800e6, max(peak)


def capped(folder):
    """One row in three is bad, in every way that a source or a file can be, under a limit on the workers' memory."""
    spark = sparkvlm.start(params={**QUIET, **INTERPRETED, "spark.executor.pyspark.memory": "2500m"})
    files = {**bad_files(), "several_pages": document(2), "too_many_bytes": bytes(100_001)}
    statuses = {"http_not_found": 404, "access_denied": 403, "server_error": 500, "http_error": 400}
    good = images(6)
    for name, data in {**files, **dict(enumerate(good))}.items():
        (folder / str(name)).write_bytes(data)
    with serving(lambda request: (statuses[request.path[1:]], {}, b"")) as (url, _):
        bad = {**{kind: kind for kind in files}, **{kind: f"{url}/{kind}" for kind in statuses}}
        bad.update(file_not_found="absent", not_allowed="../outside", missing_image=None, bad_source="data:;base64,@")
        sources = [source for at, first in enumerate(bad.values()) for source in (first, str(at % 6), str(5 - at % 6))]
        df = spark.createDataFrame(
            [(*row, "What?") for row in enumerate(sources)], "id int, content string, text string"
        )
        access = {"allowedRoots": str(folder), "allowedHosts": "127.0.0.1", "fetchRetries": 0, "maxImageBytes": 100_000}
        rows = run(df, assembler(**access), stage())
    clean = expected(good)
    assert [row.answer[0].metadata["error_kind"] for row in rows[::3]] == list(bad)
    assert texts(rows[1::3] + rows[2::3]) == [clean[int(source)] for source in sources[1::3] + sources[2::3]]

    df = table(spark, [good[0], huge_png(), slow_pdf(), document(1)])
    sparkvlm.write(fitted(df, assembler(pages="each", renderTimeout=3), stage()), df, folder / "out", key="id")
    rows = read(spark, folder / "out")
    assert [row.error_kind for row in rows] == [None, "too_many_pixels", "render_timeout", None]
    assert (texts(rows[:1]), "this worker has" in rows[1].error) == (clean[:1], True)


def connect_session(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        **QUIET,
        **MANY_QUERIES,
        **conf("databricks.conf"),
        "spark.task.cpus": 1,
        "spark.executorEnv.SPARKVLM_CACHE": folder / "node",
    }
    settings.update({"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port})
    settings.update(
        {"spark.jars.packages": f"org.apache.spark:spark-connect_2.12:{pyspark.__version__}"} if OLD else {}
    )
    command = [Path(pyspark.__file__).parent / "bin/spark-submit", "--master", "local[2]"]
    command += [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    own = {"SPARKVLM_CACHE": folder / "node", "HF_HUB_OFFLINE": 1}
    server = subprocess.Popen(command, env=child_environment(**own), cwd=folder)
    while server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            break
        time.sleep(0.5)
    return sparkvlm.start(master=f"sc://127.0.0.1:{port}")


def as_serverless(spark, folder):
    """With what Databricks serverless is reported to refuse or hide."""
    from pyspark.errors.exceptions.connect import AnalysisException

    def refuse(*args, **keywords):
        raise AnalysisException("[CONFIG_NOT_AVAILABLE] Not on serverless compute.")

    def only_for_pyspark(conf, *args):
        return get(conf, *args) if sys._getframe(1).f_globals["__name__"].startswith("pyspark") else refuse()

    files, get = images(2), type(spark.conf).get
    df, wanted = table(spark, files), [text.strip() for text in expected(files)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(spark.conf), "get", only_for_pyspark)
        for name in "set", "unset":
            patch.setattr(type(spark.conf), name, refuse)
        patch.setattr(type(spark.catalog), "refreshTable", refuse)
        patch.setattr(type(spark), "addArtifacts", refuse)
        volume = padded(folder / "volume", 1)
        with pytest.raises(sparkvlm.CheckpointError, match="convert MODEL --output /Volumes"):
            run(df, assembler(), volume)
        patch.setattr(type(spark), "addArtifacts", lambda *args, **keywords: None)
        answers = padded(folder / "driver_only", 2).transform(assembler().transform(df))
        shutil.rmtree(folder / "driver_only")
        with pytest.raises(Exception, match=r"does not see the driver's model .* --output /Volumes"):
            answers.collect()
        asked = functions.generate("content", "What?", folder / "volume", max_new_tokens=6)
        sparkvlm.write(asked, df.where("id = 0"), "serverless", key="id")
        assert sparkvlm.write(asked, df, "serverless", key="id", resume=True).skipped == 1
        assert [row.answer for row in spark.table("serverless").orderBy("id").collect()] == wanted


def connect(folder):
    from tests.spark.test_vectors import check_search, check_shards
    from tests.test_notebooks import execute

    spark = connect_session(folder)
    files = [*images(2), b"junk"]
    df, wanted = table(spark, files), expected(files)

    answers = stage().transform(assembler(pages="each").transform(df))
    rows = Finisher(inputCols="answer").transform(answers).orderBy("id").collect()
    assert [row.finished_answer[0] for row in rows] == wanted
    assert len(list((folder / "node").glob("bundles/*/sparkvlm.json"))) == 1
    with pytest.raises(ValueError, match="cannot observe") if OLD else contextlib.nullcontext():
        stats = sparkvlm.measure(answers, lambda out: out.collect())
        assert (stats.rows, stats.errors, stats.output_tokens) == (3, 1, 12)
    asked = functions.generate("content", "What?", checkpoint("qwen2vl"), precision="fp32", max_new_tokens=6)
    assert [row[0] for row in df.select(asked.answer).collect()] == [*map(str.strip, wanted[:2]), None]
    (row,) = embeddings().transform(classifier(choices=["a"]).transform(assembler().transform(df.limit(1)))).collect()
    assert (row.label[0].result, row.vec[0].embeddings) == ("a", embedded(files[0]))
    assert "data:image/webp" in execute("databricks")[1]

    model = PipelineModel([assembler(), stage()])
    with pytest.raises(ValueError, match="needs Spark 4") if OLD else contextlib.nullcontext():
        for _ in range(2):
            stage().write().overwrite().save(str(folder / "stage"))
        os.environ["SPARKVLM_CACHE"] = str(folder / "empty")
        model = PipelineModel([assembler(), STAGES["qwen2vl"].load(str(folder / "stage"))])
        fitted(df, *model.stages).write().overwrite().save(str(folder / "pipeline"))
        model = PipelineModel.load(str(folder / "pipeline"))
    sparkvlm.write(model, df.where("id = 0"), folder / "out", key="id")
    stats = sparkvlm.write(model, df, folder / "out", key="id", resume=True)
    assert (stats.skipped, stats.rows, stats.errors, stats.output_tokens) == (1, 2, 1, 6)
    assert texts(sorted(spark.read.parquet(str(folder / "out")).collect())) == wanted
    targets = [str(folder / "nightly"), "nightly"]
    for target in targets if ALL_TESTS else [targets[OLD]]:
        job = {"table_or_path": target, "key": "id", "version": "path"}
        sparkvlm.write(generated(), df, **job)
        changed = table(spark, files[1::-1]).withColumn("path", F.regexp_replace("path", "0", "0, changed"))
        assert sparkvlm.write(generated(), changed, prune=True, **job).pruned == 1
        found = spark.read.parquet(target) if "/" in target else spark.table(target)
        assert [(row.id, row.answer) for row in found.orderBy("id").collect()] == [
            (at, wanted[1].strip()) for at in (0, 1)
        ]
    with chat_server(is_warm) as mock:
        df = table(spark, tinted(6)).drop("text")
        second = EndpointTransformer(url=mock.url, model=MODEL, choices=["yes", "no"], numPartitions=1)
        cascade = Cascade(first=classifier(), second=second, outputCol="answer", targetAgreement=0.5)
        model = fitted(df, assembler(), cascade)
        assert model.stages[1].summary.sample_rows == len(mock.seen) == 6
        with pytest.raises(sparkvlm.BudgetSpent, match="after 5 requests"):
            job = PipelineModel([assembler(), second.setParams(inputCols="input", outputCol="answer", requestBudget=5)])
            sparkvlm.write(job, df, folder / "served", key="id", rowsPerStep=3)
        if not OLD:
            model.save(str(folder / "cascade"))
            assert PipelineModel.load(str(folder / "cascade")).stages[1].summary == model.stages[1].summary
    check_chunk_nights(spark, folder)
    check_fingerprints(spark)
    check_shards(spark)
    check_search(spark)
    as_serverless(spark, folder)
    spark.stop()


def jars(folder):
    """Spark NLP's and Delta's own jars."""
    import sparknlp
    from sparknlp import annotator as theirs
    from sparknlp import base as their_base

    unused = [
        "com.johnsnowlabs.nlp:" + name
        for name in ("jsl-llamacpp-cpu_2.12", "jsl-openvino-cpu_2.12", "tensorflow-cpu_2.12")
    ]
    unused += ["com.microsoft.onnxruntime:onnxruntime"]
    settings = {
        "spark.jars.packages": f"com.johnsnowlabs.nlp:spark-nlp_2.12:{sparknlp.version()},"
        "io.delta:delta-spark_2.12:3.2.0",
        "spark.jars.excludes": ",".join(unused),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.sql.warehouse.dir": folder / "warehouse",
    }
    spark, files = sparkvlm.start(params={**QUIET, **MANY_QUERIES, **settings}), images(2)
    for at, data in enumerate(files):
        (folder / f"{at}.png").write_bytes(data)
    df = (
        spark.read.format("image")
        .load(str(folder / "*.png"))
        .withColumn("text", F.lit("What?"))
        .withColumn("id", F.col("image.origin"))
    )
    model = fitted(
        df,
        their_base.ImageAssembler().setInputCol("image").setOutputCol("input"),
        stage(),
        their_base.DocumentAssembler().setInputCol("text").setOutputCol("their_document"),
        stage(
            "tiny_gpt2",
            inputCols="their_document",
            outputCol="story",
            outputRegex=r"One cat\. Two dogs\.",
            maxOutputLength=40,
        ),
        theirs.SentenceDetector().setInputCols(["story"]).setOutputCol("sentence"),
        theirs.Tokenizer().setInputCols(["sentence"]).setOutputCol("token"),
        classifier(candidateLabels=["a"]),
        embeddings(),
        their_base.EmbeddingsFinisher().setInputCols(["vec"]).setOutputCols(["floats"]).setOutputAsVector(True),
        their_base.Finisher().setInputCols(["answer", "sentence", "token", "label"]).setCleanAnnotations(False),
    )
    model.save(str(folder / "mixed"))
    result = PipelineModel.load(str(folder / "mixed")).transform(df)
    rows = result.orderBy("id").collect()
    assert [row.finished_answer[0] for row in rows] == expected(files)
    assert [(row.finished_label, list(row.floats[0])) for row in rows] == [(["a"], embedded(data)) for data in files]
    assert (rows[0].finished_sentence, rows[0].finished_token) == (
        ["One cat.", "Two dogs."],
        ["One", "cat", ".", "Two", "dogs", "."],
    )
    ours = assembler(inputCol="image", outputCol="our_input").transform(result).schema
    for mine, other in ("answer", "their_document"), ("our_input", "input"):
        assert ours[mine].jsonValue() == {**ours[other].jsonValue(), "name": mine}
    text = table(spark, [None], [" a \n\tb\\r\\n\\nc \\t🙂\n"])
    for mode in "inplace", "inplace_full", "shrink", "shrink_full", "each", "each_full", "delete_full":
        other = their_base.DocumentAssembler().setInputCol("text").setOutputCol("theirs").setCleanupMode(mode)
        (row,) = run(text, documents(cleanupMode=mode), other)
        assert row.input == row.theirs, (mode, row)

    delta = str(folder / "delta")
    check_nights(spark, delta, "delta")
    # Each night that replaced or pruned rows did so in one transaction.
    assert [row.operation for row in spark.sql(f"DESCRIBE HISTORY delta.`{delta}`").collect()].count("MERGE") == 3
    with pytest.raises(ValueError, match="is a Delta table"):
        sparkvlm.write(generated(), table(spark, files), delta, key="id", overwrite=True)

    check_mishaps(spark, str(folder / "mishaps"), "delta")

    # As the command's input: deleted rows stay in their file, and the files have other names for the columns.
    properties = "'delta.enableDeletionVectors' = true, 'delta.columnMapping.mode' = 'name'"
    source = f"delta.`{folder / 'source'}`"
    columns = "id int, content binary, text string"
    spark.sql(f"CREATE TABLE {source} ({columns}) USING delta PARTITIONED BY (text) TBLPROPERTIES ({properties})")
    table(spark, images(4)).drop("path").coalesce(1).write.format("delta").mode("append").save(str(folder / "source"))
    spark.sql(f"ALTER TABLE {source} RENAME COLUMN id TO number")
    spark.sql(f"DELETE FROM {source} WHERE number = 1")
    assert list((folder / "source").rglob("deletion_vector*"))
    invoke("run", folder / "source", *SHORT, "--prompt-col", "text", "--no-spark", "-o", folder / "answered")
    assert [(row["number"], row["answer"]) for row in written(folder / "answered", "number")] == [
        (str(at), expected(images(4))[at].strip()) for at in (0, 2, 3)
    ]

    # A table in format 1, to which two jobs at once gave one key twice.
    old = spark.read.parquet(str(DATA / "format_1_half_written" / "pipeline_spark"))
    old.union(old.where("id = 0")).write.format("delta").partitionBy("sparkvlm_state").saveAsTable("answers")
    sparkvlm.write(table_or_path="answers", resume=True, format="delta", **half_written.pipeline(spark, folder, True))
    rows = spark.table("answers").orderBy("id").collect()
    assert [(row.id, row.sparkvlm_time is None) for row in rows] == [
        (at, at in (1, 2, 3)) for at in (0, 1, 2, 3, 3, 4, 5, 6)
    ]


def gpu_settings(folder):
    """Spark accepts the settings and hands the task its GPU; a worker without CUDA then fails loudly."""
    script = folder / "gpus.sh"
    script.write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["5"]}'\n""")
    script.chmod(0o755)
    settings = {
        **conf("gpu-cluster.conf"),
        **QUIET,
        "spark.executor.cores": 1,
        "spark.task.cpus": 1,
        "spark.task.maxFailures": 1,
    }
    settings.update({f"spark.{role}.resource.gpu.discoveryScript": script for role in ("worker", "executor")})
    spark = sparkvlm.start(master="local-cluster[1,1,1024]", params={**settings, "spark.worker.resource.gpu.amount": 1})

    def index(_):
        from sparkvlm.backends.local import gpu_index
        from sparkvlm.spark.udf.sharing import Sharing

        return gpu_index(Sharing().context(()).gpu)

    assert spark.sparkContext.parallelize([0], 1).map(index).collect() == [5]
    with pytest.raises(Exception, match="CUDA"):
        run(table(spark, images(1)), assembler(), stage(device="cuda"))


def main():
    globals()[sys.argv[1]](Path(sys.argv[2]))
