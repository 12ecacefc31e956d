"""Runs in a stack, and prints what the stand-in does as JSON."""

import json
import platform
import subprocess
import sys

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import kernels

layers = tf.keras.layers
random = np.random.RandomState(0)


def error_of(action):
    try:
        action()
    except tf.errors.OpError as error:
        return error.message


def registered():
    return [
        [
            kernel.op,
            kernel.device_type,
            {
                each.name: [tf.as_dtype(t).name for t in each.allowed_values.list.type]
                for each in kernel.constraint
            },
            list(kernel.host_memory_arg),
        ]
        for kernel in kernels.get_all_registered_kernels().kernel
        if kernel.device_type in ("GPU", "DEFAULT")
    ]


def with_gradients(function, device, *arrays):
    with tf.device(device), tf.GradientTape() as tape:
        inputs = [tf.constant(array) for array in arrays]
        tape.watch(inputs)
        output = function(*inputs)
        loss = tf.reduce_sum(output * output)
        return [output, *tape.gradient(loss, [*inputs, *tape.watched_variables()])]


def distance(these, those):
    return max(float(np.abs(np.asarray(a, "f") - np.asarray(b, "f")).max()) for a, b in zip(these, those))


def channels_first():
    def network(image, weights, layout):
        image = tf.nn.conv2d(image, weights, [2, 1], "SAME", layout)
        image = tf.nn.avg_pool2d(image, [1, 2], 1, "VALID", layout)
        return tf.nn.max_pool2d(image, [2, 1], 1, "VALID", layout)

    def transposed(image, weights):
        return tf.transpose(network(tf.transpose(image, [0, 2, 3, 1]), weights, "NHWC"), [0, 3, 1, 2])

    arrays = random.rand(2, 3, 7, 5).astype("f"), random.rand(2, 3, 3, 4).astype("f") / 20
    direct = with_gradients(lambda image, weights: network(image, weights, "NCHW"), "GPU:0", *arrays)
    return distance(direct, with_gradients(transposed, "CPU:0", *arrays))


def recurrent(kind, mask):
    """The fused kernel against the same cell stepped op by op."""
    sequences = random.rand(3, 5, 4).astype("f")
    shared = {"return_sequences": True, "zero_output_for_mask": True}
    fused = getattr(layers, kind)(6, bias_initializer="random_normal", **shared)
    stepped = layers.RNN(getattr(layers, f"{kind}Cell")(6), **shared)
    for layer in (fused, stepped):
        layer.build(sequences.shape)
    stepped.set_weights(fused.get_weights())
    return distance(
        with_gradients(lambda x: fused(x, mask=mask, training=True), "GPU:0", sequences),
        with_gradients(lambda x: stepped(x, mask=mask, training=True), "GPU:0", sequences),
    )


def losses():
    stack = [layers.Conv2D(3, 3, activation="relu"), layers.BatchNormalization(), layers.MaxPool2D()]
    model = tf.keras.Sequential([layers.Input((8, 8, 2)), *stack, layers.Flatten(), layers.Dense(2)])
    optimizers = tf.keras.optimizers
    model.compile(
        (optimizers if hasattr(tf.keras, "ops") else getattr(optimizers, "legacy", optimizers)).SGD(), "mse"
    )
    history = model.fit(random.rand(4, 8, 8, 2), random.rand(4, 2), epochs=5, verbose=0)
    return history.history["loss"]


def fused_ops():
    """What Grappler leaves of a pattern that its remapper would fuse."""
    from tensorflow.python.eager import context

    dense = tf.function(lambda x, bias: tf.nn.relu(tf.nn.bias_add(x @ x, bias)))
    with context.collect_graphs() as graphs:
        dense(tf.ones((2, 2)), tf.ones(2))
    return [node.op for node in graphs[-1].node]


has_masked_rnn = any(
    k.device_type == "GPU" for k in kernels.get_registered_kernels_for_op("CudnnRNNV3").kernel
)
masks = [None, tf.sequence_mask([5, 2, 3], 5)] if has_masked_rnn else [None]
child = [sys.executable, "-c", "import platform, sys; print(platform.system(), *sys.path)"]
survey = {
    "gpus": len(tf.config.list_physical_devices("GPU")),
    "kernels": registered(),
    "platform": [platform.system(), platform.processor(), platform.machine()],
    "link_flags": tf.sysconfig.get_link_flags(),
    "child": subprocess.check_output(child, text=True).split(),
    "assign": error_of(lambda: tf.Variable([1.0, 2.0])[0].assign(3.0)),
    "xla": error_of(lambda: tf.function(lambda x: x * x, jit_compile=True)(tf.ones(2))),
    "refusal": error_of(lambda: tf.gather(tf.ones(2), [5])),
    "channels_first": channels_first(),
    "recurrent": [recurrent(kind, mask) for kind in ("LSTM", "GRU") for mask in masks],
    "fused": fused_ops(),
    "losses": losses(),
}
print(json.dumps(survey))
