"""The driver's process. It is apart from the worker, which a call may kill, and from the controller."""

from __future__ import annotations

import dataclasses
import json
import signal
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hypothesis.configuration import set_hypothesis_home_dir

from opmatrix.model import Case, MetalfixResult, Outcome, Status, SweptCall
from opmatrix.stacks.builds import digest
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.host import current_host
from opmatrix.stacks.runtime import Runtime
from opmatrix.sweep.call import Definition
from opmatrix.sweep.programs import Builder, Program, script
from opmatrix.sweep.report import Job, Report
from opmatrix.sweep.search import Search
from opmatrix.sweep.strategies import SUBJECTS
from opmatrix.sweep.trials import Trials
from opmatrix.wheels import tables


class Driver:
    def __init__(self, stack: Stack, runtime: Runtime, under_metalfix: bool) -> None:
        self._stack = stack
        self.trials = Trials(runtime, stack.metal, under_metalfix)
        # A failure is run with metalfix too, in a worker of its own.
        self._mended = None if under_metalfix else Trials(runtime, stack.metal, with_metalfix=True)
        self.trials.start()
        self.builder = Builder(dict(self._definitions(self.trials.definitions)))

    def sweep(self, job: Job) -> Report:
        self.search = search = Search(self.builder, self.trials, job.subject, self._stack.metal)
        calls: list[SweptCall] = []
        if self.builder.dtypes(job.subject):
            self.trials.recycle()
            for variant, text in job.stored.items():
                if time.time() < job.deadline and (programs := self._read(text, job.subject)):
                    calls += self._in_each_dtype(variant, programs, search)
            known = set(search.found)
            if job.calls:
                search.run(job.calls, job.seed, job.deadline)
            for found in [found for kind, found in search.found.items() if kind not in known]:
                variant = f"sweep-{digest(_text(found))[:6]}"
                if variant not in job.stored:
                    calls += self._in_each_dtype(variant, found, search)
        return Report(
            job.subject,
            self.trials.provenance.kind,
            self.trials.packages,
            dict(search.agreeing),
            search.failing,
            dict(search.unjudged),
            calls,
        )

    def close(self) -> None:
        for trials in filter(None, (self.trials, self._mended)):
            trials.close()

    def _definitions(self, exported: Mapping[str, Any]) -> Iterator[tuple[str, Definition]]:
        host = current_host()
        kernels = tables.plugin_kernels(self._stack.metal, self._stack.python, host.macos, host.arch)
        for name, subject in SUBJECTS.items():
            demands = [kernel.constraints for kernel in kernels if kernel.op == subject.op]
            if demands and not subject.kernel:
                # A graph is written out whole, so only its kernel's dtypes matter.
                dtypes = [{"T": demand["T"]} for demand in demands if "T" in demand]
                yield name, Definition((), (), {}, {"T": ()}, "T", "", False, False, dtypes)
            elif demands and exported[subject.op]:
                yield name, Definition(**exported[subject.op], kernels=demands)

    def _read(self, text: str, subject: str) -> list[Program]:
        """Stored choices may come from anyone. They only ever pick among a strategy's own options."""
        try:
            programs = [self.builder.build(name, dict(choices)) for name, choices in json.loads(text)]
        except (ValueError, TypeError, KeyError, IndexError):
            return []
        return programs if programs and programs[-1].subject == subject else []

    def _in_each_dtype(
        self, variant: str, programs: Sequence[Program], search: Search
    ) -> Iterator[SweptCall]:
        """One script serves all of them, so a dtype for which the programs would differ is left out."""
        last, source = programs[-1], script(programs)
        for dtype in sorted(self.builder.dtypes(last.subject), key=lambda dtype: dtype != last.dtype):
            typed = [
                self.builder.build(each.subject, {**each.made, "dtype": dtype})
                if each.dtype == last.dtype
                else each
                for each in programs
            ]
            if script(typed).replace(f'DTYPE = "{dtype}"', f'DTYPE = "{last.dtype}"') != source:
                continue
            outcome = self.trials.afresh(*typed)
            search.knows(typed, outcome)
            if outcome.status != Status.SKIP:
                case = Case(SUBJECTS[last.subject].probe, variant, dtype, last.mode)
                yield SweptCall(case, self._with_metalfix(typed, outcome), source, _text(programs))

    def _with_metalfix(self, programs: Sequence[Program], outcome: Outcome) -> Outcome:
        if self._mended is None or outcome.status != Status.FAIL:
            return outcome
        again = self._mended.afresh(*programs)
        result = again.metalfix or MetalfixResult(again.status, again.reason, (), again.message)
        return dataclasses.replace(outcome, metalfix=result)


def _text(programs: Sequence[Program]) -> str:
    return json.dumps([[program.subject, program.unusual] for program in programs], sort_keys=True)


_drivers: list[Driver] = []


def sweep_in_this_process(stack: Stack, runtime: Runtime, under_metalfix: bool, job: Job) -> Report:
    """The first job starts a driver, which serves the later ones too. Its workers end with this process."""
    if not _drivers:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _drivers.append(Driver(stack, runtime, under_metalfix))
    # Hypothesis would leave a folder in the user's project.
    with tempfile.TemporaryDirectory() as home:
        set_hypothesis_home_dir(home)
        return _drivers[0].sweep(job)
