"""Keeps what a sound local Spark always prints off the terminal. No setting of Spark's or Java's turns it all off."""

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
# A worker's last words when Spark has all the rows that it needs, as in show(), and hangs up.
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
    """A process that is started inside writes its errors through the filter, for as long as it lives."""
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
        copier.join(2 * _PAUSE)  # if Java did not start, its reason must be out before Python ends


def _copy(source: int, target: int) -> None:
    with open(source, "rb", 0), open(target, "wb") as terminal:
        while text := os.read(source, _CHUNK):
            # One message can take several writes. The progress bar cannot wait, or it is cleared too late.
            for _ in range(0 if text.startswith(b"\r") else _WRITES):
                if not select.select([source], [], [], _PAUSE)[0]:
                    break
                text += os.read(source, _CHUNK)
            with contextlib.suppress(OSError):  # with no terminal left, the pipe must still be emptied
                terminal.write(_NOISE.sub(b"", text))
                terminal.flush()
