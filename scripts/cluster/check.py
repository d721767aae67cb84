"""Runs sparkvlm on a cluster of four hosts inside this machine, with faults, and checks what it wrote.

Run it as root on Linux, with Java 17, Maven, micromamba and iproute2. docs/clusters.md says what it covers.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import install
from cluster import HERE, Cluster

COMMANDS = ("run", "parse", "extract")
FAULTS = {"parquet": ["cut", "kill"], "delta": ["kill"], "iceberg": ["cut"]}  # for each format of `write`
_LONGEST_JOB = 1800  # seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*COMMANDS, *FAULTS]
    parser.add_argument("--spark", nargs="+", choices=list(install.SPARKS), default=list(install.SPARKS))
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--downloads", type=Path, help="a folder that keeps the downloads, 5 GB, for the next run")
    parser.add_argument("--logs", type=Path, help="a folder that keeps the logs")
    given = parser.parse_args()
    if os.geteuid() != 0 or install.missing_tools():
        parser.error(f"This needs root, and on PATH: {', '.join(install.missing_tools()) or 'nothing more'}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the files are removed then too
    with tempfile.TemporaryDirectory(prefix="sparkvlm-cluster-") as scratch:
        downloads, logs = ((folder or Path(scratch)).resolve() for folder in (given.downloads, given.logs))
        environment, archive = install.environment(downloads), Path(scratch) / "environment.tar.gz"
        install.pack(environment, archive) if FAULTS.keys() & given.only else archive.touch()
        models = install.models(downloads, environment)
        passed = []
        for version in given.spark:
            print(f"Spark {version}", flush=True)
            (folder := logs / f"logs-{version}").mkdir(parents=True, exist_ok=True)
            spark = install.spark(downloads, version)
            with Cluster(spark, environment, install.seaweedfs(downloads), [archive, models], folder) as cluster:
                cluster.start()
                passed += _run_jobs(cluster, given.only, spark, environment, archive, models, folder)
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    sys.exit(not all(passed))


def _run_jobs(
    cluster: Cluster, parts: list[str], spark: Path, environment: Path, archive: Path, models: Path, logs: Path
) -> list[bool]:
    """The commands use the environment that is installed on every host, and `write` the one that Spark ships."""
    python = environment / "bin/python"

    def passes(name: str, *command: object, faults: tuple[str, ...] = (), workers_python: object = python) -> bool:
        variables = {"PYSPARK_DRIVER_PYTHON": str(python), "PYSPARK_PYTHON": str(workers_python)}
        began, before, log = time.monotonic(), len(cluster.faults), logs / f"{name}.log"
        with log.open("w") as file:
            job = cluster.driver.start(*command, variables=variables, stdout=file, stderr=file)
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(_LONGEST_JOB)
        cluster.settle()
        lines, struck = log.read_text(errors="replace").splitlines(), tuple(cluster.faults[before:])
        ok = job.returncode == 0 and struck == faults
        shown = [line for line in lines if line.startswith("checked: ")] + ([] if ok else lines[-30:])
        shown += [f"The faults were {struck}, and not {faults}."] * (struck != faults)
        print(*(f"  {line[:300]}" for line in shown), sep="\n")
        print(f"{'ok' if ok else 'FAILED'}: {name}, {time.monotonic() - began:.0f} s", flush=True)
        return ok

    passed = [passes(name, python, HERE / "commands.py", name, models) for name in COMMANDS if name in parts]
    if formats := {name: faults for name, faults in FAULTS.items() if name in parts}:
        submit = (spark / "pyspark/bin/spark-submit", "--archives", f"{archive}#environment", HERE / "nightly.py")
        nights = (":".join((name, *faults)) for name, faults in formats.items())
        faults = tuple(fault for some in formats.values() for fault in some)
        passed.append(passes("write", *submit, *nights, faults=faults, workers_python="./environment/bin/python"))
    return [*passed, passes("scratch", python, HERE / "bucket.py")]


if __name__ == "__main__":
    main()
