"""The functions that stand in for macOS, called at their addresses as the guest calls them."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opmatrix.emulator.errors import CrashKind, Gap, GuestCrash, Unsound
from opmatrix.emulator.machine.image import read_checked
from opmatrix.emulator.runtime import Runtime, libcxx
from opmatrix.emulator.runtime.foundation import NSMutableArray
from opmatrix.emulator.tensorflow_api import checks

STRING = "__ZNSt3__112basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEE"
SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def runtime(simulation):
    runtime = Runtime()
    runtime.define(checks.FUNCTIONS)
    return runtime


def call(runtime, name, *arguments):
    words = [runtime.machine.store(each) if isinstance(each, bytes) else each for each in arguments]
    return runtime.run(runtime.machine.stub(name), *words)


@SEEDED
@given(st.lists(st.integers(1, 5000) | st.integers(1 << 20, 3 << 20), max_size=8))
def test_blocks_are_zeroed_apart_and_all_given_back(runtime, sizes):
    machine, before = runtime.machine, runtime.machine.bytes_in_use
    blocks = [(call(runtime, "_malloc", size), size) for size in sizes]
    for address, size in blocks:
        assert address % 16 == 0
        assert machine.read(address, size) == bytes(size)
        machine.write(address, b"\xff" * size)
    for address, _ in blocks:
        call(runtime, "_free", address)
    assert machine.bytes_in_use == before


@SEEDED
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 30), st.binary(max_size=40)), max_size=8))
def test_a_string_is_edited_as_bytes_are(runtime, edits):
    string, expected = runtime.machine.allocate(24), bytearray()
    for position, count, text in edits:
        position %= len(expected) + 1
        call(runtime, f"{STRING}7replaceEmmPKcm", string, position, count, text, len(text))
        expected[position : position + count] = text
        start, size, capacity = libcxx.string_span(runtime.machine, string)
        assert runtime.machine.read(start, size + 1) == expected + b"\0"
        assert capacity >= size


def test_printf_converts_as_c_does(runtime):
    buffer, name = runtime.machine.allocate(64), runtime.machine.store(b"x")
    arguments = struct.pack("<i4xqdQ", -3, 1 << 40, 0.5, name)
    assert call(runtime, "_vsnprintf", buffer, 64, b"%03d %lld %.2f %s%%", arguments) == 25
    assert runtime.machine.c_string(buffer) == b"-03 1099511627776 0.50 x%"


def test_a_failed_check_aborts_with_its_message(runtime):
    message, fatal = runtime.machine.allocate(300), "__ZN3tsl8internal15LogMessageFatal"
    call(runtime, f"{fatal}C1EPKci", message, b"shape.cc", 7)
    call(runtime, "__ZNSt3__113basic_ostreamIcNS_11char_traitsIcEEElsEi", message, 2**32 - 5)
    with pytest.raises(GuestCrash, match=r"^F shape\.cc:7\] -5$") as crash:
        call(runtime, f"{fatal}D1Ev", message)
    assert crash.value.kind == CrashKind.ABORT


@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [
        ("_abort", (), CrashKind.ABORT),
        (f"{STRING}2atEm", (bytes(24), 0), CrashKind.THROW),
        ("_strlen", (0,), CrashKind.UNSOUND),
        ("_memcpy", (1 << 50, b"x", 1), CrashKind.UNSOUND),
        ("_memset", (b"x", 0, 1 << 40), CrashKind.UNSOUND),
        ("_free", (12345,), CrashKind.UNSOUND),
    ],
)
def test_crashes_are_told_apart(runtime, name, arguments, kind):
    with pytest.raises(GuestCrash) as crash:
        call(runtime, name, *arguments)
    assert crash.value.kind == kind


@pytest.mark.parametrize(
    ("name", "arguments", "missing"),
    [
        ("_fopen", (b"file", b"r"), "_fopen"),
        ("_sysconf", (1,), r"sysconf\(1\)"),
        ("_write", (5, b"x", 1), "writing to a file"),
        ("_vsnprintf", (0, 0, b"%n", bytes(8)), "%n"),
        ("_malloc", (1 << 45,), "GB of memory"),
    ],
)
def test_what_is_not_modelled_is_named(runtime, name, arguments, missing):
    with pytest.raises(Gap, match=missing):
        call(runtime, name, *arguments)


def test_reading_an_unknown_variable_is_named(runtime):
    with pytest.raises(Gap, match="_environ"):
        call(runtime, "_strlen", runtime.machine.stub("_environ"))


def test_only_the_guests_own_array_proves_a_range_exception(runtime):
    own = NSMutableArray()
    with pytest.raises(GuestCrash, match="NSRangeException"):
        runtime.objc.send(own, "objectAtIndex:", 2)
    with pytest.raises(Gap, match="item 2 of an array of 1"):
        runtime.objc.send(runtime.objc.lend([7]), "objectAtIndex:", 2)


def test_a_released_object_is_noticed(runtime):
    array = runtime.objc.give([7])
    assert runtime.objc.send(array, "count") == 1
    call(runtime, "_objc_release", array)
    with pytest.raises(Unsound, match="after its last release"):
        runtime.objc.send(array, "count")


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: b"?" + old[1:]])
def test_a_cache_entry_is_made_once_and_again_when_damaged(tmp_path, damage):
    entry = tmp_path / "entry"
    assert read_checked(entry, lambda: b"first") == b"first"
    assert read_checked(entry, lambda: b"second") == b"first"
    entry.write_bytes(damage(entry.read_bytes()))
    assert read_checked(entry, lambda: b"third") == b"third"
    assert read_checked(entry, lambda: b"fourth") == b"third"
