"""Programs whose verdict depends on following the data. Sin has no Metal kernel; Sigmoid has one."""

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import Absent, probe

X = np.linspace(0, 1, 12, dtype="float32")


@probe("workloads/unused")
def unused():
    def work(x):
        tf.sin(x)
        return tf.sigmoid(x)

    return work, [X]


@probe("workloads/from-shape")
def from_shape():
    return (lambda x: tf.sigmoid(x) * tf.sin(tf.cast(tf.size(x), tf.float32))), [X]


@probe("workloads/asserted")
def asserted():
    def work(x):
        with tf.control_dependencies([tf.debugging.assert_less(tf.sin(x), 2.0)]):
            return tf.sigmoid(x)

    return work, [X]


@probe("workloads/nested")
def nested():
    inner = tf.function(lambda x: (tf.sin(x), tf.cos(x)), autograph=False)
    return (lambda x: tf.sigmoid(tf.function(inner, autograph=False)(x)[0])), [X]


@probe("workloads/called-before")
def called_before():
    function = tf.function(lambda x: tf.sin(x), autograph=False)
    function(tf.constant(X))
    return function, [X]


@probe("workloads/second-time-round")
def second_time_round():
    def work(x):
        def body(step, late, early):
            return step + 1, tf.sin(early), x

        return tf.while_loop(lambda step, *_: step < 3, body, (0, tf.zeros(12), tf.zeros(12)))[1]

    return work, [X]


@probe("workloads/branch")
def branch():
    return (lambda x: tf.cond(x[1] > 0, lambda: tf.sin(x), lambda: x)), [X]


@probe("workloads/side-effect")
def side_effect():
    variable = tf.Variable(X)

    def work(x):
        variable.assign(tf.sin(x))
        return tf.sigmoid(x)

    return work, [X]


@probe("workloads/from-weights")
def from_weights():
    variable = tf.Variable(X)
    return (lambda: tf.sin(variable)), []


@probe("workloads/one-op-two-dtypes")
def one_op_two_dtypes():
    return (lambda x, half: (tf.sigmoid(x), tf.sigmoid(half))), [X, X.astype("float16")]


@probe("workloads/host-kernel")
def host_kernel():
    return (lambda x: x[::2]), [np.arange(12, dtype="int32")]


@probe("workloads/pipeline", modes=["dataset"])
def pipeline():
    return tf.sigmoid, [X]


@probe("workloads/compiled", modes=["xla"])
def compiled():
    return tf.sigmoid, [X]


@probe("workloads/absent")
def absent():
    raise Absent("no such layer")


@probe("workloads/refused-by-cpu")
def refused_by_cpu():
    return (lambda x: tf.raw_ops.Sin(x=x)), [np.arange(3)]


@probe("workloads/mistaken")
def mistaken():
    return (lambda x: tf.reshape(x, [5])), [X]


@probe("ops/Tan")
def runs_another_op():
    return tf.sigmoid, [X]


@probe("workloads/fused-rnn")
def fused_rnn():
    layer = tf.keras.layers.GRU(2, kernel_initializer="ones", recurrent_initializer="ones")
    layer.build((1, 4, 3))
    return layer, [X.reshape(1, 4, 3)]
