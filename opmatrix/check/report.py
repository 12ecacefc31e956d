"""What `check` found on one stack."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from opmatrix.analysis.known_issues import KnownIssue
from opmatrix.model import Evidence, KernelTrace, Reason, Status, Word
from opmatrix.stacks.catalog import Stack


class NotObserved(Word):
    """Why a program that ended well still has no verdict."""

    NO_OPS = "no-ops"
    GPU_HIDDEN = "gpu-hidden"
    UNOBSERVED = "unobserved"
    UNCHECKED = "unchecked"
    INTERRUPTED = "interrupted"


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
    # The owner without the number that Keras adds to a name, or else the function.
    anchor: str
    reason: Reason | NotObserved
    # The function that holds the line, as path:name.
    function: str | None = None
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
    # False if only the fault's trigger was met, so that the failure can come with other data.
    was_seen: bool = True
    # The path of a standalone script that shows it.
    script: str | None = None


@dataclass(frozen=True)
class Unchecked(OwnedUse):
    """Work on the GPU whose values could not be compared with the CPU's."""

    message: str = ""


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
    # The bytes that each use of it copies between the devices.
    copied: int = 0


@dataclass(frozen=True)
class Emulation:
    """Apple's code ran beside the CPU's kernels, apart from the ops that the emulator could not finish."""

    unchecked: tuple[str, ...]


@dataclass(frozen=True)
class Compared:
    """How many distinct ops, and how many launches of them, were compared with the CPU."""

    ops: int
    launches: int


@dataclass(frozen=True)
class Used:
    """The classes of Keras that were found at work, and the ops that worked on data or failed."""

    layers: tuple[str, ...] = ()
    optimizers: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelComparison:
    """A model's step on both devices; `difference` is None if the values agree."""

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
    comparison: ModelComparison | None
    exceptions: tuple[Raised, ...] = ()
    mended: tuple[Mended, ...] = ()
    emulation: Emulation | None = None
    baseline: BaselineChanges | None = None
    # Whether the program was observed to its end, if need be with the help of metalfix.
    complete: bool = False
    # None if nothing could show wrong values, as in a plain simulation.
    compared: Compared | None = None
    unchecked: tuple[Unchecked, ...] = ()
    used: Used = dataclasses.field(default_factory=Used)
    # As the program really imported them.
    versions: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def as_json(self) -> dict[str, object]:
        return {
            **dataclasses.asdict(dataclasses.replace(self, known_issues=())),
            "stack": self.stack.id,
            "metal": self.stack.metal,
            "tensorflow": self.versions.get("tensorflow", self.stack.tensorflow),
            "known_issues": [issue.as_json() for issue in self.known_issues],
        }
