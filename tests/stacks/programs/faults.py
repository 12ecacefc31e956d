"""Runs in a stack, and prints as JSON what some ops give on the GPU and on the CPU."""

import json
import sys
import time

import numpy as np
import tensorflow as tf

x = np.linspace(-1, 1, 20, dtype="float32")


def seeded(draw):
    tf.random.set_seed(1)
    return draw([200])


def updated():
    variable = tf.Variable(x)
    tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=0.1, delta=x)
    return variable.numpy()


def refusal():
    try:
        tf.square(x)
    except tf.errors.InvalidArgumentError as error:
        return error.message


def seconds():
    start = time.monotonic()
    tf.sign(x)
    return time.monotonic() - start


def megabytes_grown():
    def resident():
        with open("/proc/self/statm") as memory:
            return int(memory.read().split()[1]) * 4096 / 2**20

    before = resident()
    for _ in range(10):
        tf.floor(x)
    return resident() - before


TRIALS = {
    "exp": lambda: tf.exp(x),
    "exp16": lambda: tf.exp(x.astype("float16")),
    "relu": lambda: tf.nn.relu(x),
    "exact": lambda: tf.constant([0.0, 1.0, 2.5, np.inf]) * 2.0,
    "top": lambda: tf.math.top_k(x + 2, 20).values,
    "uniform": lambda: [tf.random.uniform([4]), tf.random.uniform([4])],
    "normal": lambda: [seeded(tf.random.normal), seeded(tf.random.normal)],
    "stateless": lambda: [tf.random.stateless_uniform([200], seed) for seed in ([1, 2], [1, 2], [3, 4])],
    "stateless_normal": lambda: [tf.random.stateless_normal([4], [1, 2]) for _ in range(2)],
    "update": updated,
    "refusal": refusal,
    "seconds": seconds,
    "grown": megabytes_grown,
}
results = {}
for device in ("CPU", "GPU"):
    with tf.device(device):
        results[device] = {name: np.asarray(trial()).tolist() for name, trial in TRIALS.items()}
json.dump(results, sys.stdout)
