"""Decides what one op needs, whether it runs eagerly, in a function or in a Session."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault, Mending
from opmatrix.faults.reductions import REDUCTIONS
from opmatrix.fix.source.convolutions import _can_be_depthwise, _depthwise, _group_by_group, _grouping
from opmatrix.fix.source.journal import CannotMend, Mend, _only_stops, _switched_on
from opmatrix.fix.source.kernels import (
    _SETTLED,
    _definition,
    _dtype_name,
    _has_float32_kernel,
    _has_kernel,
    _kernels,
    _main_dtype,
    _runs_on,
    tf,
)
from opmatrix.fix.source.launches import _fault_to_mend, _faults_of, _is_safe_unless_empty, _kind_of, _launch
from opmatrix.fix.source.recurrent import (
    _RECURRENT_OPS,
    _as_in_training,
    _is_as_in_keras,
    _recurrent_faults,
    _recurrent_way,
)
from opmatrix.fix.source.replacements import (
    _REPLACEMENTS,
    _compiled_for_cpu,
    _concatenated,
    _decided_at_each_launch,
    _in_float32,
    _on_the_cpu,
    _on_the_cpu_if_empty,
    _stopping_if_reduced_from_nothing,
    _way_to_the_cpu,
)
from opmatrix.fix.source.stepwise import _step_by_step, _step_by_step_on_the_cpu
from opmatrix.fix.source.tracing import _as_function
from opmatrix.fix.source.variables import (
    _VARIABLE_OP,
    _can_copy_rows,
    _can_scatter_slice,
    _on_cpu_copies,
    _slice_as_scatter,
    _variable_dtype,
)

# XLA has generators of its own for these.
_STATELESS_DRAW = re.compile(r"Stateless(Random|Truncated|Multinomial|Parameterized|Shuffle)")
_SHORT_FLOATS = ("float16", "bfloat16")
# These stay in the CPU's memory, also for an op on the GPU.
_NEVER_COPIED = ("int32", "string")
# Shapes, axes and bounds are vectors of at most this size.
_MOST_AXES = 8


def _may_need_remedy(op: str) -> bool:
    """Apart from the variable ops that have a GPU kernel for only some dtypes."""
    lacks_kernel = _VARIABLE_OP.match(op) and not _has_float32_kernel(op)
    is_special = op in _RECURRENT_OPS or op.startswith(("VarHandleOp", "Xla", "ParallelConcat"))
    return bool(lacks_kernel or _faults_of(op) or is_special)


class _Site(NamedTuple):
    """What is known of the place where an op runs."""

    # The program asked for the CPU, or this is a tf.data pipeline.
    on_cpu: bool
    # One of the op's resources is on the GPU, or may be.
    gpu_resources: bool
    is_eager: bool = False
    # The op was traced for XLA, and now runs without it.
    was_compiled: bool = False
    # Its function was given an empty tensor, so a size that is open may well be 0.
    may_be_empty: bool = False
    # Its graph chooses elements by their values, so it can make an empty tensor itself.
    may_select_nothing: bool = False


class _Remedy(NamedTuple):
    mend: Mend
    # The function to call instead of the op. Without one, the op itself moves to the CPU.
    function: str = ""


class _Examination:
    """Finds the remedy for one node. `tensors` are its inputs, and `traced` is its op in the traced graph."""

    def __init__(self, node: Any, site: _Site, tensors: Sequence[Any], traced: Any = None) -> None:
        self.node, self.site, self.tensors, self.traced = node, site, tensors, traced

    @functools.cached_property
    def launch(self) -> Launch:
        return _launch(self.node, self.tensors)

    def remedy(self) -> _Remedy | None:
        node, site, op = self.node, self.site, self.node.op
        if _SETTLED in node.attr:
            return None
        if site.was_compiled and (remedy := self.without_xla()):
            return remedy
        if op in _RECURRENT_OPS:
            # These have no CPU kernel, so they run on the GPU even where the program asked for the CPU.
            return self.for_recurrent_op()
        takes_variables = _VARIABLE_OP.match(op)
        if not site.gpu_resources if takes_variables else site.on_cpu:
            return None
        if op == "VarHandleOp":
            return self.for_new_variable()
        if op == "ParallelConcat":
            return self.for_parallel_stack()
        if op.startswith("Xla") and _kernels(op, "XLA_CPU_JIT"):
            return self.offer("xla", "xla", _compiled_for_cpu)
        if _faults_of(op) and _runs_on(node, "GPU"):
            found = _fault_to_mend(self.launch, site.may_be_empty)
            return self.for_fault(*found) if found else None
        if takes_variables and not _runs_on(node, "GPU") and _runs_on(node, "CPU"):
            return self.for_missing_variable_kernel()
        return None

    def offer(
        self, kind: str, failure: str, way: Any = None, *settings: Any, **details: Any
    ) -> _Remedy | None:
        if kind not in _switched_on or (_only_stops and details.get("precaution")):
            return None
        mend = Mend(kind, failure, self.node.op, _dtype_name(self.node))._replace(**details)
        if way is _on_cpu_copies and not _can_copy_rows(self.node):
            mend = mend._replace(copied=2 * self.variable_bytes())
        if way in (None, _on_the_cpu):
            return _Remedy(mend)
        return _Remedy(mend, _as_function(way, self.node, self.shapes_to_trace(), *settings))

    def shapes_to_trace(self) -> list[Any]:
        """Eager calls come in many sizes, and would otherwise each need a trace."""
        if not self.site.is_eager or self.is_empty():
            return list(self.launch.shapes)
        return [
            shape if shape is None or _is_bookkeeping(tensor) else (None,) * len(shape)
            for shape, tensor in zip(self.launch.shapes, self.tensors)
        ]

    def variable_bytes(self) -> int:
        shapes = [shape for shape, x in zip(self.launch.shapes, self.tensors) if x.dtype == tf.resource]
        elements = sum(math.prod(size or 0 for size in shape) for shape in shapes if shape is not None)
        return int(elements * _variable_dtype(self.node).size)

    def is_empty(self) -> bool:
        return any(0 in (shape or ()) for shape in self.launch.shapes[:1])

    def without_xla(self) -> _Remedy | None:
        node = self.node
        if grouping := self.traced is not None and _grouping(self.traced):
            groups, channels = grouping
            is_depthwise = channels == 1 and _can_be_depthwise(node)
            return self.offer("xla", "xla", _depthwise if is_depthwise else _group_by_group, groups)
        if _VARIABLE_OP.match(node.op) or not _kernels(node.op, "XLA_CPU_JIT"):
            return None
        is_for_cpu = self.site.on_cpu or not _runs_on(node, "GPU")
        if _STATELESS_DRAW.match(node.op) or (is_for_cpu and _way_to_the_cpu(node) is _compiled_for_cpu):
            return self.offer("xla", "xla", _compiled_for_cpu)
        return None

    def for_fault(self, fault: Fault, holds: bool | None) -> _Remedy | None:
        node = self.node
        way: tuple[Any, ...] = (_way_to_the_cpu(node),)
        # A reference to a variable of TensorFlow 1 cannot be handed to a function.
        if any(argument.is_ref for argument in _definition(node.op).input_arg):
            way = ()
        elif fault.mend is Mending.REPLACED and not (self.is_empty() or self.site.may_be_empty):
            way = (_REPLACEMENTS[fault.id],)
        elif holds is None and not (self.site.is_eager or self.site.may_be_empty) and self.tensors:
            way = self.way_to_decide_later()
        elif _dtype_name(node) in _SHORT_FLOATS and not _runs_on(node, "CPU") and "T" in node.attr:
            way = (_in_float32,)
        is_precaution = not (holds and fault.certain) or fault.mend_when is not None
        return self.offer(_kind_of(fault), fault.reason, *way, precaution=is_precaution, fault=fault.id)

    def way_to_decide_later(self) -> tuple[Any, ...]:
        if not _is_safe_unless_empty(self.launch):
            return _decided_at_each_launch, self.inputs_to_read()
        if self.node.op in REDUCTIONS and not self.site.may_select_nothing:
            return (_stopping_if_reduced_from_nothing,)
        return (_on_the_cpu_if_empty,)

    def inputs_to_read(self) -> tuple[int, ...]:
        """Those that a predicate has asked for, or may ask for once the shapes are known."""
        return tuple(
            place
            for place, tensor in enumerate(self.tensors)
            if (place in self.launch.values and tensor.dtype != tf.resource) or _is_bookkeeping(tensor)
        )

    def for_recurrent_op(self) -> _Remedy | None:
        node, is_usual = self.node, _is_as_in_keras(self.node)
        if not _runs_on(node, "GPU"):
            if _dtype_name(node) in _SHORT_FLOATS and _has_float32_kernel(node.op):
                return self.offer("float16", "no-kernel", _in_float32)
            return self.offer("recurrent", "no-kernel", _step_by_step) if is_usual else None
        faults = _recurrent_faults(node)
        if not faults:
            return None
        if not is_usual and all(fault.id == "rnn-traps-outside-training" for fault in faults):
            return self.offer("refused-input", "crash", _as_in_training, fault=faults[0].id)
        if not is_usual:
            raise CannotMend(
                f"Metal's {node.op} can give wrong values ({faults[0].title}), and metalfix mends it only "
                "for one direction, linear input and no projection. Use the LSTM or GRU layer of Keras."
            )
        way = (_step_by_step_on_the_cpu,) if self.is_empty() else _recurrent_way(node)
        if _dtype_name(node) in _SHORT_FLOATS:
            # The gradient would start from gates that were saved in 16 bits, and so lose its small values.
            way = (_in_float32,)
        return self.offer(_kind_of(faults[0]), faults[0].reason, *way, precaution=True, fault=faults[0].id)

    def for_missing_variable_kernel(self) -> _Remedy | None:
        kind = "variable-dtype" if _has_float32_kernel(self.node.op) else "variable-op"
        shapes = self.launch.shapes
        if self.node.op == "ResourceStridedSliceAssign" and _can_scatter_slice(self.node, shapes):
            return self.offer(kind, "colocation", _slice_as_scatter, len(shapes[0] or ()))
        return self.offer(kind, "colocation", _on_cpu_copies)

    def for_parallel_stack(self) -> _Remedy | None:
        """TensorFlow fills the result in place. Where the CPU does that, the GPU copies it too early."""
        update = "_ParallelConcatUpdate"
        if _dtype_name(self.node) in _NEVER_COPIED or _has_kernel(update, "GPU", T=self.node.attr["T"].type):
            return None
        return self.offer("in-place", "wrong-result", _concatenated, op=update)

    def for_new_variable(self) -> _Remedy | None:
        node, dtype = self.node, _main_dtype(self.node)
        if not _runs_on(node, "GPU"):
            return None
        # A variable that the GPU cannot even assign or read has to live on the CPU.
        for use in ("AssignVariableOp", "ReadVariableOp"):
            if not _has_kernel(use, "GPU", dtype=dtype):
                return self.offer("variable-dtype", "colocation", op=use)
        # The GPU does next to no work in other dtypes, and cannot update a part of such a variable.
        is_scalar = tf.TensorShape(node.attr["shape"].shape).rank == 0
        if is_scalar or _dtype_name(node) in ("float32", *_SHORT_FLOATS, "variant", "resource"):
            return None
        return self.offer("variable-home", "colocation", precaution=True)


def _is_bookkeeping(tensor: Any) -> bool:
    size = tensor.shape.num_elements()
    return bool(tensor.dtype.is_integer and size is not None and size <= 2 * _MOST_AXES)
