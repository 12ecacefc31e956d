"""The guest's memory. The host maps it too, so reading it needs no call into Unicorn."""

from __future__ import annotations

import mmap
import struct
import sys
from typing import Any, NamedTuple

from opmatrix.emulator.errors import Unsound

# The bits of an address above this many number its region.
REGION_BITS = 36
WORD_MASK = (1 << 64) - 1
_OFFSET_MASK = (1 << REGION_BITS) - 1
# Linux would otherwise refuse to map more than it has. The constant is in `mmap` only from Python 3.13.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


class Region(NamedTuple):
    """Offsets below `readable_from` cannot be read, and those below `writable_from` cannot be written."""

    pages: mmap.mmap
    content: memoryview
    readable_from: int
    writable_from: int


class Memory:
    """Every access is checked, so a wild pointer of the guest cannot reach the host's own memory."""

    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}

    def add_region(self, number: int, size: int, readable_from: int = 0, writable_from: int = 0) -> Region:
        """Zeroed pages, which take up memory only once they are touched."""
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        region = self.regions[number] = Region(pages, memoryview(pages), readable_from, writable_from)
        return region

    def bad_access(self, verb: str, address: int) -> Exception:
        return Unsound(f"it {verb} the bad address {address:#x}")

    def view(self, address: int, size: int) -> memoryview:
        """The guest's bytes themselves, not a copy."""
        region, offset = self.regions.get(address >> REGION_BITS), address & _OFFSET_MASK
        if region and size >= 0 and region.readable_from <= offset <= len(region.content) - size:
            return region.content[offset : offset + size]
        if size == 0:
            return memoryview(bytearray())
        raise self.bad_access("reads from", address)

    def read(self, address: int, size: int) -> bytes:
        return self.view(address, size).tobytes()

    def write(self, address: int, content: bytes) -> None:
        region, offset = self.regions.get(address >> REGION_BITS), address & _OFFSET_MASK
        if region and region.writable_from <= offset <= len(region.content) - len(content):
            region.content[offset : offset + len(content)] = content
        elif content:
            raise self.bad_access("writes to", address)

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.view(address, struct.calcsize(layout)))

    def pack(self, layout: str, address: int, *values: object) -> None:
        self.write(address, struct.pack(layout, *values))

    def read_word(self, address: int) -> int:
        return int.from_bytes(self.view(address, 8), "little")

    def read_words(self, address: int, count: int) -> tuple[int, ...]:
        return tuple(self.view(address, 8 * count).cast("Q"))

    def write_word(self, address: int, value: int) -> None:
        self.write(address, (value & WORD_MASK).to_bytes(8, "little"))

    def c_string(self, address: int) -> bytes:
        region, offset = self.regions.get(address >> REGION_BITS), address & _OFFSET_MASK
        end = region.pages.find(b"\0", offset) if region and offset >= region.readable_from else -1
        if region is None or end < offset:
            raise self.bad_access("reads from", address)
        return region.pages[offset:end]
