"""The rarer functions of libSystem, for a Mac with a fixed description."""

from __future__ import annotations

import math
import os
import re
import struct
import time
from typing import TYPE_CHECKING

from opmatrix.emulator.errors import Gap
from opmatrix.emulator.runtime import types as t
from opmatrix.emulator.runtime.functions import Functions
from opmatrix.model import STAND_IN_MACOS

if TYPE_CHECKING:
    from opmatrix.emulator.runtime.process import Runtime

FUNCTIONS = Functions()
MACOS = (int(STAND_IN_MACOS), 0, 0)
MEMORY_BYTES, PAGE_BYTES, CORES = 16 << 30, 16384, 8
# Clang links these into a library for `@available`. Its own copies would read a file of the system.
VERSION_CHECKS = ("___isPlatformVersionAtLeast", "___isOSVersionAtLeast")

_SYSCTL = {(6, 24): MEMORY_BYTES}  # CTL_HW, HW_MEMSIZE
_SYSCONF = {29: PAGE_BYTES, 57: CORES, 58: CORES}  # _SC_PAGESIZE, _SC_NPROCESSORS_CONF and _ONLN
_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|q)?(.)", re.DOTALL)
_INTEGER = re.compile(rb"\s*[-+]?\d+")
_REAL = re.compile(rb"\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)
_TM = "<9i4xqQ"
# The bits of a character's class in _DefaultRuneLocale, from <_ctype.h>.
_CHARACTER_CLASSES = {
    0x100: rb"[A-Za-z]", 0x200: rb"[\0-\x1f\x7f]", 0x400: rb"\d", 0x800: rb"[!-~]", 0x1000: rb"[a-z]",
    0x2000: rb"[!-/:-@\[-`{-~]", 0x4000: rb"\s", 0x8000: rb"[A-Z]", 0x10000: rb"[\dA-Fa-f]",
    0x20000: rb"[ \t]", 0x40000: rb"[ -~]",
}  # fmt: skip


def _classes_of(character: int) -> int:
    text = bytes([character]) if 0 <= character < 128 else b""
    return sum(bit for bit, members in _CHARACTER_CLASSES.items() if re.match(members, text))


class System:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._machine = runtime, runtime.machine
        self._texts: dict[str, int] = {}
        self._thread_values: list[int] = []
        store = self._machine.store
        self._errno, self._calendar, self._zone = store(bytes(4)), store(bytes(64)), store(b"UTC")
        self._consoles = [self._machine.stub(name) for name in ("stdout", "stderr")]
        # The imported variables.
        self.data = {
            "___stack_chk_guard": store(b"\0opmatrx"),
            "_vm_page_size": store(struct.pack("<Q", PAGE_BYTES)),
            "___stdoutp": store(struct.pack("<Q", self._consoles[0])),
            "___stderrp": store(struct.pack("<Q", self._consoles[1])),
            "__DefaultRuneLocale": store(struct.pack("<60x256I", *map(_classes_of, range(256)))),
        }

    @FUNCTIONS.add("_abort", t.VOID)
    def _abort(self) -> None:
        raise self._runtime.abort()

    @FUNCTIONS.add("___assert_rtn", t.VOID, t.TEXT, t.TEXT, t.INT, t.TEXT)
    def _assertion_failed(self, function: str, file: str, line: int, condition: str) -> None:
        raise self._runtime.abort(
            f"Assertion failed: ({condition}), function {function}, file {file}, line {line}."
        )

    @FUNCTIONS.add("___stack_chk_fail", t.VOID)
    def _stack_overrun(self) -> None:
        raise self._runtime.abort(f"stack buffer overflow in {self._machine.backtrace()[1]}")

    @FUNCTIONS.add("___error", t.POINTER)
    def _errno_address(self) -> int:
        return self._errno

    @FUNCTIONS.add(VERSION_CHECKS[0], t.BOOL, t.UINT, t.UINT, t.UINT, t.UINT)
    def _platform_is_at_least(self, _platform: int, *version: int) -> bool:
        return version <= MACOS

    @FUNCTIONS.add(VERSION_CHECKS[1], t.BOOL, t.UINT, t.UINT, t.UINT)
    def _is_at_least(self, *version: int) -> bool:
        return version <= MACOS

    @FUNCTIONS.add("_sysctl", t.INT, t.POINTER, t.UINT, t.POINTER)
    def _sysctl(self, name: int, length: int, answer: int) -> int:
        question = self._machine.unpack(f"<{length}i", name)
        if question not in _SYSCTL:
            raise Gap(f"sysctl{question}")
        self._machine.write_word(answer, _SYSCTL[question])
        return 0

    @FUNCTIONS.add("_sysconf", t.LONG, t.INT)
    def _sysconf(self, name: int) -> int:
        if name not in _SYSCONF:
            raise Gap(f"sysconf({name})")
        return _SYSCONF[name]

    @FUNCTIONS.add("_getenv", t.POINTER, t.TEXT)
    def _getenv(self, name: str) -> int:
        value = self._runtime.environment.get(name)
        if value is not None and value not in self._texts:
            self._texts[value] = self._machine.store(os.fsencode(value))
        return 0 if value is None else self._texts[value]

    @FUNCTIONS.add("_setenv", t.INT, t.TEXT, t.TEXT, t.INT)
    def _setenv(self, name: str, value: str, overwrite: int) -> int:
        if overwrite or name not in self._runtime.environment:
            self._runtime.environment[name] = value
        return 0

    @FUNCTIONS.add("_pthread_self", t.POINTER)
    def _thread(self) -> int:
        return self._machine.stub("the fields of a pthread_t")

    @FUNCTIONS.add("_pthread_threadid_np", t.INT, t.POINTER, t.POINTER)
    def _thread_number(self, _thread: int, answer: int) -> int:
        self._machine.write_word(answer, 1)
        return 0

    @FUNCTIONS.add("_pthread_key_create", t.INT, t.POINTER)
    def _create_key(self, answer: int) -> int:
        self._machine.write_word(answer, len(self._thread_values))
        self._thread_values.append(0)
        return 0

    @FUNCTIONS.add("_pthread_getspecific", t.POINTER, t.ULONG)
    def _thread_value(self, key: int) -> int:
        return self._thread_values[key]

    @FUNCTIONS.add("_pthread_setspecific", t.INT, t.ULONG, t.POINTER)
    def _set_thread_value(self, key: int, value: int) -> int:
        self._thread_values[key] = value
        return 0

    @FUNCTIONS.add("_mach_timebase_info", t.INT, t.POINTER)
    def _nanoseconds_per_tick(self, fraction: int) -> int:
        self._machine.pack("<II", fraction, 1, 1)
        return 0

    @FUNCTIONS.add("_gettimeofday", t.INT, t.POINTER)
    def _time_of_day(self, answer: int) -> int:
        self._machine.pack("<qi", answer, *divmod(time.time_ns() // 1000, 10**6))
        return 0

    @FUNCTIONS.add("_clock_gettime", t.INT, t.INT, t.POINTER)
    def _clock(self, clock: int, answer: int) -> int:
        self._machine.pack("<qq", answer, *divmod(time.monotonic_ns() if clock else time.time_ns(), 10**9))
        return 0

    @FUNCTIONS.add("_localtime", t.POINTER, t.POINTER)
    @FUNCTIONS.add("_localtime_r", t.POINTER, t.POINTER, t.POINTER)
    @FUNCTIONS.add("_gmtime_r", t.POINTER, t.POINTER, t.POINTER)
    def _break_down_time(self, seconds: int, answer: int = 0) -> int:
        now = time.gmtime(*self._machine.unpack("<q", seconds))
        date = (now.tm_mday, now.tm_mon - 1, now.tm_year - 1900, (now.tm_wday + 1) % 7, now.tm_yday - 1)
        answer = answer or self._calendar
        self._machine.pack(_TM, answer, now.tm_sec, now.tm_min, now.tm_hour, *date, 0, 0, self._zone)
        return answer

    @FUNCTIONS.add("_strftime", t.ULONG, t.POINTER, t.ULONG, t.TEXT, t.POINTER)
    def _format_time(self, buffer: int, room: int, template: str, calendar: int) -> int:
        second, minute, hour, day, month, year, weekday, yearday, *_ = self._machine.unpack(_TM, calendar)
        fields = (year + 1900, month + 1, day, hour, minute, second, (weekday - 1) % 7, yearday + 1, 0)
        size = self._fill(buffer, room, time.strftime(template, fields).encode())
        return size if size < room else 0

    def _fill(self, buffer: int, room: int, text: bytes) -> int:
        if room:
            self._machine.write(buffer, text[: room - 1] + b"\0")
        return len(text)

    def _format(self, template: bytes, arguments: int) -> bytes:
        """What printf makes of `template`. Each argument takes up one word."""

        def take(layout: str) -> int:
            nonlocal arguments
            arguments += 8
            value: int = self._machine.unpack(layout, arguments - 8)[0]
            return value

        def convert(match: re.Match[bytes]) -> bytes:
            flags, width, precision, length, kind = match.groups()
            if kind == b"%":
                return kind
            width, precision = (b"%d" % take("<i") if part == b"*" else part for part in (width, precision))
            start = b"%" + flags + width + (b"" if precision is None else b"." + precision)
            if kind == b"s":
                address = take("<Q")
                return (start + kind) % (self._machine.c_string(address) if address else b"(null)")
            if kind in b"diuxXoc":
                layout = {None: "<i", b"h": "<h", b"hh": "<b"}.get(length, "<q")
                return (start + kind) % take(layout if kind in b"di" else layout.upper())
            if kind in b"eEfFgG":
                return (start + kind) % take("<d")
            if kind == b"p":
                return b"%#x" % take("<Q")
            raise Gap(f"the printf conversion {match[0].decode(errors='replace')}")

        return _CONVERSION.sub(convert, template)

    @FUNCTIONS.add("_snprintf", t.INT, t.POINTER, t.ULONG, t.BYTES, t.VARIADIC)
    @FUNCTIONS.add("_vsnprintf", t.INT, t.POINTER, t.ULONG, t.BYTES, t.POINTER)
    def _snprintf(self, buffer: int, room: int, template: bytes, arguments: int) -> int:
        return self._fill(buffer, room, self._format(template, arguments))

    @FUNCTIONS.add("_sprintf", t.INT, t.POINTER, t.BYTES, t.VARIADIC)
    def _sprintf(self, buffer: int, template: bytes, arguments: int) -> int:
        return self._snprintf(buffer, MEMORY_BYTES, template, arguments)

    def _print(self, file: int, text: bytes) -> int:
        if file not in self._consoles:
            raise Gap("writing to a file")
        self._runtime.print(text)
        return len(text)

    @FUNCTIONS.add("_fprintf", t.INT, t.POINTER, t.BYTES, t.VARIADIC)
    def _fprintf(self, file: int, template: bytes, arguments: int) -> int:
        return self._print(file, self._format(template, arguments))

    @FUNCTIONS.add("_printf", t.INT, t.BYTES, t.VARIADIC)
    def _printf(self, template: bytes, arguments: int) -> int:
        return self._fprintf(self._consoles[0], template, arguments)

    @FUNCTIONS.add("_puts", t.INT, t.BYTES)
    def _puts(self, text: bytes) -> int:
        return self._print(self._consoles[0], text + b"\n")

    @FUNCTIONS.add("_fwrite", t.ULONG, t.POINTER, t.ULONG, t.ULONG, t.POINTER)
    def _fwrite(self, address: int, size: int, count: int, file: int) -> int:
        self._print(file, self._machine.read(address, size * count))
        return count

    @FUNCTIONS.add("_write", t.LONG, t.INT, t.POINTER, t.ULONG)
    def _write(self, descriptor: int, address: int, size: int) -> int:
        file = self._consoles[descriptor - 1] if descriptor in (1, 2) else 0
        return self._print(file, self._machine.read(address, size))

    @FUNCTIONS.add("_fflush", t.INT, t.POINTER)
    def _fflush(self, file: int) -> int:
        return self._print(file or self._consoles[0], b"")

    def _parse(self, pattern: re.Pattern[bytes], text: int, end: int) -> bytes:
        match = pattern.match(self._machine.c_string(text))
        if end:
            self._machine.write_word(end, text + (match.end() if match else 0))
        return match[0] if match else b"0"

    @FUNCTIONS.add("_atoi", t.INT, t.POINTER)
    @FUNCTIONS.add("_strtol", t.LONG, t.POINTER, t.POINTER, t.INT)
    @FUNCTIONS.add("_strtoul", t.ULONG, t.POINTER, t.POINTER, t.INT)
    @FUNCTIONS.add("_strtoull", t.ULONG, t.POINTER, t.POINTER, t.INT)
    @FUNCTIONS.add("_strtoll", t.LONG, t.POINTER, t.POINTER, t.INT)
    def _parse_integer(self, text: int, end: int = 0, base: int = 10) -> int:
        number = int(self._parse(_INTEGER, text, end))
        if base != 10 or abs(number) >> 63:
            raise Gap(f"strtol of {number} in base {base}")
        return number

    @FUNCTIONS.add("_atof", t.DOUBLE, t.POINTER)
    @FUNCTIONS.add("_strtod", t.DOUBLE, t.POINTER, t.POINTER)
    @FUNCTIONS.add("_strtof", t.FLOAT, t.POINTER, t.POINTER)
    def _parse_real(self, text: int, end: int = 0) -> float:
        return float(self._parse(_REAL, text, end))

    @FUNCTIONS.add("___maskrune", t.INT, t.INT, t.ULONG)
    def _is_in_class(self, character: int, classes: int) -> int:
        return _classes_of(character) & classes

    @FUNCTIONS.add("___tolower", t.INT, t.INT)
    def _lower(self, character: int) -> int:
        return ord(chr(character).lower()) if 0 <= character < 128 else character

    @FUNCTIONS.add("___toupper", t.INT, t.INT)
    def _upper(self, character: int) -> int:
        return ord(chr(character).upper()) if 0 <= character < 128 else character

    @FUNCTIONS.add("_ldexp", t.DOUBLE, t.DOUBLE, t.INT)
    @FUNCTIONS.add("_ldexpf", t.FLOAT, t.FLOAT, t.INT)
    def _scale(self, fraction: float, exponent: int) -> float:
        return math.ldexp(fraction, exponent)

    @FUNCTIONS.add("_frexp", t.DOUBLE, t.DOUBLE, t.POINTER)
    def _split(self, number: float, answer: int) -> float:
        fraction, exponent = math.frexp(number)
        self._machine.pack("<i", answer, exponent)
        return fraction
