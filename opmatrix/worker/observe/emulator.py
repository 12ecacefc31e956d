"""What the emulator saw while TensorFlow ran, as the stand-in passes it on. Without one, nothing."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opmatrix.model import KernelTrace, Outcome, Reason, Status, Word


class EventKind(Word):
    LOADED = "loaded"
    # A kernel ran to its end.
    RAN = "ran"
    FINDING = "finding"
    GAP = "gap"
    # The rest come only from comparing. A kernel gave the CPU's values.
    AGREED = "agreed"
    # A kernel drew random numbers, which cannot be compared with the CPU's.
    DREW = "drew"
    # A kernel drew the same numbers at each launch.
    REPEATED = "repeated"


# What events name in place of an op.
GRAPH_PASS = "graph pass"


@dataclass(frozen=True)
class Event:
    """Something that happened to one of Apple's kernels, or to its graph pass."""

    kind: EventKind
    reason: Reason | None
    op: str
    dtype: str | None
    message: str
    proof: tuple[KernelTrace, ...]


@functools.cache
def _standin() -> ctypes.CDLL | None:
    if not os.environ.get("OPMATRIX_EMULATOR"):
        return None
    path = os.path.join(os.environ["OPMATRIX_STANDIN"], "tensorflow-plugins", "libopmatrix_standin.so")
    library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD | os.RTLD_LOCAL)
    library.opmatrix_take_events.restype = ctypes.c_char_p
    return library


def is_emulated() -> bool:
    return _standin() is not None


def greet_emulator() -> dict[str, str] | None:
    """Wait for the emulator, and say which of Apple's binaries it loaded."""
    if (standin := _standin()) is None:
        return None
    standin.opmatrix_tell_emulator(b"hello")
    loaded = (record for record in _take_records() if record["event"] == EventKind.LOADED)
    return next(({"plugin_sha256": record["plugin_sha256"]} for record in loaded), None)


def restart_emulator() -> None:
    """Return Apple's code to its state just after loading, when it had cached no graphs."""
    standin = _standin()
    assert standin is not None
    standin.opmatrix_tell_emulator(b"restart")


def take_events() -> list[Event]:
    """The events since the last call, in order."""
    return [_event(record) for record in _take_records() if record["event"] != EventKind.LOADED]


@contextlib.contextmanager
def auditing() -> Iterator[None]:
    """Compare every launch of Apple's kernels with the CPU's, and go on with the CPU's values."""
    standin = _standin()
    assert standin is not None
    standin.opmatrix_audit(True)
    try:
        yield
    finally:
        standin.opmatrix_audit(False)


@contextlib.contextmanager
def not_comparing() -> Iterator[None]:
    """Keep launches out of the comparison that a checked program runs under."""
    standin = _standin()
    if standin:
        standin.opmatrix_pause(True)
    try:
        yield
    finally:
        if standin:
            standin.opmatrix_pause(False)


@contextlib.contextmanager
def without_graph_pass() -> Iterator[None]:
    """Use the switch that Apple's pass itself reads."""
    was_on = "TURN_OFF_REMAPPER" not in os.environ
    os.environ.setdefault("TURN_OFF_REMAPPER", "1")
    try:
        yield
    finally:
        if was_on:
            del os.environ["TURN_OFF_REMAPPER"]


def _take_records() -> list[dict[str, Any]]:
    standin = _standin()
    return [json.loads(line) for line in standin.opmatrix_take_events().splitlines()] if standin else []


def _event(record: dict[str, Any]) -> Event:
    read = Outcome.from_json({**record, "status": Status.FAIL})
    kind = EventKind(record["event"])
    reason = Reason.EMULATOR if kind == EventKind.GAP else read.reason
    return Event(kind, reason, record["op"], record.get("dtype"), read.message, read.proof)
