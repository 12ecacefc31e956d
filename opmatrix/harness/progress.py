"""Progress on stderr: a bar on a terminal, and an occasional plain line in a log."""

from __future__ import annotations

import functools
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from opmatrix.harness.planning.selection import estimated_seconds
from opmatrix.harness.process.plan import Item, Plan

_LINE_INTERVAL = 20.0
# The usual speed counts for as much as this many seconds of the run, so it decides the first estimates.
_TRUST_IN_USUAL_SPEED = 5.0
# Families, stacks and the machine's load differ, so the speed of this many seconds ago counts half.
# A longer run remembers longer, or a few slow probes in a row would decide its estimate.
_HALF_LIFE = 60.0


class TimeLeft:
    """Scales the usual time of the remaining work by the speed of the recent work."""

    def __init__(self, work: float, workers: int, now: float) -> None:
        self.work, self.done = work, 0.0
        self._recent_work, self._recent_time = _TRUST_IN_USUAL_SPEED * workers, _TRUST_IN_USUAL_SPEED
        self._then, self._elapsed = now, 0.0

    def advance(self, work: float, now: float) -> None:
        # One hang, or a machine that slept, says little about the rest.
        took = min(now - self._then, _HALF_LIFE / 2 + 5 * work * self._recent_time / self._recent_work)
        self._elapsed += took
        kept = 0.5 ** (took / max(_HALF_LIFE, self._elapsed / 2))
        self._recent_work = self._recent_work * kept + work
        self._recent_time = self._recent_time * kept + took
        self.done, self._then = self.done + work, now

    @property
    def seconds(self) -> float:
        return (self.work - self.done) * self._recent_time / self._recent_work

    def __str__(self) -> str:
        return f"about {round(self.seconds / 60)} min" if self.seconds > 45 else "under a minute"


class ProgressDisplay:
    """Shows the share of the expected time that is done. Under pytest, `counting` is off."""

    def __init__(self, *, counting: bool = True) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._counting = counting
        self._bar: Progress | None = None
        self._cases = self._cases_done = 0

    def note(self, text: str) -> None:
        self._console.print(text)

    def start(self, plan: Plan, workers: int) -> None:
        self._seconds_for = functools.partial(estimated_seconds, emulated=plan.emulate)
        self._cases = sum(len(item.cases) for item in plan.items)
        self._left = TimeLeft(sum(map(self._seconds_for, plan.items)), workers, time.monotonic())
        self._next_line = time.monotonic() + _LINE_INTERVAL
        if not self._counting:
            return
        crew = f"{workers} {'worker' if workers == 1 else 'workers'}"
        self.note(f"Running {self._cases:,} cases with {crew}; this takes {self._left}")
        if self._console.is_interactive:
            columns = (BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
            self._bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=2)
            self._task = self._bar.add_task("starting TensorFlow", total=self._left.work)
            self._bar.start()

    def advance(self, item: Item) -> None:
        self._cases_done += len(item.cases)
        self._left.advance(self._seconds_for(item), time.monotonic())
        state = f"{self._cases_done:,}/{self._cases:,} cases, {self._left} left"
        if self._bar:
            self._bar.update(self._task, completed=self._left.done, description=f"{state}, {item.stack}")
        elif self._counting and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_INTERVAL
            self.note(f"{self._left.done / self._left.work:.0%} done, {state}, at {item.stack} {item.probe}")

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
