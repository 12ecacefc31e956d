"""The home page's matrix: its rows, and the compact data in which the browser looks up their cells."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from opmatrix.analysis.cells import Cell
from opmatrix.analysis.changes import kind_of
from opmatrix.analysis.faults import all_faults
from opmatrix.analysis.known_issues import KnownIssue
from opmatrix.analysis.rule import verdict_of
from opmatrix.analysis.summary import Summary
from opmatrix.analysis.usage import MOST_USED, by_use
from opmatrix.faults.known import FAULTS
from opmatrix.model import FAMILIES, ProbeInfo, Reason, Result
from opmatrix.site.matrix.views import FilteredViews, Marks, Numbering, View, view_of
from opmatrix.site.survey.reading import Record
from opmatrix.stacks.builds import digest

_MOVES = ("fixed", "regressed", "louder")


@dataclass(frozen=True)
class Row:
    info: ProbeInfo
    family: str
    name: str
    # For each stack, newest first, its view without filters and its number among the filtered cells.
    cells: Sequence[tuple[View, int] | None]
    # The culprits of its failures, by which a search finds it too.
    culprits: tuple[str, ...]

    @property
    def group(self) -> str:
        return "most-used" if self.info.id in MOST_USED else self.family


def family_and_name(probe: str) -> tuple[str, str]:
    family, _, name = probe.partition("/")
    return (family, name.strip() or probe) if family in FAMILIES else ("other", probe)


def _is_hazard(report: KnownIssue) -> bool:
    """A report that was traced to a fault adds nothing to the verdicts of the cases that have that fault."""
    is_traced = any(fault.known_issue == report.id for fault in all_faults())
    return not is_traced and (report.kind in (Reason.WRONG_RESULT, Reason.CRASH) or not report.probes)


class Matrix:
    def __init__(self, stacks: Sequence[str], predecessors: Mapping[str, str]) -> None:
        self._stacks, self._predecessors = stacks[::-1], predecessors
        self._rows: list[Row] = []
        self._filtered = FilteredViews()
        # Most cells are like many others, and working out their views would take minutes.
        self._known: dict[object, tuple[View, int]] = {}
        self._sources = Numbering[object]()

    def add(self, record: Record) -> None:
        probe, summary = record.info.id, record.summary
        groups: dict[str, list[Result]] = {}
        for result in (*record.run, *record.declared):
            if not result.is_workaround:
                groups.setdefault(result.setting.stack, []).append(result)
        source = {id(setting): self._sources((setting.evidence, setting.host)) for setting in record.versions}
        cells = [
            self._cell(there, groups[stack], summary, source) if (there := summary.cells.get(stack)) else None
            for stack in self._stacks
        ]
        culprits = {one.result.outcome.culprit or "" for one in summary.failures} - {
            "",
            probe.partition("/")[2],
        }
        self._rows.append(Row(record.info, *family_and_name(probe), cells, tuple(sorted(culprits))))

    def _cell(
        self, there: Cell, results: Sequence[Result], summary: Summary, source: Mapping[int, int]
    ) -> tuple[View, int]:
        reports = summary.reports[there.lead.stack]
        marks = Marks(bool(reports), any(map(_is_hazard, reports)), self._changed(there, summary))
        key = (
            marks,
            *[(r.case[1:], verdict_of(r), r.outcome.reason, source.get(id(r.setting))) for r in results],
            *[(source.get(id(ruling.result.setting)), len(ruling.others)) for ruling in there.rulings],
            *map(summary.faults_of, there.failures),
        )
        if (known := self._known.get(key)) is None:
            known = self._known[key] = view_of(there, marks), self._filtered.add(results, marks)
        return known

    def _changed(self, there: Cell, summary: Summary) -> frozenset[tuple[str, ...]]:
        earlier, timelines = self._predecessors.get(there.lead.stack, ""), summary.timelines
        return frozenset(
            new.case[1:]
            for new in there.rulings
            if (old := timelines[new.result.case].get(earlier))
            and old.verdict is not new.verdict
            and kind_of(old.result, new.result) in _MOVES
        )

    def rows(self) -> list[Row]:
        return sorted(self._rows, key=lambda row: by_use(row.info.id))

    def choices(self) -> dict[str, list[str]]:
        """What the dtype, mode and host filters offer."""
        return {name: sorted(values - {""}) for name, values in self._filtered.choices.items()}

    def as_json(self) -> dict[str, object]:
        """A row names a line, and a line a view for each stack."""
        views, lines, rows = Numbering[View](), Numbering[tuple[object, ...]](), self.rows()
        numbers = [lines(tuple(cell and views(cell[0]) for cell in row.cells)) for row in rows]
        return {
            "stacks": self._stacks,
            "faults": {fault.id: fault.title for fault in FAULTS},
            "fields": View._fields,
            "views": list(views.values),
            "lines": list(lines.values),
            "rows": numbers,
            "build": self._build,
        }

    def filters_script(self) -> bytes:
        """It is several times the size of the home page, and so is loaded only when a filter needs it."""
        cells = f"JSON.parse({json.dumps(self._filtered_cells)})"
        return f'const filteredCells = {cells}, filteredBuild = "{self._build}";\n'.encode()

    @cached_property
    def _filtered_cells(self) -> str:
        rows = [[cell and cell[1] for cell in row.cells] for row in self.rows()]
        return json.dumps({**self._filtered.as_json(), "rows": rows}, separators=(",", ":"))

    @cached_property
    def _build(self) -> str:
        """By this, a page that was opened before the site was built again can tell that it is old."""
        return digest(self._stacks, [row.info.id for row in self.rows()], self._filtered_cells)
