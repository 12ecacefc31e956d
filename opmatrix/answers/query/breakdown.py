"""A probe's status by release and dtype, with equal rows folded together."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from opmatrix.analysis.grades import Cell, cells, grade
from opmatrix.analysis.wording import describe_result, listing, release_ranges, shortened
from opmatrix.model import Evidence, Reason, Result, Status


class Line(NamedTuple):
    releases: str
    verdict: str


class Block(NamedTuple):
    """The variants and dtypes that share one story."""

    variants: tuple[str, ...]
    dtypes: tuple[str, ...]
    lines: tuple[Line, ...]


def breakdown(results: Iterable[Result]) -> list[Block]:
    """From one probe's results. The default variant and float32 come first."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if not result.is_workaround:
            groups.setdefault((result.case.variant, result.case.dtype), []).append(result)
    dtypes: dict[tuple[str, tuple[Line, ...]], list[str]] = {}
    for variant, dtype in sorted(groups, key=lambda k: (k[0] != "default", k[0], k[1] != "float32", k[1])):
        dtypes.setdefault((variant, _lines(groups[variant, dtype])), []).append(dtype)
    variants: dict[tuple[tuple[str, ...], tuple[Line, ...]], list[str]] = {}
    for (variant, lines), names in dtypes.items():
        variants.setdefault((tuple(names), lines), []).append(variant)
    return [Block(tuple(names), *shared) for shared, names in variants.items()]


def _lines(results: list[Result]) -> tuple[Line, ...]:
    alike: dict[str, dict[str, Cell]] = {}
    for stack, cell in cells(results).items():
        alike.setdefault(_verdict(cell), {})[stack] = cell
    # Where a variant does not exist is noise beside where it does.
    shown = {
        text: found for text, found in alike.items() if _newest(found).worst.outcome.reason != Reason.ABSENT
    }
    return tuple(
        Line(release_ranges(found), text + _cpu_ops(_newest(found)))
        for text, found in (shown or alike).items()
    )


def _newest(found: dict[str, Cell]) -> Cell:
    return found[next(reversed(found))]


def _verdict(cell: Cell) -> str:
    text = describe_result(cell.worst)
    worst = [result for result in cell.results if grade(result.outcome) == cell.grade]
    modes = sorted({result.case.mode for result in worst})
    if cell.mixed and len(modes) < len({result.case.mode for result in cell.results}):
        text += f", in {listing(modes)} mode"
    if cell.evidence == Evidence.MEASURED:
        text += f", on {'; '.join(sorted({str(result.setting.host) for result in worst}))}"
    culprits = sorted({result.outcome.culprit for result in worst if result.outcome.culprit})
    if culprits and cell.grade == Status.FAIL:
        text += f"; culprit {listing(culprits)}"
    if any(result.outcome.flaky for result in worst):
        text += "; flaky"
    for other in sorted({_rival(one.other) for one in cell.disagreements}):
        text += f"; but {other}"
    return text


def _rival(result: Result) -> str:
    where = f" on {result.setting.host}" if result.setting.evidence == Evidence.MEASURED else ""
    return describe_result(result) + where


def _cpu_ops(cell: Cell) -> str:
    ops = {
        op
        for result in cell.results
        if grade(result.outcome) == Status.FALLBACK
        for op in result.outcome.cpu_ops
    }
    obvious = {cell.worst.case.probe.removeprefix("ops/")}
    return (
        f"; on the CPU: {shortened(sorted(ops), 6)}"
        if cell.grade == Status.FALLBACK and ops - obvious
        else ""
    )
