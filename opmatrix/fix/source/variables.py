"""Replacements for ops on variables that lie on the GPU. None of them overwrites another thread's update."""

from __future__ import annotations

import re
from typing import Any

from opmatrix.faults.launch import Launch
from opmatrix.fix.source.kernels import _CPU, _attributes, _definition, _has_kernel, _main_dtype, tf
from opmatrix.fix.source.launches import _fault_to_mend
from opmatrix.fix.source.tracing import _add_op, _either

# The ops whose resource inputs are variables. Others take tables, queues or iterators.
_VARIABLE_OP = re.compile(
    r"Resource(?!Accumulator|Conditional)|Assign(Add|Sub)VariableOp|Stateful(?!PartitionedCall)|Rng"
)
_RANDOM_STATE_OPS = ("Rng", "Stateful")
# TensorFlow makes a new variable each time that it is asked for one with this name.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def _variable_dtype(node: Any) -> Any:
    return tf.int64 if node.op.startswith(_RANDOM_STATE_OPS) else tf.as_dtype(_main_dtype(node))


def _can_copy_rows(node: Any) -> bool:
    """Whether the op touches only the rows in its `indices`, and the GPU can fetch and update them."""
    uses = ("ResourceGather", "ResourceScatterAdd", "ResourceScatterUpdate")
    has_kernels = all(_has_kernel(use, "GPU", dtype=_main_dtype(node)) for use in uses)
    return has_kernels and node.op.startswith("ResourceSparseApply")


def _on_cpu_copies(node: Any, inputs: list[Any]) -> list[Any]:
    """Copy the op's variables to the CPU, run it there, and apply its changes to the variables."""
    raw, dtype = tf.raw_ops, _variable_dtype(node)
    variables = {place: handle for place, handle in enumerate(inputs) if handle.dtype == tf.resource}
    rows = _renumber_rows(node, inputs) if _can_copy_rows(node) else None
    lock, before = _take_lock(inputs), {}
    for place, handle in variables.items():
        with tf.control_dependencies([lock]):
            before[place] = _read(handle, dtype, rows)
        with tf.device(_CPU):
            inputs[place] = raw.VarHandleOp(dtype=dtype, shape=None, shared_name=_ANONYMOUS)
            # The GPU's buffer may be changed in place, so the copy must not share it.
            before[place] = raw.DeepCopy(x=before[place])
            raw.AssignVariableOp(resource=inputs[place], value=raw.DeepCopy(x=before[place]))
    with tf.device(_CPU):
        op = _add_op(node, inputs)
    finished = [op]
    for place, handle in variables.items():
        if not node.op.startswith("ResourceGather"):
            with tf.device(_CPU):
                after = raw.ReadVariableOp(resource=inputs[place], dtype=dtype)
            finished += _write_back(handle, before[place], after, rows)
        with tf.device(_CPU):
            raw.DestroyResourceOp(resource=inputs[place])
    _release_lock(lock, finished)
    return list(op.outputs)


def _take_lock(inputs: list[Any]) -> Any:
    """Without it, two threads of a tf.data pipeline could both read the same random state.

    It is taken only once the inputs are ready, since computing them may need it too.
    """
    with tf.device(_CPU), tf.control_dependencies(inputs):
        return tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name="metalfix"))


def _release_lock(lock: Any, finished: list[Any]) -> None:
    with tf.device(_CPU), tf.control_dependencies(finished):
        tf.raw_ops.ConsumeMutexLock(mutex_lock=lock)


def _momentum_by_plain_ops(node: Any, inputs: list[Any]) -> list[Any]:
    """Keras's op scales the gradient before it joins the momentum, and TensorFlow 1's scales their sum."""
    raw, (weights, speed, rate, gradient, momentum) = tf.raw_ops, inputs
    push = -rate * gradient if "Keras" in node.op else gradient
    lock = _take_lock(inputs)
    with tf.control_dependencies([lock]):
        faster = raw.ReadVariableOp(resource=speed, dtype=rate.dtype) * momentum + push
    step = faster * momentum + push if _attributes(node)["use_nesterov"].b else faster
    moved = raw.AssignAddVariableOp(resource=weights, value=step if "Keras" in node.op else -rate * step)
    _release_lock(lock, [moved, raw.AssignVariableOp(resource=speed, value=faster)])
    return []


def _renumber_rows(node: Any, inputs: list[Any]) -> Any:
    """Makes the op's indices count among only the rows that they name, and returns those rows."""
    place = [argument.name for argument in _definition(node.op).input_arg].index("indices")
    count = tf.raw_ops.VariableShape(input=inputs[0], out_type=inputs[place].dtype)[0]
    with tf.device(_CPU):
        rows, inputs[place] = tf.unique(inputs[place], inputs[place].dtype)
        # The GPU would pass over an index that is out of range.
        check = tf.debugging.Assert(tf.reduce_all((rows >= 0) & (rows < count)), ["index out of range", rows])
        with tf.control_dependencies([check]):
            return tf.identity(rows)


def _read(handle: Any, dtype: Any, rows: Any) -> Any:
    if rows is None:
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
    return tf.raw_ops.ResourceGather(resource=handle, indices=rows, dtype=dtype)


def _write_back(handle: Any, before: Any, after: Any, rows: Any) -> list[Any]:
    """Adds the change to the variable, which keeps whatever was done to it since it was read."""
    raw, dtype = tf.raw_ops, after.dtype

    def assign() -> list[Any]:
        if rows is None:
            return [raw.AssignVariableOp(resource=handle, value=after)]
        return [raw.ResourceScatterUpdate(resource=handle, indices=rows, updates=after)]

    def add(change: Any) -> Any:
        if rows is None:
            return raw.AssignAddVariableOp(resource=handle, value=change)
        return raw.ResourceScatterAdd(resource=handle, indices=rows, updates=change)

    is_faulty = _fault_to_mend(Launch("AssignAddVariableOp", {"dtype": dtype.name}))
    if is_faulty or not _has_kernel("AssignAddVariableOp", "GPU", dtype=dtype.as_datatype_enum):
        # Then every update of the variable comes through here, and holds the lock.
        return assign()
    with tf.device(_CPU):
        change = after - before
        if dtype.is_floating:
            is_kept = tf.equal(after, before) | (tf.math.is_nan(after) & tf.math.is_nan(before))
            zero = tf.zeros([], dtype)
            change = tf.where(is_kept, zero, change)
            # Adding what rounding took from the change gives exactly the CPU's value.
            rest = tf.where(is_kept, zero, after - (before + change))
            # Some releases abort when they add to an empty variable.
            can_be_added = tf.reduce_all(tf.math.is_finite(change)) & (tf.size(change) > 0)
    if not dtype.is_floating:
        return [add(change)]
    return _either(can_be_added, lambda: [add(change), add(rest)], assign)


def _can_scatter_slice(node: Any, shapes: Any) -> bool:
    is_known = shapes and shapes[0] and shapes[1] and shapes[1][0] and shapes[4] is not None
    return bool(is_known) and _has_kernel("ResourceScatterNdUpdate", "GPU", T=_main_dtype(node))


def _slice_as_scatter(node: Any, inputs: list[Any], rank: int) -> list[Any]:
    """A sliced assignment as a scatter on the GPU, which writes only the slice."""
    handle, begin, end, strides, value = inputs
    masks = {name: mask.i for name, mask in _attributes(node).items() if name.endswith("_mask")}
    entries = [{name: mask >> place & 1 for name, mask in masks.items()} for place in range(begin.shape[0])]
    named = sum(not (bits["new_axis_mask"] or bits["ellipsis_mask"]) for bits in entries)
    shape = tf.raw_ops.VariableShape(input=handle)
    # The positions along each leading axis of the variable, and the slice's sizes for those axes.
    positions: list[Any] = []
    sizes: list[Any] = []
    with tf.device(_CPU):
        for place, bits in enumerate(entries):
            if bits["ellipsis_mask"]:
                for _ in range(rank - named if place < len(entries) - 1 else 0):
                    sizes.append(shape[len(positions)])
                    positions.append(tf.range(sizes[-1]))
            elif bits["new_axis_mask"]:
                sizes.append(1)
            else:
                bounds = (tensor[place : place + 1] for tensor in (begin, end, strides))
                chosen = tf.strided_slice(tf.range(shape[len(positions)]), *bounds, **bits)
                positions.append(tf.reshape(chosen, [-1]))
                sizes += [] if bits["shrink_axis_mask"] else [tf.size(chosen)]
        rest = shape[len(positions) :]
        if not positions:
            positions, rest, sizes = [tf.range(shape[0])], shape[1:], [*sizes, shape[0]]
        indices = tf.reshape(tf.stack(tf.meshgrid(*positions, indexing="ij"), -1), [-1, len(positions)])
        whole = tf.concat([tf.stack(sizes), rest], 0) if sizes else rest
        flat = tf.concat([tf.shape(indices)[:1], rest], 0)
        is_anything = tf.reduce_all(flat > 0)

    def scatter() -> list[Any]:
        updates = tf.reshape(tf.broadcast_to(value, whole), flat)
        return [tf.raw_ops.ResourceScatterNdUpdate(ref=handle, indices=indices, updates=updates)]

    _either(is_anything, scatter, list)
    return []
