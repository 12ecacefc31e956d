"""A model of Metal and MPSGraph that records what the plugin asks for and computes it in NumPy."""

from __future__ import annotations

from opmatrix.emulator.metal import arrays, descriptors, device, graph, kernel_dag  # noqa: F401
from opmatrix.emulator.metal.device import new_buffer
from opmatrix.emulator.metal.marks import STORED_AS, open_behaviour
from opmatrix.emulator.metal.operations.random import RANDOM_STREAM
from opmatrix.emulator.runtime import Runtime

__all__ = ["RANDOM_STREAM", "STORED_AS", "install", "new_buffer", "open_behaviour"]


def install(runtime: Runtime) -> None:
    """Defines Metal's C and C++ functions. Its Objective-C classes are registered by being imported."""
    runtime.define(device.FUNCTIONS, device.Devices())
    runtime.define(kernel_dag.FUNCTIONS, kernel_dag.KernelDags(runtime))
