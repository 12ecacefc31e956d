"""Runs in a stack's Python. Times each step with and without metalfix in turns, and prints a line."""

from __future__ import annotations

import contextlib
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

metalfix = importlib.import_module("metalfix")
Step = Callable[[], Any]
ROUNDS = 40
# A Mac's GPU takes time that no CPU's clock counts.
CLOCK = time.perf_counter if sys.platform == "darwin" else time.process_time


@contextlib.contextmanager
def uninstalled() -> Iterator[None]:
    """`suspended()` would leave the hooks in place, and their cost is what is being measured."""
    for module, name, original, _ in metalfix._installed:
        setattr(module, name, original)
    yield
    for module, name, _, hook in metalfix._installed:
        setattr(module, name, hook)


def milliseconds(step: Step, calls: int) -> float:
    start = CLOCK()
    for _ in range(calls):
        step()
    return (CLOCK() - start) * 1000 / calls


def compare(name: str, target: float, kind: str | None, mended: Step, plain: Step | None = None) -> None:
    """`plain` is the nearest thing to `mended` that runs without metalfix."""
    plain = plain or mended
    start = metalfix.moment()
    mended()
    kinds = {mend.kind for mend in metalfix.mended(since=start)}
    assert kinds - {"fusion"} == {kind} - {"fusion", None}, name
    if kind == "fusion":
        # TensorFlow optimises a function at its first call, and here it has the graph pass for that.
        with metalfix.suspended():
            plain()
    calls = max(1, round(10 / milliseconds(mended, 3)))
    pairs = []
    for _ in range(ROUNDS):
        with uninstalled():
            without = milliseconds(plain, calls)
        pairs.append((milliseconds(mended, calls), without))
    without = statistics.median(b for _, b in pairs)
    print(json.dumps([name, without * statistics.median(a / b for a, b in pairs), without, target]))


def training_step(model: Any, x: Any) -> Step:
    optimizer = getattr(tf.keras.optimizers, "SGD" if hasattr(tf.keras, "ops") else "Adam")()

    def step() -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - 0.5))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))
        return loss

    return step


def dense_step() -> Step:
    layers = [tf.keras.layers.Dense(128, "tanh") for _ in range(3)]
    return training_step(tf.keras.Sequential([tf.keras.Input([64]), *layers]), tf.ones([32, 64]))


def convolutional_step() -> Step:
    """The pass rightly fuses a convolution with its bias and ReLU. Only a Mac shows what that saves."""
    layers = [tf.keras.layers.Conv2D(32, 3, activation="relu") for _ in range(3)]
    model, x = tf.keras.Sequential([tf.keras.Input([16, 16, 3]), *layers]), tf.ones([8, 16, 16, 3])
    step = tf.function(training_step(model, x))
    return lambda: step().numpy()


def row_update(dtype: Any, device: str, is_traced: bool) -> Step:
    """Of a variable of 32 MB."""
    with tf.device(device):
        table, row = tf.Variable(tf.zeros([2**19 // dtype.size, 64], dtype)), tf.ones([64], dtype)

    def update(index: Any) -> None:
        if dtype == tf.float64:
            tf.raw_ops.ResourceScatterAdd(resource=table.handle, indices=index, updates=row)
        else:
            table[index].assign(row)

    step, index = tf.function(update) if is_traced else update, tf.constant(3)
    return lambda: step(index)


def gradient_of(function: Any, x: Any, **options: Any) -> Step:
    compiled = tf.function(lambda x: tf.gradients(function(x) ** 2, x)[0], **options)
    return lambda: compiled(x)


compare("no mend, traced training step", 1.05, None, tf.function(dense_step()))
compare("no mend, eager training step", 1.05, None, dense_step())
compare("graph pass off / on, training step", 1.5, "fusion", convolutional_step(), convolutional_step())
for kind, dtype, is_traced in (
    ("variable-op", tf.float32, True),
    ("variable-op", tf.float32, False),
    (None, tf.float64, True),
):
    on_gpu, on_cpu = (row_update(dtype, device, is_traced) for device in ("/GPU:0", "/CPU:0"))
    name = f"one row of 32 MB, {dtype.name}, {'traced' if is_traced else 'eager'} / on the CPU"
    compare(name, 5, kind, on_gpu, on_cpu)
matrix, images = tf.ones([128, 128]), tf.ones([8, 16, 16, 32])
with_xla, without_xla = (gradient_of(lambda x: x @ x, matrix, jit_compile=jit) for jit in (True, None))
compare("xla / traced without it", 1.25, "xla", with_xla, without_xla)
minus_one, minus_two = (gradient_of(lambda x, n=n: tf.exp(x) - n, matrix) for n in (1, 2))
compare("rewrite, exp(x) - 1 / exp(x) - 2", 1.25, "rewrite", minus_one, minus_two)
volumes, ones = tf.reshape(images, [8, 4, 4, 16, 32]), tf.ones([32])
normalise = gradient_of(
    lambda x: tf.compat.v1.nn.fused_batch_norm(x, ones, ones, data_format="NDHWC")[0], volumes
)
compare("refused-input, 5-D batch normalisation", 1.5, "refused-input", normalise)
gru, sequences = tf.keras.layers.GRU(64), tf.ones([16, 20, 32])
gru.build(sequences.shape)
compare("wrong-value, GRU", 1.5, "wrong-value", gradient_of(gru, sequences))
