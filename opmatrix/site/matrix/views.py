"""What a cell of the matrix says under each choice of filters. The browser only looks these up."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from opmatrix.analysis.cells import Cell, cell
from opmatrix.analysis.rule import SILENT, Ruling, Verdict, decide
from opmatrix.analysis.summary import faults_in
from opmatrix.analysis.wording import capitalised, describe_exceptions
from opmatrix.model import Case, Evidence, Result, Setting
from opmatrix.site.matrix.badges import Badge, badge, facts_of

# Stands for a dtype or mode that no case names. A declared case can hold for every one.
OTHER = "*"
_Value = TypeVar("_Value", bound=Hashable)


class Numbering(Generic[_Value]):
    """Gives each distinct value a number, so that a file holds it once."""

    def __init__(self) -> None:
        self.values: dict[_Value, int] = {}

    def __call__(self, value: _Value) -> int:
        return self.values.setdefault(value, len(self.values))


class Marks(NamedTuple):
    """What a cell shows besides its cases' verdicts."""

    # Whether anything was reported in public, and whether that was wrong values or a crash.
    is_reported: bool
    is_hazard: bool
    # The cases, without their probe, whose verdict moved since the release before.
    changed: frozenset[tuple[str, ...]]


class View(NamedTuple):
    badge: Badge
    status: str
    is_silent: bool
    is_changed: bool
    is_reported: bool
    exceptions: str
    faults: tuple[str, ...]


def view_of(there: Cell, marks: Marks) -> View:
    exceptions = describe_exceptions(there)
    return View(
        badge(there, is_reported=marks.is_hazard),
        # That tf.data uses the CPU is no fallback.
        status="" if there.verdict is Verdict.PIPELINE and not there.failures else there.status,
        is_silent=any(failure.verdict in SILENT for failure in there.failures),
        is_changed=any(ruling.case[1:] in marks.changed for ruling in there.rulings),
        is_reported=marks.is_reported,
        exceptions=exceptions and f"{capitalised(exceptions)}.",
        faults=tuple(fault.id for fault in faults_in(there.failures)),
    )


class FilteredViews:
    """A cell names a table for each "evidence|host", and that table a view for each "dtype|mode"."""

    def __init__(self) -> None:
        self.views = Numbering[View]()
        self.tables = Numbering[tuple[tuple[str, int], ...]]()
        self.cells = Numbering[tuple[tuple[str, int], ...]]()
        self.choices: dict[str, set[str]] = {"dtype": set(), "mode": set(), "host": set()}
        self._known: dict[object, int] = {}

    def add(self, results: Sequence[Result], marks: Marks) -> int:
        """From one probe's results on one stack."""
        sources: dict[str, list[Result]] = {}
        for result in results:
            for key in product({"", result.setting.evidence}, {"", host_name(result.setting)}):
                sources.setdefault("|".join(key), []).append(result)
        self.choices["host"].update(key.partition("|")[2] for key in sources)
        # A stand-in's host picks the same results as its evidence.
        distinct = {tuple(map(id, some)): some for some in sources.values()}
        tables = {key: self._table(decide(some), marks) for key, some in distinct.items()}
        return self.cells(tuple((key, tables[tuple(map(id, sources[key]))]) for key in sorted(sources)))

    def _table(self, rulings: Sequence[Ruling], marks: Marks) -> int:
        facts = [(one.case, one, (facts_of(one), *faults_in([one]))) for one in rulings]
        if (whole := (marks, *(fact for _, _, fact in facts), "table")) not in self._known:
            dtypes, modes = {case.dtype for case, _, _ in facts}, {case.mode for case, _, _ in facts}
            self.choices["dtype"].update(dtypes)
            self.choices["mode"].update(modes)
            table = []
            for dtype, mode in product(_options(dtypes), _options(modes)):
                if chosen := [one for one in facts if _fits(one[0], dtype, mode)]:
                    if (key := (marks, *(fact for _, _, fact in chosen))) not in self._known:
                        self._known[key] = self.views(view_of(cell([one for _, one, _ in chosen]), marks))
                    table.append((f"{dtype}|{mode}", self._known[key]))
            self._known[whole] = self.tables(tuple(table))
        return self._known[whole]

    def as_json(self) -> dict[str, object]:
        return {
            "views": list(self.views.values),
            "tables": list(map(dict, self.tables.values)),
            "cells": list(map(dict, self.cells.values)),
        }


def host_name(setting: Setting) -> str:
    return "" if setting.evidence == Evidence.DECLARED else str(setting.host)


def _options(named: Collection[str]) -> list[str]:
    return ["", *sorted(name or OTHER for name in named)]


def _fits(case: Case, dtype: str, mode: str) -> bool:
    return (not dtype or case.dtype in (dtype, "")) and (not mode or case.mode in (mode, ""))
