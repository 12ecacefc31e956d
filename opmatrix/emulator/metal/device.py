"""The Metal device with its buffers, queues and events.

Every command is carried out when it is encoded, so there is never anything to wait for, and no race can show.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable

import numpy as np

from opmatrix.emulator.errors import Gap, Unsound
from opmatrix.emulator.metal.marks import mark_open, marking
from opmatrix.emulator.runtime import Functions, Runtime
from opmatrix.emulator.runtime import types as t
from opmatrix.emulator.runtime.objc import NSObject, class_method, method

FUNCTIONS = Functions()
_WORKING_SET_BYTES = 8 << 30


class MTLBuffer(NSObject):
    def __init__(self, contents: int = 0, length: int = 0) -> None:
        super().__init__()
        self.contents, self.length = contents, length

    @method("contents", t.POINTER)
    def get_contents(self) -> int:
        return self.contents

    @method("length", t.ULONG)
    def get_length(self) -> int:
        return self.length

    @method("device", t.OBJECT)
    def device(self) -> MTLDevice:
        return MTLDevice()

    def part(self, offset: int, size: int) -> np.ndarray:
        """The bytes themselves, not a copy. On a Mac, what lies past the end depends on the allocator."""
        if offset + size > self.length:
            raise Unsound(f"it uses {offset + size} bytes of a buffer that has {self.length}")
        return np.frombuffer(self.runtime.machine.view(self.contents + offset, size), np.uint8)


def new_buffer(runtime: Runtime, length: int) -> MTLBuffer:
    """It holds zeros, as Apple documents. On a Mac the plugin also hands out used buffers."""
    buffer = MTLBuffer(runtime.machine.allocate(length), length)
    buffer.runtime = runtime
    weakref.finalize(buffer, runtime.machine.free, buffer.contents).atexit = False
    return buffer


def bytes_of(buffer: MTLBuffer | None, offset: int, size: int) -> np.ndarray:
    """An empty tensor has no buffer."""
    if size == 0:
        return np.zeros(0, np.uint8)
    if not isinstance(buffer, MTLBuffer):
        raise Unsound(f"it hands Metal {size} bytes of something that is not a buffer")
    return buffer.part(offset, size)


class MTLSharedEvent(NSObject):
    def __init__(self) -> None:
        super().__init__()
        self._value = 0
        self._listeners: list[tuple[int, Callable[..., object]]] = []

    @method("signaledValue", t.ULONG)
    def signaled_value(self) -> int:
        return self._value

    @method("notifyListener:atValue:block:", t.VOID, t.OBJECT, t.ULONG, t.BLOCK)
    def notify(self, _listener: object, value: int, block: Callable[..., object]) -> None:
        self._listeners.append((value, block))
        self.signal(self._value)

    def signal(self, value: int) -> None:
        self._value = max(self._value, value)
        for listener in [listener for listener in self._listeners if listener[0] <= self._value]:
            self._listeners.remove(listener)
            self.runtime.defer(functools.partial(listener[1], self, self._value))


class MTLSharedEventListener(NSObject):
    @method("initWithDispatchQueue:", t.OBJECT, t.POINTER)
    def with_queue(self, queue: int) -> MTLSharedEventListener:
        self._queue = queue
        return self

    @method("dispatchQueue", t.POINTER)
    def queue(self) -> int:
        return self._queue


class MTLComputeCommandEncoder(NSObject):
    @method("endEncoding", t.VOID)
    def end(self) -> None:
        pass


class MTLBlitCommandEncoder(NSObject):
    @method(
        "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:",
        t.VOID, t.OBJECT, t.ULONG, t.OBJECT, t.ULONG, t.ULONG,
    )  # fmt: skip
    def copy_bytes(self, source: MTLBuffer, start: int, target: MTLBuffer, offset: int, size: int) -> None:
        bytes_of(target, offset, size)[:] = bytes_of(source, start, size)
        self.runtime.trace.append(f"copy {size} bytes from offset {start} to offset {offset}")

    @method("fillBuffer:range:value:", t.VOID, t.OBJECT, t.RANGE, t.UINT)
    def fill(self, buffer: MTLBuffer | None, span: tuple[int, int], value: int) -> None:
        start, size = span
        inside = min(size, buffer.length - start) if buffer else size
        with marking(self.runtime.trace):
            mark_open("a fill that reaches past the end of its buffer", inside < size)
        bytes_of(buffer, start, inside)[:] = value & 0xFF
        self.runtime.trace.append(f"fill {size} bytes from offset {start} with {value & 0xFF:#04x}")

    @method("endEncoding", t.VOID)
    def end(self) -> None:
        pass


class MPSCommandBuffer(NSObject):
    """Stands for MTLCommandBuffer too, which it wraps on a Mac."""

    @class_method("commandBufferFromCommandQueue:", t.OBJECT, t.OBJECT)
    @classmethod
    def from_queue(cls, _runtime: Runtime, _queue: MTLCommandQueue) -> MPSCommandBuffer:
        return cls()

    @method("blitCommandEncoder", t.OBJECT)
    def blit_encoder(self) -> MTLBlitCommandEncoder:
        return MTLBlitCommandEncoder()

    @method("computeCommandEncoder", t.OBJECT)
    def compute_encoder(self) -> MTLComputeCommandEncoder:
        return MTLComputeCommandEncoder()

    @method("encodeSignalEvent:value:", t.VOID, t.OBJECT, t.ULONG)
    def signal(self, event: MTLSharedEvent, value: int) -> None:
        event.signal(value)

    @method("encodeWaitForEvent:value:", t.VOID, t.OBJECT, t.ULONG)
    def wait_for(self, event: MTLSharedEvent, value: int) -> None:
        if event.signaled_value() < value:
            raise Gap("a wait for an event that is signalled later")

    @method("commit", t.VOID)
    @method("waitUntilCompleted", t.VOID)
    def finish(self) -> None:
        pass


class MTLCommandQueue(NSObject):
    def __init__(self, device: MTLDevice | None = None) -> None:
        super().__init__()
        self._device = device

    @method("device", t.OBJECT)
    def device(self) -> MTLDevice | None:
        return self._device

    @method("commandBuffer", t.OBJECT)
    def command_buffer(self) -> MPSCommandBuffer:
        return MPSCommandBuffer()


class MTLDevice(NSObject):
    """The GPU of an M1."""

    def __init__(self) -> None:
        super().__init__()
        self._buffers: weakref.WeakSet[MTLBuffer] = weakref.WeakSet()

    @method("name", t.OBJECT)
    def name(self) -> str:
        return "Apple M1"

    @method("recommendedMaxWorkingSetSize", t.ULONG)
    def working_set(self) -> int:
        return _WORKING_SET_BYTES

    @method("currentAllocatedSize", t.ULONG)
    def allocated(self) -> int:
        return sum(buffer.length for buffer in self._buffers)

    @method("newBufferWithLength:options:", t.OBJECT, t.ULONG, t.ULONG)
    def buffer_of_length(self, length: int, _options: int) -> MTLBuffer:
        buffer = new_buffer(self.runtime, length)
        self._buffers.add(buffer)
        return buffer

    @method(
        "newBufferWithBytesNoCopy:length:options:deallocator:", t.OBJECT, t.POINTER, t.ULONG, t.ULONG, t.BLOCK
    )
    def buffer_around(self, contents: int, length: int, _options: int, deallocator: object) -> MTLBuffer:
        if deallocator is not None:
            raise Gap("a Metal buffer with a deallocator")
        return MTLBuffer(contents, length)

    @method("newCommandQueue", t.OBJECT)
    def new_queue(self) -> MTLCommandQueue:
        return MTLCommandQueue(self)

    @method("newEvent", t.OBJECT)
    @method("newSharedEvent", t.OBJECT)
    def new_event(self) -> MTLSharedEvent:
        return MTLSharedEvent()


class Devices:
    """Metal gives out the same device every time, and never frees it."""

    def __init__(self) -> None:
        self._all = [MTLDevice()]

    @FUNCTIONS.add("_MTLCopyAllDevices", t.OWNED)
    def copy_all(self) -> list[MTLDevice]:
        return self._all
