"""How calls are encoded on each of the two processors that Macs have."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import capstone
import numpy as np
from unicorn import arm64_const as arm
from unicorn import x86_const as x86

from opmatrix.wheels.extract.emulator import LibraryRunner


class Code(NamedTuple):
    start: int
    content: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.content)


class AppleSilicon:
    CALL_SIZE = 4
    CALL, JUMP = 0x94000000, 0x14000000
    COUNTER, FRAME = arm.UC_ARM64_REG_PC, arm.UC_ARM64_REG_FP
    _NO_OPERATION = 0xD503201F
    _OFFSET_MASK = 0x03FF_FFFF
    _REACH = 128 << 20
    # Over this many bytes, branches to one target share their upper half.
    _RUN = 4 << 16
    _BRANCH_TOP_BYTE = re.compile(rb"[\x14-\x17\x94-\x97]")

    def __init__(self, text: Code) -> None:
        self._text = text

    def stubs(self, code: Code) -> Iterator[tuple[int, int]]:
        """The place of each stub's pointer, and the stub. It is `adrp; ldr`, or within 1 MB `nop; ldr`."""
        for number, (first, second, _) in enumerate(struct.iter_unpack("<3I", code.content)):
            address = code.start + 12 * number
            if first == self._NO_OPERATION:
                yield address + 4 + 4 * _signed(second >> 5, bits=19), address
            else:
                pages = _signed((first >> 5 & 0x7FFFF) << 2 | first >> 29 & 3, bits=21)
                yield (address & ~0xFFF) + (pages << 12) + (second >> 10 & 0xFFF) * 8, address

    def branches(self, opcode: int, target: int) -> Iterator[int]:
        start, code = self._text
        for last in range(target - self._REACH + self._RUN, target + self._REACH + 1, self._RUN):
            low, high = max(last - self._RUN + 4, start), min(last + 4, self._text.end)
            if low >= high:
                continue
            upper_half = struct.pack("<I", opcode | (target - last) >> 2 & self._OFFSET_MASK)[2:]
            found = low - start
            while (found := code.find(upper_half, found + 1, high - start)) >= 0:
                site = start + found - 2
                expected = struct.pack("<I", opcode | (target - site) >> 2 & self._OFFSET_MASK)
                if site % 4 == 0 and code[found - 2 : found + 2] == expected:
                    yield site

    def targets(self, body: Code) -> Iterator[int]:
        for match in self._BRANCH_TOP_BYTE.finditer(body.content[3::4]):
            (word,) = struct.unpack_from("<I", body.content, 4 * match.start())
            yield body.start + 4 * match.start() + 4 * _signed(word, bits=26)

    def return_address(self, machine: LibraryRunner) -> int:
        """Of a function that has just been entered."""
        return int(machine.cpu.reg_read(arm.UC_ARM64_REG_LR))

    def blank(self, body: Code, place: int) -> Code:
        """What turns the instruction that holds the byte at `place` into one that does nothing."""
        return Code(place & ~3, struct.pack("<I", self._NO_OPERATION))


class Intel:
    CALL_SIZE = 5
    CALL, JUMP = 0xE8, 0xE9
    COUNTER, FRAME = x86.UC_X86_REG_RIP, x86.UC_X86_REG_RBP
    _BRANCH = re.compile(rb"[\xe8\xe9](?=(....))", re.DOTALL)

    def __init__(self, text: Code) -> None:
        self._text = text

    def stubs(self, code: Code) -> Iterator[tuple[int, int]]:
        for number, (_, distance) in enumerate(struct.iter_unpack("<Hi", code.content)):
            address = code.start + 6 * number
            yield address + 6 + distance, address

    def branches(self, opcode: int, target: int) -> Iterator[int]:
        start, code = self._text
        places = np.flatnonzero(np.frombuffer(code, np.uint8)[:-4] == opcode)
        distances = np.ndarray(len(code) - 4, "<i4", code, offset=1, strides=1)[places]
        yield from (start + places[start + places + self.CALL_SIZE + distances == target]).tolist()

    def targets(self, body: Code) -> Iterator[int]:
        """Also some addresses that only look like targets, since instructions differ in length."""
        for match in self._BRANCH.finditer(body.content):
            yield body.start + match.start() + self.CALL_SIZE + struct.unpack("<i", match[1])[0]

    def return_address(self, machine: LibraryRunner) -> int:
        return machine.read_word(machine.cpu.reg_read(x86.UC_X86_REG_RSP))

    def blank(self, body: Code, place: int) -> Code:
        decoded = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite(body.content, body.start)
        holding = (Code(start, b"\x90" * size) for start, size, _, _ in decoded if start + size > place)
        return next(holding, Code(place, b"\x90"))


def _signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (1 << bits) if value >> (bits - 1) else value
