"""Progress on stderr: a bar on a terminal, and an occasional plain line in a log."""

from __future__ import annotations

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_LINE_INTERVAL = 20.0


class ProgressDisplay:
    """With `counting` off only notes are shown, as under pytest, which has its own progress."""

    def __init__(self, *, counting: bool = True) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._counting = counting
        self._bar: Progress | None = None
        self._total = self._done = 0
        self._next_line = 0.0

    def note(self, text: str) -> None:
        self._console.print(text)

    def start(self, cases: int, workers: int) -> None:
        self._total = cases
        self._next_line = time.monotonic() + _LINE_INTERVAL
        if not self._counting:
            return
        self.note(f"Running {cases:,} cases with {workers} {'worker' if workers == 1 else 'workers'}")
        if self._console.is_interactive:
            label = TextColumn("{task.description}", markup=False)
            columns = (BarColumn(30), MofNCompleteColumn(), TimeElapsedColumn(), label)
            self._bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=2)
            self._task = self._bar.add_task("starting TensorFlow", total=cases)
            self._bar.start()

    def advance(self, cases: int, label: str) -> None:
        self._done += cases
        if self._bar:
            self._bar.update(self._task, completed=self._done, description=f"{label:40.40}")
        elif self._counting and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_INTERVAL
            self.note(
                f"{self._done:,}/{self._total:,} cases ({self._done * 100 // self._total}%), at {label}"
            )

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
