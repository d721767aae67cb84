"""The cores and the memory that this process has."""

from __future__ import annotations

from pathlib import Path

import loky
import psutil

_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """Those this process may use, a container's quota included."""
    return loky.cpu_count()


def threads_per_worker(cores: int, most_workers: int) -> int:
    """The fewest that keep the workers to that number. Threads that share a small model spend time waiting."""
    needed = -(-cores // max(1, most_workers))
    # Up to twice as many, if that leaves no core idle.
    return next((threads for threads in range(needed, 2 * needed + 1) if cores % threads == 0), needed)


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
