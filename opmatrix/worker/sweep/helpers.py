"""What generated programs call. A failure's script gets a copy of each function that it uses."""

from __future__ import annotations

import uuid
from typing import Any

import numpy as np
import tensorflow as tf


def values(shape: Any, dtype: str, kind: str = "mixed", seed: int = 0) -> Any:
    """Distinct numbers of either sign between 1/16 and 8, which every float type holds exactly."""
    size = int(np.prod(shape))
    steps = np.resize(np.random.default_rng(seed).choice(1792, min(size, 1792), replace=False), size)
    x = (-1.0) ** steps * (1 + steps // 2 % 128 / 128) * 2.0 ** (steps // 256 - 4)
    if dtype == "bool":
        x = x > 0
    elif "int" in dtype:
        x = (x * 15).astype(dtype if dtype[0] == "i" else "int64")
        x = x * (np.iinfo(dtype).max // 256) if kind == "large" else x % 3 if kind == "whole" else x
    elif kind in ("infinite", "nan"):
        x[::3] *= np.inf if kind == "infinite" else np.nan
    else:
        x = {"positive": abs(x), "whole": np.trunc(x), "large": x * 32, "small": x / 1024}.get(kind, x)
    return tf.constant(x.astype(tf.as_dtype(dtype).as_numpy_dtype).reshape(shape))


def channels_first(image: Any) -> Any:
    return tf.constant(np.moveaxis(image.numpy(), -1, 1))


def channels_last(image: Any) -> Any:
    return np.moveaxis(image.numpy(), 1, -1)


def plain_filter(weights: Any, down: int, across: int, groups: int) -> Any:
    """The CPU's gradients take neither dilations nor groups. This filter has zeros in their place."""
    height, width, inputs, outputs = weights.shape
    plain = np.zeros([(height - 1) * down + 1, (width - 1) * across + 1, groups, inputs, outputs], "float32")
    for output in range(outputs):
        plain[::down, ::across, output * groups // outputs, :, output] = weights.numpy()[..., output]
    return plain.reshape(*plain.shape[:2], groups * inputs, outputs)


def from_plain_filter(plain: Any, down: int, across: int, groups: int) -> Any:
    parts = enumerate(np.split(plain.numpy()[::down, ::across], groups, 2))
    return np.concatenate([np.split(part, groups, 3)[group] for group, part in parts], 3)


def as_array(x: Any) -> Any:
    return np.asarray(x.numpy() if hasattr(x, "numpy") else x)


def in_a_graph(function: Any, *inputs: Any) -> Any:
    """The function gets copies that nothing else holds, so that a kernel may reuse their memory."""

    def on_copies(*inputs: Any) -> Any:
        return function(*(tf.raw_ops.DeepCopy(x=x) for x in inputs))

    return tf.function(on_copies, autograph=False)(*inputs)


def gradients_of(function: Any, *inputs: Any) -> Any:
    floats = [x for x in inputs if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        outputs = [y for y in tf.nest.flatten(function(*inputs)) if y.dtype.is_floating]
    upstream = [values(y.shape.as_list(), y.dtype.name, seed=99) for y in outputs]
    return [tf.convert_to_tensor(x) for x in tape.gradient(outputs, floats, upstream) if x is not None]


def on_references(update: Any, *initial: Any) -> Any:
    """Updates TensorFlow 1 variables on the GPU. It has no Assign, so they are filled by arithmetic."""

    def run(*initial: Any) -> Any:
        names = [uuid.uuid4().hex for _ in initial]
        references = []
        for name, x in zip(names, initial):
            new = tf.raw_ops.TemporaryVariable(shape=x.shape, dtype=x.dtype, var_name=name)
            cleared = tf.raw_ops.ApplyGradientDescent(var=new, alpha=-1.0, delta=-new)
            references.append(tf.raw_ops.ApplyGradientDescent(var=cleared, alpha=-1.0, delta=x))
        with tf.control_dependencies([update(*references)]):
            return [tf.raw_ops.DestroyTemporaryVariable(ref=r, var_name=n) for r, n in zip(references, names)]

    # Arithmetic cannot clear a NaN that earlier work left in memory, so that is first overwritten with zeros.
    zeros = [tf.constant(np.zeros(initial[0].shape, "float32")) for _ in range(32)]
    del zeros
    results = tf.function(run, autograph=False)(*initial)
    if any(np.isnan(x).any() for x in results):
        raise FloatingPointError("a new variable may have held NaN")
    return results


def behaviour(draws: Any, low: float, high: float, mean: float, deviation: float) -> Any:
    """Each device has its own stream, so random numbers are compared by what must hold for all streams."""
    first, *others = (draw.numpy() for draw in draws)
    x = first.astype("float64")
    is_inside = np.all((low <= x) & (x < high))
    is_centred = x.size < 200 or abs(x.mean() - mean) <= 7 * deviation / x.size**0.5
    is_spread = x.size < 200 or abs(x.std() - deviation) <= 0.4 * deviation
    repeats = [x.size >= 40 and np.array_equal(first, other) for other in others]
    return [np.zeros_like(first), is_inside, is_centred, is_spread, *repeats]


def unrolled(mode: str, lengths: Any, time_major: bool, x: Any, h: Any, c: Any, parameters: Any) -> Any:
    """CudnnRNN in ordinary ops, since the CPU has no kernel for it."""
    features, units, gates = x.shape[2], h.shape[2], 4 if mode == "lstm" else 3
    parts = tf.split(parameters, [gates * units * size for size in (features, units, 1, 1)])
    kernel, recurrent = tf.reshape(parts[0], [-1, features]), tf.reshape(parts[1], [-1, units])
    axis, outputs = 0 if time_major else 1, []
    h, c = tf.squeeze(h, axis), tf.squeeze(c, axis) if mode == "lstm" else None
    for step, row in enumerate(tf.unstack(x, axis=axis)):
        new = tf.matmul(row, kernel, transpose_b=True) + parts[2]
        old = tf.matmul(h, recurrent, transpose_b=True) + parts[3]
        is_live = np.float32([[step < length] for length in lengths])
        if mode == "lstm":
            enter, forget, fresh, leave = tf.split(new + old, 4, 1)
            cell = tf.sigmoid(forget) * c + tf.sigmoid(enter) * tf.tanh(fresh)
            state, c = tf.sigmoid(leave) * tf.tanh(cell), c + is_live * (cell - c)
        else:
            keep, reset, _ = tf.split(tf.sigmoid(new + old), 3, 1)
            fresh = tf.tanh(new[:, -units:] + reset * old[:, -units:])
            state = fresh + keep * (h - fresh)
        h += is_live * (state - h)
        outputs.append(is_live * state)
    return [tf.stack(each, axis) for each in (outputs, [h], [c])[: gates - 1]]
