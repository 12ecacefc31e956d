"""The text file that tells the stand-in which kernels to register. source/table.h reads it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opmatrix.wheels import tables
from opmatrix.wheels.dtypes import DTYPE_NUMBERS


def table_text(metal: str, tensorflow: str, python: str, macos: str) -> str:
    switches = tables.optimizer_switches(metal, tensorflow, python)
    if tables.version_key(tensorflow) < (2, 6):
        # This pass asks every GPU for its CUDA architecture and aborts on one that has none. It only
        # swaps tensors out of a full device, so placement is the same without it.
        switches = {**switches, "memory_optimization": False}
    lines = [f"switch\t{name}\t{'on' if state else 'off'}" for name, state in switches.items()]
    for own in tables.tensorflow_kernels(tensorflow):
        lines.append(
            _line("tensorflow", own.op, own.device, own.constraints, own.host_memory, own.label, own.priority)
        )
    for kernel in tables.plugin_kernels(metal, python, macos):
        constraints = {attr: [dtype] for attr, dtype in kernel.constraints.items()}
        lines.append(_line("plugin", kernel.op, "GPU", constraints, kernel.host_memory))
    return "\n".join([*lines, "end\n"])


def _line(
    origin: str,
    op: str,
    device: str,
    constraints: Mapping[str, Sequence[str]],
    host_memory: Sequence[str],
    label: str = "",
    priority: int = 0,
) -> str:
    allowed = ";".join(
        f"{attr}={','.join(str(DTYPE_NUMBERS[dtype]) for dtype in dtypes)}"
        for attr, dtypes in constraints.items()
    )
    return "\t".join([origin, op, device, label, ",".join(host_memory), allowed, str(priority)])
