"""Which of the three sources of wrong values a check uses."""

from __future__ import annotations

import os
from dataclasses import dataclass

from opmatrix.errors import InputError
from opmatrix.harness.process.evidence import FAULTS_VARIABLE
from opmatrix.stacks.runtime import Runtime

# For tests. Without "kernels", an emulated GPU gives the program Apple's values, as a Mac does.
SOURCES_VARIABLE = "OPMATRIX_CHECK_SOURCES"
_NAMES = ("triggers", "twin", "kernels")


@dataclass(frozen=True)
class Sources:
    triggers: bool
    twin: bool
    # Apple's kernels run beside the CPU's, inside the emulated device.
    kernels: bool
    # What the GPU does reaches the program, so that it can get wrong values or die.
    is_exposed: bool


def choose_sources(runtime: Runtime, compare_cpu: bool) -> Sources:
    wanted = os.environ.get(SOURCES_VARIABLE, "").replace(",", " ").split() or _NAMES
    if unknown := set(wanted) - set(_NAMES):
        raise InputError(f"{SOURCES_VARIABLE} names {min(unknown)}, but the sources are {', '.join(_NAMES)}")
    kernels = bool(runtime.plugin_hash) and "kernels" in wanted
    is_harmless = (
        kernels if runtime.plugin_hash else runtime.standin_hash and not os.environ.get(FAULTS_VARIABLE)
    )
    return Sources("triggers" in wanted, compare_cpu and "twin" in wanted, kernels, not is_harmless)
