"""Functions whose source is copied into scripts. They judge a case in fewer words than the harness does."""

from typing import Any

import numpy as np
import tensorflow as tf


def as_tensor(x: Any) -> Any:
    return tf.constant(x) if isinstance(x, (np.ndarray, np.generic)) else x


def as_arrays(outputs: Any) -> list[Any]:
    outputs = [y.numpy() if hasattr(y, "assign") else y for y in tf.nest.flatten(outputs)]
    parts = [y for y in tf.nest.flatten(outputs, expand_composites=True) if y is not None]
    return [np.array(y) for y in parts if not tf.is_tensor(y) or y.dtype.is_numpy_compatible]


def assert_close(gpu: Any, cpu: Any, rtol: float, outliers: float = 0) -> None:
    wrong = gpu != cpu
    if cpu.dtype.kind not in "biuOSU":
        gpu, cpu = (y.astype(complex if y.dtype.kind == "c" else float) for y in (gpu, cpu))
        typical = np.median(np.abs(cpu[np.isfinite(cpu) & (cpu != 0)]).tolist() or 0)
        wrong = ~np.isclose(gpu, cpu, rtol, rtol * max(typical, 0.05), equal_nan=True)
    assert np.sum(wrong) <= outliers * cpu.size, f"The GPU gave {gpu[wrong]} and the CPU {cpu[wrong]}"


def random_traits(calls: Any, calls_of_new_build: Any) -> set[str]:
    first, *later = ([y.tolist() for y in call] for call in calls)
    traits = {
        "successive calls give other values": any(call != first for call in later),
        "a seed repeats its values": [y.tolist() for y in calls_of_new_build[0]] == first,
    }
    return {trait for trait, holds in traits.items() if holds}
