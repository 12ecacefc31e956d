"""The record of a fault: its trigger, its smallest program, and what metalfix does about it."""

from __future__ import annotations

import enum
import functools
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from opmatrix.faults.launch import Launch
from opmatrix.faults.releases import RELEASES, SHOWN

# What stands in place of a kernel for the plugin's rewriting of graphs.
GRAPH_PASS = "graph pass"

# The ways round a fault without metalfix. The tests follow each of them.
ON_THE_CPU = 'Run the op, and create any variables that it uses, under `with tf.device("/CPU:0"):`.'
WITHOUT_THE_PASS = (
    "Set the environment variable `TURN_OFF_REMAPPER=1`, which switches off Apple's graph pass."
)
FROM_ITS_CELL = "Build the layer from its cell, as `RNN(LSTMCell(...))` or `RNN(GRUCell(...))`."

SYMPTOMS = {
    "wrong-values": "The results differ from the CPU's, without any error.",
    "loss-explodes": "The loss grows or turns into NaN.",
    "learns-badly": "Training converges more slowly or less well than on the CPU.",
    "same-random-numbers": "Random numbers repeat.",
    "error": "The program stops with an error.",
    "process-dies": "The process aborts, or a notebook's kernel dies.",
}
_SYMPTOM_OF_REASON = {"rejected": "error", "crash": "process-dies"}


class Mending(enum.Enum):
    CPU = "metalfix runs the op on the CPU where the trigger holds."
    PASS_OFF = "metalfix switches off Apple's graph pass."
    REPLACED = "metalfix computes the same result in another way, on the GPU."
    STEPWISE = "metalfix computes the layer step by step from ordinary ops, which is slower."
    NONE = "metalfix does not mend this."


@dataclass(frozen=True)
class Fault:
    id: str
    title: str
    # In words, for readers. `when` decides.
    trigger: str
    cause: str
    kernels: tuple[str, ...]
    # It sets `result`, and fails by this fault alone, whichever others a release has.
    program: str
    # The right `result`.
    right: Any
    when: Callable[[Launch], Any] = field(default=lambda launch: True, compare=False)
    # A common layer or function meets it at its default settings, and not only a rare attribute or a raw op.
    ordinary: bool = False
    # What its user notices, as keys of SYMPTOMS, beyond what follows from its reason.
    signs: tuple[str, ...] = ()
    # Ordinary data can meet the trigger, so a launch that leaves it open deserves a warning.
    ordinary_data: bool = False
    # metalfix must remember the earlier launches of its kernels.
    remembers: bool = False
    # A reason of the status `fail`.
    reason: str = "wrong-result"
    # Those that it has on other inputs.
    other_reasons: tuple[str, ...] = ()
    # Words of the error that it raises, if it raises one.
    message: str | None = None
    # False if what a Mac does depends on its memory or on Metal, so that it may not show there.
    certain: bool = True
    mend: Mending = Mending.CPU
    # A simpler predicate for metalfix, where mending these launches keeps all others from the trigger.
    mend_when: Callable[[Launch], Any] | None = field(default=None, compare=False)
    # Why there is no mend, or what the mend leaves.
    mend_note: str = ""
    remedy: str = ON_THE_CPU
    # The ops that a program writes, where the graph pass makes the kernel's op out of others.
    written: tuple[str, ...] = ()
    reports: tuple[str, ...] = ()
    known_issue: str | None = None

    def __hash__(self) -> int:
        return hash(self.id)

    def holds(self, launch: Launch) -> bool | None:
        """Whether the launch meets the trigger. None if that turns on something which it leaves open."""
        return launch.op in self.kernels and launch.meets(self.when)

    @property
    def kernel(self) -> str:
        return self.kernels[0]

    @property
    def ops(self) -> tuple[str, ...]:
        return self.written or self.kernels

    @property
    def severity(self) -> str:
        return "silent" if self.reason in ("wrong-result", "unsound") else "error"

    @property
    def symptoms(self) -> tuple[str, ...]:
        """Keys of SYMPTOMS, the most telling first."""
        return (*self.signs, _SYMPTOM_OF_REASON.get(self.reason, "wrong-values"))

    @property
    def symptom(self) -> str:
        return SYMPTOMS[self.symptoms[0]]

    @property
    def probe(self) -> str:
        return f"workloads/fault-{self.id}"

    @property
    def steps(self) -> str:
        return textwrap.dedent(self.program).strip()

    @property
    def source(self) -> str:
        """A script that fails where the fault shows."""
        check = f"np.testing.assert_allclose(result, {self.right!r}, atol=0.001)"
        return f"import numpy as np\nimport tensorflow as tf\n\n{self.steps}\n{check}\n"

    @functools.cached_property
    def releases(self) -> tuple[str, ...]:
        """Those on which its probe showed it."""
        return self._marked("x")

    @functools.cached_property
    def unaffected(self) -> tuple[str, ...]:
        """Those on which its probe showed that it is absent."""
        return self._marked(".")

    def _marked(self, mark: str) -> tuple[str, ...]:
        return tuple(release for release, seen in zip(RELEASES, SHOWN.get(self.id, "")) if seen == mark)

    def affects(self, metal: str | None) -> bool:
        """None stands for any release."""
        return metal is None or metal in self.releases

    def may_affect(self, metal: str | None) -> bool:
        """A release that came after the known ones is taken to be like the last of them."""
        return metal is None or (metal if metal in RELEASES else RELEASES[-1]) not in self.unaffected

    @property
    def is_mended(self) -> bool:
        return self.mend is not Mending.NONE

    @property
    def mend_text(self) -> str:
        return f"{self.mend.value} {self.mend_note}".strip()

    def as_json(self) -> dict[str, object]:
        names = (
            "id title trigger cause severity kernel kernels reason ops probe releases unaffected source "
            "remedy message reports known_issue certain ordinary symptom symptoms is_mended mend_text"
        )
        return {**{name: getattr(self, name) for name in names.split()}, "evidence": "emulated"}
