"""Replacements for grouped convolutions, which without XLA have no kernel."""

from __future__ import annotations

import re
from typing import Any

from opmatrix.fix.source.kernels import _attributes, _definition, tf
from opmatrix.fix.source.tracing import _add_op

_CONVOLUTION = re.compile(
    r"Conv2D(BackpropInput|BackpropFilter)?$|Conv3D(BackpropInputV2|BackpropFilterV2)?$"
)


def _grouping(op: Any) -> tuple[int, int] | None:
    """The groups of a traced grouped convolution, and the channels in each."""
    if not _CONVOLUTION.match(op.type):
        return None
    images = (op.outputs if "BackpropInput" in op.type else op.inputs)[0].shape
    filters = (op.outputs[0] if "BackpropFilter" in op.type else op.inputs[1]).shape
    if images.rank and filters.rank:
        channels = images.as_list()[_channel_axis(op.get_attr("data_format"))]
        in_group = filters.as_list()[-2]
        if channels and in_group and channels > in_group and channels % in_group == 0:
            return channels // in_group, in_group
    return None


def _can_be_depthwise(node: Any) -> bool:
    attributes = _attributes(node)
    if not node.op.startswith("Conv2D") or set(attributes["dilations"].list.i) != {1}:
        return False
    strides = dict(zip(attributes["data_format"].s.decode(), attributes["strides"].list.i))
    return bool(strides["H"] == strides["W"])


def _channel_axis(layout: bytes) -> int:
    return 1 if layout.startswith(b"NC") else -1


def _group_by_group(node: Any, inputs: list[Any], groups: int) -> list[Any]:
    """A grouped convolution, or one of its two gradients, as one plain convolution for each group."""
    layout = node.attr["data_format"].s
    channels = _channel_axis(layout)
    # The axis along which each input divides. Filters, and their gradient, divide along their last.
    axes = [channels, -1, channels]
    parts = []
    for argument, tensor, axis in zip(_definition(node.op).input_arg, inputs, axes):
        if argument.name.endswith("_sizes"):
            divisors = [1] * len(layout)
            divisors[axis] = groups
            parts.append([tensor // divisors] * groups)
        else:
            parts.append(tf.split(tensor, groups, axis))
    results = [_add_op(node, group, settled=False).outputs[0] for group in zip(*parts)]
    return [tf.concat(results, -1 if "BackpropFilter" in node.op else channels)]


def _depthwise(node: Any, inputs: list[Any], groups: int) -> list[Any]:
    """A convolution with one channel in each group, or one of its two gradients, as a depthwise one."""
    op = node.op.replace("Conv2D", "DepthwiseConv2dNative")
    takes_sizes = "BackpropFilter" in node.op
    grouped = inputs[1] if takes_sizes else tf.shape(inputs[1])
    sizes = tf.stack([grouped[0], grouped[1], groups, grouped[3] // groups])
    inputs[1] = sizes if takes_sizes else tf.reshape(inputs[1], sizes)
    result = _add_op(node, inputs, op, settled=False).outputs[0]
    return [tf.reshape(result, grouped) if takes_sizes else result]
