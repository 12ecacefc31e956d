"""Seeded inputs and weights. They come from NumPy, since each device has its own random stream."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from ._keras import float_weights


def normal(shape: Any, dtype: str = "float32", seed: int = 0) -> Any:
    return np.random.RandomState(seed).standard_normal(shape).astype(dtype)


def uniform(shape: Any, low: float, high: float, dtype: str = "float32", seed: int = 0) -> Any:
    return np.random.RandomState(seed).uniform(low, high, shape).astype(dtype)


def integers(shape: Any, below: int, seed: int = 0) -> Any:
    return np.random.RandomState(seed).randint(0, below, shape).astype("int32")


def seed_weights(layer: Any) -> None:
    """Replace the float weights of a layer or model, keeping activations near unit size."""
    for seed, weight in enumerate(float_weights(layer), start=100):
        dtype, shape = tf.as_dtype(weight.dtype), tuple(weight.shape)
        if weight.trainable and len(shape) > 1:
            weight.assign(normal(shape, dtype.name, seed) / float(np.prod(shape[:-1])) ** 0.5)
        elif weight.trainable:
            weight.assign(uniform(shape, -0.5, 0.5, dtype.name, seed))
        else:  # Positive, as a moving variance must be.
            weight.assign(uniform(shape, 0.5, 1.5, dtype.name, seed))
