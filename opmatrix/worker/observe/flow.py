"""Follow data through ops.

Each value has a *trail*: a bit set that is empty unless the value derives from the case's data, and then
holds one bit for each distinct piece of work on the way. So the trail of the outputs is exactly the work
that lies on a path from the data to the outputs.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from opmatrix.model import Reason
from opmatrix.worker.observe.registry import Types, gpu_kernel, is_host_kernel, main_dtype

DATA = 1

# These hand a buffer on without computing anything.
PASS_THROUGH = frozenset({
    "Const", "EnsureShape", "ExpandDims", "Identity", "IdentityN", "NoOp", "PreventGradient",
    "ReadVariableOp", "Reshape", "Snapshot", "Squeeze", "StopGradient",
})  # fmt: skip
# Nothing that these give out derives from the values that go in.
_IGNORES_VALUES = re.compile(
    r"Shape|ShapeN|Size|Rank|VariableShape|VarIsInitializedOp|ZerosLike|OnesLike|TensorListLength"
    r"|TensorListElementShape|Assert|PrintV2|StringFormat|Write\w*Summary|DestroyResourceOp|DisableCopyOnRead"
)
_PIPELINE = re.compile(r"Dataset|Iterator")
_DRAWS_SAMPLES = re.compile(r"(Stateless)?(Random(Standard)?(Normal|Uniform)|TruncatedNormal)(V2)?")


class Work(NamedTuple):
    """An op as it was placed."""

    op: str
    types: Types
    device: str
    # The user's source line, where that is asked for and known.
    where: str | None = None

    @property
    def dtype(self) -> str | None:
        return main_dtype(self.types)

    @property
    def on_cpu(self) -> bool:
        return self.device != "GPU" or is_host_kernel(self.op, self.types)


def belongs_to_pipeline(op: str) -> bool:
    return _PIPELINE.search(op) is not None


def fallback_reason(work: Work) -> Reason | None:
    """Why this work ran on the CPU, or None if it ran on the GPU."""
    if not work.on_cpu:
        return None
    if work.device == "GPU":
        return Reason.HOST_KERNEL
    if gpu_kernel(work.op, work.types) is None:
        return Reason.NO_KERNEL
    # An op that has a GPU kernel still stays with a variable, queue or dataset that is on the CPU.
    return Reason.INPUT_PIPELINE if belongs_to_pipeline(work.op) else Reason.COLOCATION


class Flow:
    def __init__(self, samples_are_data: bool = False) -> None:
        self._samples_are_data = samples_are_data
        # All work that was seen, on data or not.
        self.bits: dict[Work, int] = {}

    def through(self, work: Work, incoming: int) -> int:
        """The trail of what `work` gives out."""
        bit = self.bits.get(work) or self.bits.setdefault(work, 2 << len(self.bits))
        if belongs_to_pipeline(work.op):
            return DATA
        if _IGNORES_VALUES.fullmatch(work.op):
            return 0
        if incoming:
            return incoming | bit
        return DATA if self._samples_are_data and _DRAWS_SAMPLES.fullmatch(work.op) else 0

    def work_on(self, trail: int) -> list[Work]:
        return [work for work, bit in self.bits.items() if trail & bit]
