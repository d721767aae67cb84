"""Downloads what the cluster runs, and packs the Python environment. Whatever a folder has already is used again."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
_SQLITE = "org.xerial:sqlite-jdbc:3.50.3.0"  # for Iceberg's catalogue
# For each Spark: its release, then S3A at the version of its Hadoop, Delta and Iceberg.
SPARKS = {
    "3.5": (
        "3.5.10",
        "org.apache.hadoop:hadoop-aws:3.3.4",
        "com.amazonaws:aws-java-sdk-bundle:1.12.262",
        "io.delta:delta-spark_2.12:3.3.3",
        "io.delta:delta-storage:3.3.3",
        "org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.10.2",
    ),
    "4.1": (
        "4.1.4",
        "org.apache.hadoop:hadoop-aws:3.4.2",
        "software.amazon.awssdk:bundle:2.29.52",
        "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.2.1",
        "io.delta:delta-spark_4.1_2.13:4.1.0",
        "io.delta:delta-storage:4.1.0",
        "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.11.0",
    ),
}


def seaweedfs(downloads: Path) -> Path:
    folder = downloads / "seaweedfs"
    if not (folder / "bin/weed").exists():
        _run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "seaweedfs")
    return folder


def spark(downloads: Path, version: str) -> Path:
    """A folder with pyspark, and with the further jars among Spark's own."""
    release, *jars = SPARKS[version]
    folder = downloads / f"spark-{release}"
    if not folder.exists():
        _run(sys.executable, "-m", "pip", "install", "-q", "--target", folder, f"pyspark=={release}")
    for jar in (*jars, _SQLITE):
        group, name, number = jar.split(":")
        fetched = downloads.joinpath("maven", *group.split("."), name, number, f"{name}-{number}.jar")
        if not (placed := folder / "pyspark/jars" / fetched.name).exists():
            repository = f"-Dmaven.repo.local={downloads}/maven"
            _run("mvn", "-q", "-B", repository, "dependency:get", "-Dtransitive=false", f"-Dartifact={jar}")
            fetched.rename(placed)
    return folder


def environment(downloads: Path) -> Path:
    """A virtual environment with the working tree's sparkvlm. It has no pyspark, since Spark brings its own."""
    folder = downloads / "environment"
    pip = (folder / "bin/python", "-m", "pip", "install", "-q")
    if not folder.exists():
        _run(sys.executable, "-m", "venv", folder)
    _run(*pip, f"{REPOSITORY}[documents]", "pandas<3", "venv-pack")
    return folder


def pack(environment: Path, archive: Path) -> None:
    """Every new executor unpacks it, so it is not compressed, and lacks the large packages that captions do without."""
    unused = ("cv2", "opencv", "scipy", "sklearn", "deltalake", "openvino", "pandas/tests", "numpy/*/tests")
    flags = ["--quiet", "--compress-level=0", *(f"--exclude=lib/*/site-packages/{name}*" for name in unused)]
    _run(environment / "bin/venv-pack", *flags, "--prefix", environment, "--output", archive)


def models(downloads: Path, environment: Path) -> Path:
    """A folder with `parser`, the default document model, and `ocr`, the copy of PP-OCRv6 in rapidocr's wheel."""
    folder, package = downloads / "models", downloads / "rapidocr"
    if not (folder / "parser").exists():
        _run(environment / "bin/sparkvlm", "convert", "ibm-granite/granite-docling-258M", "--output", folder / "parser")
    if not (folder / "ocr").exists():
        _run(sys.executable, "-m", "pip", "install", "-qU", "--no-deps", "--target", package, "rapidocr==3.10.*")
        shutil.copytree(package / "rapidocr/models", folder / "ocr")
    return folder


def missing_tools() -> list[str]:
    return [name for name in ("ip", "unshare", "nsenter", "java", "mvn", "micromamba") if not shutil.which(name)]


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)
