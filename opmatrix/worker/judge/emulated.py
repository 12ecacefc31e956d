"""Judge a case under emulation. A failure needs proof, and a gap in the emulator makes the case an error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from opmatrix.model import PLACEMENT_REASONS, Outcome, Reason, Status
from opmatrix.worker.observe.emulator import (
    GRAPH_PASS,
    Event,
    EventKind,
    auditing,
    restart_emulator,
    take_events,
    without_graph_pass,
)

# Builds the case afresh, runs it on the GPU and judges it.
Attempt = Callable[[], Outcome]
# After one of these, the emulator cannot say how the case would go on.
_FATAL = (Reason.EMULATOR, Reason.CRASH, Reason.UNSOUND)


def emulated_outcome(attempt: Attempt, is_random: bool, may_well_fail: bool) -> Outcome:
    """Run a case, and weigh its outcome against what the emulator saw.

    The plugin reuses graphs between kernels, so a failure counts only on a plugin that has cached nothing.
    A case that `may_well_fail` starts on such a plugin, which saves it an attempt.
    """
    take_events()
    if not may_well_fail:
        outcome, events = attempt(), take_events()
        failed = outcome.status == Status.FAIL and outcome.reason not in PLACEMENT_REASONS
        if not (failed or _first(events, *_FATAL)):
            return _with_kernels(outcome, events, attempt, is_random)
    restart_emulator()
    return weighed_outcome(attempt, is_random)


def weighed_outcome(attempt: Attempt, is_random: bool) -> Outcome:
    """The same, where what earlier work has left in the plugin belongs to the case."""
    return _with_kernels(attempt(), take_events(), attempt, is_random)


def _with_kernels(outcome: Outcome, events: Sequence[Event], attempt: Attempt, is_random: bool) -> Outcome:
    kernels = tuple(event.op for event in events if event.kind == EventKind.RAN)
    return replace(_weighed(outcome, events, attempt, is_random), emulated_kernels=kernels)


def _weighed(outcome: Outcome, events: Sequence[Event], attempt: Attempt, is_random: bool) -> Outcome:
    if outcome.status == Status.FAIL and outcome.reason in PLACEMENT_REASONS:
        return outcome
    # Each of these counts even if the case caught the exception. The first is what a Mac would meet.
    if fatal := _first(events, *_FATAL):
        return _gap(fatal) if fatal.reason == Reason.EMULATOR else _blamed(outcome, fatal, fatal.message)
    if outcome.status != Status.FAIL:
        return outcome
    if refusal := _first(events, Reason.REJECTED):
        raised = outcome.reason != Reason.WRONG_RESULT
        return _blamed(outcome, refusal, outcome.message if raised else refusal.message)
    return _audited(outcome, attempt, is_random)


def _audited(outcome: Outcome, attempt: Attempt, is_random: bool) -> Outcome:
    """Run the case again with each of Apple's kernels beside the CPU's, to see which one differs."""
    with auditing():
        again = attempt()
    events = take_events()
    if wrong := _first(events, Reason.WRONG_RESULT):
        # An exception may be the late effect of a wrong shape.
        return _explained(outcome, wrong)
    if gap := _first(events, Reason.EMULATOR):
        return _gap(gap)
    if outcome.reason != Reason.WRONG_RESULT:
        # What also fails with the CPU's kernels is TensorFlow's doing, as it is in a simulation.
        return outcome if again.reason == outcome.reason == Reason.EXCEPTION else _unproven(outcome)
    # Memory is looked at only once the values are right.
    if not again.ran and again.reason != Reason.MEMORY:
        return _blamed_on_fusion(outcome, attempt, events)
    draws = [event for kind in (EventKind.REPEATED, EventKind.DREW) for event in events if event.kind == kind]
    if draws and (is_random or draws[0].kind == EventKind.REPEATED):
        return _explained(outcome, draws[0])
    return _unproven(outcome)


def _blamed_on_fusion(outcome: Outcome, attempt: Attempt, with_pass: Sequence[Event]) -> Outcome:
    """The values are wrong even with the CPU's kernels, so the graph pass may have changed the formula."""
    with auditing(), without_graph_pass():
        is_right = attempt().ran
    unfused = {event.op for event in take_events()}
    fused = [event for event in with_pass if event.kind == EventKind.AGREED and event.op not in unfused]
    if not (is_right and fused):
        return _unproven(outcome)
    proof = {event.op: event.proof[0] for event in fused}
    message = f"The values are right without it. It brings in {', '.join(proof)}."
    blame = Event(EventKind.FINDING, Reason.WRONG_RESULT, GRAPH_PASS, None, message, tuple(proof.values()))
    return _explained(outcome, blame)


def _explained(outcome: Outcome, event: Event) -> Outcome:
    message = f"{outcome.message}\n{event.op}: {event.message}" if event.message else outcome.message
    return _blamed(outcome, replace(event, reason=Reason.WRONG_RESULT), message)


def _first(events: Sequence[Event], *reasons: Reason) -> Event | None:
    return next((event for event in events if event.reason in reasons), None)


def _blamed(outcome: Outcome, event: Event, message: str) -> Outcome:
    return replace(
        outcome,
        status=Status.FAIL,
        reason=event.reason,
        culprit=None if event.op == GRAPH_PASS else event.op,
        culprit_dtype=event.dtype,
        message=message,
        metrics={},
        proof=event.proof,
    )


def _gap(event: Event) -> Outcome:
    return Outcome(Status.ERROR, Reason.EMULATOR, message=f"{event.op}: {event.message}".removeprefix(": "))


def _unproven(outcome: Outcome) -> Outcome:
    message = f"None of Apple's kernels could be shown to cause this: {outcome.message}"
    return Outcome(Status.ERROR, Reason.EMULATOR, message=message)
