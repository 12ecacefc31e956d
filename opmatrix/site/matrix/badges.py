"""How a cell reads in a table."""

from __future__ import annotations

from typing import NamedTuple

from opmatrix.analysis.cells import Cell
from opmatrix.analysis.rule import FAILING, SILENT, Ruling, Verdict
from opmatrix.model import Evidence

_SOURCES = {
    Evidence.MEASURED: "Mac",
    Evidence.EMULATED: "emu",
    Evidence.SIMULATED: "sim",
    Evidence.DECLARED: "decl",
}
STYLES = {
    Verdict.WRONG_VALUES: "wrong",
    Verdict.AT_RISK: "risk",
    Verdict.STOPS: "stops",
    Verdict.PARTLY_CPU: "cpu unchecked",
    Verdict.CPU: "cpu",
    Verdict.NOT_CHECKED: "unchecked",
    Verdict.NO_VERDICT: "unknown",
    Verdict.RIGHT: "right",
    Verdict.PIPELINE: "pipeline",
    Verdict.NOT_APPLICABLE: "skip",
}
_MOST_TRIGGERS = 2


class Badge(NamedTuple):
    css: str
    words: str
    # The exceptions, or the part of ordinary use that fails.
    qualifier: str
    # The evidence, and the marks for a public report and for a disagreement.
    basis: str


def badge(cell: Cell, *, is_reported: bool = False) -> Badge:
    css, qualifier = STYLES[cell.verdict], cell.qualifier
    if cell.failures and cell.verdict not in FAILING:
        css += " but-wrong" if cell.failures[0].verdict in SILENT else " but-stops"
        if len(triggers := list(cell.triggers)) > _MOST_TRIGGERS:
            qualifier = f"except {triggers[0]} and {len(triggers) - 1} more"
    css += " declared" * (cell.evidence == Evidence.DECLARED)
    source = "VM" if cell.lead.result.setting.host.is_virtual else _SOURCES[cell.evidence]
    return Badge(css, cell.words, qualifier, source + " †" * is_reported + " ≠" * cell.is_disputed)


def facts_of(ruling: Ruling) -> tuple[object, ...]:
    """All that a badge takes from a ruling. Few rulings differ in these, so badges are worked out once."""
    result, verdict, others = ruling
    setting, is_disputed = result.setting, bool(others and ruling.dissent)
    return result.case[1:], verdict, result.outcome.reason, setting.evidence, setting.host.gpu, is_disputed
