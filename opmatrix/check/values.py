"""Joins what the three sources say about values: the emulated kernels, the twin and the faults' triggers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from opmatrix.check.execution import Event, Execution
from opmatrix.check.failures import distinct_failures
from opmatrix.check.fallbacks import place_of
from opmatrix.check.report import Compared, Failure, NotObserved, Unchecked
from opmatrix.check.sources import Sources
from opmatrix.faults.known import FAULTS
from opmatrix.model import Evidence, Reason
from opmatrix.worker.observe.emulator import EventKind
from opmatrix.worker.program.journal import Told

_BY_ID = {fault.id: fault for fault in FAULTS}
_LAUNCHES = (EventKind.AGREED, EventKind.FINDING)


class Values:
    """`evidence` is that of the GPU's values: measured, emulated, or simulated with injected faults."""

    def __init__(
        self, executions: Sequence[Execution], sources: Sources, evidence: Evidence, metal: str
    ) -> None:
        self._executions, self._sources, self._evidence, self._metal = executions, sources, evidence, metal
        self._mends = [mend for mend in self._told(Told.MENDED) if not mend["is_ours"]]
        # Where Apple's kernels are compared inside the device, the twin only adds to that.
        self._twin_decides = sources.twin and (sources.is_exposed or (sources.kernels and bool(self._mends)))

    def failures(self) -> list[tuple[Failure, Event]]:
        """A trigger explains a difference that was seen at its place, and otherwise stands by itself."""
        of_twin = [{**event, "reason": Reason.WRONG_RESULT} for event in self._told(Told.DIFFERED)]
        of_kernels = [event for event in self._emulators(EventKind.FINDING) if not event.get("is_harmless")]
        triggers = list(self._triggers())
        events: list[Event] = []
        for failure, event in distinct_failures([*of_kernels, *of_twin], self._evidence, self._metal):
            here = [
                one for one in triggers if _place(one) == _place(event) and one["reason"] == failure.reason
            ]
            met = [one["fault"] for one in here if one["is_met"]] or [one["fault"] for one in here]
            faults = [failure.fault] if failure.fault and (failure.proof or not met) else met or [None]
            events += [
                {**event, "fault": fault, "test": test}
                for fault in faults
                for test in failure.tests or [None]
            ]
        explained = {(event["fault"], *_place(event)) for event in events}
        events = [
            event for event in events if not _follows_from_its_forward_pass(event, [*events, *triggers])
        ]
        alarms = (one for one in triggers if not one["only_explains"])
        events += [one for one in alarms if (one["fault"], *_place(one)) not in explained]
        return distinct_failures(events, self._evidence, self._metal)

    def unchecked(self) -> list[Unchecked]:
        gaps = [
            {**gap, "op": gap["op"] or "every op", "message": f"The emulator cannot judge {gap['message']}."}
            for gap in self._emulators(EventKind.GAP)
        ]
        of_twin = self._told(Told.UNCHECKED) if self._twin_decides else []
        of_twin = [
            {**one, "message": f"{one['message'][:1].upper()}{one['message'][1:]}."} for one in of_twin
        ]
        if self._sources.kernels:
            of_twin = [one for one in of_twin if one["op"] != "Session.run"]
        found = (
            Unchecked(**place_of(one), reason=NotObserved.UNCHECKED, message=one["message"])
            for one in (*gaps, *of_twin)
        )
        return list({(one.op, one.dtype, one.where, one.owner): one for one in found}.values())

    def warnings(self) -> Iterator[str]:
        if self._sources.kernels and not self._twin_decides:
            for one in self._told(Told.UNCHECKED)[:3]:
                if one["op"] in ("tf.function", "Session.run"):
                    yield (
                        f"At {one['where']}, Apple's kernels were compared, but not what its graph pass "
                        f"changes, because {one['message']}."
                    )

    def compared(self) -> Compared | None:
        """A launch that both the emulator and the twin compared counts as the emulator's alone."""
        if self._sources.kernels:
            events = (event for execution in self._executions for event in execution.emulated)
            launches = [event["op"] for event in events if event["event"] in _LAUNCHES]
            return Compared(len(set(launches)), len(launches))
        if not self._twin_decides:
            return None
        samples = self._told(Told.COMPARED)
        return Compared(
            len({op for one in samples for op in one["ops"]}), sum(one["launches"] for one in samples)
        )

    def _triggers(self) -> Iterator[dict[str, Any]]:
        """metalfix launches some kernels as the trigger says, and then corrects their results."""
        mended_ops = {mend["op"] for mend in self._mends}
        for event in self._told(Told.TRIGGERED):
            fault = _BY_ID[event["fault"]]
            is_mended = fault.is_mended and not mended_ops.isdisjoint(fault.kernels)
            # An error would have shown itself.
            is_refuted = self._sources.is_exposed and fault.severity != "silent"
            if not (is_mended or is_refuted):
                known = {
                    "reason": fault.reason,
                    "message": "",
                    "evidence": Evidence.EMULATED,
                    "was_seen": False,
                }
                yield {**event, **known}

    def _emulators(self, kind: EventKind) -> list[Event]:
        """With their origins, unless the process ended before it could add one."""
        located = [event for event in self._told(Told.EMULATED) if event["told"] == kind]
        known = {(event["pid"], event["op"], event["node"]) for event in located}
        found = (event for one in self._executions for event in one.emulated if event["event"] == kind)
        return [
            *located,
            *(event for event in found if (event["pid"], event["op"], event["node"]) not in known),
        ]

    def _told(self, kind: Told) -> list[Event]:
        return [event for execution in self._executions for event in execution.told(kind)]


def _place(event: Event) -> tuple[Any, ...]:
    return event["op"], event.get("where"), event.get("owner")


def _follows_from_its_forward_pass(event: Event, others: Sequence[Event]) -> bool:
    """A recurrent kernel's gradient builds on what its forward pass has left, so it is wrong if that is."""
    op, *place = _place(event)
    forward = (op.replace("Backprop", ""), *place)
    return not event["fault"] and op.startswith("CudnnRNNBackprop") and forward in map(_place, others)
