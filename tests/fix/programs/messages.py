"""Uses several mends twice, and two things that cannot be mended. Prints what happened as JSON."""

import gc
import json
import traceback

import tensorflow as tf
from tensorflow.python.eager import context

import metalfix  # isort: skip

# This fails once TensorFlow has set up its devices.
tf.config.experimental.set_memory_growth(tf.config.list_physical_devices("GPU")[0], True)
told = []
metalfix.listeners.append(
    lambda mend: told.append([mend, [frame.name for frame in traceback.extract_stack()]])
)
v = tf.Variable([1.0, 2.0])


def assign():
    v[0].assign(5.0)


def compiled():
    tf.function(lambda: v * 2, jit_compile=True)()


def without_any_kernel():
    zeros = tf.zeros([1, 1, 1], tf.float64)
    parameters = tf.zeros([4], tf.float64)
    tf.raw_ops.CudnnRNN(input=zeros, input_h=zeros, input_c=zeros, params=parameters, rnn_mode="rnn_tanh")


@tf.function(autograph=False)
def divide(x):
    return tf.debugging.check_numerics(tf.exp(x) - 1, "the user's own check")


def mistake():
    divide(tf.constant([1e9]))


errors, functions = {}, []
for _ in range(3):
    for step in (assign, compiled, without_any_kernel, mistake):
        try:
            step()
        except tf.errors.OpError as error:
            errors[step.__name__] = str(error)
    gc.collect()
    functions.append(len(context.context().list_function_names()))
print(json.dumps({"errors": errors, "told": told, "functions": functions}))
