"""The command's progress bar."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from sparkvlm.jobs.stats import JobStats


class ProgressBar(Progress):
    """Workers on this machine add a byte to the tally file for each row that they finish."""

    def __init__(self, total: int, tally: Path) -> None:
        self._tally: Path | None = None
        self._rows = total
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
        super().__init__(*columns, console=Console(stderr=True), refresh_per_second=2)
        self._task = self.add_task("Answering", total=total)
        self._tally = tally

    def reach(self, rows: float) -> None:
        rows = max(rows, self.tasks[0].completed)
        self.update(self._task, completed=rows, total=max(rows, self._rows))  # a document has several rows

    def show(self, stats: JobStats) -> None:
        self.reach(stats.rows + stats.skipped)

    def get_renderable(self) -> Any:
        if self._tally:
            self.reach(self._tally.stat().st_size)
        return super().get_renderable()
