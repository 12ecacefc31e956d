"""All that the page of one probe or op shows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opmatrix.analysis.advice.remedies import Offer
from opmatrix.analysis.advice.upgrades import Destinations
from opmatrix.analysis.cells import GENERATED, Cell, dtype_order
from opmatrix.analysis.faults import Fault, related_faults
from opmatrix.analysis.history.kernel_history import kernel_sentence
from opmatrix.analysis.history.since import Story
from opmatrix.analysis.known_issues import KnownIssue
from opmatrix.analysis.regressions import Regression
from opmatrix.analysis.rule import Ruling, checks_values
from opmatrix.analysis.summary import Suggestion, faults_in
from opmatrix.analysis.usage import by_use
from opmatrix.analysis.wording import counted, listing, release_ranges, source
from opmatrix.model import Evidence, Result
from opmatrix.site.probes import problems
from opmatrix.site.probes.case_table import CaseTable, case_table
from opmatrix.site.probes.history import Transition, transitions
from opmatrix.site.probes.problems import FailureGroup, Script, script_of
from opmatrix.site.survey.reading import Record


class Speed(NamedTuple):
    result: Result
    gpu_ms: float
    cpu_ms: float


class Launches(NamedTuple):
    case: str
    launched: int
    source: str
    releases: str


@dataclass(frozen=True)
class ProbePage:
    id: str
    apis: Sequence[str]
    excuse: str | None
    newest: Cell | None
    sweeps: list[str]
    story: Story | None
    # For an op, whose GPU kernel it has, and in which releases.
    kernels: str | None
    # The failures that the newest stack has, and those that only others have.
    current: list[FailureGroup]
    earlier: list[FailureGroup]
    # The newest release's faults that other uses of its kernels can meet.
    related: list[Fault]
    regressions: list[Regression]
    refuted: Collection[Fault]
    # The public reports that concern the newest stack, and the others.
    reports: list[KnownIssue]
    closed_reports: list[KnownIssue]
    advice: list[tuple[Suggestion, Script | None]]
    # For each culprit, what mended the failures that it causes here.
    offers_by_culprit: Mapping[str, list[Offer]]
    table: CaseTable
    disputed: list[Ruling]
    fallbacks: list[problems.CpuOp]
    caveats: list[problems.Caveat]
    speeds: list[Speed]
    launches: list[Launches]
    # That of ordinary use on the newest stack, unless that fails.
    script: Script | None
    transitions: list[Transition]
    # The first and last day on which it was run.
    seen: tuple[str, str] | None

    @property
    def op(self) -> str | None:
        return self.id.removeprefix("ops/") if self.id.startswith("ops/") else None


def probe_page(record: Record, stacks: Sequence[str], destinations: Destinations) -> ProbePage:
    summary, (family, _, name) = record.summary, record.info.id.partition("/")
    newest, found = summary.newest, problems.problems(record, stacks)
    current = [one for one in found if newest and one.example.stack == newest.lead.stack]
    related = _related(newest) if newest else []
    traced = {fault.known_issue for fault in (*related, *(one.fault for one in found)) if fault}
    reports = {one.id: one for some in summary.reports.values() for one in some if one.id not in traced}
    still_open = summary.reports[newest.lead.stack] if newest else []
    advice = summary.advice(summary.rulings, destinations) if summary.failures or summary.workarounds else []
    return ProbePage(
        id=record.info.id,
        apis=record.info.apis,
        excuse=record.info.excuse,
        newest=newest,
        sweeps=_sweeps(record),
        story=summary.story,
        kernels=kernel_sentence(name) if family == "ops" else None,
        current=current,
        earlier=[one for one in found if not (newest and one.example.stack == newest.lead.stack)],
        related=related,
        regressions=record.regressions,
        refuted=summary.refuted,
        reports=[one for one in reports.values() if one in still_open],
        closed_reports=[one for one in reports.values() if one not in still_open],
        advice=[(one, _workaround_script(one.offer, record) if one.offer else None) for one in advice],
        offers_by_culprit=_offers_by_culprit(record),
        table=case_table(summary.cells, stacks),
        disputed=[one for one in reversed(summary.rulings) if one.others and one.dissent],
        fallbacks=problems.fallbacks(summary.rulings, stacks),
        caveats=problems.caveats(record.run, stacks),
        speeds=_speeds(record.run),
        launches=_launches(summary.rulings, stacks),
        script=script_of(newest.lead, record) if newest and not newest.lead.fails else None,
        transitions=transitions(record.ended + record.run) if record.ended else [],
        seen=(record.first_seen[:10], max(one.last_seen for one in record.run)[:10]) if record.run else None,
    )


def advice_by_culprit(pages: Iterable[ProbePage]) -> dict[str, dict[str, list[str]]]:
    """For each op, the advice that mended a failure which it caused elsewhere, with those probes."""
    found: dict[str, dict[str, list[str]]] = {}
    for page in sorted(pages, key=lambda page: by_use(page.id)):
        for culprit, offers in page.offers_by_culprit.items():
            for offer in offers:
                found.setdefault(culprit, {}).setdefault(offer.advice, []).append(page.id)
    return found


def _offers_by_culprit(record: Record) -> dict[str, list[Offer]]:
    groups: dict[str, list[Ruling]] = {}
    for failure in record.summary.failures:
        if (culprit := failure.result.outcome.culprit) and record.info.id != f"ops/{culprit}":
            groups.setdefault(culprit, []).append(failure)
    return {culprit: record.summary.offers(failures) for culprit, failures in groups.items()}


def _related(newest: Cell) -> list[Fault]:
    result, own = newest.lead.result, faults_in(newest.failures)
    near = related_faults(result.case.probe, [ruling.result for ruling in newest.rulings])
    return [fault for fault in near if fault.affects(result.setting.metal) and fault not in own]


def _sweeps(record: Record) -> list[str]:
    """A sentence for each sweep of the newest stack that has one."""
    swept = {setting: info.agreeing_calls for setting, info in record.versions.items() if info.agreeing_calls}
    sentences = []
    for setting, counts in swept.items():
        if setting.stack == next(reversed(swept)).stack:
            shares = listing(f"{counts[dtype]:,} in {dtype}" for dtype in sorted(counts, key=dtype_order))
            cell = record.summary.cells.get(setting.stack)
            others = any(one.case.variant.startswith(GENERATED) for one in cell.failures) if cell else False
            sentences.append(
                f"On {setting.stack}, {counted(sum(counts.values()), 'generated call')} gave the CPU's "
                f"values ({source(setting)}): {shares}.{' Others did not, and are listed below.' * others}"
            )
    return sentences


def _workaround_script(offer: Offer, record: Record) -> Script | None:
    ran = (
        one
        for one in reversed(record.summary.rulings)
        if one.result.case.variant == offer.variant and one.stack in offer.stacks and one.works
    )
    return next((script_of(ruling, record) for ruling in ran), None)


def _speeds(results: Sequence[Result]) -> list[Speed]:
    return [
        Speed(result, metrics["gpu_step_ms"], metrics["cpu_step_ms"])
        for result in reversed(results)
        if (metrics := result.outcome.metrics)
        and result.setting.evidence == Evidence.MEASURED
        and checks_values(result)
        and not result.is_workaround
        and metrics.get("gpu_step_ms", 0) > 0
        and metrics.get("cpu_step_ms", 0) > 0
    ]


def _launches(rulings: Iterable[Ruling], stacks: Sequence[str]) -> list[Launches]:
    groups: dict[tuple[str, int, str], set[str]] = {}
    for result, _, _ in rulings:
        if (count := result.outcome.metrics.get("launches")) and not result.is_workaround:
            key = (" ".join(result.case[1:]), round(count), source(result.setting))
            groups.setdefault(key, set()).add(result.setting.stack)
    order = sorted(groups, key=lambda key: (not key[0].startswith("default "), key[0]))
    return [Launches(*key, release_ranges(groups[key], stacks)) for key in order]
