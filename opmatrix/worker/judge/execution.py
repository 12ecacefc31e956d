"""Build a case and call its work, on the CPU or as a user would."""

from __future__ import annotations

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from opmatrix.worker.api import Random, Variant
from opmatrix.worker.judge.compare import Arrays

SEED = 20210607


@dataclass(frozen=True)
class Plan:
    """Everything that is needed to build a case afresh."""

    variant: Variant
    dtype: str
    mode: str
    on_cpu: bool = False
    # For Python's generator, from which Keras takes the seeds of its initial weights.
    seed: int = SEED

    def build(self) -> Instance:
        variant = self.variant
        build = variant.reference if self.on_cpu and variant.reference else variant.build
        accepted = inspect.signature(build).parameters
        settings = {name: getattr(self, name) for name in ("dtype", "mode") if name in accepted}
        self._seed()
        with self.device():
            work, inputs = build(**settings, **variant.params)
            if variant.self_driven:
                return Instance(self, work, list(inputs))
            return Instance(self, _in_mode(work, self.mode), tf.nest.map_structure(_as_tensor, list(inputs)))

    def device(self) -> contextlib.AbstractContextManager[Any]:
        return only_the_cpu() if self.on_cpu else contextlib.nullcontext()

    def _seed(self) -> None:
        judge = self.variant.judge
        random.seed(self.seed)
        np.random.seed(SEED)
        # Only where it matters, since it empties TensorFlow's cache of kernels.
        if isinstance(judge, Random) and judge.seeded:
            tf.random.set_seed(SEED)


@dataclass(frozen=True)
class Instance:
    """A built case."""

    plan: Plan
    work: Callable[..., Any]
    inputs: list[Any]

    def call(self) -> Any:
        with self.plan.device():
            return self.work(*self.inputs)

    def values(self) -> Arrays:
        return as_arrays(self.call())


@contextlib.contextmanager
def only_the_cpu() -> Iterator[None]:
    """Keras 3 gives LSTM and GRU the GPU's kernel whenever it sees a GPU, whatever the device scope."""
    listed = tf.config.list_logical_devices
    tf.config.list_logical_devices = lambda device_type=None: (
        [] if device_type == "GPU" else listed(device_type)
    )
    try:
        with tf.device("CPU:0"):
            yield
    finally:
        tf.config.list_logical_devices = listed


@contextlib.contextmanager
def leaving_no_seed() -> Iterator[None]:
    """So that a case behaves the same whatever ran before it."""
    try:
        yield
    finally:
        if tf.compat.v1.get_seed(None) != (None, None):
            tf.random.set_seed(None)


def leaves(outputs: Any) -> list[Any]:
    return [leaf for leaf in tf.nest.flatten(outputs, expand_composites=True) if leaf is not None]


def as_arrays(outputs: Any) -> Arrays:
    """The values that can be read. Reading them also waits for the GPU."""
    arrays = []
    for output in tf.nest.flatten(outputs):
        if isinstance(output, tf.IndexedSlices):
            output = _densified(output)
        for leaf in [output] if hasattr(output, "assign") else leaves(output):
            if not (tf.is_tensor(leaf) and leaf.dtype in (tf.resource, tf.variant)):
                arrays.append(np.array(leaf.numpy() if hasattr(leaf, "numpy") else leaf))
    return arrays


def _densified(slices: Any) -> Any:
    # The same gradient can be sliced in several ways.
    with tf.device("/CPU:0"):
        return tf.convert_to_tensor(slices) if slices.dense_shape is not None else slices


def _as_tensor(value: Any) -> Any:
    return tf.constant(value) if isinstance(value, (np.ndarray, np.generic)) else value


def _in_mode(work: Callable[..., Any], mode: str) -> Callable[..., Any]:
    if mode == "eager":
        return work
    if mode == "dataset":
        return _mapped_over_dataset(work)
    compiled: Callable[..., Any] = tf.function(
        lambda *inputs: work(*inputs), autograph=False, jit_compile=True if mode == "xla" else None
    )
    return compiled


def _mapped_over_dataset(work: Callable[..., Any]) -> Callable[..., Any]:
    iterators: list[Any] = []

    def next_element(*inputs: Any) -> Any:
        if not iterators:
            mapped = tf.autograph.experimental.do_not_convert(lambda _, element: work(*element))
            options = tf.data.Options()
            # Working ahead in other threads would draw random numbers at unknown times.
            options.experimental_optimization.apply_default_optimizations = False
            # The 0 keeps the element from being empty.
            dataset = tf.data.Dataset.from_tensors((0, inputs)).repeat().map(mapped)
            iterators.append(iter(dataset.with_options(options)))
        return next(iterators[0])

    return next_element
