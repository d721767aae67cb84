"""What this processor can do."""

import platform
from pathlib import Path


def has_fast_int8() -> bool:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False  # nothing has been measured there
    flags = Path("/proc/cpuinfo")
    return not flags.exists() or "avx2" in flags.read_text().split()
