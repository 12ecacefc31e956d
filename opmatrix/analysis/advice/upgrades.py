"""Which later stack to advise. Never one with a known fault for the program, or with no verdict for it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from opmatrix.analysis.cells import Cell, by_probe, cells
from opmatrix.analysis.faults import Fault, all_faults
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import WORKING, Verdict
from opmatrix.stacks.catalog import all_stacks
from opmatrix.store.results import Results


def safe_upgrade(
    store: Results,
    stack: str,
    probes: Iterable[str] = (),
    ops: Collection[str] = (),
    faults: Collection[Fault] | None = None,
) -> str | None:
    """The newest later stack for a program that uses these probes' subjects and runs these ops.

    `faults` are those whose trigger the program meets; by default, all of which it runs every op.
    """
    if faults is None:
        faults = [fault for fault in all_faults() if fault.ops and set(fault.ops).issubset(ops)]
    wanted = {*probes, *(f"ops/{op}" for op in ops)}
    uses = [cells(group) for group in by_probe(store.current_undated(wanted)).values()]
    # An op that no stack's probe can run, such as IteratorGetNext, tells no stack from another.
    uses = [use for use in uses if any(one.verdict != Verdict.NOT_APPLICABLE for one in use.values())]
    for later in reversed(all_stacks()) if uses else ():
        if (
            release_order(later.id) > release_order(stack)
            and all(_is_safe(use.get(later.id)) for use in uses)
            and not any(fault.affects(later.metal) for fault in faults)
        ):
            return later.id
    return None


def _is_safe(there: Cell | None, variants: Iterable[str] = ()) -> bool:
    """Whether ordinary use works, and neither training nor a form of these variants goes wrong silently."""
    if there is None or there.verdict not in WORKING:
        return False
    return not any(
        failure.verdict != Verdict.STOPS
        and failure.case.dtype == there.lead.case.dtype
        and failure.case.variant.startswith(("gradient", *variants))
        for failure in there.failures
    )
