"""Functions that generated probes call. Their source is copied into each snippet that uses them."""

import numpy as np
import tensorflow as tf


def exact(values: object, dtype: str) -> np.ndarray:
    return np.asarray(values).astype(tf.as_dtype(dtype).as_numpy_dtype)


def cast(values: np.ndarray, dtype: str) -> np.ndarray:
    """Real draws as `dtype`, keeping their variety."""
    if dtype == "bool":
        values = values > np.mean(values)
    elif "int" in dtype:
        values = np.sign(values) * np.ceil(4 * np.abs(values))
    elif "complex" in dtype:
        values = values + 0.5j * np.roll(values, 1)
    return np.asarray(values).astype(tf.as_dtype(dtype).as_numpy_dtype)


def positive_definite(draws: np.ndarray) -> np.ndarray:
    """Symmetric matrices whose eigenvalues are well apart, and far from zero."""
    return (draws + np.swapaxes(draws, -1, -2)) / 16 + np.diag(1.0 + np.arange(draws.shape[-1]))


def gradients(tape: tf.GradientTape, result: object, sources: object, upstream: object = None) -> object:
    """By default each output is its own upstream gradient, since all ones would hide many bugs."""
    outputs = [y for y in tf.nest.flatten(result) if y.dtype.is_floating or y.dtype.is_complex]
    found = tape.gradient(outputs, sources, output_gradients=upstream or outputs)
    parts = [part for part in tf.nest.flatten(found, expand_composites=True) if part is not None]
    assert parts, "no input has a gradient"
    return parts
