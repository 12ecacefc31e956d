"""MPSNDArray and MPSGraphTensorData, which give a buffer's bytes a type and a shape.

MPSNDArray numbers dimensions from the innermost, so its dimension 0 is NumPy's last axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opmatrix.emulator.errors import Gap, Unsound
from opmatrix.emulator.metal.data_types import FLOAT32, describe, numpy_type, type_code
from opmatrix.emulator.metal.device import MTLBuffer, bytes_of
from opmatrix.emulator.metal.marks import STORED_AS, mark_open, marking
from opmatrix.emulator.runtime import Runtime
from opmatrix.emulator.runtime import types as t
from opmatrix.emulator.runtime.objc import NSObject, Property, class_method, method

_ROW_ALIGNMENT = 16
_SHALL_NOT_ALIAS = 2
_MAX_DIMENSIONS = 16


class MPSNDArrayDescriptor(NSObject):
    """The sizes of the storage, the slice of each of its dimensions, and the order in which they are seen."""

    prefer_packed_rows = Property(t.BOOL, default=False)

    def __init__(self, dtype: np.dtype = FLOAT32, sizes: Sequence[int] = ()) -> None:
        super().__init__()
        self.dtype = dtype
        self.resize(sizes)

    def resize(self, sizes: Sequence[int]) -> None:
        if len(sizes) > _MAX_DIMENSIONS or min(sizes, default=0) < 0:
            raise Unsound(f"it describes an MPSNDArray of sizes {list(sizes)}")
        self.sizes = list(sizes)
        self.slices = [(0, size) for size in sizes]
        self.order = list(range(len(sizes)))

    @class_method("descriptorWithDataType:shape:", t.OBJECT, t.UINT, t.OBJECT)
    @classmethod
    def with_shape(cls, _runtime: Runtime, code: int, shape: Sequence[int]) -> MPSNDArrayDescriptor:
        return cls(numpy_type(code), shape[::-1])

    @class_method(
        "descriptorWithDataType:dimensionCount:dimensionSizes:", t.OBJECT, t.UINT, t.ULONG, t.POINTER
    )
    @classmethod
    def with_sizes(cls, runtime: Runtime, code: int, count: int, sizes: int) -> MPSNDArrayDescriptor:
        return cls(numpy_type(code), runtime.machine.read_words(sizes, count))

    @method("reshapeWithDimensionCount:dimensionSizes:", t.VOID, t.ULONG, t.POINTER)
    def reshape(self, count: int, sizes: int) -> None:
        self.resize(self.runtime.machine.read_words(sizes, count))

    @method("numberOfDimensions", t.ULONG)
    def rank(self) -> int:
        return len(self.sizes)

    @method("transposeDimension:withDimension:", t.VOID, t.ULONG, t.ULONG)
    def transpose(self, first: int, second: int) -> None:
        self.order[first], self.order[second] = self.order[second], self.order[first]

    @method("sliceDimension:withSubrange:", t.VOID, t.ULONG, t.RANGE)
    def slice_dimension(self, dimension: int, span: tuple[int, int]) -> None:
        if sum(span) > self.sizes[self.order[dimension]]:
            raise Unsound("it slices past the end of an MPSNDArray")
        self.slices[self.order[dimension]] = span

    @method("sliceRangeForDimension:", t.RANGE, t.ULONG)
    def slice_of(self, dimension: int) -> tuple[int, int]:
        return self.slices[self.order[dimension]] if dimension < len(self.order) else (0, 1)

    def duplicate(self) -> MPSNDArrayDescriptor:
        copy = MPSNDArrayDescriptor(self.dtype, self.sizes)
        copy.slices, copy.order = list(self.slices), list(self.order)
        copy.prefer_packed_rows = self.prefer_packed_rows
        return copy

    def view_of(self, storage: np.ndarray) -> np.ndarray:
        sliced = storage[(*(slice(start, start + length) for start, length in self.slices[::-1]), ...)]
        return sliced.transpose([len(self.order) - 1 - dimension for dimension in self.order[::-1]])


class MPSNDArray(NSObject):
    """`values` is a view of the array's memory, which `_owner` keeps allocated."""

    def _attach(self, storage: np.ndarray, descriptor: MPSNDArrayDescriptor, owner: object) -> MPSNDArray:
        self._storage, self._descriptor, self._owner = storage, descriptor.duplicate(), owner
        self.values = descriptor.view_of(storage)
        return self

    @method("initWithDevice:descriptor:", t.OBJECT, t.OBJECT, t.OBJECT)
    def with_own_memory(self, _device: object, descriptor: MPSNDArrayDescriptor) -> MPSNDArray:
        return self._attach(np.zeros(descriptor.sizes[::-1], descriptor.dtype), descriptor, None)

    @method("initWithBuffer:descriptor:", t.OBJECT, t.OBJECT, t.OBJECT)
    def on_buffer(self, buffer: MTLBuffer | None, descriptor: MPSNDArrayDescriptor) -> MPSNDArray:
        """A private selector, read as Apple documents `initWithBuffer:offset:descriptor:`."""
        shape, dtype = descriptor.sizes[::-1], descriptor.dtype
        padded = math.prod(shape[:-1]) > 1 and shape[-1] * dtype.itemsize % _ROW_ALIGNMENT
        with marking(self.runtime.trace):
            mark_open(
                "how far apart rows lie that are not packed", padded and not descriptor.prefer_packed_rows
            )
        return self._attach(_values_in(buffer, shape, dtype), descriptor, buffer)

    @method("descriptor", t.OBJECT)
    def descriptor(self) -> MPSNDArrayDescriptor:
        return self._descriptor.duplicate()

    @method("dataType", t.UINT)
    def data_type(self) -> int:
        return type_code(self.values.dtype)

    @method("numberOfDimensions", t.ULONG)
    def rank(self) -> int:
        return len(self.values.shape)

    @method("safeArrayViewWithCommandBuffer:descriptor:aliasing:", t.OBJECT, t.OBJECT, t.OBJECT, t.ULONG)
    def view(self, _commands: object, descriptor: MPSNDArrayDescriptor, aliasing: int) -> MPSNDArray:
        """A private selector, read as Apple documents `arrayViewWithCommandBuffer:descriptor:aliasing:`."""
        if descriptor.dtype != self.values.dtype:
            raise Gap("a view of an MPSNDArray as another type")
        same_storage = descriptor.sizes == self._descriptor.sizes
        storage = self._storage if same_storage else self.values.reshape(descriptor.sizes[::-1])
        return MPSNDArray()._attach(
            storage.copy() if aliasing & _SHALL_NOT_ALIAS else storage, descriptor, self
        )

    def _packed_at(self, address: int, strides: int) -> np.ndarray:
        if strides:
            raise Gap("the copying of an MPSNDArray with strides")
        memory = self.runtime.machine.view(address, self.values.nbytes)
        return np.frombuffer(memory, self.values.dtype).reshape(self.values.shape)

    @method("writeBytes:strideBytes:", t.VOID, t.POINTER, t.POINTER)
    def write_bytes(self, address: int, strides: int) -> None:
        self.values[...] = self._packed_at(address, strides)

    @method("readBytes:strideBytes:", t.VOID, t.POINTER, t.POINTER)
    def read_bytes(self, address: int, strides: int) -> None:
        self._packed_at(address, strides)[...] = self.values


class MPSGraphTensorData(NSObject):
    """`values` is a view of the data's memory, which `_owner` keeps allocated."""

    _owner: object

    @method("initWithMTLBuffer:shape:dataType:", t.OBJECT, t.OBJECT, t.OBJECT, t.UINT)
    def on_buffer(self, buffer: MTLBuffer | None, shape: Sequence[int], code: int) -> MPSGraphTensorData:
        if shape is None or min(shape, default=0) < 0:
            raise Unsound(f"it makes MPSGraphTensorData of shape {shape}")
        self.values, self._owner = _values_in(buffer, shape, numpy_type(code)), buffer
        return self

    @method("initWithMPSNDArray:", t.OBJECT, t.OBJECT)
    def on_array(self, array: MPSNDArray) -> MPSGraphTensorData:
        self.values, self._owner = array.values, array
        return self

    @method("shape", t.OBJECT)
    def shape(self) -> list[int]:
        return list(self.values.shape)

    @method("dataType", t.UINT)
    def data_type(self) -> int:
        return type_code(self.values.dtype)


def _values_in(buffer: MTLBuffer | None, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    return bytes_of(buffer, 0, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def store(result: np.ndarray, target: np.ndarray) -> None:
    """Writes a result into the memory that the plugin gave for it, in row-major order."""
    given = f"a result of {describe(result.dtype, result.shape)}"
    wanted = describe(target.dtype, target.shape)
    if result.size != target.size:
        raise Unsound(f"it has MPSGraph store {given} as {wanted}")
    mark_open(f"how {given} {STORED_AS} {wanted}", result.dtype != target.dtype)
    target[...] = result.reshape(target.shape)
