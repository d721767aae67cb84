"""`sparkvlm doctor`."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from importlib import import_module

import click

from sparkvlm.backends.workers import DEFAULT_WORKER_BYTES, fitting_workers, usual_workers
from sparkvlm.bundles.cache import cache_folder
from sparkvlm.cli import java
from sparkvlm.core import hardware
from sparkvlm.runtimes import has_openvino
from sparkvlm.runtimes.processor import has_fast_int8

Finding = tuple[str, str | None]  # what was found, and the remedy if one is needed
_GB = 1e9
_DISK_NEEDED = 3 * _GB  # for the default model's download and its bundle


@click.command()
@click.option("--task-cpus", type=click.IntRange(1), help="Your spark.task.cpus.  [default: what start() sets]")
def doctor(task_cpus: int | None) -> None:
    """Check this machine's Java, Spark, runtimes, cache and memory, and say what to change."""
    cores = hardware.cores()
    checks: dict[str, Callable[[], Finding]] = {
        "Java": _java,
        "Spark": _spark,
        "ONNX Runtime": lambda: _runtime("ort", "onnxruntime"),
        "OpenVINO": _openvino,
        "Processor": _processor,
        "Cache": _cache,
        "Memory": lambda: _memory(task_cpus or hardware.threads_per_worker(cores, usual_workers(cores))),
    }
    findings = {name: check() for name, check in checks.items()}
    for name, (fact, remedy) in findings.items():
        click.echo(f"{'FIX' if remedy else 'ok ':3}  {name}: {fact}" + (f"\n     {remedy}" if remedy else ""))
    if any(remedy for _, remedy in findings.values()):
        raise SystemExit(1)


def _java() -> Finding:
    version = java.java_version()
    if version is None:
        return "not found", "Install Java 17, or set JAVA_HOME. Until then `sparkvlm run` works without Spark."
    return str(version), None


def _spark() -> Finding:
    version = java.spark_version()
    if version is None:
        return "not installed", "Run `pip install pyspark`, except on Databricks, which has its own."
    if tuple(map(int, version.split(".")[:2])) < (3, 5):
        return version, "Upgrade to Spark 3.5 or later."
    obstacle = java.why_no_spark() if java.java_version() else None
    return version, obstacle and f"{obstacle}."


def _runtime(folder: str, package: str) -> Finding:
    try:
        return import_module(f"sparkvlm.runtimes.{folder}.runtime").describe(), None
    except (ImportError, OSError) as error:
        return f"does not load ({error})", f"Run `pip install --force-reinstall {package}`."


def _openvino() -> Finding:
    return _runtime("ov", "openvino") if has_openvino() else ("not installed, so ONNX Runtime runs every model", None)


def _processor() -> Finding:
    precision = "int8" if has_fast_int8() else "fp32"
    return f"{hardware.cores()} cores; precision auto is {precision} for vision models", None


def _cache() -> Finding:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"{folder} cannot be written ({error.strerror})", "Set SPARKVLM_CACHE to a folder on a local disk."
    free, bundles = shutil.disk_usage(folder).free, len(list(folder.glob("bundles/*/sparkvlm.json")))
    remedy = "Free some space, or set SPARKVLM_CACHE to a larger disk." if free < _DISK_NEEDED else None
    return f"{folder}, {bundles} bundle(s), {free / _GB:.0f} GB free", remedy


def _memory(task_cpus: int) -> Finding:
    cores, free = hardware.cores(), hardware.free_memory()
    workers, fitting = max(1, cores // task_cpus), fitting_workers()
    fact = f"{free / workers / _GB:.1f} GB for each of {workers} worker(s) of {task_cpus} thread(s)"
    if (least := hardware.threads_per_worker(cores, fitting)) < task_cpus:
        fact += f"; spark.task.cpus={least} is faster, and fits the default model"
    if workers <= fitting:
        return fact, None
    remedy = (
        f"Set spark.task.cpus={hardware.threads_per_worker(cores, fitting)}"
        if fitting
        else "Free memory, or use SmolVLM-256M"
    )
    return fact, f"{remedy}: the default model takes about {DEFAULT_WORKER_BYTES / _GB} GB a worker."
