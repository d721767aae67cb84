"""What this machine has, and what `auto` means on it. docs/performance.md gives the reasons."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable
from pathlib import Path

import psutil

from sparkvlm.backends.options import check_choice
from sparkvlm.bundles.source import Source
from sparkvlm.models.family import VisionFamily
from sparkvlm.runtimes import ENGINES

PRECISIONS = ("fp32", "int8", "int4")
DEVICES = ("cpu", "cuda", "gpu")
_ENGINE_OF = {"cuda": "onnx", "gpu": "openvino"}
_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """Those this process may use, a container's quota included."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup("cpu.max")
    return max(1, min(count, int(quota[0]) // int(quota[1]))) if quota and quota[0].isdigit() else count


def threads_per_worker(cores: int) -> int:
    """Few workers hold few copies of the model, but many threads on one small model spend their time waiting."""
    return next((threads for threads in (4, 3, 2, 5) if cores % threads == 0), min(cores, 4))


def free_memory() -> int:
    """Bytes that this process can still take, a container's limit included."""
    free = psutil.virtual_memory().available
    for limit_file, stat_file, key in (
        ("memory.max", "memory.stat", "anon"),
        ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
    ):
        limit, stat = _cgroup(limit_file), _cgroup(stat_file)
        if limit and limit[0].isdigit() and key in stat:
            free = min(free, int(limit[0]) - int(stat[stat.index(key) + 1]))
    return free


def has_fast_int8() -> bool:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False  # nothing has been measured there
    flags = Path("/proc/cpuinfo")
    return not flags.exists() or "avx2" in flags.read_text().split()


def check_threads(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be 1 or more; got {threads}.")


def choose_engine(engine: str, device: str) -> str:
    check_choice("engine", engine, ("auto", *ENGINES))
    check_choice("device", device, DEVICES)
    chosen = _ENGINE_OF.get(device, "onnx") if engine == "auto" else engine
    if _ENGINE_OF.get(device, chosen) != chosen:
        raise ValueError(f"device={device!r} runs on engine={_ENGINE_OF[device]!r}. Leave the engine at auto.")
    return chosen


def choose_precision(precision: str, source: Source, device: str, fast_int8: Callable[[], bool] = has_fast_int8) -> str:
    """`fast_int8` asks the machines that will run the model, and is called only if it matters."""
    check_choice("precision", precision, ("auto", *PRECISIONS))
    if precision == "auto":
        precision = source.precision or (
            "int8" if device == "cpu" and isinstance(source.family(), VisionFamily) and fast_int8() else "fp32"
        )
    if device != "cpu" and precision != "fp32":
        raise ValueError(f"{precision} runs on the CPU only. On a GPU, use precision='fp32'.")
    return precision


def _cgroup(name: str) -> list[str]:
    try:
        return (_CGROUP / name).read_text().split()
    except OSError:
        return []
