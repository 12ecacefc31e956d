"""What a run found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opmatrix.analysis.changes import Agreement, Change, Changes
from opmatrix.errors import EnvironmentBroken
from opmatrix.model import Case, Outcome, Setting

INTERRUPTED = 130


@dataclass
class StackSummary:
    setting: Setting
    # The outcomes of this run, in the order in which they arrived.
    outcomes: dict[Case, Outcome] = field(default_factory=dict)
    # How many selected cases did not run because they have a current result.
    already_current: int = 0
    # Why the stack gave no further outcomes; the lines after the first are its log.
    error: str = ""
    # How many cases were left for the next run, because the time was up.
    postponed: int = 0
    # How many cases were not emulated, because their simulation put no work on the GPU.
    cpu_only: int = 0

    @property
    def counts(self) -> Mapping[str, int]:
        return Counter(outcome.status for outcome in self.outcomes.values())


@dataclass
class RunSummary:
    # By stack id, oldest first.
    stacks: dict[str, StackSummary]
    # None if faults were injected, since nothing is then stored.
    database: Path | None
    faults: str = ""
    broken_files: Mapping[Path, str] = field(default_factory=dict)
    # Against the baseline, if one was given.
    changes: Changes | None = None
    # Of the simulation with these measurements, after a run on a Mac.
    agreement: Agreement | None = None
    interrupted: bool = False
    seconds: float = 0.0
    emulator_agreement: Agreement | None = None
    # The measured cases that differ from their best prediction.
    surprises: Sequence[Change] = ()
    quick: bool = False

    @property
    def broken_stacks(self) -> Sequence[StackSummary]:
        return [stack for stack in self.stacks.values() if stack.error]

    @property
    def exit_status(self) -> int:
        """A failing probe is an ordinary result. A regression is reported before a broken stack."""
        if self.interrupted:
            return INTERRUPTED
        if self.changes and self.changes.regressed:
            return 1
        return EnvironmentBroken.exit_status if self.broken_stacks else 0
