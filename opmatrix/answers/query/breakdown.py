"""A probe's verdicts by release and dtype, with equal rows folded together."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from opmatrix.analysis.cells import Cell, case_order, cells_of
from opmatrix.analysis.rule import FAILING, ON_THE_CPU, Ruling
from opmatrix.analysis.summary import marks_on
from opmatrix.analysis.wording import describe, listing, release_ranges, shortened
from opmatrix.model import Reason


class Line(NamedTuple):
    releases: str
    verdict: str


class Block(NamedTuple):
    """The variants and dtypes that share one story."""

    variants: tuple[str, ...]
    dtypes: tuple[str, ...]
    lines: tuple[Line, ...]


def breakdown(rulings: Iterable[Ruling]) -> list[Block]:
    """From one probe's rulings. The default variant and float32 come first."""
    groups: dict[tuple[str, str], list[Ruling]] = {}
    for ruling in rulings:
        if not ruling.result.is_workaround:
            groups.setdefault(ruling.result.case[1:3], []).append(ruling)
    dtypes: dict[tuple[str, tuple[Line, ...]], list[str]] = {}
    for variant, dtype in sorted(groups, key=lambda key: case_order(groups[key][0].case)):
        dtypes.setdefault((variant, _lines(groups[variant, dtype])), []).append(dtype)
    variants: dict[tuple[tuple[str, ...], tuple[Line, ...]], list[str]] = {}
    for (variant, lines), names in dtypes.items():
        variants.setdefault((tuple(names), lines), []).append(variant)
    return [Block(tuple(names), *shared) for shared, names in variants.items()]


def _lines(rulings: list[Ruling]) -> tuple[Line, ...]:
    """The newest first."""
    alike: dict[str, list[Cell]] = {}
    for cell in reversed(cells_of(rulings).values()):
        alike.setdefault(_verdict(cell), []).append(cell)
    # Where a variant does not exist is noise beside where it does.
    shown = {
        text: some for text, some in alike.items() if some[0].lead.result.outcome.reason != Reason.ABSENT
    }
    return tuple(
        Line(release_ranges([cell.lead.stack for cell in some]), text + _cpu_ops(some[0]))
        for text, some in (shown or alike).items()
    )


def _verdict(cell: Cell) -> str:
    text = describe(cell.lead.result)
    if cell.verdict in FAILING:
        text += f", {cell.qualifier}" * bool(cell.qualifier)
        if culprits := sorted(filter(None, {one.result.outcome.culprit for one in cell.failures})):
            text += f"; culprit {listing(culprits)}"
    if any(ruling.result.outcome.flaky for ruling in cell.rulings):
        text += "; flaky"
    if marks_on(cell.lead.result):
        text += "; it meets a limit of Metal that is reported below"
    rivals = {describe(other) for ruling in cell.rulings if ruling.others for other in ruling.dissent}
    return text + "".join(f"; but {rival}" for rival in sorted(rivals))


def _cpu_ops(cell: Cell) -> str:
    if cell.verdict not in ON_THE_CPU:
        return ""
    ops = {op for one in cell.rulings if one.verdict in ON_THE_CPU for op in one.result.outcome.cpu_ops}
    is_obvious = ops <= {cell.lead.case.probe.removeprefix("ops/")}
    return "" if is_obvious else f"; on the CPU: {shortened(sorted(ops), 6)}"
