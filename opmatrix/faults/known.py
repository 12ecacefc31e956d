"""Every known fault."""

from __future__ import annotations

import copyreg
import functools

from opmatrix.faults.arithmetic import OF_ARITHMETIC_KERNELS
from opmatrix.faults.arrays import OF_ARRAY_KERNELS
from opmatrix.faults.assertions import OF_ASSERTIONS
from opmatrix.faults.graph_pass import OF_THE_GRAPH_PASS
from opmatrix.faults.optimizers import OF_OPTIMIZER_KERNELS
from opmatrix.faults.randomness import OF_RANDOM_KERNELS
from opmatrix.faults.record import Fault
from opmatrix.faults.recurrent import OF_RECURRENT_KERNELS
from opmatrix.faults.reductions import OF_REDUCING_KERNELS
from opmatrix.faults.variables import OF_VARIABLE_KERNELS

# Those that are silent come first.
_GROUPS = (
    OF_THE_GRAPH_PASS,
    OF_RECURRENT_KERNELS,
    OF_RANDOM_KERNELS,
    OF_ARITHMETIC_KERNELS,
    OF_REDUCING_KERNELS,
    OF_OPTIMIZER_KERNELS,
    OF_VARIABLE_KERNELS,
    OF_ARRAY_KERNELS,
    OF_ASSERTIONS,
)
FAULTS = tuple(
    sorted((fault for group in _GROUPS for fault in group), key=lambda fault: fault.severity != "silent")
)


@functools.lru_cache(maxsize=None)
def by_kernel(op: str) -> tuple[Fault, ...]:
    return tuple(fault for fault in FAULTS if op in fault.kernels)


def fault_by_id(name: str) -> Fault:
    return next(fault for fault in FAULTS if fault.id == name)


# A predicate cannot be pickled.
copyreg.pickle(Fault, lambda fault: (fault_by_id, (fault.id,)))
