"""Runs programs in a worker, and remembers which of them the plugin has seen since it was fresh."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from opmatrix.errors import EnvironmentBroken
from opmatrix.harness.process.evidence import Provenance, StackBroken, derive_evidence
from opmatrix.harness.process.limits import default_memory
from opmatrix.harness.process.supervised import Ending
from opmatrix.harness.process.worker_process import WorkerProcess
from opmatrix.model import Evidence, Outcome, Reason, Status
from opmatrix.stacks.runtime import Runtime
from opmatrix.sweep.programs import Program
from opmatrix.sweep.strategies import SUBJECTS

_SECONDS_PER_CALL = 120
_REASONS = {"timeout": Reason.TIMEOUT, "memory": Reason.MEMORY}
# After these the plugin starts afresh: on a Mac with its process, and in the emulator by itself.
ENDINGS = (Reason.CRASH, Reason.UNSOUND, *_REASONS.values())


class Trials:
    """The worker starts on first use, and again after it has died."""

    def __init__(self, runtime: Runtime, metal: str, with_metalfix: bool) -> None:
        self._runtime, self._metal, self._with_metalfix = runtime, metal, with_metalfix
        self._worker: WorkerProcess | None = None
        self._must_restart = False
        # In the order in which they ran.
        self.history: dict[tuple[str, str], Program] = {}
        self.provenance: Provenance
        self.packages: Mapping[str, str]
        self.definitions: Mapping[str, Any]

    @property
    def is_emulated(self) -> bool:
        return self.provenance.kind == Evidence.EMULATED

    def start(self) -> WorkerProcess:
        if self._worker is None:
            self._worker = worker = WorkerProcess(self._runtime, (), default_memory(), self._with_metalfix)
            self.provenance = derive_evidence(worker.hello, self._metal, self._runtime.standin_hash)
            self.packages = worker.hello["packages"]
            worker.send({"sweep": "start", "ops": sorted({subject.op for subject in SUBJECTS.values()})})
            if isinstance(reply := self._receive(worker), Ending):
                raise StackBroken(f"the worker {reply.description}\n{worker.process.tail()}")
            self.definitions = reply["ops"]
        return self._worker

    def run(self, *programs: Program) -> Outcome:
        """The outcome of the last one."""
        worker = self.start()
        worker.send(
            {"sweep": "run", "restart": self._must_restart, "programs": list(map(_portable, programs))}
        )
        self._must_restart = False
        reply = self._receive(worker)
        if reached_gpu := not isinstance(reply, Ending) and reply["event"] == "phase":
            self.history.update((program.key, program) for program in programs)
            reply = self._receive(worker)
        if isinstance(reply, Ending):
            outcome = _ended(
                reply, reached_gpu, worker.process.tail().partition("Fatal Python error")[0].strip()[-600:]
            )
            self.close()
        else:
            outcome = Outcome.from_json(reply["outcome"])
        if outcome.reason in ENDINGS:
            self.history = {}
        return self.provenance.admissible(outcome)

    def afresh(self, *programs: Program) -> Outcome:
        """The same, on a plugin that has cached nothing."""
        if self.history and self.is_emulated:
            self.history, self._must_restart = {}, True
        elif self.history:
            self.close()
        return self.run(*programs)

    def recycle(self) -> None:
        """TensorFlow keeps every kernel that it has made, so a worker grows until it is replaced."""
        if self._worker and self._worker.process.footprint() > default_memory() // 2:
            self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self.history, self._must_restart = None, {}, False

    @staticmethod
    def _receive(worker: WorkerProcess) -> dict[str, Any] | Ending:
        return worker.receive(_SECONDS_PER_CALL, since=time.monotonic())


def _portable(program: Program) -> dict[str, Any]:
    fields = {name: getattr(program, name) for name in ("source", "dtype", "mode", "widens", "is_random")}
    return {**fields, "kernel": SUBJECTS[program.subject].kernel}


def _ended(ending: Ending, reached_gpu: bool, last_words: str) -> Outcome:
    if ending.kind == "host":
        raise EnvironmentBroken(f"the worker {ending.description}")
    message = f"The process {ending.description}.\n{last_words}"
    if not reached_gpu:
        return Outcome(Status.ERROR, Reason.PROBE, message=f"On the CPU: {message}")
    return Outcome(Status.FAIL, _REASONS.get(ending.kind, Reason.CRASH), message=message)
