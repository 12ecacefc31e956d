"""Exercise a saved model with made-up inputs: one training step of a Keras model, or a SavedModel's calls."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from opmatrix.model import PLACEMENT_REASONS
from opmatrix.worker.judge.compare import Arrays
from opmatrix.worker.judge.execution import as_arrays
from opmatrix.worker.judge.failures import error_text, gpu_failure
from opmatrix.worker.judge.performance import step_milliseconds
from opmatrix.worker.observe.traces import Traces
from opmatrix.worker.program import start
from opmatrix.worker.program.aside import aside
from opmatrix.worker.program.journal import Told

_BATCH = 2
_UNKNOWN_SIZE = 32


class Unusable(Exception):
    """The file cannot be loaded, or does not say what it takes."""


def run_model(path: str) -> None:
    try:
        model = _load(path)
        if _is_saved_model(path):
            _forward_and_backward(model, path)()
        else:
            _train_one_step(model)
        if start.task["step_times"]:
            with aside(), contextlib.suppress(tf.errors.OpError):
                start.journal.send(Told.STEP_TIMES, **_step_times(path))
    except Unusable as error:
        start.journal.send(Told.REFUSED, message=f"cannot use {path}: {error}")


def _is_saved_model(path: str) -> bool:
    return (Path(path) / "saved_model.pb").exists()


def _load(path: str) -> Any:
    try:
        return tf.saved_model.load(path) if _is_saved_model(path) else tf.keras.models.load_model(path)
    except Exception as error:
        if gpu_failure(error, Traces()).reason in PLACEMENT_REASONS:
            raise
        cause = " ".join(error_text(error).split())[:300]
        raise Unusable(f"TensorFlow {tf.__version__} does not load it ({cause})") from error


def _sample(spec: Any) -> Any:
    shape = [size or (_UNKNOWN_SIZE if axis else _BATCH) for axis, size in enumerate(spec.shape)]
    dtype = tf.as_dtype(spec.dtype)
    if dtype == tf.string:
        return tf.constant(np.full(shape, "a"))
    # Between 0 and 1, so that they are valid also as indices, counts and probabilities.
    values = np.random.default_rng(0).uniform(0, 1, shape)
    return tf.constant((values if dtype.is_floating else values.round()).astype(dtype.as_numpy_dtype))


def _inputs_of(model: Any) -> Any:
    if specs := getattr(model, "inputs", None):
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", specs))
        return tf.nest.map_structure(_sample, structure)
    config = model.get_build_config() if hasattr(model, "get_build_config") else None
    shape = (config or {}).get("input_shape")
    if not shape or not all(size is None or isinstance(size, int) for size in shape):
        raise Unusable("it does not record its inputs; check a script that calls it instead")
    return _sample(tf.TensorSpec(shape, tf.float32))


def _train_one_step(model: Any) -> None:
    inputs = _inputs_of(model)
    if not getattr(model, "optimizer", None) or not getattr(model, "loss", None):
        model.compile(optimizer="sgd", loss="mse")
    with tf.device("/CPU:0"):
        # Traced, not run: only the shapes are needed.
        outputs = tf.function(model).get_concrete_function(inputs).structured_outputs
    losses = model.loss
    if not tf.nest.is_nested(losses):
        losses = [losses] * len(tf.nest.flatten(outputs))
    elif isinstance(losses, dict) and not isinstance(outputs, dict):
        losses = [losses.get(name) for name in model.output_names]
    targets = [_target(*pair) for pair in zip(tf.nest.flatten(outputs), tf.nest.flatten(losses))]
    model.train_on_batch(inputs, tf.nest.pack_sequence_as(outputs, targets))


def _target(output: Any, loss: Any) -> Any:
    name = str(getattr(loss, "name", getattr(loss, "__name__", loss)))
    if "sparse" in name.lower():
        return _sample(tf.TensorSpec(output.shape[:-1], tf.int64))
    return _sample(tf.TensorSpec(output.shape, tf.float32))


def _forward_and_backward(model: Any, path: str) -> Callable[[], Arrays]:
    """Outputs, and for a Keras model its gradients, with nothing random in the way."""
    if _is_saved_model(path):
        calls = [
            (signature, tf.nest.map_structure(_sample, signature.structured_input_signature[1]))
            for signature in model.signatures.values()
        ]
        if not calls:
            raise Unusable("it has no signatures; check a script that calls it instead")
        return lambda: as_arrays([signature(**inputs) for signature, inputs in calls])

    def step(inputs: Any) -> Any:
        with tf.GradientTape() as tape:
            outputs = tf.nest.flatten(model(inputs, training=False))
            loss = sum(tf.reduce_mean(tf.square(tf.cast(output, tf.float32))) for output in outputs)
        return outputs, tape.gradient(loss, model.trainable_variables)

    compiled, inputs = tf.function(step), _inputs_of(model)
    return lambda: as_arrays(compiled(inputs))


def _step_times(path: str) -> dict[str, float]:
    with tf.device("/CPU:0"):
        on_cpu = step_milliseconds(_forward_and_backward(_load(path), path))
    return {"gpu_step_ms": step_milliseconds(_forward_and_backward(_load(path), path)), "cpu_step_ms": on_cpu}
