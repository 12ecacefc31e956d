"""Compare two sets of results: regressions and fixes, and a simulation against a measurement."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from opmatrix.model import STACK_CASE, Outcome, Result

# `skip` and `error` are not verdicts on the plugin, so they are neither better nor worse.
_MERIT = {"fail": 0, "fallback": 1, "pass": 2}
# Failures that only Apple's own kernels can show.
_BEYOND_SIMULATION = ("rejected", "wrong-result", "crash", "timeout", "memory")


class Change(NamedTuple):
    """One case in both sets."""

    before: Result
    after: Result

    def __str__(self) -> str:
        case, setting = self.after.case, self.after.setting
        name = " ".join(part for part in case if part)
        return f"{name} on {setting.stack}: {describe(self.before.outcome)} -> {describe(self.after.outcome)}"


@dataclass(frozen=True)
class Changes:
    regressed: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    # The case disagreed with its own repeat, or has moved from a result that did.
    flaky: list[Change] = field(default_factory=list)
    # The status moved, but so did the probe's code.
    probe_changed: list[Change] = field(default_factory=list)
    # The case had a verdict and is now an `error`.
    lost: list[Change] = field(default_factory=list)
    # Every pair of results that share a case, evidence and host.
    pairs: list[Change] = field(default_factory=list, repr=False)

    @property
    def compared(self) -> int:
        return len(self.pairs)

    @property
    def evidence(self) -> list[str]:
        """The kinds that were compared. "Nothing regressed" says little about a Mac if it was simulated."""
        return sorted({pair.after.setting.evidence for pair in self.pairs})


@dataclass(frozen=True)
class Agreement:
    """How a simulation (`before`) fared against measurements (`after`) of the same probes and stacks."""

    compared: int
    disagreements: list[Change]

    @property
    def agreed(self) -> int:
        return self.compared - len(self.disagreements)

    @property
    def beyond_simulation(self) -> int:
        """How many disagreements are failures of a kind that no simulation can show."""
        return sum(change.after.outcome.reason in _BEYOND_SIMULATION for change in self.disagreements)

    def __str__(self) -> str:
        if not self.compared:
            return "No measured case has a simulated result to compare with."
        percent = self.agreed * 1000 // self.compared / 10  # Rounded down: 100% means all.
        text = f"The simulation agreed on {self.agreed:,} of {self.compared:,} measured cases ({percent}%)."
        if self.beyond_simulation:
            text += f" Of the others, {self.beyond_simulation:,} failed in a way that only a Mac can show."
        return text


def compare(before: Iterable[Result], after: Iterable[Result], *, across_stacks: bool = False) -> Changes:
    """What moved, within one kind of evidence and one host.

    Results are paired by stack too, unless `across_stacks`, for which each side should hold one stack.
    """

    def key(result: Result) -> tuple[object, ...]:
        setting = result.setting
        return result.case, setting.evidence, setting.host, across_stacks or setting.stack

    earlier = {key(result): result for result in before if result.case != STACK_CASE}
    changes = Changes()
    for new in after:
        if (old := earlier.get(key(new))) is None:
            continue
        change = Change(old, new)
        changes.pairs.append(change)
        was, now = _MERIT.get(old.outcome.status), _MERIT.get(new.outcome.status)
        if was is not None and new.outcome.status == "error":
            changes.lost.append(change)
        elif new.outcome.flaky or (old.outcome.flaky and was != now):
            changes.flaky.append(change)
        elif was is None or now is None or was == now:
            continue
        elif old.probe_hash != new.probe_hash:
            changes.probe_changed.append(change)
        else:
            (changes.regressed if now < was else changes.fixed).append(change)
    return changes


def agreement(results: Iterable[Result]) -> Agreement:
    """Compare each measured verdict among `results` with the simulated one for that stack and case."""
    verdicts = [result for result in results if result.outcome.status in _MERIT and not result.outcome.flaky]

    def key(result: Result) -> tuple[object, ...]:
        return result.case, result.probe_hash, result.setting.stack, result.setting.host.arch

    simulated: dict[tuple[object, ...], list[Result]] = {}
    for result in verdicts:
        if result.setting.evidence == "simulated":
            simulated.setdefault(key(result), []).append(result)
    pairs = [
        Change(min(candidates, key=lambda one: abs(_macos(one) - _macos(result))), result)
        for result in verdicts
        if result.setting.evidence == "measured" and (candidates := simulated.get(key(result)))
    ]
    differing = [pair for pair in pairs if pair.before.outcome.status != pair.after.outcome.status]
    return Agreement(len(pairs), differing)


def describe(outcome: Outcome) -> str:
    """Such as "fail (colocation, RngReadAndSkip)"."""
    details = ", ".join(part for part in (outcome.reason, outcome.culprit) if part)
    return f"{outcome.status} ({details})" if details else outcome.status


def _macos(result: Result) -> int:
    major = result.setting.host.macos.partition(".")[0]
    return int(major) if major.isdecimal() else 0
