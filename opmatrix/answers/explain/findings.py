"""What `explain` returns."""

from __future__ import annotations

from dataclasses import dataclass

from opmatrix.analysis.advice.remedies import Offer
from opmatrix.analysis.faults import Fault
from opmatrix.analysis.known_issues import KnownIssue
from opmatrix.stacks.catalog import Stack, install_line


@dataclass(frozen=True)
class Target:
    """A whole stack to move to."""

    stack: Stack
    evidence: str
    # The matching probe and its status there. An install problem has none: the stack's pair just loads.
    probe: str | None = None
    status: str | None = None
    # What that probe's failing cases read there, and which part of the stack made the difference.
    verdict: str = ""
    credit: str = ""
    # The command for the user's Mac, if that is not Apple silicon with the stack's own Python.
    command: str = ""

    @property
    def install(self) -> str:
        return self.command or install_line(self.stack)

    @property
    def sentence(self) -> str:
        stack = self.stack
        versions = (
            f"tensorflow-metal {stack.metal} with TensorFlow {stack.tensorflow} and Keras {stack.keras}"
        )
        own_program = "`opmatrix recommend` chooses versions for your own layers"
        if not self.probe:
            return (
                f"A pair that loads ({self.evidence}) is {versions}. Use a fresh virtual environment. "
                f"Every release has faults, and {own_program}."
            )
        return (
            f"Upgrade to {versions}. There the failing cases of {self.probe} read: {self.verdict}. "
            f"{self.credit} This output shows only a part of your program, so {own_program}."
        )

    def as_json(self) -> dict[str, object]:
        stack = self.stack
        return {
            "stack": stack.id,
            "metal": stack.metal,
            "tensorflow": stack.tensorflow,
            "keras": stack.keras,
            "python": stack.python,
            "install": self.install,
            "probe": self.probe,
            "status": self.status,
            "evidence": self.evidence,
            "sentence": self.sentence,
        }


@dataclass(frozen=True)
class Finding:
    kind: str
    title: str
    why: str
    # General advice for this kind of error. Unlike a workaround, it was not run.
    advice: str
    culprit: str | None = None
    dtype: str | None = None
    # The op that the error names in the culprit's place.
    innocent: str | None = None
    cut_short: bool = False
    # The first stack from which every stack has the kernel.
    fixed_in: str | None = None
    # What the kernel tables, the binaries' symbols and the probes add.
    notes: tuple[str, ...] = ()
    # The probe that fails in the same way, and the workarounds that mended it.
    probe: str | None = None
    workarounds: tuple[Offer, ...] = ()
    upgrade_to: Target | None = None
    known_issues: tuple[KnownIssue, ...] = ()
    # What brought that kernel, such as "tensorflow-metal 0.5.1" or "TensorFlow 2.17.1".
    fixed_by: str | None = None
    # The kernel or pass in which the process crashed, if the output names it.
    crashed_in: str | None = None
    faults: tuple[Fault, ...] = ()
    # Where the output shows only a symptom: its id, and the faults of that release which can cause it.
    symptom: str | None = None
    release: str | None = None
    causes: tuple[Fault, ...] = ()

    def as_json(self) -> dict[str, object]:
        return {
            **vars(self),
            "upgrade_to": self.upgrade_to and self.upgrade_to.as_json(),
            "workaround": self.workarounds[0].advice if self.workarounds else None,
            "workarounds": [offer.as_json() for offer in self.workarounds],
            "known_issues": [issue.as_json() for issue in self.known_issues],
            "faults": [fault.as_json() for fault in self.faults],
            "causes": [fault.as_json() for fault in self.causes],
        }
