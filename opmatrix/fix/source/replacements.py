"""Replacements that move an op to the CPU, and those that compute it on the GPU by other ops."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from opmatrix.faults.launch import Launch
from opmatrix.fix.source.convolutions import _channel_axis
from opmatrix.fix.source.kernels import _CPU, _argument_dtypes, _attributes, _definition, _runs_on, tf
from opmatrix.fix.source.launches import _fault_to_mend, _plain_attributes
from opmatrix.fix.source.tracing import _add_op, _either
from opmatrix.fix.source.variables import _VARIABLE_OP, _momentum_by_plain_ops, _on_cpu_copies

_ONLY_CHANNELS_LAST = re.compile(r"Conv|Pool|DepthToSpace|SpaceToDepth")


def _is_refused_by_cpu(node: Any) -> bool:
    """The CPU's own kernels take fewer layouts and dilations than XLA and the GPU do."""
    attributes = _plain_attributes(node)
    is_dilated = set(attributes.get("dilations", [1])) != {1} and node.op != "Conv2D"
    is_channels_first = attributes.get("data_format", "").startswith("NC")
    return bool(_ONLY_CHANNELS_LAST.search(node.op) and (is_dilated or is_channels_first))


def _way_to_the_cpu(node: Any) -> Callable[..., list[Any]]:
    if _VARIABLE_OP.match(node.op):
        return _on_cpu_copies
    return _on_the_cpu if _runs_on(node, "CPU") and not _is_refused_by_cpu(node) else _compiled_for_cpu


def _on_the_cpu(node: Any, inputs: list[Any]) -> list[Any]:
    with tf.device(_CPU):
        return list(_add_op(node, inputs).outputs)


def _compiled_for_cpu(node: Any, inputs: list[Any]) -> list[Any]:
    compiled = tf.function(lambda *inputs: _add_op(node, inputs).outputs, autograph=False, jit_compile=True)
    with tf.device(_CPU):
        return list(compiled(*inputs))


def _concatenated(node: Any, inputs: list[Any]) -> list[Any]:
    return [tf.concat(inputs, 0)]


def _on_the_cpu_if_empty(node: Any, inputs: list[Any]) -> list[Any]:
    """This is much cheaper than asking the predicates at each launch."""
    # Axes may be empty as a matter of course.
    data = [x for x in inputs if x.dtype == inputs[0].dtype or not x.dtype.is_integer]
    sizes = [tf.size(x) for x in data]
    with tf.device(_CPU):
        is_empty = tf.equal(functools.reduce(tf.minimum, sizes), 0)
    on_cpu = _way_to_the_cpu(node)
    return _either(is_empty, lambda: on_cpu(node, list(inputs)), lambda: _add_op(node, inputs).outputs)[:-1]


def _stopping_if_reduced_from_nothing(node: Any, inputs: list[Any]) -> list[Any]:
    """A branch at each reduction would slow a step by a third, while this check costs next to nothing."""
    (result,) = _add_op(node, inputs).outputs
    # Only a reduction of nothing has more results than inputs. One result is right, unless it is a mean.
    is_right = tf.size(result) <= tf.size(inputs[0]) + int(node.op != "Mean")
    words = f"metalfix: on Metal, {node.op} gives wrong values for an empty tensor. Skip empty batches."
    check = tf.raw_ops.Assert(condition=is_right, data=[words])
    with tf.control_dependencies([check]):
        return [tf.identity(result)]


def _decided_at_each_launch(node: Any, inputs: list[Any], read: tuple[int, ...]) -> list[Any]:
    """Asks the predicates again once the shapes are known, and with the values of the inputs in `read`."""
    attributes = _plain_attributes(node)

    def is_faulty(*arrays: Any) -> bool:
        shapes = [tuple(shape.tolist()) for shape in arrays[: len(inputs)]]
        values = {place: value.reshape(-1).tolist() for place, value in zip(read, arrays[len(inputs) :])}
        return _fault_to_mend(Launch(node.op, attributes, shapes, values)) is not None

    shapes = [tf.raw_ops.VariableShape(input=x) if x.dtype == tf.resource else tf.shape(x) for x in inputs]
    with tf.device(_CPU):
        verdict = tf.reshape(tf.numpy_function(is_faulty, shapes + [inputs[at] for at in read], tf.bool), [])
    on_cpu = _way_to_the_cpu(node)
    return _either(verdict, lambda: on_cpu(node, list(inputs)), lambda: _add_op(node, inputs).outputs)[:-1]


def _in_float32(node: Any, inputs: list[Any]) -> list[Any]:
    """Run an op on 16-bit floats in float32. What a recurrent op reserves for its gradient keeps its bits."""
    definition = _definition(node.op)

    def converted(arguments: Any, tensors: Any, dtype: Any) -> list[Any]:
        owners = [argument for argument in arguments for _ in _argument_dtypes(argument, node)]
        return [
            (tf.bitcast if argument.name == "reserve_space" else tf.cast)(tensor, dtype)
            if argument.type_attr == "T"
            else tensor
            for argument, tensor in zip(owners, tensors)
        ]

    wide = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
    op = _add_op(node, converted(definition.input_arg, inputs, tf.float32), settled=False, T=wide)
    return converted(definition.output_arg, op.outputs, tf.as_dtype(node.attr["T"].type))


def _batch_norm_by_plain_ops(node: Any, inputs: list[Any]) -> list[Any]:
    """Fused batch normalisation, or its gradient, in float32 as on the CPU."""
    attributes = _attributes(node)
    layout, is_training = attributes["data_format"].s, attributes["is_training"].b
    channels = _channel_axis(layout) % len(layout)
    others = [axis for axis in range(len(layout)) if axis != channels]
    is_gradient = "Grad" in node.op
    x = tf.cast(inputs[int(is_gradient)], tf.float32)

    def spread(per_channel: Any) -> Any:
        return tf.reshape(per_channel, [-1 if axis == channels else 1 for axis in range(len(layout))])

    mean = tf.reduce_mean(x, others) if is_training else inputs[3]
    centred = x - spread(mean)
    variance = tf.reduce_mean(centred * centred, others) if is_training else inputs[4]
    inverse = tf.math.rsqrt(variance + attributes["epsilon"].f)
    normal = centred * spread(inverse)
    count = tf.cast(tf.reduce_prod(tf.gather(tf.shape(x), others)), tf.float32)
    if is_gradient:
        upstream = tf.cast(inputs[0], tf.float32)
        of_offset, of_scale = tf.reduce_sum(upstream, others), tf.reduce_sum(upstream * normal, others)
        if is_training:
            upstream -= spread(of_offset / count) + normal * spread(of_scale / count)
        of_x = tf.cast(upstream * spread(inputs[2] * inverse), inputs[0].dtype)
        return [of_x, of_scale, of_offset, tf.constant([]), tf.constant([])]
    y = tf.cast(normal * spread(inputs[1]) + spread(inputs[2]), inputs[0].dtype)
    moving = [mean, variance * (count / tf.maximum(count - 1, 1.0)) if is_training else variance]
    factor = attributes["exponential_avg_factor"].f
    if is_training and factor != 1:
        moving = [(1 - factor) * old + factor * new for old, new in zip(inputs[3:], moving)]
    return [y, *moving, mean, variance, tf.constant(0.0)]


def _split_by_slices(node: Any, inputs: list[Any]) -> list[Any]:
    x, sizes, axis = inputs
    shape, rank = tf.shape(x), tf.rank(x)
    with tf.device(_CPU):
        sizes, axis = tf.cast(sizes, tf.int32), tf.reshape(axis, [])
        length = shape[axis]
        sizes = tf.where(tf.equal(sizes, -1), length - tf.reduce_sum(tf.maximum(sizes, 0)), sizes)
        fits = tf.equal(tf.reduce_sum(sizes), length) & tf.reduce_all(sizes >= 0)
        with tf.control_dependencies([tf.debugging.Assert(fits, ["the sizes do not add up to", length])]):
            along = tf.cast(tf.equal(tf.range(rank), axis % rank), tf.int32)
        starts = tf.cumsum(sizes, exclusive=True)
        bounds = [
            (along * starts[part], along * sizes[part] + (1 - along) * shape)
            for part in range(node.attr["num_split"].i)
        ]
    return [tf.slice(x, start, size) for start, size in bounds]


def _with_int32_indices(node: Any, inputs: list[Any]) -> list[Any]:
    arguments = _definition(node.op).input_arg
    inputs = [
        tf.cast(x, tf.int32) if given.type_attr == "Tindices" else x for given, x in zip(arguments, inputs)
    ]
    narrow = tf.compat.v1.AttrValue(type=tf.int32.as_datatype_enum)
    return list(_add_op(node, inputs, settled=False, Tindices=narrow).outputs)


def _with_a_vector_of_indices(node: Any, inputs: list[Any]) -> list[Any]:
    handle, indices, updates = inputs
    if updates.shape.rank != 0:
        updates = tf.reshape(
            updates, tf.concat([[tf.size(indices)], tf.shape(updates)[tf.rank(indices) :]], 0)
        )
    return list(_add_op(node, [handle, tf.reshape(indices, [-1]), updates], settled=False).outputs)


def _with_broadcast_logits(node: Any, inputs: list[Any]) -> list[Any]:
    logits, labels = inputs
    return list(_add_op(node, [logits + tf.zeros_like(labels), labels]).outputs)


def _rounded_down_from_float32(node: Any, inputs: list[Any]) -> list[Any]:
    """The CPU too draws float16 numbers from the multiples of 1/1024."""
    wide = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
    (drawn,) = _add_op(node, inputs, settled=False, dtype=wide).outputs
    return [tf.cast(tf.floor(drawn * 1024) / 1024, tf.float16)]


# For each fault whose record says that it is replaced, apart from those of recurrent ops.
_REPLACEMENTS = {
    "batch-norm-reuses-epsilon": _batch_norm_by_plain_ops,
    "batch-norm-refuses-5d": _batch_norm_by_plain_ops,
    "pad-aborts-on-other-dtypes": _in_float32,
    "scatter-reuses-index-dtype": _with_int32_indices,
    "scatter-misreads-indices": _with_a_vector_of_indices,
    "cross-entropy-does-not-broadcast": _with_broadcast_logits,
    "nesterov-momentum-mixes-graphs": _momentum_by_plain_ops,
    "keras-momentum-uses-freed-object": _momentum_by_plain_ops,
    "momentum-releases-twice": _momentum_by_plain_ops,
    "half-uniform-reaches-one": _rounded_down_from_float32,
    "split-reuses-last-size": _split_by_slices,
}
