"""Whether Spark can start on this machine."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from importlib import metadata


def java_version() -> int | None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    if java is None:
        return None
    # macOS has a `java` that only says that there is none.
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    return int(found[1]) if found else None


def spark_version() -> str | None:
    try:
        return metadata.version("pyspark")
    except metadata.PackageNotFoundError:
        return None


def why_no_spark() -> str | None:
    """Why a local session cannot start, with the remedy, or None if it can."""
    spark, java = spark_version(), java_version()
    if spark is None:
        return "pyspark is not installed (pip install pyspark)"
    if java is None:
        return "Java was not found (install Java 17, or set JAVA_HOME)"
    if java < 17 if int(spark.partition(".")[0]) >= 4 else java > 21:
        return f"Spark {spark} does not run on Java {java} (install Java 17, or set JAVA_HOME)"
    return None
