"""Faults of the kernels that reduce and pool."""

from __future__ import annotations

import math

from opmatrix.faults.launch import Launch
from opmatrix.faults.record import Fault

REDUCTIONS = ("Sum", "Mean", "Prod", "Max", "Min")


def _results_from_nothing(op: Launch) -> int:
    """How many values a reduction has to give, if its input has none."""
    if not op.is_empty(0):
        return 0
    reduced = {int(axis) % op.rank(0) for axis in op.value(1)}
    return math.prod(op.size(0, axis) for axis in range(op.rank(0)) if axis not in reduced)


def _may_reduce_nothing(op: Launch) -> bool:
    """This settles most launches whose batch is open: those that reduce only axes of known sizes."""
    return op.rank(0) > 0 and not all(op.sizes(0)[int(axis)] for axis in op.value(1))


OF_REDUCING_KERNELS = (
    Fault(
        id="empty-reduction-has-one-value",
        title="A reduction of an empty tensor has only one value for its whole result",
        trigger="A sum, mean, product, maximum or minimum gets an empty tensor and keeps an axis, as in "
        "tf.reduce_sum(x, axis=0) for an empty batch, or in the gradient of a broadcast.",
        cause="The kernel makes its result as a constant of the whole shape from the bytes of one number.",
        kernels=REDUCTIONS,
        when=lambda op: op.all_of(
            lambda op: op.is_empty(0),
            lambda op: len(op.value(1)) < op.rank(0),
            _may_reduce_nothing,
            lambda op: _results_from_nothing(op) > 1,
        ),
        reason="unsound",
        message="do not fill shape",
        certain=False,
        program="result = tf.reduce_sum(tf.ones([0, 3]), axis=0)",
        right=[0, 0, 0],
    ),
    Fault(
        id="empty-mean-is-zero",
        title="The mean of an empty tensor is 0 in place of NaN",
        trigger="tf.reduce_mean gets an empty tensor, as when a mask selects nothing.",
        cause="The kernel gives the constant 0 for an empty input.",
        kernels=("Mean",),
        when=lambda op: op.all_of(
            lambda op: op.is_empty(0), _may_reduce_nothing, lambda op: _results_from_nothing(op) == 1
        ),
        program="result = np.isnan(tf.reduce_mean(tf.ones([0])))",
        right=1,
    ),
    Fault(
        id="max-pool-refuses-channels",
        title="Max pooling over channels is refused",
        trigger="tf.nn.max_pool2d has a window of more than one channel.",
        cause="The kernel has no pooling over channels, which the CPU's has.",
        kernels=("MaxPool",),
        when=lambda op: op["ksize"][op["data_format"].index("C")] > 1,
        reason="rejected",
        message="Depthwise max pooling",
        program="""
            pairs = [1, 1, 1, 2]
            result = tf.nn.max_pool2d(tf.reshape(tf.range(4.0), [1, 1, 1, 4]), pairs, pairs, "VALID")[0, 0, 0]
        """,
        right=[1, 3],
    ),
)
