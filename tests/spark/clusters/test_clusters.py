"""Real Spark processes, all on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import psutil
import pytest
from pyspark import cloudpickle
from pyspark.sql.types import StringType

from sparkvlm.spark.udf import remote
from tests.cli.helpers import SHORT, answer, command, invoke
from tests.spark.clusters.scenarios import OLD
from tests.spark.helpers import INTERPRETED, assembler, images, run, stage, table
from tests.support import ALL_TESTS, ROOT, child_environment, serving

pytestmark = pytest.mark.spark
# Only Spark 3.5 can overflow a batch, and the jars are built for it.
FOR_3_5 = pytest.mark.skipif(not OLD, reason="needs Spark 3.5")
GIGABYTES = pytest.mark.skipif(not ALL_TESTS, reason="moves gigabytes, so it needs SPARKVLM_ALL_TESTS=1")
QUICKLY = [f"--conf={key}={value}" for key, value in INTERPRETED.items()]
SCENARIOS = [
    "connect",
    pytest.param("cluster", marks=pytest.mark.only_on(3)),
    pytest.param("large_rows", marks=[FOR_3_5, GIGABYTES]),
    pytest.param("jars", marks=FOR_3_5),
    pytest.param("gpu_settings", marks=pytest.mark.only_on(3)),
    pytest.param("capped", marks=pytest.mark.only_on(3)),
]


@contextlib.contextmanager
def own_session(args, log, **environment):
    """Start a process, and end it and all that it started on the way out."""
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, args)),
            cwd=log.parent,
            env=child_environment(**environment),
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # Spark's Python workers have a process group of their own, and would outlive the driver's for a moment.
        for pid in psutil.pids():
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(pid) == process.pid:
                    os.kill(pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, tmp_path):
    code = f"import sys; sys.path.append({str(ROOT)!r}); from tests.spark.clusters import scenarios; scenarios.main()"
    args = [sys.executable, "-c", code]
    with own_session([*args, name, tmp_path], tmp_path / "log", SPARKVLM_CACHE=tmp_path / "driver") as process:
        assert process.wait(900) == 0, (tmp_path / "log").read_text()[-6000:]


@pytest.mark.only_on(3)
def test_a_killed_driver_is_resumed(on_spark, tmp_path):
    files, halfway, resumed = images(30), threading.Event(), threading.Event()

    def respond(request):
        if any((tmp_path / "out.parquet").glob("sparkvlm_state=done/*.parquet")) and not resumed.is_set():
            halfway.set()
            resumed.wait(60)
        return 200, {}, files[int(request.path[1:])]

    with serving(respond) as (url, seen):
        (tmp_path / "list.csv").write_text("url\n" + "".join(f"{url}/{at}\n" for at in range(30)))
        args = [
            "run",
            tmp_path / "list.csv",
            *SHORT,
            "--allow-host",
            "127.0.0.1",
            "--rows-per-step",
            15,
            "-o",
            tmp_path / "out.parquet",
        ]
        with own_session([sys.executable, "-m", "sparkvlm", *args, *QUICKLY], tmp_path / "log"):
            assert halfway.wait(300), (tmp_path / "log").read_text()[-3000:]
        done = len(pd.read_parquet(tmp_path / "out.parquet"))
        resumed.set()
        seen.clear()
        invoke(*args, "--resume")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert 0 < done < 30
    assert len(seen) == 30 - done
    assert sorted(zip(found.path, found.answer, strict=True)) == sorted(
        (f"{url}/{at}", answer(data)) for at, data in enumerate(files)
    )


@GIGABYTES
def test_a_row_group_larger_than_the_heap(tmp_path):
    """300 images, 1.1 GB, as pandas writes them."""
    files, noise = images(2), np.random.default_rng(0).bytes(3_700_000)
    cells = [files[at % 2] + at.to_bytes(2, "big") + noise for at in range(300)]
    pd.DataFrame({"n": range(300), "content": cells}).to_parquet(tmp_path / "in.parquet")
    del cells
    command("run", tmp_path / "in.parquet", *SHORT, "--conf", "spark.driver.memory=1g", "-o", tmp_path / "out")
    (tmp_path / "in.parquet").unlink()
    found, right = pd.read_parquet(tmp_path / "out"), list(map(answer, files))
    assert sorted(zip(found.n.astype(int), found.answer, strict=True)) == [(at, right[at % 2]) for at in range(300)]


def test_another_or_no_sparkvlm_on_an_executor(spark, monkeypatch):
    monkeypatch.setattr(remote, "__version__", "0.0.1")
    with pytest.raises(Exception, match=r"The driver runs sparkvlm 0\.0\.1, but .* has sparkvlm"):
        run(table(spark, images(1)), assembler(), stage())
    code = "import sys, pickle; sys.modules['sparkvlm'] = None; pickle.load(sys.stdin.buffer)([])"
    closure = cloudpickle.dumps(remote.remote_udf(remote.remote_udf, StringType()).func)
    said = subprocess.run([sys.executable, "-c", code], input=closure, capture_output=True, check=False).stderr
    assert b"has no working sparkvlm" in said


@pytest.mark.only_on(3)
def test_a_jvm_that_dies_is_named(tmp_path):
    def respond(request):
        for child in psutil.Process().children(recursive=True):
            if child.name() == "java" and "spark.app.name=doomed" in child.cmdline():
                child.kill()
        return 200, {}, images(1)[0]

    with serving(respond) as (url, _):
        (tmp_path / "list.csv").write_text(f"url\n{url}/0\n")
        flags = ["--allow-host", "127.0.0.1", "--conf", "spark.app.name=doomed", "-o", tmp_path / "out"]
        with pytest.raises(AssertionError, match=r"Error: Spark's JVM has ended.* --resume"):
            command("run", tmp_path / "list.csv", *SHORT, *QUICKLY, *flags)
