"""What this processor can do."""

from __future__ import annotations

import functools
import platform
from pathlib import Path


@functools.cache
def flags() -> frozenset[str]:
    """Its instruction sets, as Linux names them. Empty on other systems."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return frozenset(flag for line in lines if line.startswith(("flags", "Features")) for flag in line.split()[2:])


def identity() -> list[str]:
    """Equal for processors on which a runtime picks the same kernels."""
    return [platform.machine(), *sorted(flags())]


def has_fast_int8() -> bool:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False  # nothing has been measured there
    return not flags() or "avx2" in flags()


def has_vnni() -> bool:
    return not flags().isdisjoint({"avx512_vnni", "avx_vnni"})


def has_bf16() -> bool:
    """Every processor with AMX has these too."""
    return flags() >= {"avx512_vnni", "avx512_bf16"}
