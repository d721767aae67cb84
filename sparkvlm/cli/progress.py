"""Shows a job's progress between the ends of its steps: as a bar on a terminal, and in the log once a minute."""

from __future__ import annotations

import logging
import sys
import threading
import time
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from sparkvlm.core.logs import duration
from sparkvlm.jobs.stats import JobStats

LOG_SECONDS = 60.0
_log = logging.getLogger(__name__)


class ProgressBar(Progress):
    """Workers on this machine add a byte to the tally file for each row that they finish."""

    def __init__(self, total: int, tally: Path) -> None:
        self._tally: Path | None = None  # until there is a task, since rich renders once while it is constructed
        self._rows = total
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
        super().__init__(*columns, console=Console(stderr=True), refresh_per_second=2)
        self._task = self.add_task("Answering", total=total)
        self._tally = tally
        self._stopped = threading.Event()
        self._reporter = threading.Thread(target=self._log_progress, args=(tally,), daemon=True)

    def start(self) -> None:
        if sys.stderr.isatty():
            super().start()
        self._reporter.start()

    def stop(self) -> None:
        self._stopped.set()
        self._reporter.join()
        if self.live.is_started:
            super().stop()

    def show(self, stats: JobStats) -> None:
        self._advance_to(stats.rows + stats.skipped)

    def get_renderable(self) -> Any:
        if self._tally:
            self._advance_to(self._tally.stat().st_size)
        return super().get_renderable()

    def _advance_to(self, rows: float) -> None:
        rows = max(rows, self.tasks[0].completed)
        self.update(self._task, completed=rows, total=max(rows, self._rows))  # a document has several rows

    def _log_progress(self, tally: Path) -> None:
        began, before = time.monotonic(), 0
        while not self._stopped.wait(LOG_SECONDS):
            elapsed, rows = duration(time.monotonic() - began), tally.stat().st_size
            if rows:
                rate = (rows - before) / LOG_SECONDS
                _log.info(f"Running for {elapsed}: {rows:,} rows finished, now at {rate:.2f} rows/s.")
            else:  # no row is finished yet, or the workers are on other machines
                _log.info(f"Running for {elapsed}.")
            before = rows
