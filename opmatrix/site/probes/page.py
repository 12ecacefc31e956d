"""All that the page of one probe or op shows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from opmatrix.analysis.advice.remedies import Offer, Upgrade
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.grades import Cell, Disagreement, grade, worst_grade
from opmatrix.analysis.history.kernel_history import kernel_sentence
from opmatrix.analysis.history.since import Answer
from opmatrix.analysis.known_issues import KnownIssue
from opmatrix.analysis.summary import summarise
from opmatrix.analysis.usage import probe_order
from opmatrix.analysis.wording import describe_result, release_ranges
from opmatrix.model import Evidence, Result, Status
from opmatrix.site.probes import findings
from opmatrix.site.probes.case_table import CaseTable, case_table
from opmatrix.site.probes.history import Transition, transitions
from opmatrix.site.survey.reading import Record


class Snippet(NamedTuple):
    """A script, with the stored result that it reproduces."""

    result: Result
    verdict: str
    script: str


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
    answers: Sequence[Answer]
    faults: Sequence[Fault]
    # For an op, whose GPU kernel it has, and in which releases.
    kernels: str | None
    table: CaseTable
    failures: list[findings.Finding]
    fallbacks: list[findings.Fallback]
    caveats: list[findings.Finding]
    disagreements: list[Disagreement]
    workarounds: list[tuple[Offer, Snippet | None]]
    # Each later stack that mends failures, with the releases that have them.
    upgrades: list[tuple[Upgrade, str]]
    reports: Sequence[KnownIssue]
    transitions: list[Transition]
    # The first and last day on which it was run.
    seen: tuple[str, str] | None
    speeds: list[Speed]
    launches: list[Launches]
    snippets: list[Snippet]

    @property
    def widest_answer(self) -> Answer:
        """The strongest evidence may cover one release alone. This one tells since when the probe runs."""
        run = [answer for answer in self.answers if answer.evidence != Evidence.DECLARED]
        return max(run or self.answers, key=lambda answer: len(answer.stacks))

    @property
    def op(self) -> str | None:
        return self.id.removeprefix("ops/") if self.id.startswith("ops/") else None


def probe_page(record: Record, cells: dict[str, Cell], stacks: Sequence[str]) -> ProbePage:
    family, _, name = record.info.id.partition("/")
    counted = [result for result in record.counted if result.setting.evidence != Evidence.DECLARED]
    summary = summarise(replace(record.info, workarounds=record.workarounds), record.results)
    mended: dict[Upgrade, set[str]] = {}
    for stack, upgrade in summary.upgrades.items():
        mended.setdefault(upgrade, set()).add(stack)
    return ProbePage(
        id=record.info.id,
        apis=record.info.apis,
        excuse=record.info.excuse,
        answers=summary.answers,
        faults=summary.faults,
        kernels=kernel_sentence(name) if family == "ops" else None,
        table=case_table(record.counted, cells, stacks),
        failures=findings.failures(counted, stacks),
        fallbacks=findings.fallbacks(counted, stacks),
        caveats=findings.caveats(counted, stacks),
        disagreements=[one for cell in cells.values() for one in cell.disagreements],
        workarounds=[(offer, _workaround_snippet(offer, record)) for offer in summary.offers],
        upgrades=[(upgrade, release_ranges(where, stacks)) for upgrade, where in mended.items()],
        reports=summary.issues,
        transitions=transitions(record.ended + record.run) if record.ended else [],
        seen=_seen(record.ended + record.run),
        speeds=_speeds(counted),
        launches=_launches(counted, stacks),
        snippets=_snippets(counted, record),
    )


class Borrowed(NamedTuple):
    """Advice that mended other probes in which an op was the culprit."""

    offer: Offer
    probes: list[str]
    dtypes: set[str]


def advice_by_culprit(pages: Iterable[ProbePage]) -> dict[str, list[Borrowed]]:
    """For each op, the advice that mended a failure which it caused elsewhere. metalfix comes first."""
    found: dict[str, dict[str, Borrowed]] = {}
    for page in sorted(pages, key=lambda page: probe_order(page.id)):
        for (offer, _), failure in product(page.workarounds, page.failures):
            mended = failure.places.intersection(product(offer.mends, offer.dtypes, offer.stacks))
            if mended and failure.culprit and failure.culprit != page.op:
                key = "" if offer.is_metalfix else offer.advice
                borrowed = found.setdefault(failure.culprit, {}).setdefault(key, Borrowed(offer, [], set()))
                borrowed.probes.extend({page.id}.difference(borrowed.probes))
                borrowed.dtypes.update(dtype for _, dtype, _ in mended)
    return {op: [advice[key] for key in sorted(advice, key=bool)] for op, advice in found.items()}


def _seen(history: Sequence[Result]) -> tuple[str, str] | None:
    if not history:
        return None
    return min(result.first_seen for result in history)[:10], max(result.last_seen for result in history)[:10]


def _snippets(results: Sequence[Result], record: Record) -> list[Snippet]:
    """One for each variant, set to its worst case; those that fail come first."""
    variants: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        variants.setdefault(result.case.variant, {}).setdefault(grade(result.outcome), []).append(result)
    chosen = [findings.most_telling(by_grade[worst_grade(by_grade)]) for by_grade in variants.values()]
    chosen.sort(key=lambda r: (r.outcome.status != Status.FAIL, r.case.variant != "default", r.case.variant))
    return [snippet for result in chosen if (snippet := _snippet(result, record))]


def _workaround_snippet(offer: Offer, record: Record) -> Snippet | None:
    ran = [
        result
        for result in record.run
        if result.case.variant == offer.variant
        and result.setting.stack in offer.stacks
        and result.outcome.ran
    ]
    return _snippet(findings.most_telling(ran), record) if ran else None


def _snippet(result: Result, record: Record) -> Snippet | None:
    script = record.snippet(result)
    return Snippet(result, describe_result(result), script) if script else None


def _speeds(results: Sequence[Result]) -> list[Speed]:
    return [
        Speed(result, metrics["gpu_step_ms"], metrics["cpu_step_ms"])
        for result in reversed(results)
        if (metrics := result.outcome.metrics)
        and result.setting.evidence == Evidence.MEASURED
        and not result.setting.host.is_virtual
        and metrics.get("gpu_step_ms", 0) > 0
        and metrics.get("cpu_step_ms", 0) > 0
    ]


def _launches(results: Sequence[Result], stacks: Sequence[str]) -> list[Launches]:
    groups: dict[tuple[str, int, str], set[str]] = {}
    for result in results:
        if count := result.outcome.metrics.get("launches"):
            key = (" ".join(result.case[1:]), round(count), findings.source(result.setting))
            groups.setdefault(key, set()).add(result.setting.stack)
    order = sorted(groups, key=lambda key: (not key[0].startswith("default "), key[0]))
    return [Launches(*key, release_ranges(groups[key], stacks)) for key in order]
