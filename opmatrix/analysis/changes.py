"""Compare two sets of results: regressions and fixes, and a simulation against a measurement."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opmatrix.analysis.releases import version_numbers
from opmatrix.analysis.rule import FAILING, WORKING, Verdict, chip_of, contradicts, could_show, verdict_of
from opmatrix.model import PLUGIN_REASONS, STACK_CASE, Evidence, Outcome, Result, Setting, same_test

# The other verdicts say nothing about the plugin, so they are neither better nor worse.
MERIT = {
    Verdict.WRONG_VALUES: 0,
    **dict.fromkeys((Verdict.AT_RISK, Verdict.STOPS), 1),
    **dict.fromkeys((Verdict.PARTLY_CPU, Verdict.CPU, Verdict.PIPELINE), 2),
    **dict.fromkeys((Verdict.NOT_CHECKED, Verdict.RIGHT), 3),
}


class Change(NamedTuple):
    """One case in both sets."""

    before: Result
    after: Result

    @property
    def status_moved(self) -> bool:
        return self.before.outcome.status != self.after.outcome.status

    @property
    def metalfix_moved(self) -> bool:
        was, now = self.before.outcome.metalfix, self.after.outcome.metalfix
        return was is not None and now is not None and was.ran != now.ran

    def __str__(self) -> str:
        case, setting = self.after.case, self.after.setting
        name = " ".join(part for part in case if part)
        sides = [result.outcome for result in (self.before, self.after)]
        if self.metalfix_moved and not self.status_moved:
            moved = " -> ".join(side.metalfix.status for side in sides if side.metalfix)
            return f"{name} on {setting.stack} with metalfix: {moved}"
        line = f"{name} on {setting.stack}: {' -> '.join(map(describe, sides))}"
        was, now = self.before.setting, setting
        if (was.stack, was.evidence) == (now.stack, now.evidence) and was.host.macos != now.host.macos:
            line += f", after the update from macOS {was.host.macos} to {now.host.macos}"
        return line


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
    # It fails on one side, and the evidence on the other could not have shown that failure.
    unproven: list[Change] = field(default_factory=list)
    # It gave wrong values, and now stops.
    louder: list[Change] = field(default_factory=list)
    # Every pair of results that was compared.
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
    """How predictions (`before`) fared against measurements (`after`) of the same probes and stacks."""

    compared: int
    disagreements: list[Change]
    evidence: Evidence = Evidence.SIMULATED

    @property
    def agreed(self) -> int:
        return self.compared - len(self.disagreements)

    @property
    def beyond_simulation(self) -> int:
        """How many disagreements are failures of a kind that no simulation can show."""
        return sum(change.after.outcome.reason in PLUGIN_REASONS for change in self.disagreements)

    def __str__(self) -> str:
        if not self.compared:
            return f"No measured case can be compared with {self.evidence} results."
        percent = self.agreed * 1000 // self.compared / 10  # Rounded down: 100% means all.
        predictor = "emulator" if self.evidence == Evidence.EMULATED else "simulation"
        text = f"The {predictor} agreed on {self.agreed:,} of {self.compared:,} measured cases ({percent}%)."
        if self.beyond_simulation and self.evidence == Evidence.SIMULATED:
            text += f" Of the others, {self.beyond_simulation:,} failed in a way that only a Mac can show."
        return text


def compare(
    before: Iterable[Result], after: Iterable[Result], *, across: Literal["macos", "stacks", None] = None
) -> Changes:
    """What moved. A change is a gain only if the case works afterwards, and silent wrong values are worst.

    Results are paired by case, stack, evidence and host; across "macos", by the chip in place of the host.
    Across "stacks" they are paired by case alone, so each side must hold the ruling results of one stack.
    """

    def key(result: Result) -> object:
        if across == "stacks":
            return result.case
        setting = result.setting
        return result.case, setting.stack, setting.evidence, chip_of(setting.host) if across else setting.host

    earlier = {key(result): result for result in before if result.case != STACK_CASE}
    changes = Changes()
    for new in after:
        if (old := earlier.get(key(new))) is not None:
            changes.pairs.append(change := Change(old, new))
            if kind := kind_of(old, new):
                getattr(changes, kind).append(change)
    return changes


def kind_of(old: Result, new: Result) -> str | None:
    """The field of `Changes` under which the pair belongs, if it is a change."""
    before, after = verdict_of(old), verdict_of(new)
    was, now = MERIT.get(before), MERIT.get(after)
    if was is not None and after == Verdict.NO_VERDICT:
        return "lost"
    if new.outcome.flaky or (old.outcome.flaky and was != now):
        return "flaky"
    if was is None or now is None or was == now:
        return None
    if not same_test(old, new):
        return "probe_changed"
    if (before in FAILING and not could_show(new, old)) or (after in FAILING and not could_show(old, new)):
        return "unproven"
    return "regressed" if now < was else "fixed" if after in WORKING else "louder"


def previous_macos(setting: Setting, settings: Iterable[Setting]) -> Setting | None:
    """The same stack, evidence and chip on the newest macOS before this one."""
    older = [
        other
        for other in settings
        if (other.stack, other.evidence) == (setting.stack, setting.evidence)
        and chip_of(other.host) == chip_of(setting.host)
        and version_numbers(other.host.macos) < version_numbers(setting.host.macos)
    ]
    return max(older, key=lambda other: version_numbers(other.host.macos), default=None)


def agreement(results: Iterable[Result], predicted_by: Evidence = Evidence.SIMULATED) -> Agreement:
    """Compare each measured status among `results` with the one that was predicted for its stack and case."""
    pairs = _with_predictions(results, predicted_by)
    differing = [pair for pair in pairs if pair.status_moved or contradicts(*pair)]
    return Agreement(len(pairs), differing, predicted_by)


def surprises(results: Sequence[Result]) -> list[Change]:
    """The measured results that differ, with or without metalfix, from the strongest prediction."""
    best = {
        (pair.after.case, pair.after.setting): pair
        for evidence in (Evidence.SIMULATED, Evidence.EMULATED)
        for pair in _with_predictions(results, evidence)
    }
    return [pair for pair in best.values() if pair.status_moved or pair.metalfix_moved]


def _with_predictions(results: Iterable[Result], evidence: Evidence) -> list[Change]:
    decided = [result for result in results if verdict_of(result) in MERIT and not result.outcome.flaky]

    def key(result: Result) -> tuple[object, ...]:
        return result.case, result.setting.stack, result.setting.host.arch

    predicted: dict[tuple[object, ...], list[Result]] = {}
    for result in decided:
        if result.setting.evidence == evidence:
            predicted.setdefault(key(result), []).append(result)
    return [
        Change(min(candidates, key=lambda one: abs(_macos(one) - _macos(result))), result)
        for result in decided
        if result.setting.evidence == Evidence.MEASURED
        and (candidates := [one for one in predicted.get(key(result), ()) if same_test(one, result)])
    ]


def describe(outcome: Outcome) -> str:
    """Such as "fail (colocation, RngReadAndSkip)"."""
    details = ", ".join(part for part in (outcome.reason, outcome.culprit) if part)
    return f"{outcome.status} ({details})" if details else outcome.status


def _macos(result: Result) -> int:
    return next(iter(version_numbers(result.setting.host.macos)), 0)
