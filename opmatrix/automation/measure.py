"""One stack's job: measure everything again, sweep, re-check a sample in isolation, and pack the results."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from datetime import datetime, timezone
from pathlib import Path

from opmatrix.analysis.changes import compare
from opmatrix.automation import github
from opmatrix.automation.night import Night, Standing, summarise
from opmatrix.errors import EnvironmentBroken, OpmatrixError
from opmatrix.model import STACK_CASE, Result
from opmatrix.store.bundle.folder import bundle_of, history_of
from opmatrix.store.bundles import export_results
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database

FINE, FINDING, BROKEN = 0, 1, EnvironmentBroken.exit_status
_TIME_FOR_SAMPLE = 0.15

# Runs a command of opmatrix with these options, and returns its exit status.
Command = Callable[[Sequence[str]], int]


class StackJob:
    """The night's work on one stack, in a database that begins as a copy of the stack's history."""

    def __init__(self, stack: str, history: Path, work: Path) -> None:
        self._stack = stack
        self._database = _fresh(work / f"{stack}.sqlite")
        self._isolated = _fresh(work / f"{stack}-isolated.sqlite")
        self._printed: list[str] = []
        # The history also tells the run which probes were measured least recently.
        self._past = history_of(history, stack)
        with Database(self._database) as database:
            database.merge(self._past.sections())

    def measure(
        self, run: Command, sample: int = 0, stop_after: float | None = None, sweep: Command | None = None
    ) -> int:
        """The job's exit status. A regression or a broken stack counts only on the night that it is news.

        `stop_after` is the minutes that the run and the sample have together.
        """

        def limit(share: float) -> list[str]:
            return ["--force", *(["--stop-after", str(stop_after * share)] if stop_after else [])]

        options = ["--everything", *limit(1 - _TIME_FOR_SAMPLE * bool(sample))]
        status = self._step("The run", run, self._database, options)
        has_run = self._night().has_verdicts
        if sweep and has_run and status in (FINE, BROKEN):
            # The sweep finds the known faults again each night, so its findings do not fail the job.
            seed = ["--seed", f"{datetime.now(timezone.utc):%Y%m%d}"]
            status = max(status, self._step("The sweep", sweep, self._database, seed, FINDING))
        summarise([night := self._night()])
        if night.stack_errors and status == BROKEN and not night.regressed:
            return self._judge_broken(night)
        if status == FINE and not has_run:
            github.summarise(
                "Nothing was measured", ["The run ended without a verdict on any case.", *self._printed]
            )
            return BROKEN
        if status == FINE and sample:
            options = ["--isolate", "each", "--sample", str(sample), *limit(_TIME_FOR_SAMPLE)]
            status = self._step("The re-check", run, self._isolated, options) or self._judge_isolation()
        return FINDING if night.regressed else status

    def _step(
        self, name: str, command: Command, database: Path, options: list[str], allowed: int = FINE
    ) -> int:
        """If the command fails, what it printed goes into the job's summary."""
        with redirect_stdout(io.StringIO()) as printed:
            try:
                status = command(["--db", str(database), "--stack", self._stack, *options])
            except OpmatrixError as error:
                print(f"opmatrix: {error}")
                status = error.exit_status
        self._printed = [line for line in printed.getvalue().splitlines() if line.strip()]
        if status in (FINE, allowed):
            github.log(self._printed)
            return FINE
        github.summarise(f"{name} ended with status {status}", self._printed[-github.MAX_LISTED :])
        return status

    def _night(self) -> Night:
        with open_results(self._database) as results:
            return Night(self._stack, Standing.of(self._past), Standing.of(results))

    def _judge_broken(self, night: Night) -> int:
        known = {(one.setting.evidence, one.setting.host) for one in self._past.current([STACK_CASE.probe])}
        if any((one.setting.evidence, one.setting.host) not in known for one in night.stack_errors):
            return BROKEN
        for error in night.stack_errors:
            github.warn(
                f"Stack {self._stack} has been broken on {error.setting.host} since {error.first_seen}."
            )
        return FINE

    def _judge_isolation(self) -> int:
        with open_results(self._isolated) as results:
            alone = results.current()
        with open_results(self._database) as results:
            pairs = compare(results.current({result.case.probe for result in alone}), alone).pairs
        # A verdict that stands from an earlier night was not seen in tonight's batch.
        pairs = [pair for pair in pairs if not pair.before.later_error]
        differing = [
            str(pair)
            for pair in pairs
            if _status(pair.before) != _status(pair.after)
            and not (pair.before.outcome.flaky or pair.after.outcome.flaky)
        ]
        github.summarise(
            "Isolation", [f"{len(pairs) - len(differing)} of {len(pairs)} re-checked cases agree"]
        )
        github.summarise("Another outcome in a process of its own (batched -> alone)", differing)
        return FINDING if differing else FINE


def pack(stack: str, work: Path, out: Path) -> Path | None:
    """Bundle whatever `measure` stored, also if it was killed."""
    database = work / f"{stack}.sqlite"
    if not database.exists():
        return None
    with open_results(database) as results:
        if not results.settings():
            return None
    return export_results(bundle_of(out, stack), database)[0]


def _fresh(database: Path) -> Path:
    if database.exists():
        with open_results(database):  # It refuses a file that is not a database of opmatrix.
            pass
    for suffix in ("", "-wal", "-shm"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
    return database


def _status(result: Result) -> tuple[str, str | None]:
    return result.outcome.status, result.outcome.reason
