"""Helpers for the `sparkvlm` logger. Only the command and worker processes give it a handler."""

from __future__ import annotations

import logging
import math
import re
import sys
import threading
import time

from sparkvlm.core.errors import RowError

LOGGER = logging.getLogger("sparkvlm")
_RETRY_LOG_SECONDS = 30


class StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each line, since a progress bar replaces it in order to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
            sys.stderr.write(f"{when} {record.levelname} {record.name}: {printable(record.getMessage())}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def log_to_stderr(level: int) -> None:
    """Print this process's log from `level` up. A Spark worker may call it at the start of every task."""
    LOGGER.setLevel(level)
    LOGGER.propagate = False  # or a handler on the root logger would print each line again
    if not any(isinstance(handler, StderrHandler) for handler in LOGGER.handlers):
        LOGGER.addHandler(StderrHandler())


class RetryLog:
    """Warns of retries, but at most once in 30 seconds, since an outage makes every request retry."""

    def __init__(self, logger: logging.Logger, action: str) -> None:
        self._logger, self._action, self._lock = logger, action, threading.Lock()
        self._count, self._logged_at = 0, -math.inf

    def retrying(self, host: str, error: RowError, wait: float) -> None:
        """Logs only the error's kind and HTTP status. Its message quotes the server, which may repeat a prompt."""
        with self._lock:
            self._count += 1
            if (now := time.monotonic()) - self._logged_at < _RETRY_LOG_SECONDS:
                return
            count, self._logged_at = self._count, now
        status = re.search(r"HTTP \d{3}\b", error.message)
        reason = f"{error.kind}, {status[0]}" if status else error.kind
        self._logger.warning(
            f"Retrying {self._action} {printable(host)} in {wait:.1f} s ({reason}). "
            f"Retries in this process so far: {count:,} (logged at most every {_RETRY_LOG_SECONDS} s)."
        )


def printable(text: str) -> str:
    """Replace control characters, which a terminal would obey and which could forge a line of the log."""
    return "".join(char if char.isprintable() else "?" for char in text)


def clock(seconds: float) -> str:
    """A time in a video, as a player shows it: 0:07, 12:30.5 or 1:02:03."""
    minutes, rest = divmod(round(seconds * 1000), 60_000)
    whole = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{whole}:{rest / 1000:06.3f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
