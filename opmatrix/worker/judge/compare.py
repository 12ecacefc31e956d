"""The one comparison of a GPU's values with the CPU's: for probes, the emulator, the sweep and `check`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Optional

import numpy as np

from opmatrix.worker.api import Close

Arrays = Sequence[Any]
# Does the same work on other inputs, on either device. None means that it refuses them.
Rerun = Callable[[Arrays], Optional[Arrays]]

# Ten or more units in the last place of the narrow types, and room for another order of summation.
TOLERANCES = {
    "bfloat16": 6e-2,
    "float16": 1e-2,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float64": 1e-9,
    "complex128": 1e-9,
}
# Below these sizes a type has lost its digits, and Metal writes float32 as zero.
_UNDERFLOW, _UNDERFLOW_OF_FLOAT16 = 1.2e-38, 2.4e-7
# A value that should be zero comes out as the rounding error of the terms that cancelled in it.
_SHARE_OF_TERMS = 0.05
# Rounding never explains more than this share of the largest value, although a step such as Floor jumps.
_MOST_ROUNDING = 0.05
_RERUNS = 3
# Large tensors are sampled for their typical size, and compared in blocks.
_BLOCK = 2**16
_CLOSE = Close()


def structure_difference(expected: Arrays, actual: Arrays, sizes: bool = True) -> str | None:
    if len(expected) != len(actual):
        return f"The GPU gave {len(actual)} outputs and the CPU {len(expected)}."
    for index, (cpu, gpu) in enumerate(zip(expected, actual)):
        same_shape = cpu.shape == gpu.shape if sizes else cpu.ndim == gpu.ndim
        if not same_shape or (cpu.dtype != gpu.dtype and cpu.dtype.kind not in "SU"):
            return (
                f"Output {index} is {gpu.dtype.name}{list(gpu.shape)} on the GPU "
                f"and {cpu.dtype.name}{list(cpu.shape)} on the CPU."
            )
    return None


def value_difference(
    expected: Arrays,
    actual: Arrays,
    judge: Close = _CLOSE,
    case_dtype: str = "",
    inputs: Arrays = (),
    rerun: Rerun | None = None,
) -> str | None:
    """A sentence about the first output that differs, or None."""
    if difference := structure_difference(expected, actual):
        return difference
    comparison = Comparison(judge, case_dtype, inputs, rerun)
    for index, (cpu, gpu) in enumerate(zip(expected, actual)):
        wrong = comparison.wrong(index, cpu, gpu)
        if np.count_nonzero(wrong) > judge.outliers * wrong.size:
            return f"Output {index} {how_it_differs(wrong, cpu, gpu)}"
    return None


def how_it_differs(wrong: Any, cpu: Any, gpu: Any, device: str = "the GPU") -> str:
    first = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    return (
        f"differs in {np.count_nonzero(wrong)} of {wrong.size} elements. "
        f"At {list(first)} {device} gave {gpu[first]!s} and the CPU {cpu[first]!s}."
    )


def tolerance(dtypes: Iterable[str | None], slack: float = 1) -> float:
    """A wide output is only as precise as the narrowest type that went into it."""
    return slack * max(TOLERANCES.get((name or "").replace("mixed_", ""), 0) for name in dtypes)


def allowance(
    cpu: Any, judge: Close = _CLOSE, case_dtype: str = "", inputs: Arrays = ()
) -> tuple[float, float]:
    """The relative and the absolute difference that one output may have."""
    return Comparison(judge, case_dtype, inputs).allowance(cpu)


def nudged(value: Any, random: Any, dtypes: Iterable[str | None] = ()) -> Any:
    """With its last bits changed, by a fifth of the tolerance at most."""
    reach = tolerance([value.dtype.name, *dtypes]) / 5
    moves = reach * (2 * random.random(value.shape, np.float32) - 1)
    return np.asarray(value + value * moves).astype(value.dtype)


def is_more_than_rounding(cpu: Any, gpu: Any, reruns: Arrays) -> bool:
    """For the result of many ops, where rounding can flip a choice. `reruns` come from nudged inputs."""
    if any(other.shape != cpu.shape for other in (gpu, *reruns)):
        return all(other.shape == cpu.shape for other in reruns)
    with np.errstate(all="ignore"):
        gap, *moved = (np.linalg.norm(np.nan_to_num(widened(one) - widened(cpu))) for one in (gpu, *reruns))
        return bool(
            gap > 10 * max(moved, default=0) + _MOST_ROUNDING * np.linalg.norm(np.nan_to_num(widened(cpu)))
        )


def widened(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


class Comparison:
    """Judges the outputs of one piece of work. Without `inputs`, their size is taken to be 1."""

    def __init__(self, judge: Close, case_dtype: str, inputs: Arrays = (), rerun: Rerun | None = None):
        self._judge, self._inputs, self._rerun = judge, inputs, rerun
        self._floats = [value for value in inputs if _is_float(value)]
        self._dtypes = (case_dtype, judge.precision)

    def allowance(self, cpu: Any) -> tuple[float, float]:
        dtypes = (cpu.dtype.name, *self._dtypes)
        # The error of a sum in float32 grows with the root of the number of its terms.
        terms = max((value.size for value in self._floats), default=1) / max(cpu.size, 1)
        summed = tolerance([cpu.dtype.name]) * min(terms**0.5 / 10, 100) if cpu.itemsize > 2 else 0
        relative = max(tolerance(dtypes, self._judge.slack), summed)
        magnitudes = _sampled_magnitudes(cpu)
        # The median, so that one huge element does not excuse errors in the others.
        typical = float(np.median(magnitudes)) if magnitudes.size else 0.0
        underflow = _UNDERFLOW_OF_FLOAT16 if "float16" in dtypes else _UNDERFLOW
        return relative, max(relative * max(typical, _SHARE_OF_TERMS * min([1, *self._sizes])), underflow)

    def wrong(self, index: int, cpu: Any, gpu: Any) -> Any:
        """Which elements of that output differ by more than rounding."""
        wrong = np.asarray(cpu != gpu)
        if not _is_float(cpu) or not wrong.any():
            return wrong
        relative, absolute = self.allowance(cpu)
        most = _MOST_ROUNDING * max([_largest(cpu), *self._sizes])
        cpu, gpu, flat = cpu.reshape(-1), gpu.reshape(-1), wrong.reshape(-1)
        for start in range(0, flat.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            with np.errstate(all="ignore"):
                right, given = widened(cpu[block]), widened(gpu[block])
                flat[block] = ~np.isclose(given, right, relative, absolute, equal_nan=True)
                excess = np.abs(given - right) - relative * np.abs(right)
                if flat[block].any() and np.all(excess[flat[block]] <= most):
                    flat[block] &= excess > self._rounding(index, cpu.size, block)
        return flat.reshape(wrong.shape)

    @functools.cached_property
    def _sizes(self) -> list[float]:
        return [size for size in map(_largest, self._floats) if size]

    def _rounding(self, index: int, size: int, block: slice) -> Any:
        """How far each element moves when the last bits of the inputs change."""
        outputs = (run[index] for run in self._reruns if _is_float(run[index]))
        runs = [widened(output.reshape(-1)[block]) for output in outputs if output.size == size]
        if len(runs) < 2:
            return 0
        moved = np.nan_to_num(np.max([np.abs(run - runs[0]) for run in runs[1:]], axis=0), posinf=0)
        # Chance may leave single elements where they were.
        return 4 * np.maximum(moved, np.median(moved))

    @functools.cached_property
    def _reruns(self) -> list[Arrays]:
        if not (self._rerun and self._floats):
            return []
        random = np.random.default_rng(0)

        runs = (
            self._rerun(
                [nudged(one, random, self._dtypes) if _is_float(one) else one for one in self._inputs]
            )
            for _ in range(_RERUNS)
        )
        return [run for run in runs if run is not None]


def _is_float(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic)) and value.dtype.name in TOLERANCES


def _sampled_magnitudes(values: Any) -> Any:
    """Of the elements that are finite and not zero. An odd stride meets every channel of most tensors."""
    magnitudes = np.abs(widened(values.reshape(-1)[:: values.size // _BLOCK | 1]))
    return magnitudes[np.isfinite(magnitudes) & (magnitudes != 0)]


def _largest(values: Any) -> float:
    return float(np.max(_sampled_magnitudes(values), initial=0))
