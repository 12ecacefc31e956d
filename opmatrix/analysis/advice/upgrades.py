"""Which later stack to advise. Never one with a known fault for the program, or with no verdict for it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from opmatrix.analysis.cells import Cell, by_probe, cell, cells
from opmatrix.analysis.faults import Fault, all_faults
from opmatrix.analysis.history.credit import credit_between
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import FAILING, SILENT, UNCHECKED, WORKING, Ruling, Timeline, Verdict, could_show
from opmatrix.model import Case, Evidence
from opmatrix.stacks.catalog import all_stacks, install_line, stack_by_id
from opmatrix.store.results import Results

# A failure does not show the rest of the program. Nearly every program has these.
EVERYDAY = ("layers/Dense", "layers/Conv2D", "optimizers/Adam")
# The stacks that may be advised, each with the command that installs it.
Destinations = Mapping[str, str]


@dataclass(frozen=True)
class Upgrade:
    """A later stack on which the cases that failed all work."""

    # Those cases there.
    cell: Cell
    source: str
    command: str
    timeline: Timeline = field(repr=False)

    @property
    def stack(self) -> str:
        return self.cell.lead.stack

    @property
    def credit(self) -> str:
        """Which part of the stack made the difference, in a sentence."""
        return credit_between(self.timeline, self.source, self.stack).sentence


def destinations_for(store: Results, arch: str = "arm64") -> Destinations:
    """The stacks that install on that Mac, and on which no everyday layer or optimizer is known to fail."""
    usual = "default", "float32"
    groups = by_probe(one for one in store.current_undated(EVERYDAY) if one.case[1:3] == usual).values()
    unsafe = {stack for group in groups for stack, there in cells(group).items() if there.verdict in FAILING}
    return {
        stack.id: install_line(stack, stack.python_on(arch), arch)
        for stack in all_stacks()
        if stack.id not in unsafe and stack.pythons(arch)
    }


def upgrade_for(
    failures: Sequence[Ruling],
    probe: Mapping[str, Cell],
    timelines: Mapping[Case, Timeline],
    destinations: Destinations,
) -> Upgrade | None:
    """The newest safe stack after these failures, from their probe's cells. One that was checked wins."""
    last = max(failures, key=lambda failure: release_order(failure.stack))
    wanted = {failure.case: failure.result for failure in failures}
    unchecked = None
    for stack, there in reversed(list(probe.items())):
        if stack == last.stack:
            break
        if stack not in destinations or not _is_safe(there, {case.variant for case in wanted}):
            continue
        again = [one for case in wanted if (one := timelines[case].get(stack))]
        gone = [one for one in again if one.works and could_show(one.result, wanted[one.case])]
        if len(gone) == len(wanted):
            upgrade = Upgrade(cell(gone), last.stack, destinations[stack], timelines[last.case])
            if upgrade.cell.verdict not in UNCHECKED:
                return upgrade
            unchecked = unchecked or upgrade
    return unchecked


def safe_upgrade(
    store: Results,
    stack: str,
    probes: Iterable[str] = (),
    ops: Collection[str] = (),
    faults: Collection[Fault] | None = None,
    arch: str = "arm64",
) -> str | None:
    """The newest later stack for a program that uses these probes' subjects and runs these ops.

    `faults` are those whose trigger the program meets. By default they are those whose ops it runs, apart
    from any with a rare trigger that its present stack has too, where a check would find it by itself.
    """
    if faults is None:
        metal = stack_by_id(stack).metal
        faults = [one for one in all_faults() if _runs(one, ops) and (one.ordinary or not one.affects(metal))]
    wanted = {*probes, *(f"ops/{op}" for op in ops)}
    uses = [cells(group) for group in by_probe(store.current_undated(wanted)).values()]
    # An op that no stack's probe can run, such as IteratorGetNext, tells no stack from another.
    uses = [use for use in uses if any(one.verdict != Verdict.NOT_APPLICABLE for one in use.values())]
    for later in reversed(all_stacks()) if uses else ():
        if (
            release_order(later.id) > release_order(stack)
            and later.pythons(arch)
            and all(_is_safe(use.get(later.id)) for use in uses)
            and not any(fault.may_affect(later.metal) for fault in faults)
        ):
            return later.id
    return None


def _runs(fault: Fault, ops: Collection[str]) -> bool:
    """A fusion needs two of the ops that it joins. Of a fault's other kernels, any one will do."""
    return len(set(fault.ops).intersection(ops)) >= min(2, len(fault.written) or 1)


def _is_safe(there: Cell | None, variants: Iterable[str] = ()) -> bool:
    """Whether ordinary use works, and neither training nor a form of these variants goes wrong silently."""
    if there is None or there.verdict not in WORKING or there.evidence == Evidence.DECLARED:
        return False
    return not any(
        failure.verdict in SILENT
        and failure.case.dtype == there.lead.case.dtype
        and failure.case.variant.startswith(("gradient", *variants))
        for failure in there.failures
    )
