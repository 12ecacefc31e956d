"""What `query` found, as records for the Python API and for JSON."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from opmatrix.analysis.advice.upgrades import Destinations
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.known_issues import issues_for_probe
from opmatrix.analysis.rule import Ruling, Verdict
from opmatrix.analysis.summary import marks_on
from opmatrix.answers.query.lookup import Entry
from opmatrix.model import Evidence, Reason, Result, Status


@dataclass(frozen=True)
class CaseVerdict:
    """One case on one stack, by the one rule. docs/python-api.md describes the fields."""

    probe: str
    variant: str
    dtype: str
    mode: str
    stack: str
    verdict: Verdict
    status: Status
    reason: Reason | None
    culprit: str | None
    evidence: Evidence
    host: str | None
    disputed: bool
    mended: bool | None
    faults: tuple[str, ...]
    marks: tuple[str, ...]
    advice: tuple[str, ...]


@dataclass(frozen=True)
class AnsweredResult(Result):
    """A result with what `query` says about its case."""

    since: str | None = None
    advice: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    verdict: Verdict = Verdict.NO_VERDICT
    decides: bool = True


def case_verdicts(entries: Iterable[Entry], destinations: Destinations) -> Iterator[CaseVerdict]:
    for entry in entries:
        for ruling in entry.shown:
            result = ruling.result
            if not result.is_workaround:
                yield CaseVerdict(
                    *result.case,
                    stack=ruling.stack,
                    verdict=ruling.verdict,
                    status=ruling.status,
                    reason=result.outcome.reason,
                    culprit=result.outcome.culprit,
                    evidence=ruling.evidence,
                    host=_host(result),
                    disputed=bool(ruling.dissent),
                    mended=ruling.is_mended if ruling.rerun else None,
                    faults=tuple(fault.id for fault in entry.summary.faults_of(ruling)),
                    marks=tuple(mark.id for mark in marks_on(result)),
                    advice=_advice(entry, ruling, destinations),
                )


def answered(entries: Iterable[Entry], destinations: Destinations) -> Iterator[AnsweredResult]:
    """Every result of the cases that are shown. With a filter on status, only those that have it too."""
    for entry in entries:
        summary, statuses = entry.summary, entry.only.statuses
        since = str(summary.story) if summary.story else None
        shown = {
            (ruling.stack, ruling.case): (ruling, _advice(entry, ruling, destinations))
            for ruling in entry.shown
        }
        for result in entry.results:
            if found := shown.get((result.setting.stack, result.case)):
                ruling, advice = found
                decides = result is ruling.result
                if decides or not statuses or result.outcome.status in statuses:
                    fields = vars(result).copy()
                    fields.update(since=since, advice=advice, faults=summary.faults_of(ruling))
                    yield AnsweredResult(**fields, verdict=ruling.verdict, decides=decides)


def as_json(result: AnsweredResult) -> dict[str, object]:
    setting, outcome = result.setting, result.outcome
    reports = {
        one.id: one for one in (*issues_for_probe(result.case.probe, setting.metal), *marks_on(result))
    }
    return {
        **result.case._asdict(),
        **{name: getattr(setting, name) for name in ("stack", "metal", "tensorflow", "evidence")},
        "host": _host(result),
        **{name: getattr(outcome, name) for name in ("status", "reason", "culprit", "cpu_ops", "flaky")},
        **{
            name: getattr(result, name) for name in ("verdict", "decides", "since", "advice", "is_workaround")
        },
        "known_issues": [report.as_json() for report in reports.values()],
        "faults": [fault.as_json() for fault in result.faults],
        "metalfix": outcome.metalfix and vars(outcome.metalfix),
        "proof": [vars(trace) for trace in outcome.proof],
    }


def _advice(entry: Entry, ruling: Ruling, destinations: Destinations) -> tuple[str, ...]:
    may_have_some = ruling.fails or entry.summary.workarounds
    return tuple(map(str, entry.summary.advice([ruling], destinations))) if may_have_some else ()


def _host(result: Result) -> str | None:
    return None if result.setting.evidence == Evidence.DECLARED else str(result.setting.host)
