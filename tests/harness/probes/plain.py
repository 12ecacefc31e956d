"""Well-behaved probes with one of each ordinary verdict."""

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import Absent, excuse, probe


@probe("layers/plain-first", timed=True)
def first(dtype):
    return tf.nn.relu, [np.arange(3, dtype=dtype)]


@probe("workloads/plain-assign")
def assign(dtype):
    variable = tf.Variable(np.ones(3, dtype))
    return (lambda x: variable[0].assign(x[0])), [np.ones(3, dtype)]


@probe("workloads/plain-absent")
def absent():
    raise Absent("not in this TensorFlow")


@probe("workloads/plain-tanh", dtypes=["float32", "float64"])
def tanh(dtype):
    return tf.tanh, [np.arange(3, dtype=dtype)]


excuse("ops/plain-excused", "TPU only")
