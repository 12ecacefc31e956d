"""Sorts what went wrong into Metal's failures, the program's own exceptions and the stand-in's limits."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from opmatrix.check.execution import Event, Execution
from opmatrix.check.fallbacks import place_of
from opmatrix.check.report import Failure, Raised
from opmatrix.faults.blame import fault_behind
from opmatrix.faults.known import FAULTS
from opmatrix.harness.process.evidence import STAND_IN_MARKER
from opmatrix.model import PLACEMENT_REASONS, Evidence, Outcome, Reason, Status
from opmatrix.worker.observe.emulator import GRAPH_PASS
from opmatrix.worker.program.endings import Ended
from opmatrix.worker.program.journal import Told

# What a CPU kernel says of work that only a GPU kernel does. Its other errors are the program's own.
_BEYOND_THE_STAND_IN = re.compile(
    r"Unimplemented|NotFound|NCHW|NHWC|NCDHW|NDHWC|on (?:the )?CPU|CPU (?:impl|kernel)|[Dd]ilat|[Gg]rouped"
    r"|is not in \[|out of range"
)
_ORIGIN = ("op", "dtype", "where", "owner", "anchor", "function", "is_rewritten", "called")


class Errors:
    """The errors of one execution."""

    def __init__(self, execution: Execution, evidence: Evidence) -> None:
        self._execution, self._evidence = execution, evidence
        created = [self._recognised(event) for event in execution.told(Told.CREATED)]
        # A pool sends an error on to its parent, which does not know the line behind it.
        first_made = {event["message"]: event for event in reversed(created)}
        raised = [
            self._recognised(_made_elsewhere(event, first_made.get(event["message"])))
            for event in execution.told(Told.RAISED)
        ]
        if (
            not raised
            and execution.ending.kind == "exit"
            and not (execution.succeeded or execution.was_interrupted)
        ):
            # A test runner that we do not know catches errors, and then chooses its own exit status.
            raised = [event for event in created if self._is_metals(event) or self._is_beyond(event)]
        self.metal = [event for event in raised if self._is_metals(event)]
        self.beyond_the_stand_in = [event for event in raised if self._is_beyond(event)]
        own = [event for event in raised if not (self._is_metals(event) or self._is_beyond(event))]
        # A child that fails for Metal's sake makes its parent raise too.
        own = [event for event in own if not (self.metal and "CalledProcessError" in event["message"])]
        self.own = [event for event in own if not self._was_tolerated(event)]
        self.tolerated = [event for event in own if self._was_tolerated(event)]
        self.caught = [event for event in created if self._is_metals(event)]

    def _recognised(self, event: Event) -> Event:
        """On a Mac, only its words tell a kernel's refusal from the program's own mistake."""
        if self._evidence == Evidence.MEASURED and event["reason"] == Reason.REJECTED:
            for fault in FAULTS:
                if fault.message and fault.message in event["message"]:
                    return {**event, "op": fault.kernel}
        return event

    def _is_metals(self, event: Event) -> bool:
        return event["reason"] in PLACEMENT_REASONS or bool(event.get("op"))

    def _is_beyond(self, event: Event) -> bool:
        message = event["message"]
        return (
            not self._is_metals(event)
            and STAND_IN_MARKER in message
            and bool(_BEYOND_THE_STAND_IN.search(message))
        )

    def _was_tolerated(self, event: Event) -> bool:
        """A program that exits with 0 has seen how its subprocesses and tests ended, but not its threads."""
        return self._execution.succeeded and event["ended"] in (Ended.PROCESS, Ended.TEST)

    @property
    def stopped_the_program(self) -> bool:
        ended_early = any(
            event.get("ended") == Ended.PROCESS and event["parent"] == os.getpid()
            for event in (*self.metal, *self.own, *self.beyond_the_stand_in)
        )
        ran_tests = any(event["ended"] == Ended.TEST for event in self._execution.told(Told.RAISED))
        finished = self._execution.succeeded or (ran_tests and self._execution.ending.returncode == 1)
        return ended_early or not finished or self._execution.was_interrupted


def _made_elsewhere(event: Event, first: Event | None) -> Event:
    if first is None or first["process"] == event["process"] or event["ended"] == Ended.TEST:
        return event
    return {**event, **{key: first[key] for key in _ORIGIN}}


def prevented_failures(execution: Execution, known: Sequence[Event]) -> list[Event]:
    """What would have stopped the program, had `check` not switched metalfix on."""
    mends = [mend for mend in execution.told(Told.MENDED) if mend["is_ours"] and not mend["precaution"]]
    found: list[Event] = []
    # Hidden XLA takes a mend for the function, one for its op, and more for their gradients.
    for mend in sorted(mends, key=lambda mend: (not mend["op"], "Backprop" in (mend["op"] or ""))):
        if any(_repeats(mend, other) for other in known):
            continue
        named = next((other for other in found if _repeats(mend, other)), mend)
        if mend["mend"] == "in-place":
            # No values were compared, on a Mac either. That they would be wrong is known from simulation.
            named = {**named, "was_seen": False, "evidence": Evidence.SIMULATED}
        found.append({**named, "test": mend["test"], "message": "", "order": mends.index(mend)})
    return sorted(found, key=lambda failure: failure["order"])


def _repeats(mend: Event, other: Event) -> bool:
    """Two layers that fail under one line are two failures."""
    return is_same_failure(mend, other) and mend["owner"] in (None, other["owner"])


def is_same_failure(one: Event, other: Event) -> bool:
    same_op = one["op"] and one["op"] == other["op"]
    both_xla = one["reason"] == other["reason"] == Reason.XLA
    return one.get("where") == other.get("where") and bool(same_op or both_xla)


def distinct_failures(events: Iterable[Event], evidence: Evidence, metal: str) -> list[tuple[Failure, Event]]:
    """One for each cause and place, with all the tests that met it."""
    found: dict[tuple[Any, ...], tuple[Failure, Event]] = {}
    for event in events:
        failure = _failure(event, evidence, metal)
        key = (failure.reason, failure.op, failure.dtype, failure.where, failure.owner, failure.fault)
        first, first_event = found.get(key, (failure, event))
        found[key] = replace(first, tests=tuple(dict.fromkeys(first.tests + failure.tests))), first_event
    return list(found.values())


def _failure(event: Event, evidence: Evidence, metal: str) -> Failure:
    proof = Outcome.from_json({"status": Status.FAIL, "proof": event.get("proof", ())}).proof
    named = next((fault for fault in FAULTS if fault.id == event.get("fault")), None)
    fault = named or fault_behind(event["op"], event["reason"], event["message"], proof, metal)
    return Failure(
        **{**place_of(event), "op": None if event["op"] == GRAPH_PASS else event["op"]},
        reason=Reason(event["reason"]),
        evidence=event.get("evidence", evidence),
        tests=_tests(event),
        message=event["message"],
        fault=fault.id if fault else None,
        reports=fault.reports if fault else (),
        proof=proof,
        was_seen=event.get("was_seen", True),
    )


def distinct_exceptions(events: Iterable[Event]) -> tuple[Raised, ...]:
    found: dict[Raised, tuple[str, ...]] = {}
    for event in events:
        raised = Raised(event["message"].replace(f"{STAND_IN_MARKER} ", ""), event["where"], event["ended"])
        found[raised] = tuple(dict.fromkeys(found.get(raised, ()) + _tests(event)))
    return tuple(replace(raised, tests=tests) for raised, tests in found.items())


def _tests(event: Event) -> tuple[str, ...]:
    return (event["test"],) if event.get("test") else ()
