"""Says why each failure happens, and offers only remedies that ran."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from opmatrix.analysis.advice.upgrades import safe_upgrade
from opmatrix.answers.install import choice_of, mac_arch
from opmatrix.check.execution import Event
from opmatrix.check.report import Failure, Used
from opmatrix.faults.blame import faults_behind
from opmatrix.faults.known import FAULTS
from opmatrix.faults.record import Fault
from opmatrix.model import Evidence, Reason, Result, Status
from opmatrix.stacks.catalog import Stack, newest_stack, stack_by_id
from opmatrix.store.reader import open_results
from opmatrix.text import decode

_USE_METALFIX = "Run `opmatrix fix` and add `import metalfix` to the program."
_OF_ONE_KERNEL = (Reason.COLOCATION, Reason.NO_KERNEL)
_RUNS = (Status.PASS, Status.FALLBACK)
_ASKS_FOR_XLA = re.compile(r"[^#]*\b(jit_compile|experimental_compile)\s*=\s*True")


@dataclass(frozen=True)
class Adviser:
    stack: Stack
    evidence: Evidence
    # The program imports metalfix already, or was checked with --fix.
    uses_metalfix: bool
    used: Used
    # The program was observed to its end.
    saw_it_all: bool
    # The known faults whose triggers the program meets.
    met: tuple[Fault, ...] = ()

    def advised(
        self, failure: Failure, event: Event, metalfix_got_past: bool, finished: bool = False
    ) -> Failure:
        """`finished`: with metalfix, the program or the failure's tests ended without any error."""
        fault = next((fault for fault in FAULTS if fault.id == failure.fault), None)
        sentences = [
            *self._tried_here(failure, metalfix_got_past, finished),
            *(self._for_fault(fault) if fault else self._for_placement(failure, event, metalfix_got_past)),
            *self._upgrade(failure, event, fault),
        ]
        return replace(failure, explanation=_explanation(failure, event, fault), advice=" ".join(sentences))

    def _tried_here(self, failure: Failure, got_past: bool, finished: bool) -> Iterator[str]:
        if not got_past:
            return
        subject = "the test" if failure.tests else "this program"
        outcome = "ran to its end" if finished else "got past this"
        yield f"{_USE_METALFIX} With it, {subject} {outcome} ({self._limit(self.evidence)})."

    def _for_fault(self, fault: Fault) -> Iterator[str]:
        mended = (
            result
            for result in _stored(fault.probe, self.stack)
            if fault in faults_behind(result) and result.outcome.metalfix and result.outcome.metalfix.ran
        )
        if not self.uses_metalfix and (result := next(mended, None)):
            basis = self._limit(result.setting.evidence)
            yield f"{_USE_METALFIX} With it, this fault's own program gives the CPU's values ({basis})."
            yield f"Or: {fault.remedy}"
        else:
            yield fault.remedy

    def _for_placement(self, failure: Failure, event: Event, got_past: bool) -> Iterator[str]:
        if failure.reason == Reason.XLA and not failure.op and (request := _request_for_xla(failure)):
            yield f"{'Or take' if got_past else 'Take'} out {request}."
        if event.get("is_rewritten") and (direct := self._direct_call(failure)):
            yield direct
        elif failure.op and not got_past and _stored(f"ops/{failure.op}", self.stack):
            yield f"For workarounds that ran on other programs, see `opmatrix query {failure.op}`."

    def _upgrade(self, failure: Failure, event: Event, fault: Fault | None) -> Iterator[str]:
        """Only to a stack where this failure is gone, and where nothing that the program uses is at fault."""
        is_plain = failure.op and failure.reason in _OF_ONE_KERNEL and not event.get("is_rewritten")
        # A program that stopped early may use anything.
        if not (fault or is_plain) or not self.saw_it_all or not (later := self._safe_stack):
            return
        there = [one for one in _stored(f"ops/{failure.op}", later) if one.case.dtype == failure.dtype]
        statuses = {one.outcome.status for one in there}
        runs = Status.FAIL not in statuses and not statuses.isdisjoint(_RUNS)
        if later.metal in fault.unaffected if fault else runs:
            command = choice_of(later, None, mac_arch(None)).command
            yield f"Or upgrade to stack {later.id}, which has no known fault for this program: `{command}`."

    @functools.cached_property
    def _safe_stack(self) -> Stack | None:
        if self.stack == newest_stack():
            return None
        used = self.used
        probes = [
            *(f"layers/{one}" for one in used.layers),
            *(f"optimizers/{one}" for one in used.optimizers),
        ]
        with open_results(None) as results:
            found = safe_upgrade(results, self.stack.id, probes, used.ops, arch=mac_arch(None))
        later = stack_by_id(found) if found else None
        return later if later and not any(fault.may_affect(later.metal) for fault in self.met) else None

    def _direct_call(self, failure: Failure) -> str | None:
        """An op that the program calls itself is placed before the rewrite, and so falls back."""
        probe = f"ops/{failure.op}"
        results = [result for result in _stored(probe, self.stack) if result.case.dtype == failure.dtype]
        if not results or any(result.outcome.status != Status.FALLBACK for result in results):
            return None
        with open_results(None) as stored:
            info = stored.probe_info(probe, results[0].probe_hash)
        names = (info.ordinary_apis or info.apis) if info else ()
        name = next((name for name in names if name.startswith("tf.math.")), next(iter(names), None))
        return name and f"Calling `{name}` yourself runs, on the CPU ({results[0].setting.evidence})."

    @staticmethod
    def _limit(evidence: Evidence) -> str:
        return evidence if evidence == Evidence.MEASURED else f"{evidence}; metalfix has not yet run on a Mac"


@functools.cache
def _stored(probe: str, stack: Stack) -> list[Result]:
    with open_results(None) as results:
        return list(results.current(probes={probe}, stacks={stack.id}))


def _request_for_xla(failure: Failure) -> str | None:
    """The last place before the failure at which the user's own file asks for XLA."""
    file, _, line = (failure.where or "").rpartition(":")
    if failure.owner.startswith("optimizer ") or not Path(file).is_file():
        return None
    lines = decode(Path(file).read_bytes()).splitlines()[: int(line)]
    asked = [
        (found[1], number) for number, text in enumerate(lines, 1) if (found := _ASKS_FOR_XLA.match(text))
    ]
    return "`{}=True` at {file}:{}".format(*asked[-1], file=file) if asked else None


def _explanation(failure: Failure, event: Event, fault: Fault | None) -> str:
    op = failure.op or "An op"
    kernel = f"no GPU kernel for {failure.dtype}" if failure.dtype else "no GPU kernel"
    if fault:
        return f"{fault.title}. {fault.cause}"
    if event.get("mend") == "in-place":
        return f"{op} has {kernel}, so the GPU copies the result of tf.parallel_stack before it is filled."
    if failure.reason == Reason.WRONG_RESULT:
        return f"On the GPU, {op} gives other values than on the CPU, from the same inputs."
    if failure.reason == Reason.CRASH and event.get("was_running"):
        return f"The process died while {failure.op or 'a traced function'} was running."
    if failure.reason == Reason.UNSOUND:
        return f"Apple's {op} does something unsound, and only a Mac can tell what follows."
    if failure.reason == Reason.REJECTED:
        return f"Apple's {op} refuses an input that the CPU's kernel takes."
    if failure.reason == Reason.CRASH:
        return f"Apple's {failure.op or 'graph pass'} aborts, which ends the process on a Mac."
    if op.startswith("Xla"):
        source = f", from {event['called']}," if event.get("called") else ""
        return f"{op}{source} needs the XLA compiler, which Metal lacks."
    if failure.reason == Reason.XLA and failure.op:
        kind = "grouped or channels-first" if op == "Conv3D" else "grouped"
        return f"Keras compiles a {kind} {op} with XLA whatever the model's settings, and Metal has no XLA."
    if failure.reason == Reason.XLA and failure.owner.startswith("optimizer "):
        return "This optimizer compiles its updates with XLA, which Metal lacks."
    if failure.reason == Reason.XLA:
        return "A function is compiled with XLA, which Metal lacks."
    if event.get("is_rewritten"):
        return f"TensorFlow rewrites the graph to use {op} after it has placed it, and {op} has {kernel}."
    if failure.reason == Reason.COLOCATION:
        return f"{op} has {kernel}, and works on a variable that lives on the GPU."
    return f"{op} has {kernel}, and could not be moved to the CPU."
