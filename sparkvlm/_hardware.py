"""What this machine has, and what `auto` means on it."""

from __future__ import annotations

import os

from sparkvlm._options import check_choice
from sparkvlm.runtimes import ENGINES

PRECISIONS = ("fp32",)
DEVICES = ("cpu",)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_threads(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be 1 or more; got {threads}.")


def choose_engine(engine: str, device: str) -> str:
    check_choice("engine", engine, ("auto", *ENGINES))
    check_choice("device", device, DEVICES)
    return "onnx" if engine == "auto" else engine


def choose_precision(precision: str, implied: str | None) -> str:
    check_choice("precision", precision, ("auto", *PRECISIONS))
    return implied or "fp32" if precision == "auto" else precision
