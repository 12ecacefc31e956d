"""An arm64 process: linked libraries, a heap, and calls in both directions between guest and host."""

from __future__ import annotations

import ctypes
import enum
import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import unicorn
from unicorn import arm64_const as arm
from unicorn.unicorn_py3.unicorn import uclib

from opmatrix.emulator.errors import CrashKind, EmulationError, Gap, GuestCrash, Unsound
from opmatrix.emulator.machine import native
from opmatrix.emulator.machine.image import Image, load_image
from opmatrix.emulator.machine.memory import REGION_BITS, WORD_MASK
from opmatrix.emulator.machine.processor import (
    FINISH,
    FIRST_LIBRARY_REGION,
    STACK_TOP,
    STUB_SIZE,
    STUBS,
    Processor,
    host_address,
)

# A handler receives x0 to x8, the stack pointer and the bits of d0 to d7, in this order.
Registers = tuple[int, ...]
RESULT_ADDRESS, STACK_POINTER, FIRST_FLOAT = 8, 9, 10
# Takes the place of an imported function, and returns the new x0.
Handler = Callable[[Registers], int]

HEAP_SIZE = 16 << 30
_PASSED = (
    *range(arm.UC_ARM64_REG_X0, arm.UC_ARM64_REG_X8 + 1),
    arm.UC_ARM64_REG_SP,
    *range(arm.UC_ARM64_REG_D0, arm.UC_ARM64_REG_D7 + 1),
)
_REGISTERS = struct.Struct(f"<{len(_PASSED)}Q")
_UNICORN_FUNCTIONS = ("uc_reg_read", "uc_reg_write", "uc_emu_start", "uc_emu_stop", "uc_hook_add")
_JUMP = bytes.fromhex("5000005800021fd6")  # ldr x16, the next word; br x16
_BREAKPOINT_MASK, _BREAKPOINT = 0xFFE0001F, 0xD4200000


class _Failure(enum.IntEnum):
    """Why a call did not return. It mirrors `Failure` in source/machine.h."""

    HOST = 1
    BAD_READ = 2
    BAD_WRITE = 3
    BAD_JUMP = 4
    BAD_FREE = 5
    OUT_OF_RANGE = 6
    OUT_OF_MEMORY = 7
    INSTRUCTION = 8
    BAD_DIMENSION = 9


_VERBS = {_Failure.BAD_READ: "reads from", _Failure.BAD_WRITE: "writes to", _Failure.BAD_JUMP: "jumps to"}


class Machine(Processor):
    """An import runs its Python handler if it has one, or else its native function, or else is a `Gap`."""

    # Whether TF_Dim aborts past the rank, as it does in later versions of TensorFlow.
    checks_dimensions = False

    def __init__(self) -> None:
        super().__init__("arm64", HEAP_SIZE)
        self.images: list[Image] = []
        self._symbols: dict[int, dict[str, int]] = {}
        self._handlers: dict[int, Handler] = {}
        self._error: BaseException | None = None
        self._library = library = native.native_library()
        self._callback = native.Callback(self._enter_host)
        functions = [ctypes.cast(getattr(uclib, name), ctypes.c_void_p) for name in _UNICORN_FUNCTIONS]
        numbers = (*_PASSED, arm.UC_ARM64_REG_LR, arm.UC_ARM64_REG_PC)
        self._native = library.machine_create(
            self.cpu._uch, (ctypes.c_void_p * len(functions))(*functions),
            (ctypes.c_int * len(numbers))(*numbers), self._callback, STUBS, STUB_SIZE, FINISH, STACK_TOP,
        )  # fmt: skip
        self._alive = weakref.finalize(self, library.machine_destroy, self._native)
        self._registers = (ctypes.c_uint64 * len(_PASSED)).from_address(
            library.machine_registers(self._native)
        )
        self._share_regions()

    def _share_regions(self) -> None:
        for number, region in self.regions.items():
            self._library.machine_map(
                self._native, number, host_address(region), len(region.content),
                region.readable_from, region.writable_from,
            )  # fmt: skip

    def load(self, paths: Sequence[Path], data: Mapping[str, int], from_host: tuple[str, ...] = ()) -> None:
        """Map libraries and bind each import to `data`, to another library's export, or to a stub.

        Imports whose names start with one of `from_host` are never bound to another library.
        """
        for path in paths:
            number = FIRST_LIBRARY_REGION + len(self.images)
            image = load_image(path, number << REGION_BITS)
            self.map_library(number, image.segments)
            self.images.append(image._replace(segments=[]))
        self._share_regions()
        for image in self.images:
            for name, places in image.imports.items():
                exported = None if name.startswith(from_host) else self._exported(name)
                address = data.get(name) or exported or self.stub(name)
                for place, addend in places:
                    self.write_word(place, address + addend)

    def _exported(self, name: str) -> int | None:
        return next((image.exports[name] for image in self.images if name in image.exports), None)

    def _symbols_of(self, position: int) -> dict[str, int]:
        if position not in self._symbols:
            self._symbols[position] = self.images[position].symbols()
        return self._symbols[position]

    def find_symbol(self, name: str) -> int | None:
        """The address of a symbol, public or private, in the first library that defines it."""
        for position, image in enumerate(self.images):
            if address := image.exports.get(name) or self._symbols_of(position).get(name):
                return address
        return None

    def symbol(self, name: str) -> int:
        address = self.find_symbol(name)
        if address is None:
            raise Gap(f"a library without {name}")
        return address

    def is_in_library(self, address: int) -> bool:
        return 0 <= (address >> REGION_BITS) - FIRST_LIBRARY_REGION < len(self.images)

    def describe(self, address: int) -> str:
        """An address as the nearest symbol and an offset."""
        if not self.is_in_library(address):
            return self.stub_at(address) or hex(address)
        position = (address >> REGION_BITS) - FIRST_LIBRARY_REGION
        # A function that ends with a call of abort() returns to the first byte of the next one.
        before = ((start, name) for name, start in self._symbols_of(position).items() if start < address)
        start, name = max(before, default=(0, ""))
        return f"{name}+{address - start:#x}"

    def backtrace(self, depth: int = 6) -> list[str]:
        """Where the guest is, followed by its callers."""
        addresses = [self.cpu.reg_read(arm.UC_ARM64_REG_PC), self.cpu.reg_read(arm.UC_ARM64_REG_LR)]
        frame = self.cpu.reg_read(arm.UC_ARM64_REG_FP)
        while len(addresses) < depth and frame >> REGION_BITS == STACK_TOP >> REGION_BITS:
            frame, caller = self.read_words(frame, 2)
            addresses.append(caller)
        return [self.describe(address) for address in dict.fromkeys(addresses) if address != FINISH]

    def stub(self, name: str) -> int:
        known = len(self.stub_names)
        address = super().stub(name)
        if len(self.stub_names) > known:
            self._library.machine_bind(self._native, known, name.encode())
        return address

    def handle(self, name: str, handler: Handler) -> None:
        """Answer the import `name` with `handler` from now on."""
        number = (self.stub(name) - STUBS) // STUB_SIZE
        self._handlers[number] = handler
        self._library.machine_bind(self._native, number, None)

    def import_instead(self, name: str) -> None:
        """Treat a support function that the compiler linked into the first library as an import."""
        if address := self._symbols_of(0).get(name):
            self.patch(address, _JUMP + struct.pack("<Q", self.stub(name)))

    def _enter_host(self, number: int) -> int:
        try:
            handler = self._handlers.get(number)
            if handler is None:
                raise Gap(self.stub_names[number])
            return handler(_REGISTERS.unpack(self._registers)) & WORD_MASK
        except (EmulationError, KeyboardInterrupt, SystemExit) as error:
            self._error = error
        except BaseException as error:
            self._error = host_failure(self.stub_names[number], error)
        self._library.machine_stop(self._native)
        return 0

    def call(self, address: int, *arguments: int) -> int:
        """Run the guest's function at `address` and return x0. A handler may call this too.

        Registers beyond `arguments` keep their values, so a handler can forward its own call.
        """
        self._registers[: len(arguments)] = list(arguments)
        failure = self._library.machine_call(self._native, address, len(arguments))
        if failure:
            raise self._explain(_Failure(failure))
        result: int = self._registers[0]
        return result

    def _explain(self, failure: _Failure) -> BaseException:
        if self._error is not None:
            error, self._error = self._error, None
            return error
        address = self._library.machine_failed_address(self._native)
        place = " called from ".join(self.backtrace(3))
        if failure in _VERBS:
            error = self.bad_access(_VERBS[failure], address)
            return GuestCrash(error.kind, f"{error} in {place}") if isinstance(error, GuestCrash) else error
        if failure is _Failure.BAD_FREE:
            return Unsound(f"it frees memory that is not allocated, in {place}")
        if failure is _Failure.OUT_OF_RANGE:
            return GuestCrash(CrashKind.THROW, f"uncaught exception of type std::out_of_range in {place}")
        if failure is _Failure.OUT_OF_MEMORY:
            return _out_of_memory()
        if failure is _Failure.BAD_DIMENSION:
            # No TensorFlow checks dimension 0, which for a scalar is whatever was in memory.
            kind = CrashKind.ABORT if address and self.checks_dimensions else CrashKind.UNSOUND
            return GuestCrash(kind, f"it asks for dimension {address} of a tensor that has none, in {place}")
        (instruction,) = self.unpack("<I", self.cpu.reg_read(arm.UC_ARM64_REG_PC))
        if instruction & _BREAKPOINT_MASK == _BREAKPOINT:
            return GuestCrash(CrashKind.ABORT, f"it reaches a trap in {place}")
        return Gap(f"the instruction {instruction:#010x} in {place} ({unicorn.UcError(address)})")

    def set_float_result(self, bits: int) -> None:
        self.cpu.reg_write(arm.UC_ARM64_REG_D0, bits)

    def set_second_result(self, value: int) -> None:
        self.cpu.reg_write(arm.UC_ARM64_REG_X1, value & WORD_MASK)

    def allocate(self, size: int) -> int:
        """Zeroed memory, which the guest may also free."""
        address: int = self._library.machine_allocate(self._native, size) if 0 <= size < HEAP_SIZE else 0
        if not address:
            raise _out_of_memory()
        return address

    def free(self, address: int) -> None:
        # Finalizers of the host's objects may run after the machine's own.
        if self._alive.alive and not self._library.machine_release(self._native, address):
            raise Unsound("it frees memory that is not allocated")

    @property
    def bytes_in_use(self) -> int:
        used: int = self._library.machine_bytes_in_use(self._native)
        return used


def host_failure(name: str, error: BaseException) -> Gap:
    """A fault in the model of `name` must not pass for a fault of the guest."""
    gap = Gap(f"this use of {name} ({type(error).__name__}: {error})")
    gap.__cause__ = error
    return gap


def _out_of_memory() -> Gap:
    return Gap(f"more than {HEAP_SIZE >> 30} GB of memory")
