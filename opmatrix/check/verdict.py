"""Works out the report from what the program's processes told and how it ended."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from opmatrix.analysis.known_issues import KnownIssue, all_issues
from opmatrix.check.advice import Adviser
from opmatrix.check.baseline import Entry, mark_accepted
from opmatrix.check.execution import Event, Execution
from opmatrix.check.failures import (
    Errors,
    distinct_exceptions,
    distinct_failures,
    is_same_failure,
    prevented_failures,
)
from opmatrix.check.fallbacks import WHOLE_PROGRAM, find_fallbacks, owner_of
from opmatrix.check.report import (
    CheckReport,
    Emulation,
    Failure,
    Mended,
    ModelComparison,
    NotObserved,
    Unchecked,
    Used,
)
from opmatrix.check.sources import Sources
from opmatrix.check.values import Values
from opmatrix.faults.known import FAULTS
from opmatrix.harness.process.evidence import Provenance
from opmatrix.model import Evidence, Reason, Status
from opmatrix.stacks.catalog import Stack
from opmatrix.worker.observe.emulator import EventKind
from opmatrix.worker.program.journal import Told

Verdict = tuple[Status, "Reason | NotObserved | None", str]
Found = list[tuple[Failure, Event]]

_REASON_OF_ENDING = {"exit": Reason.EXCEPTION, "output": Reason.TIMEOUT}


@dataclass(frozen=True)
class Observed:
    stack: Stack
    provenance: Provenance
    # The SHA-256 of the binary that the emulator was to load, if it was used.
    plugin_hash: str | None
    sources: Sources
    # It was checked with --fix.
    fix: bool
    first: Execution
    # With --rerun, the run that went on past the first failure.
    retry: Execution | None = None
    why_not_emulated: str = ""

    @property
    def executions(self) -> list[Execution]:
        return [self.first, *([self.retry] if self.retry else [])]

    def told(self, kind: Told) -> list[Event]:
        return [event for execution in self.executions for event in execution.told(kind)]


def conclude(
    observed: Observed,
    accepted: Collection[Entry] | None,
    warnings: Sequence[str] = (),
    scripts_for: Callable[[Found], Sequence[str | None]] = lambda found: [None] * len(found),
) -> CheckReport:
    evidence, emulation = observed.provenance.kind, _emulation(observed)
    errors = Errors(observed.first, evidence)
    later = Errors(observed.retry, evidence) if observed.retry else None
    values = Values(
        observed.executions,
        observed.sources,
        Evidence.EMULATED if emulation else evidence,
        observed.stack.metal,
    )
    found = [*_stops(observed, errors, later), *values.failures()]
    used = _used(observed, found)
    failures = [
        replace(failure, script=script)
        for failure, script in zip(_advised(found, observed, later or errors, used), scripts_for(found))
    ]
    report = CheckReport(
        status=Status.PASS,
        reason=None,
        evidence=evidence,
        stack=observed.stack,
        failures=mark_accepted(failures, accepted),
        fallbacks=mark_accepted(find_fallbacks(observed.executions), accepted),
        known_issues=_triggered_reports(observed, emulation),
        gpu_ops=tuple(sorted({op for work in observed.told(Told.WORK) for op in work["gpu_ops"]})),
        message="",
        warnings=(*_warnings(observed, errors, later), *values.warnings(), *warnings),
        comparison=_model_comparison(observed, failures),
        exceptions=distinct_exceptions(errors.own),
        mended=_mended(observed.first),
        emulation=emulation,
        compared=values.compared() if emulation or not observed.plugin_hash else None,
        unchecked=(*mark_accepted(values.unchecked(), accepted), *_without_the_emulator(observed, emulation)),
        used=used,
        versions=_versions(observed),
    )
    status, reason, message = _verdict(report, observed.first, errors)
    is_observed = status != Status.ERROR or (reason == NotObserved.UNCHECKED and report.compared is not None)
    complete = is_observed and not (later or errors).stopped_the_program
    return replace(report, status=status, reason=reason, message=message, complete=complete)


def _stops(observed: Observed, errors: Errors, later: Errors | None) -> Found:
    """What ended the program, or would have without the help of metalfix."""
    raised = list(errors.metal)
    raised += [
        new for new in (later.metal if later else ()) if not any(is_same_failure(new, old) for old in raised)
    ]
    prevented = prevented_failures(observed.executions[-1], raised)
    deaths = [one.death for one in observed.executions if one.death and not one.death.get("is_twins")]
    events = [*raised, *prevented] if later else [*prevented, *raised]
    return distinct_failures([*events, *deaths], observed.provenance.kind, observed.stack.metal)


def _advised(found: Found, observed: Observed, last: Errors, used: Used) -> Iterator[Failure]:
    """`last` are the errors of the run that went furthest."""
    mends = [mend for mend in observed.executions[-1].told(Told.MENDED) if mend["is_ours"]]
    uses_metalfix = observed.fix or bool(observed.first.told(Told.METALFIX))
    saw_it_all = not last.stopped_the_program
    met = tuple(fault for fault in FAULTS if any(failure.fault == fault.id for failure, _ in found))
    adviser = Adviser(observed.stack, observed.provenance.kind, uses_metalfix, used, saw_it_all, met)
    for failure, event in found:
        errors = [
            one for one in (*last.metal, *last.own) if not failure.tests or one.get("test") in failure.tests
        ]
        finished = bool(mends) and saw_it_all and not errors
        was_mended = any(is_same_failure(event, mend) for mend in mends) or (finished and "ended" in event)
        recurs = any(is_same_failure(event, other) for other in last.metal)
        yield adviser.advised(failure, event, was_mended and not (recurs or uses_metalfix), finished)


def _used(observed: Observed, found: Found) -> Used:
    def classes(role: str) -> tuple[str, ...]:
        return tuple(sorted({event["name"] for event in observed.told(Told.USED) if event["role"] == role}))

    works = observed.told(Told.WORK)
    ops = {op for work in works for op in (*work["gpu_ops"], *(one["op"] for one in work["fallbacks"]))}
    ops.update(failure.op for failure, _ in found if failure.op)
    return Used(classes("layer"), classes("optimizer"), tuple(sorted(ops)))


def _versions(observed: Observed) -> dict[str, str]:
    """The evidence has shown that the plugin is this release."""
    versions = {"tensorflow-metal": observed.stack.metal}
    for hello in observed.first.told(Told.READY)[:1]:
        versions["python"] = hello["packages"]["python"]
        for event in observed.first.told(Told.IMPORTED):
            name = event["name"].replace("_", "-")
            versions.setdefault(name, event["version"] or hello["packages"].get(name, "of unknown version"))
    return versions


def _model_comparison(observed: Observed, failures: Sequence[Failure]) -> ModelComparison | None:
    differences = (one.message for one in failures if one.reason == Reason.WRONG_RESULT and one.was_seen)
    for times in observed.first.told(Told.STEP_TIMES):
        return ModelComparison(next(differences, None), times["gpu_step_ms"], times["cpu_step_ms"])
    return None


def _without_the_emulator(observed: Observed, emulation: Emulation | None) -> list[Unchecked]:
    """No baseline accepts this, since the machine is at fault."""
    has_failed = observed.plugin_hash and not emulation
    if not (observed.why_not_emulated or has_failed) or not observed.first.told(Told.RAN):
        return []
    why = observed.why_not_emulated or "the emulator did not start"
    message = f"Apple's code was not run: {why}. --no-emulate checks placement alone."
    return [
        Unchecked(
            "every op", None, None, WHOLE_PROGRAM, WHOLE_PROGRAM, NotObserved.UNCHECKED, message=message
        )
    ]


def _verdict(report: CheckReport, first: Execution, errors: Errors) -> Verdict:
    ending = first.ending
    described = f"The program {ending.description}."
    if ending.kind == "host":
        return Status.ERROR, Reason.ENVIRONMENT, described
    if failure := next((failure for failure in report.failures if not failure.accepted), None):
        return Status.FAIL, failure.reason, failure.message or failure.explanation
    if first.was_interrupted and not report.exceptions:
        return (
            Status.ERROR,
            NotObserved.INTERRUPTED,
            "The program was interrupted. This is what was seen until then.",
        )
    if first.death and first.death.get("is_twins"):
        return (
            Status.ERROR,
            Reason.ENVIRONMENT,
            f"{described} The twin was at work; --no-compare-cpu leaves it out.",
        )
    if ending.kind != "exit":
        return Status.FAIL, _REASON_OF_ENDING.get(ending.kind) or Reason(ending.kind), described
    if report.exceptions:
        raised = report.exceptions[0]
        return (
            Status.FAIL,
            Reason.EXCEPTION,
            raised.message + (f"\nat {raised.where}" if raised.where else ""),
        )
    if errors.beyond_the_stand_in:
        return Status.ERROR, Reason.STAND_IN, errors.beyond_the_stand_in[0]["message"]
    if not first.succeeded:
        return Status.FAIL, Reason.EXCEPTION, described
    if unseen := _not_observed(first):
        return Status.ERROR, *unseen
    if not all(one.accepted for one in report.unchecked):
        return (
            Status.ERROR,
            NotObserved.UNCHECKED,
            "The program ran, but some of its values could not be compared.",
        )
    if report.fallbacks:
        on_host = all(fallback.reason == Reason.HOST_KERNEL for fallback in report.fallbacks)
        return Status.FALLBACK, Reason.HOST_KERNEL if on_host else Reason.NO_KERNEL, ""
    return Status.PASS, None, ""


def _not_observed(execution: Execution) -> tuple[NotObserved, str] | None:
    has_worked = any(work["cost"] for work in execution.told(Told.WORK))
    if execution.told(Told.GPU_HIDDEN) and not has_worked:
        return NotObserved.GPU_HIDDEN, "The program hid the GPU from TensorFlow, so nothing ran on it."
    if not execution.told(Told.RAN):
        return NotObserved.NO_OPS, "The program ran no TensorFlow op."
    if missing := sorted({event["op"] for event in execution.told(Told.UNOBSERVED)}):
        return NotObserved.UNOBSERVED, f"TensorFlow's placement log does not show {', '.join(missing[:5])}."
    return None


def _emulation(observed: Observed) -> Emulation | None:
    events = [event for execution in observed.executions for event in execution.emulated]
    loaded = {event["plugin_sha256"] for event in events if event["event"] == EventKind.LOADED}
    loaded |= {hello["emulator"]["plugin_sha256"] for hello in observed.told(Told.READY) if hello["emulator"]}
    if loaded != {observed.plugin_hash}:
        return None
    gaps = {event["op"] or "some ops" for event in events if event["event"] == EventKind.GAP}
    return Emulation(tuple(sorted(gaps)))


def _triggered_reports(observed: Observed, emulation: Emulation | None) -> tuple[KnownIssue, ...]:
    """Where a report is about a known fault, Apple's own code has settled it, unless that was not run."""
    triggered = {event["report"] for event in observed.told(Told.REPORTED)}
    is_settled = bool(emulation) or observed.provenance.kind == Evidence.MEASURED or observed.fix
    metal = observed.stack.metal
    triggered -= {fault.known_issue for fault in FAULTS if is_settled or not fault.may_affect(metal)}
    return tuple(issue for issue in all_issues() if issue.id in triggered and issue.is_open_on(metal))


def _mended(execution: Execution) -> tuple[Mended, ...]:
    mends = (mend for mend in execution.told(Told.MENDED) if not mend["is_ours"])
    # Every seed of Keras 3 would be listed.
    mends = (mend for mend in mends if mend["mend"] != "variable-home")
    found = (
        Mended(one["mend"], one["op"], one["dtype"], one["where"], owner_of(one), one["copied"])
        for one in mends
    )
    largest_last = sorted(found, key=lambda mend: mend.copied)
    return tuple({replace(mend, copied=0): mend for mend in largest_last}.values())


def _warnings(observed: Observed, errors: Errors, later: Errors | None) -> Iterator[str]:
    first = observed.first
    has_worked = any(work["cost"] for work in first.told(Told.WORK))
    if observed.provenance.faults:
        yield f"Faults were injected ({observed.provenance.faults}), so this says nothing about a release."
    if observed.fix and not first.told(Told.METALFIX):
        yield (
            "The program does not import metalfix itself, so this holds only for `python -m metalfix`. "
            "Run `opmatrix fix` and add `import metalfix`."
        )
    if guarded := {
        mend["op"] for mend in observed.told(Told.MENDED) if mend["is_ours"] and mend["precaution"]
    }:
        names = ", ".join(sorted(map(str, guarded)))
        yield f"metalfix guarded {names}, which may fail too once the rest is mended."
    if first.succeeded and first.told(Told.RAN) and not has_worked:
        yield "No TensorFlow op worked on data, apart from any that the program put on the CPU."
    if first.told(Told.GPU_HIDDEN) and has_worked:
        yield "A process or a session hid the GPU, so its work was not checked."
    if first.succeeded and not errors.metal and errors.caught:
        names = ", ".join(sorted({error["op"] or error["reason"] for error in errors.caught}))
        yield f"The program caught placement errors and went on: {names}."
    for raised in distinct_exceptions(errors.tolerated):
        yield f"A child process or a test failed, and the program went on: {_summary(raised.message)}"
    if (errors.metal or first.death) and first.ending.kind != "exit" and not first.was_interrupted:
        yield f"The program {first.ending.description}."
    if later and observed.retry:
        for raised in distinct_exceptions([*later.own, *later.beyond_the_stand_in])[:3]:
            place = f" at {raised.where}" if raised.where else ""
            yield f"With metalfix the program went further, then raised{place}: {_summary(raised.message)}"
        if observed.retry.ending.kind != "exit":
            yield f"With metalfix the program {observed.retry.ending.description}."
    has_failures = errors.metal or first.death or first.told(Told.MENDED)
    if has_failures and (later or errors).stopped_the_program:
        yield "The program did not reach its end, so there may be more failures."


def _summary(message: str) -> str:
    return " ".join(message.split())[:200]
