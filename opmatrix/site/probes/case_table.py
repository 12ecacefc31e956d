"""One probe's table of cases by release, newest first, with equal neighbouring releases as one column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from opmatrix.analysis.cells import Cell, case_order, cell
from opmatrix.analysis.rule import Ruling
from opmatrix.analysis.summary import marks_on
from opmatrix.site.matrix.badges import Badge, badge, facts_of

_KNOWN: dict[object, Badge] = {}


class CaseRow(NamedTuple):
    variant: str
    dtype: str
    badges: list[Badge | None]


@dataclass(frozen=True)
class CaseTable:
    # The stacks of each column, oldest first.
    columns: list[list[str]]
    rows: list[CaseRow]


def case_table(cells: Mapping[str, Cell], stacks: Sequence[str]) -> CaseTable:
    """A stack without results ends a column, so that no range claims a release that was not tried."""

    def look(stack: str) -> object:
        rulings = cells[stack].rulings if stack in cells else ()
        return [
            (one.result.case, one.verdict, one.result.setting.evidence, one.others and bool(one.dissent))
            for one in rulings
        ]

    columns = [list(run) for alike, run in groupby(stacks, look) if alike][::-1]
    slots: dict[tuple[str, str], list[list[Ruling]]] = {}
    orders = {}
    for index, run in enumerate(columns):
        for ruling in cells[run[-1]].rulings:
            if (key := ruling.result.case[1:3]) not in slots:
                slots[key], orders[key] = [[] for _ in columns], case_order(ruling.case)
            slots[key][index].append(ruling)
    rows = [CaseRow(*key, list(map(_badge, slots[key]))) for key in sorted(slots, key=orders.__getitem__)]
    return CaseTable(columns, rows)


def _badge(rulings: Sequence[Ruling]) -> Badge | None:
    """For one variant and dtype, in all its modes."""
    if not rulings:
        return None
    is_reported = bool(marks_on(rulings[0].result))
    if (key := (is_reported, *map(facts_of, rulings))) not in _KNOWN:
        _KNOWN[key] = badge(cell(rulings), is_reported=is_reported)
    return _KNOWN[key]
