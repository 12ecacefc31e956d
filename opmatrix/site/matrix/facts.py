"""The cases behind one cell of the matrix, in the form in which the browser filters them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from opmatrix.analysis.faults import Fault
from opmatrix.analysis.grades import GRADES, PIPELINE, Cell, strongest, worst_grade
from opmatrix.model import EVIDENCE, Evidence, Result, Status
from opmatrix.site.matrix.badges import LABELS, Badge, badge

# A cell shows its least rare cases.
ORDINARY, OTHER_DTYPE, OTHER_VARIANT = range(3)


class Fact(NamedTuple):
    """One result."""

    variant: str
    dtype: str
    mode: str
    grade: str
    evidence: str
    host: str
    rarity: int
    # Whether it speaks for its case: with no filter, among its kind of evidence, and on its host.
    leads: int
    leads_evidence: int
    leads_host: int
    # Whether the release before gave another verdict, with the same evidence and host.
    changed: int = 0
    virtual: int = 0
    # The id of the fault of Apple's code that it shows.
    fault: str = ""


class Shown(NamedTuple):
    """What a cell says when no filter is chosen."""

    badge: Badge
    status: Status
    faults: tuple[str, ...]


def leading(results: Sequence[Result], within: Callable[[Result], Hashable]) -> set[int]:
    """The identities of the results that speak for their cases among those with the same key."""
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(within(result), []).append(result)
    return {id(result) for group in groups.values() for result in strongest(group)[0]}


def listed_fault_facts(fault: Fault, run: Iterable[Result], cell: Cell) -> list[Fact]:
    """Stands in for the emulated results of a release for which the fault is listed but none is stored.

    The cases are those that show the fault on another release, or else float32 in any mode.
    """
    cases = {result.case[1:] for result in run if fault.explains(result)} or {("default", "float32", "")}
    measured = {r.case[1:] for r in cell.results if r.setting.evidence == Evidence.MEASURED and r.outcome.ran}
    # A real chip that ran the very case has the last word.
    refuted = set() if cell.is_virtual else measured
    return [
        Fact(
            *case,
            Status.FAIL,
            Evidence.EMULATED,
            "",
            ORDINARY,
            int(case not in refuted),
            1,
            0,
            0,
            0,
            fault.id,
        )
        for case in sorted(cases)
    ]


def shown(facts: Iterable[Fact], *, hazard: bool, disputed: bool) -> Shown:
    """The worst of the least rare cases, marked if rarer ones do worse."""
    cases = [fact for fact in facts if fact.leads]
    tried = [fact for fact in cases if fact.grade != Status.SKIP] or cases
    rarity = min(fact.rarity for fact in tried)
    grades = {fact.grade for fact in tried if fact.rarity == rarity}
    grade, worst = worst_grade(grades), worst_grade(fact.grade for fact in tried)
    deciding = [fact for fact in tried if (fact.rarity, fact.grade) == (rarity, grade)]
    # A fault keeps its own evidence, even if a Mac saw another failure.
    deciding = [fact for fact in deciding if fact.fault] or deciding
    # A pass is as weak as its weakest evidence, and anything else as strong as its strongest.
    pick = max if grade == Status.PASS else min
    speaker = pick(deciding, key=lambda fact: (EVIDENCE.index(fact.evidence), fact.virtual))
    faults = tuple(dict.fromkeys(fact.fault for fact in deciding if fact.fault))
    marks = [worst] * (worst != grade and worst in LABELS["marks"])
    drawn = badge(
        grade,
        speaker.evidence,
        mixed=not faults and len(grades.intersection(GRADES[:3])) > 1,
        marks=marks + ["reported"] * hazard + ["disputed"] * disputed,
        fault=bool(faults),
        virtual=bool(speaker.virtual),
    )
    return Shown(drawn, Status.FALLBACK if grade == PIPELINE else Status(grade), faults)
