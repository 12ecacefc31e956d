"""Runs a function of a Mach-O library for either processor, with Python functions in place of its imports.

Unlike the emulator of kernels, this needs no compiler, reads Intel's libraries too, and limits the time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, Optional

import unicorn
from unicorn import arm64_const as arm
from unicorn import x86_const as x86

from opmatrix.emulator.machine.macho import Library, UnreadableBinary
from opmatrix.emulator.machine.memory import WORD_MASK
from opmatrix.emulator.machine.processor import FINISH, HEAP, RETURN_INSTRUCTION, STACK_TOP, STUBS, Processor
from opmatrix.wheels.extract.wide_moves import WideMoves

# Takes the place of a function. What it returns goes into the result register.
Handler = Callable[["LibraryRunner"], Optional[int]]

_MAX_IMAGE = 2 << 30
_HEAP_SIZE = 256 << 20


class _Convention(NamedTuple):
    arguments: tuple[int, ...]
    result: int
    stack: int
    counter: int


_CONVENTIONS = {
    "arm64": _Convention(
        tuple(arm.UC_ARM64_REG_X0 + number for number in range(8)),
        arm.UC_ARM64_REG_X0, arm.UC_ARM64_REG_SP, arm.UC_ARM64_REG_PC,
    ),
    "x86_64": _Convention(
        (x86.UC_X86_REG_RDI, x86.UC_X86_REG_RSI, x86.UC_X86_REG_RDX, x86.UC_X86_REG_RCX, x86.UC_X86_REG_R8),
        x86.UC_X86_REG_RAX, x86.UC_X86_REG_RSP, x86.UC_X86_REG_RIP,
    ),
}  # fmt: skip


class EarlyStop(UnreadableBinary):
    """The emulated code stopped before it returned."""


class LibraryRunner(Processor):
    """One library, mapped where it was linked.

    An import without a handler is a fault when it is called, and one without data when it is read.
    """

    def __init__(self, library: Library) -> None:
        super().__init__(library.arch, _HEAP_SIZE)
        self.library = library
        self._abi = _CONVENTIONS[library.arch]
        self._handlers: dict[str, Handler] = {}
        self._next_free = HEAP
        self._wide_moves = WideMoves(self)
        segments = list(library.segments())
        if max((address + size for address, size, _ in segments), default=0) > _MAX_IMAGE:
            raise UnreadableBinary(f"{library.name} asks for more than {_MAX_IMAGE >> 30} GB of memory")
        try:
            self.map_library(0, segments)
        except (unicorn.UcError, ValueError, OSError) as error:
            raise UnreadableBinary(f"{library.name} is damaged: its segments cannot be mapped") from error
        self.cpu.hook_add(unicorn.UC_HOOK_CODE, self._enter_stub, begin=STUBS, end=FINISH - 1)

    def bad_access(self, verb: str, address: int) -> EarlyStop:
        return EarlyStop(f"it {verb} the bad address {address:#x}")

    def link(self, handlers: Mapping[str, Handler], data: Mapping[str, int]) -> None:
        """Do the loader's work. A handler also replaces a function that the library defines itself."""
        defined = self.library.defined
        self._handlers.update(handlers)
        for place, target in self.library.rebases():
            self.write_word(place, target)
        for place, name, addend in self.library.bindings:
            self.write_word(place, (data.get(name) or defined.get(name) or self.stub(name)) + addend)
        for name in handlers.keys() & defined.keys():
            self._replace(defined[name], handlers[name])

    def function(self, name: str, handler: Handler) -> int:
        """The address of a new function that runs `handler`."""
        self._handlers[name] = handler
        return self.stub(name)

    def _replace(self, address: int, handler: Handler) -> None:
        self.patch(address, RETURN_INSTRUCTION[self.arch])
        self.cpu.hook_add(unicorn.UC_HOOK_CODE, lambda *_: self._run(handler), begin=address, end=address)

    def _enter_stub(self, _cpu: object, address: int, _size: int, _data: object) -> None:
        name = self.stub_at(address) or hex(address)
        if name not in self._handlers:
            raise EarlyStop(f"it calls {name}, which this reader does not know")
        self._run(self._handlers[name])

    def _run(self, handler: Handler) -> None:
        result = handler(self)
        if result is not None:
            self.cpu.reg_write(self._abi.result, result & WORD_MASK)

    def call(self, address: int, *arguments: int, seconds: int) -> None:
        """Run the function at `address` until it returns."""
        top = STACK_TOP
        if self.arch == "arm64":
            self.cpu.reg_write(arm.UC_ARM64_REG_LR, FINISH)
            self.cpu.reg_write(arm.UC_ARM64_REG_FP, 0)
        else:
            top -= 8
            self.cpu.reg_write(x86.UC_X86_REG_RBP, 0)
            self.write_word(top, FINISH)
        self.cpu.reg_write(self._abi.stack, top)
        for register, value in zip(self._abi.arguments, arguments):
            self.cpu.reg_write(register, value)
        next_address: int | None = address
        while next_address is not None:
            next_address = self._run_from(next_address, seconds)
        if self.cpu.reg_read(self._abi.counter) != FINISH:
            raise EarlyStop(f"it did not return within {seconds} s")

    def _run_from(self, address: int, seconds: int) -> int | None:
        """Where to go on after an instruction that Unicorn lacks; None once the code has stopped."""
        try:
            self.cpu.emu_start(address, FINISH, timeout=seconds * unicorn.UC_SECOND_SCALE)
        except unicorn.UcError as error:
            counter = self.cpu.reg_read(self._abi.counter)
            lacking = self.arch == "x86_64" and error.errno == unicorn.UC_ERR_INSN_INVALID
            if lacking and (following := self._wide_moves.step(counter)):
                return following
            raise EarlyStop(f"{error} near {counter:#x}") from error
        return None

    def argument(self, position: int) -> int:
        value: int = self.cpu.reg_read(self._abi.arguments[position])
        return value

    def text_argument(self, position: int) -> str:
        return self.c_string(self.argument(position)).decode(errors="replace")

    def allocate(self, size: int) -> int:
        """Zeroed memory, never reused."""
        address, end = self._next_free, self._next_free + (size + 31) // 16 * 16
        if end > HEAP + _HEAP_SIZE:
            raise EarlyStop(f"it allocates more than {_HEAP_SIZE >> 20} MB")
        self._next_free = end
        return address
