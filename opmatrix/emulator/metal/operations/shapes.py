"""Operations that rearrange a tensor: reshapes, slices, joins, padding and resizing."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import numpy as np

from opmatrix.emulator.metal.data_types import INT32
from opmatrix.emulator.metal.marks import mark_open
from opmatrix.emulator.metal.operations.convolution import Layout, channels_last, in_layout
from opmatrix.emulator.metal.operations.table import (
    Array,
    BitMask,
    Shape,
    ShapeTensor,
    abort_unless,
    always,
    operation,
    require,
    shared,
)


class PaddingMode(enum.Enum):
    """The names are those of `np.pad`."""

    CONSTANT = 0
    REFLECT = 1
    SYMMETRIC = 2
    EDGE = 3


class ResizeMode(enum.Enum):
    NEAREST = 0
    BILINEAR = 1


@operation("reshapeTensor:withShape:name:")
def reshape(x: Array, shape: Shape) -> Array:
    abort_unless(-1 in shape or math.prod(shape) == x.size, f"shape {list(shape)} has another volume")
    return x.reshape(shape)


@operation("flatten2DTensor:axis:name:")
def flatten(x: Array, axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operation("broadcastTensor:toShape:name:")
def broadcast(x: Array, shape: Shape) -> Array:
    both = np.broadcast_shapes(x.shape, tuple(shape))
    mark_open("a broadcast to a shape that is smaller than the tensor's", math.prod(both) != math.prod(shape))
    abort_unless(math.prod(both), "the result has no elements")
    return np.broadcast_to(x, both)


@operation("transposeTensor:dimension:withDimension:name:")
def swap_axes(x: Array, axis: int, other: int) -> Array:
    return x.swapaxes(axis, other)


@operation("transposeTensor:permute:name:")
def permute(x: Array, order: Shape) -> Array:
    mark_open("the private selector transposeTensor:permute:name:")
    abort_unless(len(order) == x.ndim, f"the permutation {list(order)} has the wrong length")
    return x.transpose(order)


@operation("reverseTensor:axes:name:")
def reverse(x: Array, axes: Shape | None) -> Array:
    abort_unless(
        all(-x.ndim <= axis < x.ndim for axis in axes or ()), f"the tensor lacks one of the axes {axes}"
    )
    return np.flip(x, axes)


@operation("tileTensor:withMultiplier:name:")
def tile(x: Array, multiples: Shape) -> Array:
    require(len(multiples) == x.ndim, "there must be one multiplier for each dimension")
    return np.tile(x, multiples)


@operation("concatTensors:dimension:name:", shared)
def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    mark_open("the joining of tensors of rank 0", any(array.ndim == 0 for array in arrays))
    arrays = [np.atleast_1d(array) for array in arrays]
    abort_unless(-arrays[0].ndim <= axis < arrays[0].ndim, f"the tensors have no axis {axis}")
    abort_unless(all(array.shape[axis] for array in arrays), "a tensor has no length along the axis")
    # Apple's header lets the other axes broadcast, but a Mac was measured to abort on that. So it is unsound.
    return np.concatenate(arrays, axis)


@operation("concatTensor:withTensor:dimension:name:", shared)
def concatenate_two(x: Array, y: Array, axis: int) -> Array:
    return concatenate([x, y], axis)


@operation("shapeOfTensor:name:", always(INT32))
def shape_of(x: Array) -> Array:
    return np.array(x.shape)


@operation("coordinateAlongAxisTensor:withShapeTensor:name:", always(INT32))
def coordinates(axis: Array, shape: ShapeTensor) -> Array:
    return np.broadcast_to(np.indices(shape.tolist(), sparse=True)[axis.item()], shape.tolist())


@operation("sliceTensor:dimension:start:length:name:")
def slice_along(x: Array, axis: int, start: int, length: int) -> Array:
    require(-x.ndim <= axis < x.ndim, f"the tensor has no axis {axis}")
    first = start + x.shape[axis] if start < 0 else start
    require(first >= 0 and length >= 0, f"{length} from {start} is not inside axis {axis}")
    abort_unless(first + length <= x.shape[axis], f"{length} from {start} passes the end of axis {axis}")
    abort_unless(length and x.size, "the result has no elements")
    return x[(slice(None),) * (axis % x.ndim) + (slice(first, first + length),)]


def _strided(
    starts: Shape, ends: Shape, strides: Shape, start_mask: int, end_mask: int, squeeze_mask: int
) -> tuple[int | slice, ...]:
    """Apple defines these arguments as those of TensorFlow's strided slice."""
    require(len(starts) == len(ends) == len(strides), "starts, ends and strides differ in length")
    abort_unless(all(strides), "a stride is 0")
    return tuple(
        start
        if squeeze_mask >> axis & 1
        else slice(None if start_mask >> axis & 1 else start, None if end_mask >> axis & 1 else end, stride)
        for axis, (start, end, stride) in enumerate(zip(starts, ends, strides))
    )


@operation("sliceTensor:starts:ends:strides:startMask:endMask:squeezeMask:name:")
def strided_slice(
    x: Array, starts: Shape, ends: Shape, strides: Shape,
    start_mask: BitMask, end_mask: BitMask, squeeze_mask: BitMask,
) -> Array:  # fmt: skip
    result = x[_strided(starts, ends, strides, start_mask, end_mask, squeeze_mask)]
    abort_unless(result.size, "the result has no elements")
    return result


@operation("sliceGradientTensor:fwdInShapeTensor:starts:ends:strides:startMask:endMask:squeezeMask:name:")
def strided_slice_gradient(
    gradient: Array, shape: ShapeTensor, starts: Shape, ends: Shape, strides: Shape,
    start_mask: BitMask, end_mask: BitMask, squeeze_mask: BitMask,
) -> Array:  # fmt: skip
    result = np.zeros(shape.tolist(), gradient.dtype)
    where = _strided(starts, ends, strides, start_mask, end_mask, squeeze_mask)
    result[where] = gradient.reshape(result[where].shape)
    return result


@operation("padTensor:withPaddingMode:leftPadding:rightPadding:constantValue:name:")
def pad(x: Array, mode: PaddingMode, before: Shape, after: Shape, value: float) -> Array:
    require(len(before) == len(after) == x.ndim, "there must be one padding for each dimension")
    if mode in (PaddingMode.REFLECT, PaddingMode.SYMMETRIC):
        reach = (max(pair) + (mode is PaddingMode.REFLECT) for pair in zip(before, after))
        abort_unless(all(far <= size for far, size in zip(reach, x.shape)), "the mirror passes the axis")
    options = {"constant_values": value} if mode is PaddingMode.CONSTANT else {}
    return np.pad(x, list(zip(before, after)), mode.name.lower(), **options) if x.ndim else x


@operation("padGradientWithIncomingGradientTensor:sourceTensor:paddingMode:leftPadding:rightPadding:name:")
def pad_gradient(gradient: Array, source: Array, mode: PaddingMode, before: Shape, after: Shape) -> Array:
    # Padding the elements' numbers shows where each padded element came from; 0 stands for the constant.
    origins = pad(np.arange(1, source.size + 1).reshape(source.shape), mode, before, after, 0)
    require(origins.shape == gradient.shape, "the gradient does not have the padded shape")
    return np.bincount(origins.ravel(), gradient.ravel(), source.size + 1)[1:].reshape(source.shape)


@operation("spaceToDepth2DTensor:widthAxis:heightAxis:depthAxis:blockSize:usePixelShuffleOrder:name:")
def space_to_depth(x: Array, width: int, height: int, depth: int, block: int, shuffle: bool) -> Array:
    x = np.moveaxis(x, (height, width, depth), (-3, -2, -1))
    *batch, rows, columns, channels = x.shape
    blocks = x.reshape(*batch, rows // block, block, columns // block, block, channels).swapaxes(-4, -3)
    if shuffle:
        blocks = np.moveaxis(blocks, -1, -3)
    x = blocks.reshape(*batch, rows // block, columns // block, channels * block * block)
    return np.moveaxis(x, (-3, -2, -1), (height, width, depth))


@operation("depthToSpace2DTensor:widthAxis:heightAxis:depthAxis:blockSize:usePixelShuffleOrder:name:")
def depth_to_space(x: Array, width: int, height: int, depth: int, block: int, shuffle: bool) -> Array:
    x = np.moveaxis(x, (height, width, depth), (-3, -2, -1))
    *batch, rows, columns, channels = x.shape
    channels //= block * block
    if shuffle:
        blocks = np.moveaxis(x.reshape(*batch, rows, columns, channels, block, block), -3, -1)
    else:
        blocks = x.reshape(*batch, rows, columns, block, block, channels)
    x = blocks.swapaxes(-4, -3).reshape(*batch, rows * block, columns * block, channels)
    return np.moveaxis(x, (-3, -2, -1), (height, width, depth))


@operation("resizeTensor:size:mode:centerResult:alignCorners:layout:name:")
def resize(x: Array, size: Shape, mode: ResizeMode, centre: bool, align: bool, layout: Layout) -> Array:
    require(len(size) == 2, "the size must be a height and a width")
    x = channels_last(x, layout)
    for axis, new in enumerate(size, 1):
        old, steps = x.shape[axis], np.arange(new)
        if align:
            at = steps * (old - 1) / max(new - 1, 1)
        else:
            at = (steps + 0.5) * old / new - 0.5 if centre else steps * old / new
        at = at.clip(0, old - 1)
        low = at.astype(int)
        if mode is ResizeMode.NEAREST:
            # Apple documents that a half is rounded up.
            x = x.take((at + 0.5).astype(int), axis)
        else:
            share = (at - low).astype(np.float32).reshape(-1, *[1] * (3 - axis))
            below = x.take(low, axis).astype(np.float32)
            x = below + (x.take(np.minimum(low + 1, old - 1), axis) - below) * share
    return in_layout(x, layout)
