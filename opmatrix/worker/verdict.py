"""The outcome of a case, and the verdict on where its work ran."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from opmatrix.worker.flow import PASS_THROUGH, Work


@dataclass(frozen=True)
class Verdict:
    """Sent to the supervisor as JSON, under the field names of the controller's `Outcome`."""

    status: str
    reason: str | None = None
    culprit: str | None = None
    culprit_dtype: str | None = None
    cpu_ops: tuple[str, ...] = ()
    gpu_ops: tuple[str, ...] = ()
    bookkeeping_ops: tuple[str, ...] = ()
    message: str = ""
    metrics: dict[str, float] = field(default_factory=dict)


def computing(works: Iterable[Work]) -> list[Work]:
    return [work for work in works if work.op not in PASS_THROUGH]


def placement_verdict(counted: Sequence[Work], seen: Iterable[Work], pipeline: Sequence[Work]) -> Verdict:
    """`counted` decides between pass and fallback. A pipeline decides only where there is nothing else."""
    on_cpu = [work for work in counted if work.on_cpu]
    gpu_ops = _names(work for work in counted if not work.on_cpu)
    bookkeeping = _names(work for work in computing(seen) if work.on_cpu and work not in counted)
    if on_cpu:
        # An op with no kernel at all is the more useful thing to name.
        culprit = min(on_cpu, key=lambda work: work.device == "GPU")
        reason = "host-kernel" if culprit.device == "GPU" else "no-kernel"
        return Verdict("fallback", reason, culprit.op, culprit.dtype, _names(on_cpu), gpu_ops, bookkeeping)
    if pipeline and not counted:
        cpu_ops = _names(work for work in computing(pipeline) if work.on_cpu)
        return Verdict("fallback", "input-pipeline", cpu_ops=cpu_ops, bookkeeping_ops=bookkeeping)
    message = "" if counted else "No op computes on the data."
    return Verdict("pass", gpu_ops=gpu_ops, bookkeeping_ops=bookkeeping, message=message)


def _names(works: Iterable[Work]) -> tuple[str, ...]:
    return tuple(sorted({work.op for work in works}))
