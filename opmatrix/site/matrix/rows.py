"""The home page's matrix: its rows, and the compact data from which the browser filters them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from opmatrix.analysis.faults import Fault, all_faults, faults_for_probe
from opmatrix.analysis.grades import GRADES, VERDICTS, Cell, by_stack, grade, ordinary
from opmatrix.analysis.known_issues import issues_for_probe
from opmatrix.analysis.usage import probe_order
from opmatrix.model import EVIDENCE, FAMILIES, Evidence, ProbeInfo, Reason, Result, Setting, Status
from opmatrix.site.matrix.badges import LABELS
from opmatrix.site.matrix.facts import (
    ORDINARY,
    OTHER_DTYPE,
    OTHER_VARIANT,
    Fact,
    Shown,
    leading,
    listed_fault_facts,
    shown,
)

# A public report of one of these marks the cell.
_HAZARDS = (Reason.WRONG_RESULT, Reason.CRASH)
_Value = TypeVar("_Value", bound=Hashable)


class _Numbering(Generic[_Value]):
    """Gives each distinct value a number, so that the page holds it once."""

    def __init__(self) -> None:
        self.values: dict[_Value, int] = {}

    def __call__(self, value: _Value) -> int:
        return self.values.setdefault(value, len(self.values))


@dataclass(frozen=True)
class Row:
    info: ProbeInfo
    family: str
    name: str
    cells: Mapping[str, Shown]
    reports: int
    # The culprits of its failures, by which a search finds it too.
    culprits: tuple[str, ...]
    line: int

    @property
    def probe(self) -> str:
        return self.info.id


def family_and_name(probe: str) -> tuple[str, str]:
    family, _, name = probe.partition("/")
    return (family, name.strip() or probe) if family in FAMILIES else ("other", probe)


def _can_reach_the_plugin(cell: Cell) -> bool:
    """Not if the stack lacks the API, or if all of the work goes to the CPU."""
    if cell.counts.keys() <= {Status.FALLBACK, Status.SKIP}:
        return any(result.outcome.gpu_ops for result in cell.results)
    return True


class Matrix:
    """A row names a line, and a line a cell for each stack.

    A cell is three flags (disputed, hazard reported, anything reported) and then the numbers of its facts.
    """

    def __init__(self, stacks: Sequence[str]) -> None:
        self.stacks = stacks
        self._rows: list[Row] = []
        # Plain tuples with the fields of Fact, which are much quicker to make.
        self._facts = _Numbering[tuple[object, ...]]()
        self._cells = _Numbering[tuple[int, ...]]()
        self._lines = _Numbering[tuple[int, ...]]()
        self._empty = self._cells((0, 0, 0))
        self._shown: dict[int, Shown] = {}
        self._hosts: dict[int, str] = {}

    def add(self, info: ProbeInfo, counted: Sequence[Result], cells: Mapping[str, Cell]) -> Row:
        """`counted` are the probe's results without its workarounds."""
        probe, groups = info.id, by_stack(counted)
        usual = {result.case[1:3] for result in ordinary(counted)}
        story = _Story(probe, counted, usual, faults_for_probe(probe, results=counted))
        line = tuple(
            self._cell(story, groups[stack], cells[stack]) if stack in cells else self._empty
            for stack in self.stacks
        )
        culprits = {r.outcome.culprit or "" for r in counted if r.outcome.status == Status.FAIL}
        row = Row(
            info,
            *family_and_name(probe),
            cells={stack: self._shown[cell] for stack, cell in zip(self.stacks, line) if stack in cells},
            reports=len(issues_for_probe(probe)),
            culprits=tuple(sorted(culprits - {"", probe.partition("/")[2]})),
            line=self._lines(line),
        )
        self._rows.append(row)
        return row

    def _cell(self, story: _Story, results: Sequence[Result], cell: Cell) -> int:
        facts = list(self._facts_of(story, results, cell))
        metal = results[0].setting.metal
        reachable = story.faults and _can_reach_the_plugin(cell)
        for fault in faults_for_probe(story.probe, metal) if reachable else ():
            if not any(map(fault.explains, results)):
                facts += listed_fault_facts(fault, story.results, cell)
        reports = issues_for_probe(story.probe, metal)
        disputed, hazard = bool(cell.disagreements), any(report.kind in _HAZARDS for report in reports)
        number = self._cells((int(disputed), int(hazard), int(bool(reports)), *map(self._facts, facts)))
        if number not in self._shown:
            self._shown[number] = shown(map(Fact._make, facts), hazard=hazard, disputed=disputed)
        return number

    def _facts_of(self, story: _Story, results: Sequence[Result], cell: Cell) -> Iterator[tuple[object, ...]]:
        leads = by_evidence = by_host = set(map(id, cell.results))
        if has_rivals := len(leads) < len(results):
            by_evidence = leading(results, lambda result: result.setting.evidence)
            if len({self._host(result.setting) for result in results}) > 1:
                by_host = leading(results, lambda result: self._host(result.setting))
        setting = None
        for result in results:
            if result.setting is not setting:
                setting = result.setting
                evidence, host, virtual = setting.evidence, self._host(setting), int(setting.host.is_virtual)
                earlier = story.earlier.setdefault((evidence, host), {})
            case, name, identity = result.case[1:], grade(result.outcome), id(result)
            changed = 0
            if name in VERDICTS:
                changed = int(earlier.get(case, name) != name)
                earlier[case] = name
            fault = story.fault_shown_by(result) if story.faults and name == Status.FAIL else ""
            rarity = ORDINARY if fault else story.rarity[case]
            standing = (
                (int(identity in leads), int(identity in by_evidence), int(identity in by_host))
                if has_rivals
                else (1, 1, 1)
            )
            yield (*case, name, evidence, host, rarity, *standing, changed, virtual, fault)

    def _host(self, setting: Setting) -> str:
        if id(setting) not in self._hosts:
            self._hosts[id(setting)] = "" if setting.evidence == Evidence.DECLARED else str(setting.host)
        return self._hosts[id(setting)]

    def rows(self) -> list[Row]:
        """By family and name, with TensorFlow's internal ops, such as _FusedMatMul, after the public ones."""
        return sorted(self._rows, key=lambda row: (probe_order(row.probe.replace("/_", "/~")), row.probe))

    def choices(self) -> dict[str, list[str]]:
        """What the dtype, mode and host filters offer."""
        facts = list(map(Fact._make, self._facts.values))
        return {name: sorted({getattr(f, name) for f in facts} - {""}) for name in ("dtype", "mode", "host")}

    def as_json(self) -> dict[str, object]:
        return {
            "stacks": self.stacks,
            "grades": GRADES,
            "evidence": EVIDENCE,
            "labels": LABELS,
            "faults": {fault.id: fault.title for fault in all_faults()},
            "fields": Fact._fields,
            "facts": list(self._facts.values),
            "cells": list(self._cells.values),
            "lines": list(self._lines.values),
            "rows": [row.line for row in self.rows()],
        }


class _Story:
    """What the cells of one row share."""

    def __init__(
        self, probe: str, results: Sequence[Result], usual: set[tuple[str, str]], faults: Sequence[Fault]
    ) -> None:
        self.probe, self.results, self.faults = probe, results, faults
        # For each evidence and host, each case's grade on the last release so far.
        self.earlier: dict[tuple[str, str], dict[tuple[str, ...], str]] = {}
        variants = {variant for variant, _ in usual}
        self.rarity = {
            case[1:]: ORDINARY
            if case[1:3] in usual
            else OTHER_DTYPE
            if case.variant in variants
            else OTHER_VARIANT
            for case in {result.case for result in results}
        }

    def fault_shown_by(self, result: Result) -> str:
        return next((fault.id for fault in self.faults if fault.explains(result)), "")
