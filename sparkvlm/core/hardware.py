"""The cores and the memory that this process has."""

from __future__ import annotations

from pathlib import Path

import loky
import psutil

_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """Those this process may use, a container's quota included."""
    return loky.cpu_count()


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


def worker_memory() -> int:
    """As `free_memory`, within a cap on the address space too, which `spark.executor.pyspark.memory` sets."""
    process = psutil.Process()
    cap = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return free_memory() if cap < 0 else max(0, min(free_memory(), cap - process.memory_info().vms))


def _cgroup(name: str) -> list[str]:
    try:
        return (_CGROUP / name).read_text().split()
    except OSError:
        return []
