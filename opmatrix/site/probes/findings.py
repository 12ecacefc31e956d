"""What went wrong with one probe: its failures, the ops that fell back, and the limits of its verdicts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opmatrix.analysis.grades import grade
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.wording import describe_result, name_cases, release_ranges
from opmatrix.model import EVIDENCE, Case, Evidence, Result, Setting, Status
from opmatrix.site.probes.case_table import dtype_order

# Failures without a culprit may have nothing in common but their reason, so several texts are shown.
_MOST_TEXTS = 5


class Extent(NamedTuple):
    """Some cases, and the releases on which all of them are affected."""

    cases: str
    releases: str


@dataclass(frozen=True)
class Finding:
    descriptions: list[str]
    source: str
    culprit: str | None
    culprit_dtypes: list[str]
    flaky: bool
    extents: list[Extent]
    # Each variant, dtype and stack on which it was seen.
    places: set[tuple[str, str, str]]
    # Whether the newest stack that ran the probe still has it.
    is_current: bool
    # Results with distinct messages, the most telling first.
    examples: list[Result]


class Fallback(NamedTuple):
    op: str
    source: str
    extents: list[Extent]


def source(setting: Setting) -> str:
    """The evidence, and for a measurement the Mac."""
    return f"measured on {setting.host}" if setting.evidence == Evidence.MEASURED else setting.evidence


def failures(results: Sequence[Result], stacks: Sequence[str]) -> list[Finding]:
    """`results` come oldest stack first."""
    failed = [result for result in results if result.outcome.status == Status.FAIL]
    return _findings(failed, stacks, results[-1].setting.stack) if failed else []


def caveats(results: Sequence[Result], stacks: Sequence[str]) -> list[Finding]:
    """Cases without a verdict, and verdicts that are flaky or come with a limit."""
    noted = (
        result
        for result in results
        if result.outcome.status == Status.ERROR
        or ((result.outcome.message or result.outcome.flaky) and result.outcome.ran)
    )
    return _findings(noted, stacks, results[-1].setting.stack) if results else []


def fallbacks(results: Iterable[Result], stacks: Sequence[str]) -> list[Fallback]:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.outcome.cpu_ops and grade(result.outcome) == Status.FALLBACK:
            origin = source(result.setting)
            for op in result.outcome.cpu_ops:
                groups.setdefault((op, origin), []).append(result)
    return [Fallback(*key, extents(groups[key], stacks)) for key in sorted(groups)]


def most_telling(results: Iterable[Result]) -> Result:
    """Ordinary use on the newest release, by the strongest evidence."""
    results = list(results)
    newest = max({result.setting.stack for result in results}, key=release_order)
    return min((result for result in results if result.setting.stack == newest), key=_ordinariness)


def extents(results: Iterable[Result], stacks: Sequence[str]) -> list[Extent]:
    affected: dict[Case, set[str]] = {}
    for result in results:
        affected.setdefault(result.case, set()).add(result.setting.stack)
    any_mode: dict[Case, set[str]] = {}
    for case, where in affected.items():
        any_mode.setdefault(case._replace(mode=""), set()).update(where)
    alike: dict[frozenset[str], list[Case]] = {}
    for case in sorted(any_mode, key=lambda c: (c.variant != "default", c.variant, dtype_order(c.dtype))):
        alike.setdefault(frozenset(any_mode[case]), []).append(case)
    return [Extent(name_cases(cases), release_ranges(where, stacks)) for where, cases in alike.items()]


def _findings(results: Iterable[Result], stacks: Sequence[str], newest: str) -> list[Finding]:
    """One for each culprit, or without one for each reason; those of the newest stack come first."""
    groups: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        outcome, setting = result.outcome, result.setting
        cause = "" if outcome.culprit and outcome.status == Status.FAIL else describe_result(result)
        groups.setdefault((source(setting), cause, outcome.culprit or ""), []).append(result)
    in_order = sorted(groups.values(), key=lambda group: min(map(_ordinariness, group)))
    return sorted((_finding(group, stacks, newest) for group in in_order), key=lambda one: not one.is_current)


def _finding(group: Sequence[Result], stacks: Sequence[str], newest: str) -> Finding:
    first = group[0]
    return Finding(
        descriptions=sorted({describe_result(result) for result in group}),
        source=source(first.setting),
        culprit=first.outcome.culprit,
        culprit_dtypes=sorted({r.outcome.culprit_dtype or "" for r in group} - {""}, key=dtype_order),
        flaky=any(result.outcome.flaky for result in group),
        extents=extents(group, stacks),
        places={(result.case.variant, result.case.dtype, result.setting.stack) for result in group},
        is_current=any(result.setting.stack == newest for result in group),
        examples=_examples(group),
    )


def _examples(results: Sequence[Result]) -> list[Result]:
    by_text: dict[str | None, list[Result]] = {}
    for result in results:
        outcome = result.outcome
        if outcome.message or outcome.proof:
            # With one culprit and reason, the texts differ only in node names and paths.
            by_text.setdefault(outcome.reason if outcome.culprit else outcome.message[:100], []).append(
                result
            )
    examples = sorted(map(most_telling, by_text.values()), key=_ordinariness)
    examples.sort(key=lambda result: release_order(result.setting.stack), reverse=True)
    return examples[:_MOST_TEXTS]


def _ordinariness(result: Result) -> tuple[int, bool, tuple[int, str], Case]:
    case = result.case
    return EVIDENCE.index(result.setting.evidence), case.variant != "default", dtype_order(case.dtype), case
