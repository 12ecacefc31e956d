"""One probe's status on each stack, from its results. The terminal and the site both show these cells."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

from opmatrix.analysis.releases import release_order
from opmatrix.model import EVIDENCE, PLACEMENT_REASONS, Case, Evidence, Outcome, Reason, Result, Status

# A grade is a status, or this: a fallback inside tf.data, which is normal and so yields to a pass.
PIPELINE = "pipeline"
# Worst first.
GRADES: tuple[str, ...] = (Status.FAIL, Status.FALLBACK, Status.PASS, PIPELINE, Status.ERROR, Status.SKIP)
VERDICTS = GRADES[:4]
_SEVERITY = {name: rank for rank, name in enumerate(GRADES)}
_stack_of = attrgetter("setting.stack")
_STRENGTH = {name: rank for rank, name in enumerate(EVIDENCE)}
# These are compared millions of times for the site, and looking a member up in its enum is slow.
_FAIL, _ERROR, _IN_PIPELINE = Status.FAIL, Status.ERROR, Reason.INPUT_PIPELINE
_UNTRUSTED = Outcome(
    Status.ERROR,
    Reason.ENVIRONMENT,
    message="A virtual GPU's values, crashes and times are not a real chip's.",
)


@dataclass(frozen=True)
class Disagreement:
    """One case with two verdicts: from two kinds of evidence, or from two Macs."""

    shown: Result
    other: Result


@dataclass(frozen=True)
class Cell:
    """The worst verdict among some cases on one stack, each case judged by its strongest evidence."""

    grade: str
    # A result of that grade, whose reason, culprit and message stand for the cell.
    worst: Result
    # For a pass the weakest evidence that it rests on, and otherwise the strongest that shows it.
    evidence: Evidence
    # Results by grade, worst first.
    counts: Mapping[str, int]
    results: tuple[Result, ...]
    disagreements: tuple[Disagreement, ...]

    @property
    def status(self) -> Status:
        return self.worst.outcome.status

    @property
    def mixed(self) -> bool:
        return sum(name in self.counts for name in (Status.FAIL, Status.FALLBACK, Status.PASS)) > 1

    @property
    def ran(self) -> bool:
        return self.worst.outcome.ran

    @property
    def is_virtual(self) -> bool:
        """Whether the measurement that it rests on is a virtual GPU's."""
        return self.worst.setting.host.is_virtual


def grade(outcome: Outcome) -> str:
    return PIPELINE if outcome.reason == _IN_PIPELINE else outcome.status


def worst_grade(grades: Iterable[str]) -> str:
    return min(grades, key=_SEVERITY.__getitem__)


def fails_after_placement(outcome: Outcome) -> bool:
    """Whether the work was placed and then went wrong, which no simulation can show or rule out."""
    return outcome.status == _FAIL and outcome.reason not in PLACEMENT_REASONS


def trusted(result: Result) -> Result:
    """A virtual GPU counts for placement only, so its other failures give no verdict."""
    if result.setting.host.is_virtual and fails_after_placement(result.outcome):
        return replace(result, outcome=_UNTRUSTED)
    return result


def ordinary_case(cases: Iterable[tuple[str, str]]) -> tuple[str, str]:
    """Of some variants and dtypes, the pair that stands for an ordinary call."""
    return min(cases, key=lambda case: (case[0] != "default", case[1] != "float32", case))


def ordinary(results: Iterable[Result]) -> list[Result]:
    """The results of a probe's ordinary call: the default variant, in float32 if it takes that."""
    counted = [result for result in results if not result.is_workaround]
    applicable = [result for result in counted if result.outcome.status != Status.SKIP] or counted
    if not applicable:
        return []
    usual = ordinary_case({result.case[1:3] for result in applicable})
    return [result for result in counted if result.case[1:3] == usual]


def by_probe(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.case.probe, []).append(result)
    return groups


def by_stack(results: Iterable[Result]) -> dict[str, list[Result]]:
    """Oldest stack first."""
    groups: dict[str, list[Result]] = {}
    for stack, run in groupby(results, _stack_of):
        groups.setdefault(stack, []).extend(run)
    return {stack: groups[stack] for stack in sorted(groups, key=release_order)}


def cells(results: Iterable[Result]) -> dict[str, Cell]:
    """A cell for each stack, oldest first, from one probe's current results. Workarounds do not count."""
    counted = (result for result in results if not result.is_workaround)
    return {stack: cell(group) for stack, group in by_stack(counted).items()}


def cell(results: Sequence[Result]) -> Cell:
    """Sum up one or more results of one probe on one stack."""
    shown, disagreements = strongest(results)
    grades = [grade(result.outcome) for result in shown]
    counts = {name: grades.count(name) for name in sorted(set(grades), key=_SEVERITY.__getitem__)}
    worst = next(iter(counts))
    speaker = shown[grades.index(worst)]
    if rivals := [r for r, name in zip(shown, grades) if r.setting is not speaker.setting and name == worst]:
        pick = max if worst == Status.PASS else min
        speaker = pick(
            speaker, *rivals, key=lambda r: (_STRENGTH[r.setting.evidence], r.setting.host.is_virtual)
        )
    return Cell(worst, speaker, speaker.setting.evidence, counts, tuple(shown), tuple(disagreements))


def strongest(results: Sequence[Result]) -> tuple[list[Result], list[Disagreement]]:
    """For each case on one stack, the results that speak for it, and the verdicts that differ from those."""
    first = results[0].setting
    if not first.host.is_virtual and not [result for result in results if result.setting is not first]:
        return list(results), []
    by_case: dict[Case, list[Result]] = {}
    for result in _without_outranked_declarations([trusted(result) for result in results]):
        by_case.setdefault(result.case, []).append(result)
    shown: list[Result] = []
    disagreements = []
    for rivals in by_case.values():
        if len(rivals) == 1:
            shown += rivals
            continue
        ranks = [(standing(rival), _SEVERITY[grade(rival.outcome)], at) for at, rival in enumerate(rivals)]
        (top, _, at), *others = sorted(ranks)
        shown.append(best := rivals[at])
        for rank, _, at in others:
            if rank == top:
                shown.append(rivals[at])
            if _contradicts(rivals[at], best):
                disagreements.append(Disagreement(best, rivals[at]))
    return shown, disagreements


def standing(result: Result) -> tuple[bool, float, int]:
    """The lowest speaks for a case: any verdict before an error, then by evidence, then the newest macOS."""
    setting = result.setting
    strength: float = _STRENGTH[setting.evidence]
    if setting.host.is_virtual:
        # It knows placement better than the emulator does, and nothing of values.
        strength += 0.5
    elif setting.evidence == Evidence.EMULATED and fails_after_placement(result.outcome):
        strength -= 0.75
    macos = release_order(setting.host.macos)[0]
    return result.outcome.status == _ERROR, strength, -macos[0] if macos else 0


def _contradicts(rival: Result, best: Result) -> bool:
    if rival.outcome.status in (_ERROR, best.outcome.status):
        return False
    # That the work was placed agrees with a fault that the emulator then found in it.
    found_later = best.setting.evidence == Evidence.EMULATED and fails_after_placement(best.outcome)
    return not (found_later and rival.outcome.ran)


def _without_outranked_declarations(results: list[Result]) -> list[Result]:
    """A declared verdict has no mode, so any run at its dtype outranks it."""
    if Evidence.DECLARED not in {result.setting.evidence for result in results}:
        return results
    run = {
        result.case.dtype
        for result in results
        if result.setting.evidence != Evidence.DECLARED and result.outcome.status != Status.ERROR
    }
    return [r for r in results if r.setting.evidence != Evidence.DECLARED or r.case.dtype not in run]
