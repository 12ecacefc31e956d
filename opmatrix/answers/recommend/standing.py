"""How well one thing that a program uses fares on one stack, by the one rule."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from opmatrix.analysis.cells import GENERATED, Cell, cell
from opmatrix.analysis.rule import FAILING, UNCHECKED, WORKING, Ruling, Verdict
from opmatrix.analysis.summary import Summary, faults_in
from opmatrix.analysis.wording import describe_cell, explain_cell, name_cases

# A stack's cost is the sum over what the program uses, and the lowest wins. A silent wrong value costs more
# than an error. What was not tried or not compared costs more than what is known, since it may be as bad.
_COST_OF_ORDINARY_USE = {
    Verdict.NOT_APPLICABLE: 100_000,
    Verdict.NO_VERDICT: 11_000,
    Verdict.WRONG_VALUES: 10_000,
    Verdict.AT_RISK: 5_000,
    Verdict.STOPS: 3_000,
    Verdict.PARTLY_CPU: 330,
    Verdict.NOT_CHECKED: 300,
    Verdict.CPU: 30,
}
_COST_OF_AN_EXCEPTION = {Verdict.WRONG_VALUES: 50, Verdict.AT_RISK: 10, Verdict.STOPS: 1}


@dataclass(frozen=True)
class Standing:
    # The probe's id, and in brackets the variants that were asked for.
    probe: str
    verdict: Verdict
    # The cell's words with its evidence, such as "right, except masked (emulated)".
    label: str
    cost: int
    # A sentence for each thing that is wrong, with whether metalfix mended it in a run.
    still_wrong: tuple[str, ...] = ()
    # Whether every case ran, by itself or with metalfix.
    works_with_metalfix: bool = False


def nameable_variants(summary: Summary) -> set[str]:
    """Those that a user can ask for. A generated call is named by a hash, and says nothing of a program."""
    variants = {case.variant for case in summary.timelines}
    return {variant for variant in variants - {"default"} if not variant.startswith(GENERATED)}


def standings(
    probe: str, summary: Summary, stacks: Collection[str], variants: Collection[str] = ()
) -> dict[str, Standing]:
    """With `variants`, those count as the ordinary use."""
    cells = _narrowed(summary.cells, variants) if variants else summary.cells
    newest = next(reversed(cells.values()), None)
    name = f"{probe} ({', '.join(sorted(variants))})" if variants else probe
    return {stack: _standing(name, cells.get(stack), newest) for stack in stacks}


def _narrowed(cells: Mapping[str, Cell], variants: Collection[str]) -> dict[str, Cell]:
    chosen = {stack: [one for one in cells[stack].rulings if one.case.variant in variants] for stack in cells}
    return {stack: cell(rulings) for stack, rulings in chosen.items() if rulings}


def _standing(probe: str, found: Cell | None, newest: Cell | None) -> Standing:
    if found is None or newest is None:
        return Standing(probe, Verdict.NO_VERDICT, "no results", _COST_OF_ORDINARY_USE[Verdict.NO_VERDICT])
    # A stack gains nothing from not having been tried or compared in a case that fails on the newest.
    exceptions = found.exceptions
    if newest.failures:
        tried = {ruling.case for ruling in found.rulings if ruling.verdict is not Verdict.NO_VERDICT}
        exceptions += [one for one in newest.exceptions if one.case not in tried]
    worst = max((_COST_OF_AN_EXCEPTION[one.verdict] for one in exceptions), default=0)
    cost = _COST_OF_ORDINARY_USE.get(found.verdict, 0) + worst
    if found.verdict in UNCHECKED and newest.verdict in FAILING:
        cost += _COST_OF_ORDINARY_USE[newest.verdict]
    is_mended = found.verdict in (*FAILING, *WORKING) and all(one.is_mended for one in found.failures)
    return Standing(probe, found.verdict, describe_cell(found), cost, tuple(_still_wrong(found)), is_mended)


def _still_wrong(found: Cell) -> Iterator[str]:
    if found.verdict in (Verdict.NOT_APPLICABLE, Verdict.NO_VERDICT):
        yield explain_cell(found)
    if not found.failures:
        return
    explained = faults_in(found.failures)
    for fault, failures in explained.items():
        yield f"{fault.title}. {_about_metalfix(failures)}"
    cases = {failure.case for failures in explained.values() for failure in failures}
    for verdict in (one for one in Verdict if one in FAILING):
        if rest := [one for one in found.failures if one.verdict is verdict and one.case not in cases]:
            what = {Verdict.WRONG_VALUES: "gives wrong values", Verdict.AT_RISK: "is at risk"}
            where = name_cases(one.case for one in rest)
            yield f"It {what.get(verdict, 'stops')} in these cases: {where}. {_about_metalfix(rest)}"


def _about_metalfix(failures: Collection[Ruling]) -> str:
    mended = sum(failure.is_mended for failure in failures)
    if mended == len(failures):
        return "metalfix mends that."
    if mended:
        return f"metalfix mended {mended} of these {len(failures)} cases."
    was_tried = all(one.rerun for one in failures)
    return "metalfix does not mend that." if was_tried else "There is no verdict with metalfix."
