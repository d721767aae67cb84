"""Checks that every dependency has a wheel on the platforms that docs/clusters.md lists. It needs `uv` on PATH."""

import os
import subprocess
import sys
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
# uv's name for each platform, the Pythons, and the extras besides `documents`. pyspark is pure Python.
PLATFORMS = [
    ("x86_64-manylinux_2_28", PYTHONS, []),
    ("aarch64-manylinux_2_28", PYTHONS, []),
    ("aarch64-manylinux_2_35", PYTHONS, ["openvino"]),
    ("aarch64-apple-darwin", PYTHONS, []),
    ("x86_64-apple-darwin", PYTHONS[:-1], []),
    ("x86_64-pc-windows-msvc", PYTHONS, []),
]


def resolves(platform: str, python: str, extras: list[str]) -> bool:
    command = ["uv", "pip", "compile", "--quiet", str(PYPROJECT), "--only-binary", ":all:"]
    command += ["--python-platform", platform, "--python-version", python]
    command += [f"--extra={extra}" for extra in ("documents", *extras)]
    done = subprocess.run(command, env={**os.environ, "MACOSX_DEPLOYMENT_TARGET": "14.0"}, stdout=subprocess.DEVNULL)
    print("FAILED" if done.returncode else "ok", platform, python, *extras, flush=True)
    return not done.returncode


if __name__ == "__main__":
    passed = [resolves(platform, python, extras) for platform, pythons, extras in PLATFORMS for python in pythons]
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    sys.exit(not all(passed))
