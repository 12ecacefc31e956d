"""The work that ran on the CPU without a word, and how much of the whole it is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opmatrix.check.execution import Event, Execution
from opmatrix.check.report import Fallback
from opmatrix.model import Reason
from opmatrix.worker.program.journal import Told

WHOLE_PROGRAM = "the program"


def owner_of(event: Event) -> str:
    return str(event.get("owner") or event.get("where") or WHOLE_PROGRAM)


def place_of(event: Event) -> dict[str, Any]:
    """The fields of an OwnedUse that say what it is and where."""
    return {
        "op": event["op"],
        "dtype": event["dtype"],
        "where": event.get("where"),
        "owner": owner_of(event),
        "anchor": event.get("anchor") or event.get("function") or WHOLE_PROGRAM,
        "function": event.get("function"),
    }


def find_fallbacks(executions: Sequence[Execution]) -> tuple[Fallback, ...]:
    """The largest first. Work that two executions both did counts once."""
    costs: Counter[Fallback] = Counter()
    on_gpu = 0.0
    for execution in executions:
        own: Counter[Fallback] = Counter()
        total = 0.0
        for work in execution.told(Told.WORK):
            total += work["cost"] * work["count"]
            for one in work["fallbacks"]:
                own[_fallback(one)] += max(one["cost"] * work["count"], 1)
        costs |= own
        on_gpu = max(on_gpu, total - sum(own.values()))
    whole = on_gpu + sum(costs.values())
    return tuple(replace(one, share=float(f"{cost / whole:.3g}")) for one, cost in costs.most_common())


def _fallback(event: Event) -> Fallback:
    return Fallback(
        **place_of(event), reason=Reason(event["reason"]), runs_in_float32=event["runs_in_float32"]
    )
