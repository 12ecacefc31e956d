"""One probe's table of dtypes by release, with equal neighbouring releases as one column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from opmatrix.analysis.grades import Cell, by_stack, cell, grade
from opmatrix.model import Result
from opmatrix.site.matrix.badges import Badge, cell_badge

USUAL_DTYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "complex64", "bool")


class CaseRow(NamedTuple):
    variant: str
    dtype: str
    # Named only where the modes of one variant and dtype differ.
    mode: str
    badges: list[Badge | None]


@dataclass(frozen=True)
class CaseTable:
    columns: list[list[str]]
    rows: list[CaseRow]


def case_table(results: Sequence[Result], cells: dict[str, Cell], stacks: Sequence[str]) -> CaseTable:
    """A stack without results ends a column, so that no range claims a release that was not tried."""
    groups = by_stack(results)

    def look(stack: str) -> object:
        if stack not in cells:
            return None
        shown = {(r.case, grade(r.outcome), r.setting.evidence) for r in cells[stack].results}
        return shown, {one.other.case for one in cells[stack].disagreements}

    columns = [list(run) for alike, run in groupby(stacks, look) if alike]
    slots: dict[tuple[str, str], list[list[Result]]] = {}
    for index, run in enumerate(columns):
        counted = {result.case for result in cells[run[0]].results}
        for result in groups[run[0]]:
            if result.case in counted:
                key = (result.case.variant, result.case.dtype)
                slots.setdefault(key, [[] for _ in columns])[index].append(result)
    order = sorted(slots, key=lambda key: (key[0] != "default", key[0], dtype_order(key[1])))
    return CaseTable(columns, [row for key in order for row in _rows(*key, slots[key])])


def dtype_order(dtype: str) -> tuple[int, str]:
    """The most used first."""
    return USUAL_DTYPES.index(dtype) if dtype in USUAL_DTYPES else len(USUAL_DTYPES), dtype


def _rows(variant: str, dtype: str, columns: list[list[Result]]) -> list[CaseRow]:
    modes = sorted({result.case.mode for column in columns for result in column} - {""})
    whole = [cell(column) if column else None for column in columns]
    if len(modes) < 2 or all(not one or len(one.counts) < 2 for one in whole):
        return [CaseRow(variant, dtype, "", [cell_badge(one) if one else None for one in whole])]
    rows = []
    for mode in modes:
        # A declared verdict has no mode, and stands in each.
        chosen = [[result for result in column if result.case.mode in (mode, "")] for column in columns]
        rows.append(
            CaseRow(variant, dtype, mode, [cell_badge(cell(some)) if some else None for some in chosen])
        )
    return rows
