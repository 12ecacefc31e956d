"""What a run found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opmatrix.analysis.changes import Agreement, Change, Changes
from opmatrix.analysis.regressions import Regression
from opmatrix.errors import EnvironmentBroken
from opmatrix.model import Case, Outcome, Reason, Setting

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
    # None if nothing is stored: in a trial, or with faults injected.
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
    open_regressions: Sequence[Regression] = ()
    trial: bool = False
    # The ids of the probes that came from the user's folders.
    own_probes: Collection[str] = ()

    @property
    def broken_stacks(self) -> Sequence[StackSummary]:
        return [stack for stack in self.stacks.values() if stack.error]

    @property
    def mistaken_probes(self) -> Sequence[str]:
        """The user's own probes that gave no verdict through a mistake of theirs."""
        outcomes = (each for stack in self.stacks.values() for each in stack.outcomes.items())
        mistaken = {case.probe for case, outcome in outcomes if outcome.reason == Reason.PROBE}
        return sorted(mistaken.intersection(self.own_probes))

    @property
    def is_empty(self) -> bool:
        return not any(stack.outcomes or stack.already_current for stack in self.stacks.values())

    @property
    def exit_status(self) -> int:
        """A failing probe is an ordinary result. A regression is reported before anything that is broken."""
        if self.interrupted:
            return INTERRUPTED
        if self.changes and self.changes.regressed:
            return 1
        lacks_verdicts = self.broken_stacks or self.broken_files or self.mistaken_probes or self.is_empty
        return EnvironmentBroken.exit_status if lacks_verdicts else 0
