"""The few functions of libSystem and libc++ that code needs while it registers kernels."""

from __future__ import annotations

import struct

from opmatrix.wheels.extract.emulator import Handler, LibraryRunner

_STRING = "NSt3__112basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEE"
_SHORT_STRING = 22


def nothing(_machine: LibraryRunner) -> None:
    """For a function whose effect does not matter. A constructor's `this` stays in place."""


def zero(_machine: LibraryRunner) -> int:
    return 0


def read_string(machine: LibraryRunner, address: int) -> bytes:
    """libc++ keeps a std::string's flag in its last byte on Apple silicon, and in its first on Intel."""
    raw = machine.read(address, 24)
    if machine.library.arch == "arm64":
        pointer, size, _ = struct.unpack("<3Q", raw)
        return machine.read(pointer, size) if raw[23] & 0x80 else raw[: raw[23]]
    _, size, pointer = struct.unpack("<3Q", raw)
    return machine.read(pointer, size) if raw[0] & 1 else raw[1 : 1 + raw[0] // 2]


def write_string(machine: LibraryRunner, address: int, text: bytes) -> int:
    size, on_arm = len(text), machine.library.arch == "arm64"
    if size <= _SHORT_STRING:
        padded = text.ljust(_SHORT_STRING + 1, b"\0")
        machine.write(address, padded + bytes([size]) if on_arm else bytes([size * 2]) + padded)
    else:
        pointer, capacity = machine.store(text), (size + 16) // 16 * 16
        words = (pointer, size, capacity | 1 << 63) if on_arm else (capacity | 1, size, pointer)
        machine.write(address, struct.pack("<3Q", *words))
    return address


def _allocate(machine: LibraryRunner) -> int:
    return machine.allocate(machine.argument(0))


def _copy(machine: LibraryRunner) -> int:
    machine.write(machine.argument(0), machine.read(machine.argument(1), machine.argument(2)))
    return machine.argument(0)


def _fill(machine: LibraryRunner, byte: int, size: int) -> int:
    start = machine.argument(0)
    machine.write(start, bytes([byte & 0xFF]) * len(machine.read(start, size)))
    return start


def _compare(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _compare_memory(machine: LibraryRunner) -> int:
    size = machine.argument(2)
    return _compare(machine.read(machine.argument(0), size), machine.read(machine.argument(1), size))


def _copy_string(machine: LibraryRunner) -> int:
    return write_string(machine, machine.argument(0), read_string(machine, machine.argument(1)))


def _append(machine: LibraryRunner, tail: bytes) -> int:
    return write_string(machine, machine.argument(0), read_string(machine, machine.argument(0)) + tail)


def _insert(machine: LibraryRunner, middle: bytes) -> int:
    text, position = read_string(machine, machine.argument(0)), machine.argument(1)
    return write_string(machine, machine.argument(0), text[:position] + middle + text[position:])


def _sized(machine: LibraryRunner, position: int) -> bytes:
    return machine.read(machine.argument(position), machine.argument(position + 1))


def _terminated(machine: LibraryRunner, position: int) -> bytes:
    return machine.c_string(machine.argument(position))


def _guard_is_free(machine: LibraryRunner) -> int:
    return int(machine.read(machine.argument(0), 1) == b"\0")


HANDLERS: dict[str, Handler] = {
    "__Znwm": _allocate,
    "__Znam": _allocate,
    "_malloc": _allocate,
    "__ZdlPv": nothing,
    "__ZdlPvm": nothing,
    "__ZdaPv": nothing,
    "_free": nothing,
    "_memcpy": _copy,
    "_memmove": _copy,
    "_memset": lambda machine: _fill(machine, machine.argument(1), machine.argument(2)),
    "_bzero": lambda machine: _fill(machine, 0, machine.argument(1)),
    "_memcmp": _compare_memory,
    "_strlen": lambda machine: len(machine.c_string(machine.argument(0))),
    "___cxa_atexit": zero,
    "___cxa_guard_acquire": _guard_is_free,
    "___cxa_guard_release": lambda machine: machine.write(machine.argument(0), b"\1"),
    "___chkstk_darwin": nothing,
    "____chkstk_darwin": nothing,
    f"__Z{_STRING}C1ERKS5_": _copy_string,
    f"__Z{_STRING}aSERKS5_": _copy_string,
    f"__Z{_STRING}6appendEPKcm": lambda machine: _append(machine, _sized(machine, 1)),
    f"__Z{_STRING}6appendEPKc": lambda machine: _append(machine, _terminated(machine, 1)),
    f"__Z{_STRING}6insertEmPKcm": lambda machine: _insert(machine, _sized(machine, 2)),
    f"__Z{_STRING}6insertEmPKc": lambda machine: _insert(machine, _terminated(machine, 2)),
    f"__Z{_STRING}D1Ev": nothing,
}


def data(machine: LibraryRunner) -> dict[str, int]:
    return {"___stack_chk_guard": machine.allocate(8)}


def silent_streams(machine: LibraryRunner) -> tuple[dict[str, Handler], dict[str, int]]:
    """Handlers and data for a std::cout that discards what it is given."""
    virtual_table = machine.store(struct.pack("<Q", machine.function("a stream's method", zero)) * 32)
    anything = machine.store(struct.pack("<Q", virtual_table + 64))
    stream = "NSt3__113basic_ostreamIcNS_11char_traitsIcEEE"
    handlers: dict[str, Handler] = {
        f"__Z{stream}6sentryC1ERS3_": lambda machine: machine.write(machine.argument(0), b"\0"),
        f"__Z{stream}6sentryD1Ev": nothing,
        f"__Z{stream}3putEc": lambda _: anything,
        f"__Z{stream}5flushEv": lambda _: anything,
        "__ZNKSt3__18ios_base6getlocEv": nothing,
        "__ZNKSt3__16locale9use_facetERNS0_2idE": lambda _: anything,
        "__ZNSt3__16localeD1Ev": nothing,
    }
    return handlers, {"__ZNSt3__14coutE": anything}
