"""Gathers, scatters and one-hot encoding."""

from __future__ import annotations

import enum
import math

import numpy as np

from opmatrix.emulator.metal.marks import mark_nans, mark_open
from opmatrix.emulator.metal.operations.elementwise import scalar
from opmatrix.emulator.metal.operations.table import (
    Array,
    DataType,
    Shape,
    as_given,
    assume,
    operation,
    require,
    shared,
)


class ScatterMode(enum.Enum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    MINIMUM = 4
    MAXIMUM = 5
    SET = 6


_COMBINE = {
    ScatterMode.ADD: np.add,
    ScatterMode.SUBTRACT: np.subtract,
    ScatterMode.MULTIPLY: np.multiply,
    ScatterMode.DIVIDE: np.divide,
    ScatterMode.MINIMUM: np.fmin,
    ScatterMode.MAXIMUM: np.fmax,
}


def _rows(shape: Shape, indices: Array, batch: int) -> tuple[Array, int]:
    """Numbers the slices that `indices` name in a tensor of `shape`, with -1 for one that lies outside.

    The last axis of `indices` holds coordinates, which follow the `batch` axes that both have in common.
    Also gives the number of axes that are indexed.
    """
    require(indices.dtype.kind in "iu", "indices must be integers")
    depth = batch + indices.shape[-1]
    require(depth <= len(shape) and indices.shape[:batch] == tuple(shape[:batch]), "the indices do not fit")
    coordinates = [*np.indices(indices.shape[:-1], sparse=True)[:batch], *np.moveaxis(indices, -1, 0)]
    rows, inside = np.zeros(indices.shape[:-1], np.int64), np.ones(indices.shape[:-1], bool)
    for size, coordinate in zip(shape, coordinates):
        rows = rows * size + coordinate.astype(np.int64)
        inside &= (coordinate >= 0) & (coordinate < size)
    return np.where(inside, rows, -1), depth


def _as_table(x: Array, depth: int) -> Array:
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])


@operation("gatherNDWithUpdatesTensor:indicesTensor:batchDimensions:name:")
def gather_nd(x: Array, indices: Array, batch: int) -> Array:
    rows, depth = _rows(x.shape, indices, batch)
    result = np.asarray(_as_table(x, depth).take(rows, 0))
    if (rows < 0).any():
        mark_open("what a gather reads at an index that is out of range")
        result[rows < 0] = 0
    return result


@operation("gatherWithUpdatesTensor:indicesTensor:axis:batchDimensions:name:")
def gather(x: Array, indices: Array, axis: int, batch: int) -> Array:
    require(-x.ndim <= axis < x.ndim and 0 <= batch <= axis % x.ndim, "the axis does not fit")
    axis %= x.ndim
    picked = gather_nd(np.moveaxis(x, axis, batch), indices[..., None], batch)
    # The axes of `x` between the batch and `axis` go back in front of those of the indices.
    between = range(indices.ndim, indices.ndim + axis - batch)
    return np.moveaxis(picked, between, range(batch, axis))


def _scatter_rows(table: Array, updates: Array, rows: Array, mode: ScatterMode) -> Array:
    """A copy of `table` in which row `rows[i]` is combined with `updates[i]`. Negative rows are skipped."""
    table = table.copy()
    if (rows < 0).any():
        updates, rows = updates[rows >= 0], rows[rows >= 0]
    if mode is ScatterMode.SET:
        table[rows] = updates
        overwritten = len(np.unique(rows)) < len(rows) and not np.array_equal(table[rows], updates)
        mark_open("which of several values a scatter leaves at one index", overwritten)
    else:
        assume(mode is not ScatterMode.DIVIDE or table.dtype.kind == "f", "a scatter that divides integers")
        if mode in (ScatterMode.MINIMUM, ScatterMode.MAXIMUM):
            mark_nans("a scatter of minima or maxima", table, updates)
        _COMBINE[mode].at(table, rows, updates)
    return table


def _data_type(data: Array, updates: Array, *_: object) -> list[DataType]:
    return shared(data, updates)


@operation("scatterNDWithDataTensor:updatesTensor:indicesTensor:batchDimensions:mode:name:", _data_type)
def scatter_nd_onto(data: Array, updates: Array, indices: Array, batch: int, mode: ScatterMode) -> Array:
    rows, depth = _rows(data.shape, indices, batch)
    mark_open("what a scatter does with an index that is out of range", (rows < 0).any())
    wanted = rows.shape + data.shape[depth:]
    require(updates.size == math.prod(wanted), f"the updates must have shape {list(wanted)}")
    mark_open("a scatter whose updates have another shape", updates.size > 1 and updates.shape != wanted)
    updates = updates.reshape(rows.size, *data.shape[depth:])
    return _scatter_rows(_as_table(data, depth), updates, rows.ravel(), mode).reshape(data.shape)


@operation("scatterWithDataTensor:updatesTensor:indicesTensor:axis:mode:name:", _data_type)
def scatter_onto(data: Array, updates: Array, indices: Array, axis: int, mode: ScatterMode) -> Array:
    require(indices.ndim == 1 and updates.ndim == data.ndim, "the ranks do not fit")
    result = scatter_nd_onto(data.swapaxes(0, axis), updates.swapaxes(0, axis), indices[:, None], 0, mode)
    return result.swapaxes(0, axis)


def _blank(shape: Shape, dtype: DataType, mode: ScatterMode) -> Array:
    """What a scatter without data starts from: the value that `mode` leaves an update unchanged with."""
    if mode in (ScatterMode.ADD, ScatterMode.SUBTRACT, ScatterMode.SET):
        return np.zeros(shape, dtype)
    mark_open(f"the values that a scatter of mode {mode.name} starts from")
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.full(
        shape, {ScatterMode.MINIMUM: limits.max, ScatterMode.MAXIMUM: limits.min}.get(mode, 1), dtype
    )


@operation("scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:mode:name:")
def scatter_nd(updates: Array, indices: Array, shape: Shape, batch: int, mode: ScatterMode) -> Array:
    return scatter_nd_onto(_blank(shape, updates.dtype, mode), updates, indices, batch, mode)


@operation("scatterNDWithUpdatesTensor:indicesTensor:shape:batchDimensions:name:")
def scatter_nd_sum(updates: Array, indices: Array, shape: Shape, batch: int) -> Array:
    return scatter_nd(updates, indices, shape, batch, ScatterMode.ADD)


@operation("scatterWithUpdatesTensor:indicesTensor:shape:axis:mode:name:")
def scatter(updates: Array, indices: Array, shape: Shape, axis: int, mode: ScatterMode) -> Array:
    return scatter_onto(_blank(shape, updates.dtype, mode), updates, indices, axis, mode)


@operation("scatterAlongAxis:withDataTensor:updatesTensor:indicesTensor:mode:name:")
def scatter_along(axis: int, data: Array, updates: Array, indices: Array, mode: ScatterMode) -> Array:
    """Only for this scatter does Apple document that an index out of range is skipped."""
    require(updates.shape == indices.shape, "updates and indices differ in shape")
    moved = np.moveaxis(data, axis, -1)
    rows, _ = _rows(moved.shape, np.moveaxis(indices, axis, -1)[..., None], data.ndim - 1)
    result = _scatter_rows(moved.ravel(), np.moveaxis(updates, axis, -1).ravel(), rows.ravel(), mode)
    return np.moveaxis(result.reshape(moved.shape), -1, axis)


@operation("oneHotWithIndicesTensor:depth:axis:dataType:onValue:offValue:name:", as_given)
def one_hot(indices: Array, depth: int, axis: int, dtype: DataType, on: float, off: float) -> Array:
    mark_open(
        "a one-hot encoding of an index that is out of range", ((indices < 0) | (indices >= depth)).any()
    )
    hot = np.moveaxis(indices[..., None] == np.arange(depth), -1, axis)
    return np.where(hot, scalar(on, dtype), scalar(off, dtype))
