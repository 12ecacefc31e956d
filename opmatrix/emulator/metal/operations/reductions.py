"""Reductions, which keep the reduced axes with size 1, and softmax and top-k."""

from __future__ import annotations

import enum
from collections.abc import Callable

import numpy as np

from opmatrix.emulator.metal.data_types import INT32
from opmatrix.emulator.metal.marks import mark_nans, mark_open
from opmatrix.emulator.metal.operations.table import Array, Shape, always, operation, require, shared


class LossReduction(enum.Enum):
    AXIS = 0
    SUM = 1


def distinct_axes(x: Array, axes: Shape | None) -> tuple[int, ...]:
    """The axes of `x` that a list names. Nil stands for all of them, and an empty list for none."""
    if axes is None:
        return tuple(range(x.ndim))
    require(all(-x.ndim <= axis < x.ndim for axis in axes), f"the tensor lacks one of the axes {axes}")
    distinct = tuple({axis % x.ndim for axis in axes})
    mark_open("a reduction that names an axis twice", len(distinct) < len(axes))
    return distinct


def wide_sum(x: Array, axes: tuple[int, ...]) -> Array:
    """Floats are added in float64, since NumPy's running sum along an outer axis loses digits."""
    return x.sum(axes, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True).astype(x.dtype)


def _extreme(name: str, function: np.ufunc) -> Callable[[Array, tuple[int, ...]], Array]:
    def reduce(x: Array, axes: tuple[int, ...]) -> Array:
        mark_nans(name, x)
        return function.reduce(x, axes, keepdims=True)

    return reduce


def _reduction(name: str, reduce: Callable[[Array, tuple[int, ...]], Array], one_axis: bool = True) -> None:
    @operation(f"reduction{name}WithTensor:axes:name:")
    def over_axes(x: Array, axes: Shape | None) -> Array:
        return reduce(x, distinct_axes(x, axes))

    def over_axis(x: Array, axis: int) -> Array:
        return over_axes(x, [axis])

    if one_axis:
        operation(f"reduction{name}WithTensor:axis:name:")(over_axis)


_reduction("Sum", wide_sum)
_reduction("Maximum", _extreme("reductionMaximum", np.fmax))
_reduction("Minimum", _extreme("reductionMinimum", np.fmin))
_reduction("Product", lambda x, axes: x.prod(axes, x.dtype, keepdims=True), one_axis=False)


@operation("meanOfTensor:axes:name:")
def mean(x: Array, axes: Shape) -> Array:
    result = x.mean(distinct_axes(x, axes), np.float64, keepdims=True)
    mark_open("how the mean of integers is rounded", x.dtype.kind != "f" and (result % 1).any())
    return result


@operation("varianceOfTensor:axes:name:")
def variance(x: Array, axes: Shape) -> Array:
    return mean(np.square(x - mean(x, axes).astype(x.dtype)), axes)


def _position_of(name: str, find: Callable[..., Array]) -> None:
    @operation(f"{name}WithTensor:axis:name:", always(INT32))
    def compute(x: Array, axis: int) -> Array:
        mark_nans(name, x)
        found = find(x, axis, keepdims=True)
        tied = np.count_nonzero(x == np.take_along_axis(x, found, axis)) > found.size
        mark_open(f"which of equal values {name} picks", tied)
        return found


_position_of("reductionArgMaximum", np.argmax)
_position_of("reductionArgMinimum", np.argmin)


@operation("topKWithSourceTensor:k:name:", lambda x, _: [x.dtype, INT32])
def top_k(x: Array, k: int) -> list[Array]:
    require(k > 0 and x.size, "there is nothing to pick")
    # The plugin asks for the shape of such a result, in a graph that it then does not run.
    mark_open("topK of fewer than k values", k > x.shape[-1])
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, max(k - x.shape[-1], 0))], "minimum")
    mark_nans("topK", x)
    order = np.argsort(-x if x.dtype.kind == "f" else ~x, -1, kind="stable")[..., : k + 1]
    values = np.take_along_axis(x, order, -1)
    mark_open("the order in which topK lists equal values", (values[..., 1:] == values[..., :-1]).any())
    return [values[..., :k], order[..., :k]]


def _log_softmax(x: Array, axis: int) -> Array:
    mark_open("the softmax of values that are not finite", not np.isfinite(x).all())
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@operation("softMaxWithTensor:axis:name:", shape=lambda x, _: x.shape)
def softmax(x: Array, axis: int) -> Array:
    return np.exp(_log_softmax(x, axis))


@operation("softMaxCrossEntropyWithSourceTensor:labelsTensor:axis:reductionType:name:", shared)
def cross_entropy(x: Array, labels: Array, axis: int, reduction: LossReduction) -> Array:
    losses = -labels * _log_softmax(x, axis)
    return losses.sum(axis if reduction is LossReduction.AXIS else None, keepdims=True)
