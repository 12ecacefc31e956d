"""Decide between pass and fallback from where the work of a case ran."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opmatrix.model import Outcome, Reason, Status
from opmatrix.worker.observe.flow import PASS_THROUGH, Work, fallback_reason

_MOST_TELLING = (Reason.NO_KERNEL, Reason.HOST_KERNEL, Reason.COLOCATION, Reason.INPUT_PIPELINE)


def computing(works: Iterable[Work]) -> list[Work]:
    return [work for work in works if work.op not in PASS_THROUGH]


def placement_outcome(counted: Sequence[Work], seen: Iterable[Work], pipeline: Sequence[Work]) -> Outcome:
    """`counted` decides between pass and fallback. A pipeline decides only where there is nothing else."""
    on_cpu = [work for work in counted if work.on_cpu]
    gpu_ops = _names(work for work in counted if not work.on_cpu)
    bookkeeping = _names(work for work in computing(seen) if work.on_cpu and work not in counted)
    if on_cpu:
        culprit = min(on_cpu, key=lambda work: _MOST_TELLING.index(fallback_reason(work)))
        reason = fallback_reason(culprit)
        return Outcome(
            Status.FALLBACK, reason, culprit.op, culprit.dtype, _names(on_cpu), gpu_ops, bookkeeping
        )
    if pipeline and not counted:
        cpu_ops = _names(work for work in computing(pipeline) if work.on_cpu)
        return Outcome(Status.FALLBACK, Reason.INPUT_PIPELINE, cpu_ops=cpu_ops, bookkeeping_ops=bookkeeping)
    message = "" if counted else "No op computes on the data."
    return Outcome(Status.PASS, gpu_ops=gpu_ops, bookkeeping_ops=bookkeeping, message=message)


def _names(works: Iterable[Work]) -> tuple[str, ...]:
    return tuple(sorted({work.op for work in works}))
