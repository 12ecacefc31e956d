"""TF_Tensor: handles that share storage on the host or in a Metal buffer."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from opmatrix.emulator.errors import CrashKind, Gap, GuestCrash, Unsound
from opmatrix.emulator.runtime import Functions, Runtime
from opmatrix.emulator.runtime import types as t
from opmatrix.emulator.tensorflow_api.status import Code, set_status

FUNCTIONS = Functions()
Array = Any
# By TF_DataType.
NUMPY_TYPES: dict[int, Any] = {
    number: np.dtype(kind)
    for number, kind in {
        1: np.float32, 2: np.float64, 3: np.int32, 4: np.uint8, 5: np.int16, 6: np.int8, 8: np.complex64,
        9: np.int64, 10: np.bool_, 14: ml_dtypes.bfloat16, 17: np.uint16, 18: np.complex128, 19: np.float16,
        22: np.uint32, 23: np.uint64,
    }.items()
}  # fmt: skip
RESOURCE = 20
_NUMBERS: dict[Any, int] = {kind: number for number, kind in NUMPY_TYPES.items()}
_SIZES: dict[int, int] = {number: kind.itemsize for number, kind in NUMPY_TYPES.items()}
# The type, rank, data, number of elements, size in bytes, and address of the dimensions.
_HANDLE = struct.Struct("<6Q")


def data_type(kind: Any) -> int:
    """The TF_DataType of a NumPy dtype."""
    if kind not in _NUMBERS:
        kind = np.dtype(kind)
    if kind not in _NUMBERS:
        raise Gap(f"tensors of type {kind}")
    return _NUMBERS[kind]


def describe_shape(shape: tuple[int, ...]) -> str:
    """As TensorFlow prints a shape in its messages."""
    return "[" + ",".join(map(str, shape)) + "]"


class Storage(NamedTuple):
    """TF_TensorData returns `data`: the bytes' address on the host, and the MTLBuffer on the device."""

    data: int
    contents: int
    # Frees the bytes when the last tensor lets go of it.
    owner: object


class Tensor(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    storage: Storage

    @property
    def byte_size(self) -> int:
        return math.prod(self.shape) * _SIZES.get(self.dtype, 0)


class _HostBytes:
    def __init__(self, free: Callable[[int], None], address: int) -> None:
        self._free, self._address = free, address

    def __del__(self) -> None:
        self._free(self._address)


class Tensors:
    """Makes tensors and keeps each one alive while the guest has a handle to it."""

    def __init__(self, runtime: Runtime, new_buffer: Callable[[Runtime, int], Any]) -> None:
        self._runtime, self._machine, self._new_buffer = runtime, runtime.machine, new_buffer
        self._handles: dict[int, Tensor] = {}
        unreadable = self._machine.stub("the bytes of a resource handle")
        self.resource_handle = Tensor(RESOURCE, (), Storage(unreadable, unreadable, None))

    def allocate(self, dtype: int, shape: tuple[int, ...], on_host: bool) -> Tensor:
        if any(size < 0 for size in shape):
            raise GuestCrash(
                CrashKind.ABORT, f"it asks TensorFlow for a tensor of shape {describe_shape(shape)}"
            )
        size = math.prod(shape) * self.element_size(dtype)
        if not size:
            return Tensor(dtype, shape, Storage(0, 0, None))
        if on_host:
            address = self._machine.allocate(size)
            return Tensor(dtype, shape, Storage(address, address, _HostBytes(self._machine.free, address)))
        buffer = self._new_buffer(self._runtime, size)
        return Tensor(dtype, shape, Storage(self._runtime.objc.address(buffer), buffer.contents, buffer))

    def from_array(self, array: Array, on_host: bool) -> Tensor:
        tensor = self.allocate(data_type(array.dtype), array.shape, on_host)
        self._in_place(tensor)[...] = array
        return tensor

    def to_array(self, tensor: Tensor) -> Array:
        return self._in_place(tensor).copy()

    def _in_place(self, tensor: Tensor) -> Array:
        content = self._machine.view(tensor.storage.contents, tensor.byte_size)
        return np.ndarray(tensor.shape, NUMPY_TYPES[tensor.dtype], content)

    def new_handle(self, tensor: Tensor) -> int:
        handle = self._machine.allocate(_HANDLE.size + 8 * len(tensor.shape))
        self._describe(handle, tensor, handle + _HANDLE.size)
        return handle

    def _describe(self, handle: int, tensor: Tensor, dimensions: int) -> None:
        dtype, shape, storage = tensor
        self._handles[handle] = tensor
        fields = _HANDLE.pack(dtype, len(shape), storage.data, math.prod(shape), tensor.byte_size, dimensions)
        self._machine.write(handle, fields)
        self._machine.pack(f"<{len(shape)}q", dimensions, *shape)

    def replace(self, handle: int, tensor: Tensor) -> None:
        """Make an existing handle stand for another tensor."""
        self._free_dimensions(handle)
        self._describe(handle, tensor, self._machine.allocate(8 * len(tensor.shape)))

    def _free_dimensions(self, handle: int) -> None:
        dimensions = self._machine.read_word(handle + _HANDLE.size - 8)
        if dimensions != handle + _HANDLE.size:
            self._machine.free(dimensions)

    def at(self, handle: int) -> Tensor:
        if handle not in self._handles:
            raise Unsound(f"it passes {handle:#x} to TensorFlow, which is not a tensor")
        return self._handles[handle]

    def has_handle(self, tensor: Tensor) -> bool:
        """A handle counts as a reference to the buffer, and so keeps TensorFlow from forwarding it."""
        return any(held.storage is tensor.storage for held in self._handles.values())

    def shape_at(self, dimensions: int, rank: int) -> tuple[int, ...]:
        return self._machine.unpack(f"<{rank}q", dimensions)

    @FUNCTIONS.add("_TF_DeleteTensor", t.VOID, t.POINTER)
    def delete_handle(self, handle: int) -> None:
        if handle:
            self.at(handle)
            self._free_dimensions(handle)
            self._machine.free(handle)
            del self._handles[handle]

    @FUNCTIONS.add("_TF_DataTypeSize", t.ULONG, t.INT)
    def element_size(self, dtype: int) -> int:
        if dtype not in _SIZES:
            raise Gap(f"tensors of the TF_DataType {dtype}")
        return _SIZES[dtype]

    @FUNCTIONS.add("_TF_AllocateTensor", t.POINTER, t.INT, t.POINTER, t.INT)
    def _allocate_on_host(self, dtype: int, dimensions: int, rank: int) -> int:
        return self.new_handle(self.allocate(dtype, self.shape_at(dimensions, rank), on_host=True))

    @FUNCTIONS.add("_TF_TensorBitcastFrom", t.VOID, t.POINTER, t.INT, t.POINTER, t.POINTER, t.INT, t.POINTER)
    def _bitcast(self, source: int, dtype: int, target: int, dimensions: int, rank: int, status: int) -> None:
        old = self.at(source)
        new = Tensor(dtype, self.shape_at(dimensions, rank), old.storage)
        if math.prod(new.shape) * self.element_size(dtype) != old.byte_size:
            message = b"input and output shapes/data type sizes are not compatible"
            set_status(self._machine, status, Code.INVALID_ARGUMENT, message)
        else:
            self.replace(target, new)
            set_status(self._machine, status, Code.OK)
