"""Attributes a failure to known faults, by their predicates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from opmatrix.faults.known import FAULTS, by_kernel
from opmatrix.faults.launch import Launch
from opmatrix.faults.record import GRAPH_PASS, Fault
from opmatrix.model import PLUGIN_REASONS, KernelTrace, Outcome, Result, Status

_BY_PROBE = {fault.probe: fault for fault in FAULTS}
_ASSERTION = "Assertion failed: "


def faults_behind(result: Result) -> tuple[Fault, ...]:
    """The faults that cause a stored failure. It has none if it passed, or if its cause is not listed."""
    outcome = result.outcome
    if outcome.status != Status.FAIL or outcome.reason not in PLUGIN_REASONS:
        return ()
    return _faults_of(_Shared(outcome), result.case.probe, result.setting.metal)


class _Shared:
    """Stands for an outcome in a cache. Many cases share one, and its proof cannot be hashed."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def __hash__(self) -> int:
        return id(self.outcome)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shared) and other.outcome is self.outcome


@lru_cache(maxsize=4096)
def _faults_of(shared: _Shared, probe: str, metal: str) -> tuple[Fault, ...]:
    outcome, own = shared.outcome, _BY_PROBE.get(probe)
    # An old release can abort in a fault's program before it gets to that fault.
    if own and (not outcome.proof or outcome.reason in (own.reason, *own.other_reasons)):
        # On a Mac there is no proof, and a program that isolates one fault needs none.
        launches = _launches(outcome.culprit, outcome.proof)
        if not outcome.proof or any(own.holds(launch) is not False for launch in launches):
            return (own,)
    return _likeliest(outcome.culprit, outcome.reason, outcome.message, outcome.proof, metal)


def fault_behind(
    kernel: str | None,
    reason: str | None,
    message: str = "",
    proof: Sequence[KernelTrace] = (),
    metal: str | None = None,
) -> Fault | None:
    """The listed fault that makes this kernel fail in this way."""
    return next(iter(_likeliest(kernel, reason, message, proof, metal)), None)


def _launches(kernel: str | None, proof: Sequence[KernelTrace]) -> list[Launch]:
    # The proof of a failure of the graph pass holds the ops that the pass brought in.
    fused = kernel in (None, GRAPH_PASS)
    return [Launch.of_trace(trace, fused) for trace in proof] or [Launch(kernel or GRAPH_PASS)]


def _likeliest(
    kernel: str | None, reason: str | None, message: str, proof: Sequence[KernelTrace], metal: str | None
) -> tuple[Fault, ...]:
    """A proof has no values, so it can leave a trigger open. A trigger that surely holds comes first."""
    ranks: dict[Fault, tuple[bool, ...]] = {}
    for launch in _launches(kernel, proof):
        for fault in by_kernel(launch.op):
            holds = fault.holds(launch)
            is_possible = holds or (holds is None and (proof or fault.message))
            # Releases up to 1.1.0 were built with assertions, and so abort in other words.
            is_worded_alike = (fault.message or "") in message or (holds and _ASSERTION in message)
            is_usual = fault.reason == reason and is_worded_alike
            is_alike = is_usual or reason in fault.other_reasons
            if is_possible and is_alike and fault.may_affect(metal):
                ranks[fault] = (bool(holds), fault.affects(metal), bool(holds) or fault.ordinary_data)
    return tuple(fault for fault, rank in ranks.items() if rank == max(ranks.values()))
