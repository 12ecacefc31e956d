"""What is said of one probe on one stack: the verdict of its ordinary use, and the exceptions to it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opmatrix.analysis.faults import faults_behind
from opmatrix.analysis.releases import release_order
from opmatrix.analysis.rule import FAILING, SEVERITY, WORKING, Ruling, Verdict, decide
from opmatrix.model import EVIDENCE, Case, Evidence, Reason, Result, Status

# The sweep's variants begin with this.
GENERATED = "sweep-"
USUAL_DTYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "complex64", "bool")


class Cell(NamedTuple):
    """Ordinary use is the default variant in float32, in its worst mode."""

    verdict: Verdict
    # The case of ordinary use that has this verdict.
    lead: Ruling
    ordinary: Sequence[Ruling]
    rulings: Sequence[Ruling]
    # Every case that fails, the worst first.
    failures: Sequence[Ruling]

    @property
    def evidence(self) -> Evidence:
        return self.lead.evidence

    @property
    def exceptions(self) -> list[Ruling]:
        """The failures that the verdict does not cover."""
        return [failure for failure in self.failures if failure.verdict != self.verdict]

    @property
    def triggers(self) -> dict[str, Verdict]:
        """What sets each exception apart, such as "masked" or "float64", the worst first."""
        usual = self.lead.case
        failing = {failure.case[1:3] for failure in self.failures}
        working = {ruling.case.variant for ruling in self.rulings if ruling.works} if failing else ()
        found: dict[str, Verdict] = {}
        for failure in self.exceptions:
            _, variant, dtype, mode = failure.case
            if variant.startswith(GENERATED):
                # Such a variant's own name is a hash.
                name = next((fault.id for fault in faults_behind(failure.result)), "some generated calls")
            elif (variant, dtype) == usual[1:3]:
                name = f"{mode} mode"
            elif dtype != usual.dtype and (usual.variant, dtype) in failing:
                name = dtype
            elif (variant, usual.dtype) in failing or variant not in working:
                name = variant
            else:
                name = f"{variant} in {dtype}"
            # "masked" says enough of "masked-gradient".
            if not any(name.startswith(f"{known}-") for known in found):
                found.setdefault(name, failure.verdict)
        return found

    @property
    def status(self) -> Status:
        """A failure of any case, or else the status of ordinary use."""
        return Status.FAIL if self.failures else self.lead.status

    @property
    def is_disputed(self) -> bool:
        return any(ruling.others and ruling.dissent for ruling in self.rulings)

    @property
    def words(self) -> str:
        """The verdict. What was only read from a wheel says nothing about running."""
        reason = self.lead.result.outcome.reason
        if self.evidence != Evidence.DECLARED or reason == Reason.HOST_KERNEL:
            return self.verdict.value
        return "no kernel" if reason else "has a kernel"

    @property
    def qualifier(self) -> str:
        """Where ordinary use fails only in part, such as "in graph mode"; or else the exceptions."""
        if self.verdict not in FAILING:
            return f"except {', '.join(self.triggers)}" if self.failures else ""
        working = {ruling.case.mode for ruling in self.ordinary if ruling.verdict in WORKING}
        failing = sorted({ruling.case.mode for ruling in self.ordinary if ruling.fails})
        if not working:
            return "in some generated calls" * self.lead.case.variant.startswith(GENERATED)
        return f"in {' and '.join(failing)} mode" if working.isdisjoint(failing) else "in some cases"

    @property
    def label(self) -> str:
        """Such as "right, except masked, float64"."""
        qualifier = self.qualifier
        return (
            f"{self.words}{' ' if self.verdict in FAILING else ', '}{qualifier}" if qualifier else self.words
        )


def cells(results: Iterable[Result]) -> dict[str, Cell]:
    """A cell for each stack, oldest first, from one probe's current results."""
    return cells_of(decide(results))


def cells_of(rulings: Iterable[Ruling]) -> dict[str, Cell]:
    """Workarounds do not count."""
    counted = [ruling for ruling in rulings if not ruling.result.is_workaround]
    return {stack: cell(group) for stack, group in by_stack(counted).items()}


def newest_cell(cells: Mapping[str, Cell]) -> Cell | None:
    """That of the newest stack on which a run gave a verdict. Without one, the newest that says anything."""
    return max(
        reversed(list(cells.values())),
        key=lambda one: (one.verdict in FAILING | WORKING, one.evidence != Evidence.DECLARED),
        default=None,
    )


def cell(rulings: Sequence[Ruling]) -> Cell:
    """Sum up one or more rulings of one probe on one stack."""
    usual = ordinary(rulings)
    lead = min(usual, key=_severity)
    verdict = lead.verdict
    if verdict is Verdict.CPU and any(ruling.verdict is Verdict.NOT_CHECKED for ruling in usual):
        verdict = Verdict.PARTLY_CPU
    failures = [ruling for ruling in rulings if ruling.verdict in FAILING]
    failures.sort(key=lambda ruling: (SEVERITY[ruling.verdict], case_order(ruling.case)))
    return Cell(verdict, lead, usual, rulings, failures)


def ordinary(rulings: Sequence[Ruling]) -> list[Ruling]:
    """Without a default variant, every variant is ordinary; without float32, the most usual dtype is."""
    absent = Verdict.NOT_APPLICABLE
    applicable = [ruling for ruling in rulings if ruling.verdict is not absent] or rulings
    plain = (
        [ruling for ruling in applicable if ruling.result.case.variant == "default"]
        or [ruling for ruling in applicable if not ruling.case.variant.startswith(GENERATED)]
        or applicable
    )
    dtypes = {ruling.result.case.dtype for ruling in plain}
    dtype = "float32" if "float32" in dtypes else min(dtypes, key=dtype_order)
    return [ruling for ruling in plain if ruling.result.case.dtype == dtype]


def by_probe(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.case.probe, []).append(result)
    return groups


def by_stack(rulings: Iterable[Ruling]) -> dict[str, list[Ruling]]:
    """Oldest stack first."""
    groups: dict[str, list[Ruling]] = {}
    for ruling in rulings:
        groups.setdefault(ruling.result.setting.stack, []).append(ruling)
    return {stack: groups[stack] for stack in sorted(groups, key=release_order)}


def dtype_order(dtype: str) -> tuple[int, str]:
    """The most used first."""
    return USUAL_DTYPES.index(dtype) if dtype in USUAL_DTYPES else len(USUAL_DTYPES), dtype


def case_order(case: Case) -> tuple[bool, str, tuple[int, str], str]:
    """The most ordinary first."""
    return case.variant != "default", case.variant, dtype_order(case.dtype), case.mode


def _severity(ruling: Ruling) -> tuple[int, int, Case]:
    """A failure is as well proven as its strongest evidence, and a success as its weakest."""
    strength = EVIDENCE.index(ruling.result.setting.evidence)
    return SEVERITY[ruling.verdict], strength if ruling.verdict in FAILING else -strength, ruling.result.case
