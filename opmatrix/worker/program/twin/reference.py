"""What an op should give, computed on the CPU, also where the CPU's kernel takes less than the GPU's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from opmatrix.worker.program.operations import CPU, Operation, array_of, copied_to_cpu
from opmatrix.worker.program.twin.recurrent import RECURRENT_OPS, run_recurrent

# TensorFlow leaves the content of these arguments to the device. They go from an op to its gradient.
PRIVATE = re.compile(r"reserve_space|host_reserved")
NARROW = (tf.float16, tf.bfloat16)
_CHANNELS_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}
_IMAGE_OP = re.compile(r"Conv[23]D|DepthwiseConv|MaxPool|AvgPool|DepthToSpace|SpaceToDepth")
_FOR_EACH_AXIS = ("strides", "ksize", "dilations", "input_sizes", "orig_input_shape")
_UNIFORM_FRACTIONS = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")


def on_cpu(operation: Operation, inputs: Sequence[Any]) -> list[Any]:
    if _is_narrow(operation):
        return _in_float32(operation, inputs)
    if operation.op in RECURRENT_OPS:
        with tf.device(CPU):
            return run_recurrent(operation, inputs)
    if _has_channels_first(operation):
        return _with_channels_last(operation, inputs)
    if operation.op.startswith("FusedBatchNormGrad") and operation.attributes["is_training"]:
        inputs = _with_own_statistics(operation, inputs)
    outputs = operation.run(inputs, CPU)
    # With soft placement TensorFlow would quietly compare the GPU with itself.
    if outputs and outputs[0].device != CPU:
        raise NotImplementedError("the CPU has no kernel for it")
    return outputs


def is_plain(operation: Operation) -> bool:
    """Whether a script gets the right values by calling the op under tf.device("/CPU:0")."""
    takes_private = any(PRIVATE.match(name) for name, _ in operation.inputs)
    return not (
        _is_narrow(operation)
        or operation.op in RECURRENT_OPS
        or _has_channels_first(operation)
        or takes_private
    )


def specified_outputs(operation: Operation) -> list[int]:
    """The outputs whose values TensorFlow defines, and that hold numbers."""
    attributes = operation.attributes
    if attributes.get("sorted") is False:
        return []
    unspecified = ["batch_mean", "batch_variance"] * (not attributes.get("is_training"))
    unspecified += ["output_c", "input_c_backprop"] * (attributes.get("rnn_mode") != b"lstm")
    return [
        place
        for place, (name, dtype) in enumerate(operation.outputs)
        if name not in unspecified and not PRIVATE.match(name) and holds_numbers(dtype)
    ]


def leaves_its_bounds(operation: Operation, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    """Uniform random numbers differ from device to device, but must lie between their bounds."""
    if operation.op in _UNIFORM_FRACTIONS and outputs and outputs[0] is not None:
        fractions = array_of(copied_to_cpu(outputs[0]))
        return bool(((fractions < 0) | (fractions >= 1)).any())
    given = {name: tensor for (name, _), tensor in zip(operation.inputs, inputs)}
    tensors = [given.get("minval"), given.get("maxval"), *outputs[:1]]
    if "UniformInt" not in operation.op or any(tensor is None for tensor in tensors):
        return False
    low, high, numbers = (array_of(copied_to_cpu(tensor)) for tensor in tensors)
    return bool(((numbers < low) | (numbers >= high)).any())


def holds_numbers(dtype: Any) -> bool:
    return bool(dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool)


def _is_narrow(operation: Operation) -> bool:
    """Some of the CPU's 16-bit kernels round after every addition, and others are missing."""
    return (
        operation.attributes.get("T") in NARROW
        and operation.op != "Bitcast"
        and operation.computes_on_gpu
        and all(holds_numbers(dtype) for _, dtype in (*operation.inputs, *operation.outputs))
    )


def _in_float32(operation: Operation, inputs: Sequence[Any]) -> list[Any]:
    wide = operation.with_attributes(T=tf.float32)
    outputs = on_cpu(wide, [_cast(tensor, dtype) for tensor, (_, dtype) in zip(inputs, wide.inputs)])
    return [_cast(tensor, dtype) for tensor, (_, dtype) in zip(outputs, operation.outputs)]


def _cast(tensor: Any, dtype: Any) -> Any:
    if tensor.dtype == dtype:
        return tensor
    return Operation("Cast", {"SrcT": tensor.dtype, "DstT": dtype}).run([tensor], CPU)[0]


def _has_channels_first(operation: Operation) -> bool:
    return operation.attributes.get("data_format") in _CHANNELS_LAST and bool(_IMAGE_OP.match(operation.op))


def _with_channels_last(operation: Operation, inputs: Sequence[Any]) -> list[Any]:
    attributes = operation.attributes
    rank = len(attributes["data_format"])
    order = [0, *range(2, rank), 1]
    changed = {
        name: [attributes[name][axis] for axis in order] for name in _FOR_EACH_AXIS if name in attributes
    }
    if paddings := attributes.get("explicit_paddings"):
        changed["explicit_paddings"] = [paddings[2 * axis + side] for axis in order for side in (0, 1)]
    moved = operation.with_attributes(data_format=_CHANNELS_LAST[attributes["data_format"]], **changed)

    def move(name: str, tensor: Any) -> Any:
        if name in _FOR_EACH_AXIS:
            return tf.gather(tensor, order)
        return tensor if "filter" in name else tf.transpose(tensor, order)

    with tf.device(CPU):
        (output,) = on_cpu(moved, [move(name, tensor) for (name, _), tensor in zip(operation.inputs, inputs)])
        return [
            output if "Filter" in operation.op else tf.transpose(output, [0, rank - 1, *range(1, rank - 1)])
        ]


def _with_own_statistics(operation: Operation, inputs: Sequence[Any]) -> list[Any]:
    """The batch's mean and variance, as the CPU's forward kernel would have passed them on."""
    channels = 1 if operation.attributes["data_format"] in _CHANNELS_LAST else len(inputs[1].shape) - 1
    with tf.device(CPU):
        moments = tf.nn.moments(inputs[1], [axis for axis in range(len(inputs[1].shape)) if axis != channels])
    return [*inputs[:3], *moments, *inputs[5:]]
