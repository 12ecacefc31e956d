"""Faults in Apple's own code, each proven by running that code in the emulator."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from opmatrix.analysis.releases import release_order
from opmatrix.model import Evidence, KernelTrace, Reason, Result, Status

DATA = Path(__file__).parent / "data" / "faults.json"
PROGRAMS = DATA.with_suffix("")


@dataclass(frozen=True)
class Fault:
    id: str
    title: str
    trigger: str
    cause: str
    severity: str
    kernel: str
    reason: Reason
    # The ops that a program writes, before the graph pass fuses them.
    ops: tuple[str, ...]
    probes: tuple[str, ...]
    # The releases on which the emulator showed the fault, and those on which it showed that it is absent.
    releases: tuple[str, ...]
    # The name of the smallest program that shows it.
    program: str
    remedy: str
    unaffected: tuple[str, ...] = ()
    # Further kernels that have the same fault.
    other_kernels: tuple[str, ...] = ()
    # The kernel has the fault only with these attributes.
    attributes: Mapping[str, str] = field(default_factory=dict, hash=False)
    # Words of the error that it raises, if it raises one.
    message: str | None = None
    reports: tuple[str, ...] = ()
    known_issue: str | None = None
    # For a trigger that no attribute shows, such as a mask: a word in the name of each variant that has it.
    variant: str = ""

    @property
    def kernels(self) -> tuple[str, ...]:
        return (self.kernel, *self.other_kernels)

    @property
    def source(self) -> str:
        return (PROGRAMS / self.program).read_text(encoding="utf-8")

    def affects(self, metal: str | None) -> bool:
        """None stands for any release."""
        return metal is None or metal in self.releases

    def fits(self, proof: Iterable[KernelTrace]) -> bool:
        return all(self.attributes.items() <= trace.attributes.items() for trace in proof)

    def explains(self, result: Result) -> bool:
        """Whether this fault is the cause of that failure."""
        if not self._resembles(result):
            return False
        metal = result.setting.metal
        return self.affects(metal) or self is _likeliest(
            [fault for fault in all_faults() if fault._resembles(result)], metal
        )

    def _resembles(self, result: Result) -> bool:
        outcome = result.outcome
        if outcome.reason != self.reason or outcome.status != Status.FAIL:
            return False
        # A failure of the graph pass has no culprit, but its proof may name the pass.
        is_known = result.case.probe in self.probes or any(
            trace.kernel == self.kernel for trace in outcome.proof
        )
        return (
            (outcome.culprit in self.kernels if outcome.culprit else is_known)
            and (self.message or "") in outcome.message
            and self.variant in result.case.variant
            and self.fits(outcome.proof)
        )

    def as_json(self) -> dict[str, object]:
        return {**vars(self), "evidence": Evidence.EMULATED}


@cache
def all_faults() -> tuple[Fault, ...]:
    """The worst first, as the file lists them."""
    faults = []
    for entry in json.loads(DATA.read_text(encoding="utf-8")):
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()
        }
        values["reason"] = Reason(entry["reason"])
        faults.append(Fault(**values))
    return tuple(faults)


def faults_on(metal: str | None) -> list[Fault]:
    return [fault for fault in all_faults() if fault.affects(metal)]


def faults_for_probe(probe: str, metal: str | None = None, results: Iterable[Result] = ()) -> list[Fault]:
    """Those that list the probe, that lie in its op's kernel, or that explain one of its `results`."""
    failures = [r for r in results if r.outcome.status == Status.FAIL and metal in (None, r.setting.metal)]
    return [
        fault
        for fault in all_faults()
        if (fault.affects(metal) and (probe in fault.probes or probe.removeprefix("ops/") in fault.kernels))
        or any(map(fault.explains, failures))
    ]


def related_faults(probe: str, results: Iterable[Result]) -> list[Fault]:
    """Those that some use of the probe's op, or of a kernel that it ran on that release, can meet."""
    ran = {(op, result.setting.metal) for result in results for op in result.outcome.gpu_ops}
    return [
        fault
        for fault in all_faults()
        if any(probe == f"ops/{op}" for op in fault.ops)
        or not ran.isdisjoint(product(fault.kernels, fault.releases))
    ]


def fault_behind(
    kernel: str | None,
    reason: str | None,
    message: str = "",
    proof: Sequence[KernelTrace] = (),
    metal: str | None = None,
) -> Fault | None:
    """The listed fault that makes this kernel fail in this way."""
    alike = [
        fault
        for fault in all_faults()
        if kernel in fault.kernels and fault.reason == reason and (fault.message or "") in message
    ]
    return _likeliest([fault for fault in alike if fault.fits(proof)], metal)


def _likeliest(alike: Sequence[Fault], metal: str | None) -> Fault | None:
    """One kernel can have different faults in different releases, so the nearest release's comes first."""
    possible = [fault for fault in alike if metal not in fault.unaffected]
    if metal is None:
        return next(iter(possible), None)
    order = sorted({metal, *(one for fault in all_faults() for one in fault.releases)}, key=release_order)

    def distance(fault: Fault) -> int:
        return min(abs(order.index(release) - order.index(metal)) for release in fault.releases)

    return min(possible, key=distance, default=None)
