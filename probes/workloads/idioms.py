"""A few lines of everyday code that users have reported to fail or to give wrong answers."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import Built, Random, probe

from .._arrays import normal
from .._devices import cpu_if

ON_CPU: dict[str, Any] = {
    "params": {"on_cpu": True},
    "workaround": 'Create the variable under `with tf.device("/CPU:0"):`. '
    "Putting only the assignment there is not enough.",
}


@probe("workloads/slice-assign", "workaround-cpu-variable", **ON_CPU)
@probe("workloads/slice-assign", apis=["tf.Variable.assign"])
def assign_element(on_cpu: bool = False) -> Built:
    with cpu_if(on_cpu):
        variable = tf.Variable([1.0, 2.0, 3.0])

    def assign(value: Any) -> Any:
        variable[1].assign(value)
        return variable.read_value()

    return assign, [np.array(42, "float32")]


@probe("workloads/slice-assign-2d", "workaround-cpu-variable", **ON_CPU)
@probe("workloads/slice-assign-2d", apis=["tf.Variable.assign"])
def assign_column(on_cpu: bool = False) -> Built:
    with cpu_if(on_cpu):
        variable = tf.Variable(normal((2, 3)))

    def assign(value: Any, column: Any) -> Any:
        variable[0, 1].assign(value)
        variable[:, 2].assign(column)
        return variable.read_value()

    return assign, [np.array(42, "float32"), normal(2, seed=1)]


@probe("workloads/fused-dense-relu")
def dense_relu() -> Built:
    """MatMul, BiasAdd and Relu, which the plugin fuses in a graph. Half the sums are negative."""
    kernel, bias = tf.Variable(normal((7, 9), seed=1)), tf.Variable(normal(9, seed=2))
    return (lambda x: tf.nn.relu(tf.nn.bias_add(x @ kernel, bias))), [normal((5, 7))]


@probe("workloads/fused-conv-relu")
def conv_relu() -> Built:
    kernel, bias = tf.Variable(normal((3, 3, 2, 5), seed=1)), tf.Variable(normal(5, seed=2))
    return (lambda x: tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))), [
        normal((2, 5, 7, 2))
    ]


@probe(
    "workloads/exp-minus-one",
    "workaround-expm1",
    params={"written_out": False},
    workaround="Write `tf.math.expm1(x)` for `tf.exp(x) - 1`, so that TensorFlow places it before it runs.",
)
@probe("workloads/exp-minus-one")
def exp_minus_one(written_out: bool = True) -> Built:
    """In a graph, TensorFlow rewrites `exp(x) - 1` to Expm1 after it has chosen the device."""
    weights = tf.Variable(normal((8, 2)))

    def loss(x: Any) -> Any:
        growth = tf.exp(weights * x) - 1 if written_out else tf.math.expm1(weights * x)
        return tf.reduce_sum(growth)

    return loss, [normal((8, 2), seed=1)]


@probe("workloads/sort", ordinary_apis=["tf.sort", "tf.argsort"])
def sort() -> Built:
    """More than 16 values, past which wrong entries were reported."""
    return (lambda x: (tf.sort(x), tf.argsort(x))), [normal(20)]


@probe("workloads/stateless-int-uniform", judge=Random(moments=True), apis=["tf.random.stateless_uniform"])
def stateless_integers() -> Built:
    def draw(seed: Any) -> Any:
        return tf.random.stateless_uniform([2000], seed, minval=0, maxval=10, dtype=tf.int32)

    return draw, [np.array([3, 4], "int32")]


@probe("workloads/gelu", ordinary_apis=["tf.nn.gelu"])
def gelu() -> Built:
    """It is no op of its own: TensorFlow computes it with Erf, and from 2.19 on with Erfc."""
    return tf.nn.gelu, [normal(9)]
