"""Hides the harmless messages that a local Spark always prints. No Spark or Java setting turns them all off."""

from __future__ import annotations

import contextlib
import os
import re
import select
import sys
import threading
from collections.abc import Iterator

_LINES = (
    r"WARNING: Using incubator modules",
    r"Using Spark's default log4j profile",
    r"Setting (default|Spark) log level to",
    r"To adjust logging level use",
    r"[\d/: ]+WARN NativeCodeLoader: Unable to load native-hadoop",
    r"[\d/: ]+WARN Utils: (Your hostname|Set SPARK_LOCAL_IP|Service 'SparkUI' could not bind)",
)
# The traceback that a worker prints when Spark has enough rows, as in show(), and closes its socket.
_HUNG_UP = (
    r"Traceback \(most recent call last\):\n"
    r'(  File ".*pyspark/daemon\.py".*\n(    .*\n)*)+'
    r"(BrokenPipe|ConnectionReset)Error: .*\n"
)
_NOISE = re.compile(f"^({'|'.join(_LINES)}).*\n|{_HUNG_UP}".encode(), re.MULTILINE)
_STDERR, _CHUNK = 2, 1 << 16
_WRITES, _PAUSE = 16, 0.1


@contextlib.contextmanager
def filtered() -> Iterator[None]:
    """Filter the standard error of any process started in this block, for as long as that process lives."""
    if os.name != "posix" or sys.__stderr__ is None:
        yield
        return
    terminal, (source, sink) = os.dup(_STDERR), os.pipe()
    copier = threading.Thread(target=_copy, args=(source, os.dup(terminal)), daemon=True)
    copier.start()
    os.dup2(sink, _STDERR)
    os.close(sink)
    try:
        yield
    finally:
        os.dup2(terminal, _STDERR)
        os.close(terminal)
        copier.join(2 * _PAUSE)  # if Java did not start, its reason must be printed before Python ends


def _copy(source: int, target: int) -> None:
    with open(source, "rb", 0), open(target, "wb") as terminal:
        while text := os.read(source, _CHUNK):
            # One message can take several writes. Spark's progress bar is not delayed, or it would be erased late.
            for _ in range(0 if text.startswith(b"\r") else _WRITES):
                if not select.select([source], [], [], _PAUSE)[0]:
                    break
                text += os.read(source, _CHUNK)
            with contextlib.suppress(OSError):  # with no terminal left, the pipe must still be emptied
                terminal.write(_NOISE.sub(b"", text))
                terminal.flush()
