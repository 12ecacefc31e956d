"""The smallest program of each known fault. These results decide which releases have the fault."""

from __future__ import annotations

import textwrap
from typing import Any

from opmatrix.faults.known import FAULTS
from opmatrix.worker.api import Close, Variant, declare

# The right value is stated, since recurrent ops have no CPU kernel. A simulated run confirms it.
SOURCE = """\
import numpy as np
import tensorflow as tf


def reference(dtype):
    return (lambda: np.array({right!r}, "float32")), []


def build(dtype):
    def program():
{steps}
        return np.array(result, "float32")

    return program, []
"""

for fault in FAULTS:
    source = SOURCE.format(right=fault.right, steps=textwrap.indent(fault.steps, " " * 8))
    defined: dict[str, Any] = {"__name__": "opmatrix.faults"}
    exec(source, defined)
    declare(
        fault.probe,
        Variant(
            "default",
            defined["build"],
            modes=["eager"],
            judge=Close(slack=10),
            self_driven=True,
            reference=defined["reference"],
            source=source,
        ),
    )
