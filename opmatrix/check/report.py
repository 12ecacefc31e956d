"""What `check` found on one stack."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from opmatrix.analysis.known_issues import KnownIssue
from opmatrix.model import Evidence, KernelTrace, Reason, Status, Word
from opmatrix.stacks.catalog import Stack


class NotObserved(Word):
    """Why a program that ended well still has no verdict."""

    NO_OPS = "no-ops"
    GPU_HIDDEN = "gpu-hidden"
    UNOBSERVED = "unobserved"


@dataclass(frozen=True)
class OpUse:
    op: str | None
    dtype: str | None
    # The user's source line, as path:line.
    where: str | None


@dataclass(frozen=True)
class OwnedUse(OpUse):
    # The layer, loss, metric or optimizer that the op belongs to, or else its line.
    owner: str
    # The owner as a baseline names it: without a line number, or the number that Keras adds to a name.
    anchor: str
    reason: Reason
    # Whether the baseline lists it.
    accepted: bool = False


@dataclass(frozen=True)
class Fallback(OwnedUse):
    # Its estimated part of all the work on data, from 0 to 1.
    share: float = 0.0
    runs_in_float32: bool = False


@dataclass(frozen=True)
class Failure(OwnedUse):
    """Something that fails on Metal and works on the CPU."""

    evidence: Evidence = Evidence.SIMULATED
    tests: tuple[str, ...] = ()
    # The cause in a sentence, then the error's own text.
    explanation: str = ""
    message: str = ""
    advice: str = ""
    # The id of the listed fault of Apple's code, the public reports of it, and what the kernel did.
    fault: str | None = None
    reports: tuple[str, ...] = ()
    proof: tuple[KernelTrace, ...] = ()


@dataclass(frozen=True)
class Raised:
    """An exception of the program's own, for which no op is blamed."""

    message: str
    where: str | None
    # "process", "thread", "task" (a process of multiprocessing) or "test".
    ended: str
    tests: tuple[str, ...] = ()


@dataclass(frozen=True)
class Mended:
    """Something that metalfix mended. `kind` is one of its kinds of mend."""

    kind: str
    op: str | None
    dtype: str | None
    where: str | None
    owner: str


@dataclass(frozen=True)
class Emulation:
    """Apple's code ran beside the CPU's kernels, apart from the ops that the emulator could not finish."""

    unchecked: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    """A model's outputs and gradients against the CPU's; `difference` is None if they agree."""

    difference: str | None
    gpu_step_ms: float
    cpu_step_ms: float


@dataclass(frozen=True)
class BaselineChanges:
    """Lines that a baseline lacks, and its lines that were not found again."""

    new: tuple[str, ...]
    gone: tuple[str, ...]


@dataclass(frozen=True)
class CheckReport:
    status: Status
    reason: Reason | NotObserved | None
    evidence: Evidence
    stack: Stack
    failures: tuple[Failure, ...]
    fallbacks: tuple[Fallback, ...]
    known_issues: tuple[KnownIssue, ...]
    gpu_ops: tuple[str, ...]
    # The error text, or how the program ended.
    message: str
    warnings: tuple[str, ...]
    comparison: Comparison | None
    exceptions: tuple[Raised, ...] = ()
    mended: tuple[Mended, ...] = ()
    emulation: Emulation | None = None
    baseline: BaselineChanges | None = None
    # Whether the program was observed to its end, if need be with the help of metalfix.
    complete: bool = False

    def as_json(self) -> dict[str, object]:
        return {
            **dataclasses.asdict(dataclasses.replace(self, known_issues=())),
            "stack": self.stack.id,
            "metal": self.stack.metal,
            "tensorflow": self.stack.tensorflow,
            "known_issues": [issue.as_json() for issue in self.known_issues],
        }
