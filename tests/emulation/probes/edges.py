"""Cases at the edges of what the emulator can judge."""

import contextlib

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import probe

VALUES = np.linspace(-1, 1, 4, dtype="float32")


def add_to_a_missing_variable(x):
    """What the plugin's kernel is told about such a variable is not modelled."""
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=x.shape, shared_name="never_assigned")
    tf.raw_ops.AssignAddVariableOp(resource=handle, value=x)


@probe("workloads/edge-caught-gap", modes=["eager"])
def caught_gap():
    def work(x):
        with contextlib.suppress(tf.errors.OpError):
            add_to_a_missing_variable(x)
        return x * x

    return work, [VALUES]


@probe("workloads/edge-undocumented", modes=["eager"])
def undocumented():
    """The values differ from the CPU's, but Apple does not say what a maximum does with NaN."""
    return tf.maximum, [np.full(4, np.nan, "float32"), VALUES]


@probe("workloads/edge-empty-slice", modes=["eager"])
def empty_slice():
    """The plugin gives MPSGraph an end of -1, which there means the last element."""
    return (lambda x: x[3:-9:-1]), [VALUES]


@probe("workloads/edge-short-constant", modes=["eager"])
def short_constant():
    return (lambda x: tf.reduce_sum(x, 0)), [np.ones((0, 3), "float32")]


@probe("workloads/edge-unset-output", modes=["eager"])
def unset_output():
    return (lambda x: tf.raw_ops.ResizeBilinear(images=x, size=[4, 4])), [np.ones((0, 2, 2, 1), "float32")]


@probe("workloads/edge-five-dimensions", modes=["eager"])
def five_dimensions():
    def normalise(x, scale):
        return tf.compat.v1.nn.fused_batch_norm(x, scale, scale, data_format="NDHWC")[0]

    return normalise, [np.arange(32, dtype="float32").reshape(1, 2, 2, 2, 4), VALUES]


@probe("workloads/edge-shared-graph", dtypes=["float32", "float16"], modes=["graph"])
def shared_graph(dtype):
    """The plugin would give the second dtype the graph that it cached for the first."""
    inputs = [VALUES.reshape(2, 2), VALUES.reshape(2, 2), VALUES[:2]]
    return (lambda x, w, b: 2 * tf.nn.bias_add(x @ w, b)), [value.astype(dtype) for value in inputs]
