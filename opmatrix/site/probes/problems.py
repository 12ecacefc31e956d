"""What went wrong with one probe: its distinct failures, the ops that fell back, and its verdicts' limits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opmatrix.analysis.cells import case_order, dtype_order
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import ON_THE_CPU, SEVERITY, SILENT, Ruling
from opmatrix.analysis.wording import describe, name_cases, reason_for, release_ranges, source
from opmatrix.model import Case, Evidence, Result, Status
from opmatrix.site.survey.reading import Record


class Extent(NamedTuple):
    """Some cases, and the releases on which all of them are affected."""

    cases: str
    releases: str


class Script(NamedTuple):
    text: str
    # What it is a script of, and what running it shows.
    caption: str


@dataclass(frozen=True)
class FailureGroup:
    """Failures with one cause."""

    fault: Fault | None
    # The most ordinary of them on the newest stack that has any.
    example: Ruling
    reason: str
    culprit_dtypes: list[str]
    flaky: bool
    extents: list[Extent]
    script: Script | None

    @property
    def proof(self) -> Result | None:
        return next((one for one in (self.example.result, *self.example.others) if one.outcome.proof), None)


class CpuOp(NamedTuple):
    op: str
    source: str
    extents: list[Extent]


class Caveat(NamedTuple):
    description: str
    message: str
    extents: list[Extent]


def problems(record: Record, stacks: Sequence[str]) -> list[FailureGroup]:
    """One for each fault, culprit or other error. The newest and the worst come first."""
    summary = record.summary
    groups: dict[object, list[Ruling]] = {}
    for failure in summary.failures:
        outcome = failure.result.outcome
        cause = failure.verdict, outcome.culprit or outcome.reason
        for key in summary.faults_of(failure) or [cause] * (failure.evidence != Evidence.DECLARED):
            groups.setdefault(key, []).append(failure)
    found = [
        _problem(key if isinstance(key, Fault) else None, some, record, stacks)
        for key, some in groups.items()
    ]
    found.sort(key=lambda one: (SEVERITY[one.example.verdict], case_order(one.example.case)))
    return sorted(found, key=lambda one: release_order(one.example.stack), reverse=True)


def fallbacks(rulings: Iterable[Ruling], stacks: Sequence[str]) -> list[CpuOp]:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result, verdict, _ in rulings:
        if verdict in ON_THE_CPU and not result.is_workaround and result.case.mode:
            for op in result.outcome.cpu_ops:
                groups.setdefault((op, source(result.setting)), []).append(result)
    return [CpuOp(*key, extents(groups[key], stacks)) for key in sorted(groups)]


def caveats(results: Iterable[Result], stacks: Sequence[str]) -> list[Caveat]:
    """Runs that gave no verdict, and verdicts that are flaky or come with a limit."""
    groups: dict[str, tuple[str, list[Result]]] = {}
    for result in results:
        outcome = result.later_error or result.outcome
        is_noted = outcome.status == Status.ERROR or ((outcome.message or outcome.flaky) and outcome.ran)
        if is_noted and not result.is_workaround:
            later = "; a later run gave no verdict" * bool(result.later_error)
            description = describe(result) + "; flaky" * outcome.flaky + later
            groups[description] = outcome.message, groups.get(description, ("", []))[1]
            groups[description][1].append(result)
    return [Caveat(key, message, extents(some, stacks)) for key, (message, some) in groups.items()]


def extents(results: Iterable[Result], stacks: Sequence[str]) -> list[Extent]:
    """Those that reach the newest release come first."""
    affected: dict[tuple[str, ...], set[str]] = {}
    for result in results:
        affected.setdefault(result.case[:3], set()).add(result.setting.stack)
    alike: dict[frozenset[str], list[Case]] = {}
    for case in sorted((Case._make((*key, "")) for key in affected), key=case_order):
        alike.setdefault(frozenset(affected[case[:3]]), []).append(case)
    order = sorted(alike, key=lambda where: max(map(release_order, where)), reverse=True)
    return [Extent(name_cases(alike[where]), release_ranges(where, stacks)) for where in order]


def script_of(ruling: Ruling, record: Record) -> Script | None:
    text, case = record.script(ruling.result), ", ".join(filter(None, ruling.case[1:]))
    return Script(text, f"{case} on {ruling.stack}") if text else None


def _problem(
    fault: Fault | None, group: Sequence[Ruling], record: Record, stacks: Sequence[str]
) -> FailureGroup:
    newest = [one for one in group if one.stack == group[-1].stack]
    example = min(newest, key=lambda one: (len(record.summary.faults_of(one)), case_order(one.case)))
    script = script_of(example, record)
    # A script that was stored without a hash of its test only prints its values.
    if not script or (example.verdict in SILENT and not example.result.test_hash):
        prints = script and script._replace(
            caption=f"{script.caption}; compare what it prints with the CPU's"
        )
        script = Script(fault.source, "the smallest program that shows this fault") if fault else prints
    outcomes = [one.result.outcome for one in group]
    return FailureGroup(
        fault,
        example,
        reason=reason_for(example.result),
        culprit_dtypes=sorted(filter(None, {one.culprit_dtype for one in outcomes}), key=dtype_order),
        flaky=any(outcome.flaky for outcome in outcomes),
        extents=extents((one.result for one in group), stacks),
        script=script,
    )
