"""The isolation rule: which worker runs a case, when it is replaced, and when an outcome is trusted."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opmatrix.harness.process.evidence import STAND_IN_MARKER, Provenance, StackBroken, derive_evidence
from opmatrix.harness.process.limits import GB
from opmatrix.harness.process.machine import gpu_claimed
from opmatrix.harness.process.plan import Item, Plan
from opmatrix.harness.process.supervised import Ending
from opmatrix.harness.process.worker_process import WorkerProcess
from opmatrix.model import Case, Evidence, Outcome, Reason, Status
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.runtime import Runtime

_CANARY_FILE = Path(__file__).resolve().parent / "canary" / "canary.py"
_CANARIES = [Case("workloads/harness-canary", name, "float32", "eager") for name in ("subtract", "multiply")]
_CANARY_TIMEOUT = 60.0
# Cases that may kill their worker, with none passing in between, before the canary is asked.
_DEATHS_TOLERATED = 3
_TIMEOUTS_PER_PROBE = 2
_GROWTH_TOLERATED = GB
_REPEATED_FAILURES = (Reason.CRASH, Reason.TIMEOUT, Reason.MEMORY, Reason.WRONG_RESULT, Reason.EXCEPTION)
_REASON_BY_ENDING = {"memory": Reason.MEMORY, "timeout": Reason.TIMEOUT, "output": Reason.TIMEOUT}
_GIVEN_UP = Outcome(
    Status.ERROR, Reason.PROBE, message="The case was not run, as two of its probe's had timed out."
)


class OutOfTime(Exception):
    """The run's deadline has passed."""


class Supervisor:
    """Runs one stack's cases, in at most one live worker. Raises StackBroken to give up on the stack."""

    def __init__(self, stack: Stack, runtime: Runtime, plan: Plan, *, metalfix: bool) -> None:
        self.stack = stack
        self._plan = plan
        self._metalfix = metalfix
        self._runtime = runtime
        self._alone = socket.gethostname() not in plan.shared_machines
        self._worker: WorkerProcess | None = None
        self._recycle_at = 0
        self._timed_out: set[Case] = set()
        # What the latest probe of the user's computed, such as a token.
        self._private: Sequence[str] = ()
        # Until a case passes, the first death is enough to doubt the stack.
        self._deaths_left = 1
        self.provenance: Provenance

    @property
    def gave_up(self) -> bool:
        """Whether too many cases of the latest probe ran out of time."""
        return len(self._timed_out) >= _TIMEOUTS_PER_PROBE

    def run(self, item: Item, cases: Sequence[Case]) -> dict[Case, Outcome]:
        self._live_worker()
        self._private = ()
        file = self._plan.folders[item.folder] / item.file
        # The stand-in's GPU is private to each process.
        measured = self.provenance.kind == Evidence.MEASURED
        with gpu_claimed(alone=self._alone) if measured else contextlib.nullcontext():
            outcomes = self._run_cases(file, cases, item.timeout or self._plan.limits.timeout)
        if self._worker and (
            self._plan.isolate == "each" or self._worker.process.footprint() > self._recycle_at
        ):
            self.close()
        return {case: self.provenance.admissible(self._redacted(each)) for case, each in zip(cases, outcomes)}

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def _redacted(self, outcome: Outcome) -> Outcome:
        """The store takes out folders and names. Only the worker knows what a probe computed."""
        for text in self._private:
            outcome = replace(outcome, message=outcome.message.replace(text, "<private>"))
        return outcome

    def _run_cases(self, file: Path, cases: Sequence[Case], timeout: float) -> list[Outcome]:
        outcomes: list[Outcome] = []
        self._timed_out.clear()
        while len(outcomes) < len(cases) and not self.gave_up:
            outcomes += self._attempt(file, cases[len(outcomes) :], timeout)[0]
            if _needs_repeating(outcomes[-1]):
                outcomes[-1] = self._repeat_alone(file, cases[len(outcomes) - 1], timeout, outcomes[-1])
        return outcomes + [_GIVEN_UP] * (len(cases) - len(outcomes))

    def _repeat_alone(self, file: Path, case: Case, timeout: float, first: Outcome) -> Outcome:
        self.close()
        (second,), died = self._attempt(file, [case], timeout)
        # A wrong value says nothing against the process that computed it.
        if _needs_repeating(second) and second.reason != Reason.WRONG_RESULT:
            self.close()
        if died:
            self._deaths_left -= 1
            if self._deaths_left <= 0:
                self._ask_canary()
        agree = (first.status, first.reason) == (second.status, second.reason)
        if agree or Reason.ENVIRONMENT in (first.reason, second.reason):
            return second
        note = f"A first attempt gave {'/'.join(filter(None, (first.status, first.reason)))}."
        return replace(second, flaky=True, message=f"{second.message}\n{note}".strip())

    def _ask_canary(self) -> None:
        for case in _CANARIES:
            (outcome,), died = self._attempt(_CANARY_FILE, [case], _CANARY_TIMEOUT)
            if not died:
                self._deaths_left = _DEATHS_TOLERATED
                return
        raise StackBroken(f"given up, since even arithmetic on three numbers fails. {outcome.message}")

    def _attempt(self, file: Path, cases: Sequence[Case], timeout: float) -> tuple[list[Outcome], bool]:
        """Outcomes up to the first that needs repeating, and whether that one killed the worker."""
        worker = self._live_worker()
        real_times = self.provenance.kind == Evidence.MEASURED or bool(self.provenance.faults)
        request = {"probe": cases[0].probe, "file": str(file), "cases": [case[1:] for case in cases]}
        worker.send({**request, "timing": self._alone and real_times and not self._metalfix})
        outcomes: list[Outcome] = []
        phase, started = None, time.monotonic()
        while True:
            time_left = self._plan.seconds_left() + (time.monotonic() - started)
            reply = worker.receive(min(timeout, time_left), since=started)
            if isinstance(reply, Ending):
                if reply.kind == "timeout" and time_left < timeout:
                    raise OutOfTime
                worker.process.require_disk_space()
                died = len(outcomes) < len(cases)
                if died and reply.kind == "timeout":
                    self._timed_out.add(cases[len(outcomes)])
                if died:
                    outcomes.append(_death(reply, phase, worker.process.tail()))
                self.close()
                return outcomes, died
            if reply["event"] == "phase":
                phase = reply["phase"]
            elif reply["event"] == "private":
                self._private = reply["texts"]
            elif reply["event"] == "result":
                worker.process.require_disk_space()
                outcomes.append(Outcome.from_json(reply["outcome"]))
                phase, started = None, time.monotonic()
                if outcomes[-1].status == Status.PASS:
                    self._deaths_left = _DEATHS_TOLERATED
                if _needs_repeating(outcomes[-1]) and len(outcomes) < len(cases):
                    self.close()
                    return outcomes, False
            elif reply["event"] == "done":
                return outcomes, False

    def _live_worker(self) -> WorkerProcess:
        if self._worker is None:
            memory, folders = self._plan.limits.memory, [*self._plan.folders, _CANARY_FILE.parent]
            self._worker = WorkerProcess(self._runtime, folders, memory, self._metalfix)
            try:
                self.provenance = derive_evidence(
                    self._worker.hello, self.stack.metal, self._runtime.standin_hash
                )
            except StackBroken as error:
                raise StackBroken(f"{error}\n{self._worker.process.tail()}".strip()) from None
            at_start = self._worker.process.footprint()
            self._recycle_at = at_start + min(_GROWTH_TOLERATED, (memory - at_start) // 2)
        return self._worker


def _needs_repeating(outcome: Outcome) -> bool:
    """Placement failures, refused inputs, skips and the emulator's findings would only come again."""
    if outcome.proof or outcome.reason in (Reason.STAND_IN, Reason.EMULATOR):
        return False
    if STAND_IN_MARKER in outcome.message and outcome.reason != Reason.CRASH:
        return False
    return outcome.status == Status.ERROR or outcome.reason in _REPEATED_FAILURES


def _death(ending: Ending, phase: str | None, output: str) -> Outcome:
    """Only what happens on the GPU counts against the plugin."""
    if ending.kind == "host":
        return Outcome(Status.ERROR, Reason.ENVIRONMENT, message=f"The process {ending.description}.")
    where = {"gpu": "on the GPU", "cpu": "in the CPU reference", None: "before the case began"}[phase]
    message = f"The process {ending.description} ({where}).\n{output}".strip()
    if phase != "gpu":
        return Outcome(Status.ERROR, Reason.PROBE, message=message)
    return Outcome(Status.FAIL, _REASON_BY_ENDING.get(ending.kind, Reason.CRASH), message=message)
