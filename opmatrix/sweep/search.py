"""The sweep of one subject: walk its boundaries, draw more calls, and shrink each kind of failure."""

from __future__ import annotations

import random
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opmatrix.faults.blame import fault_behind
from opmatrix.model import Outcome, Reason, Status
from opmatrix.sweep import generation
from opmatrix.sweep.generation import Step
from opmatrix.sweep.programs import Builder, Program
from opmatrix.sweep.strategies import SUBJECTS
from opmatrix.sweep.trials import ENDINGS, Trials

# A failure that depends on an earlier call can look like one that does not, so several are tried alone.
# On a Mac each try costs a new process, so there it is one.
_TRIED_ALONE = 4
# An ending is slow. After this many, empty tensors are left out, and a subject that never works is given up.
_MOST_ENDINGS = 12
_MOST_ROUNDS = 12
_REMEMBERED = 600
_PARTICULARS = re.compile(
    r"\[[^]]*\]|\([^)]*\)|\b(?:b?float|u?int)\d+|\b(?:bool|half|float)\b|0x\w+|-?\d+| differs in .*|__ZN.*"
)
_FRAME = re.compile(r"^\w+Error: |\{\{.*?\}\}|\[Op:.*|Graph execution error:|Detected at node.*")

Kind = tuple[object, ...]


@dataclass
class Search:
    builder: Builder
    trials: Trials
    subject: str
    metal: str
    # By dtype, the distinct calls that gave the CPU's values.
    agreeing: Counter[str] = field(default_factory=Counter)
    failing: int = 0
    # Why calls got no verdict, and how many.
    unjudged: Counter[str] = field(default_factory=Counter)
    # One smallest sequence of programs for each kind of failure.
    found: dict[Kind, Sequence[Program]] = field(default_factory=dict)
    # Of each call that was made, by its source and dtype.
    outcomes: dict[tuple[str, str], Outcome] = field(default_factory=dict)
    _seen: Counter[Kind] = field(default_factory=Counter)
    _endings: int = 0
    _endings_when_empty: int = 0

    def knows(self, programs: Sequence[Program], outcome: Outcome) -> None:
        """A stored failure stands for its kind, so that later sweeps do not store that kind again."""
        if outcome.status == Status.FAIL:
            self.found.setdefault((*self._kind(outcome), len(programs)), programs)
            self._seen[self._kind(outcome)] += len(programs) == 1

    def run(self, calls: int, seed: int, deadline: float) -> None:
        """Goes on until `calls` calls have a verdict."""
        for step in self._steps(calls, random.Random(f"{seed} {self.subject}")):
            is_hopeless = self._endings + sum(self.unjudged.values()) >= _MOST_ENDINGS and not self.agreeing
            if self._judged() >= calls or is_hopeless or time.time() > deadline:
                return
            is_costly = self._endings_when_empty >= _MOST_ENDINGS and step.program.is_empty
            if step.program.key not in self.outcomes and not is_costly:
                self._try(step)

    def _judged(self) -> int:
        return sum(self.agreeing.values()) + self.failing

    def _steps(self, calls: int, source: random.Random) -> Iterator[Step]:
        ordinary, *boundaries = generation.walk(self.builder, self.subject)
        self._meet_relatives()
        yield ordinary
        yield from source.sample(boundaries, calls // 2) if len(boundaries) > calls // 2 else boundaries
        for _ in range(_MOST_ROUNDS):
            missing = calls - self._judged()
            yield from generation.drawn(self.builder, self.subject, missing + missing // 4 + 10, source)

    def _meet_relatives(self) -> None:
        """A cache's key may omit the op itself. So the same ordinary call first goes to the ops before it."""
        strategy = SUBJECTS[self.subject].strategy
        family = [name for name, each in SUBJECTS.items() if each.strategy is strategy]
        for name in family[: family.index(self.subject)]:
            if self.builder.dtypes(name):
                program = self.builder.build(name, {})
                if program.mode == "eager" and program.key not in self.trials.history:
                    self.trials.run(program)

    def _try(self, step: Step) -> None:
        program, after = step
        # A restart since then has wiped what the earlier call left behind.
        is_lost = after and after.key not in self.trials.history and self._has_run(after)
        earlier = [after] if after and is_lost else []
        history = self.trials.history
        outcome = self.outcomes[program.key] = self.trials.run(*earlier, program)
        self._endings += outcome.reason in ENDINGS
        self._endings_when_empty += outcome.reason in ENDINGS and program.is_empty
        if outcome.status == Status.PASS:
            self.agreeing[program.dtype] += 1
        elif outcome.status == Status.ERROR:
            self.unjudged[_PARTICULARS.sub("", outcome.message.strip().rpartition("\n")[2])[:200]] += 1
        elif outcome.status == Status.FAIL:
            self.failing += 1
            self._seen[kind := self._kind(outcome)] += 1
            if self._seen[kind] <= (_TRIED_ALONE if self.trials.is_emulated else 1):
                self._isolate(program, [each for each in history.values() if each.key != program.key])

    def _has_run(self, program: Program) -> bool:
        outcome = self.outcomes.get(program.key)
        return outcome is not None and (outcome.ran or outcome.reason == Reason.WRONG_RESULT)

    def _isolate(self, program: Program, history: Sequence[Program]) -> None:
        programs: Sequence[Program] = [program]
        outcome = self.trials.afresh(program)
        if outcome.status != Status.FAIL:
            programs = [*self._causes(history[-_REMEMBERED:], program), program]
            outcome = self.trials.afresh(*programs)
        if outcome.status != Status.FAIL:
            self.failing -= 1
            self.unjudged["It failed once, and not when the same calls were made again."] += 1
            return
        kind = self._kind(outcome)
        if (*kind, len(programs)) in self.found:
            return

        def fails(candidate: Sequence[Program], is_final: bool = False) -> bool:
            run = self.trials.afresh if is_final or len(candidate) > 1 else self.trials.run
            outcome = run(*candidate)
            return outcome.status == Status.FAIL and self._kind(outcome) == kind

        smallest = generation.shrunk(self.builder, programs, fails) if len(programs) <= 2 else programs
        self.found[(*kind, len(programs))] = smallest if fails(smallest, is_final=True) else programs

    def _causes(self, history: Sequence[Program], program: Program) -> Sequence[Program]:
        """Halves the earlier calls for as long as one half is enough to make the program fail."""
        while len(history) > 1:
            halves = (history[len(history) // 2 :], history[: len(history) // 2])
            enough = (half for half in halves if self.trials.afresh(*half, program).status == Status.FAIL)
            if (half := next(enough, None)) is None:
                break
            history = half
        return history

    def _kind(self, outcome: Outcome) -> Kind:
        """A known fault, or else the message without what differs from call to call."""
        if fault := fault_behind(outcome.culprit, outcome.reason, outcome.message, outcome.proof, self.metal):
            return (fault.id,)
        # TensorFlow frames a kernel's error differently in a graph, so only the kernel's own words count.
        words = _FRAME.sub("", outcome.message.rpartition("defined at (most recent call last):")[2])
        # For wrong values the last line names the kernel's output.
        line = words.strip().splitlines()[-1 if outcome.reason == Reason.WRONG_RESULT else 0]
        return outcome.reason, outcome.culprit, _PARTICULARS.sub("", line).strip()
