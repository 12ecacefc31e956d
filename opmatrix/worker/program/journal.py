"""What a process tells `check`. It is written at once, so that it outlives a crash, a hang or a kill."""

from __future__ import annotations

import json
import mmap
import os
from typing import Any

from opmatrix.model import Word

EVENTS_FILE = "events.jsonl"
FINDINGS_FILE = "findings.jsonl"
_SLOTS = 2**20


class Told(Word):
    """The kinds of event."""

    IMPORTING = "importing"
    READY = "ready"
    # The process ran its first op, with or without a GPU to run it on.
    RAN = "ran"
    GPU_HIDDEN = "gpu-hidden"
    WORK = "work"
    UNOBSERVED = "unobserved"
    # A launch meets the trigger of a public report, or of a known fault.
    REPORTED = "reported"
    TRIGGERED = "triggered"
    # The twin compared some work, found an op to be wrong, or could not compare.
    COMPARED = "compared"
    DIFFERED = "differed"
    UNCHECKED = "unchecked"
    # The version of a package, and the class of a layer or an optimizer.
    IMPORTED = "imported"
    USED = "used"
    # One of TensorFlow's errors was made. The program may catch it.
    CREATED = "created"
    # An exception ended a process, a thread or a test.
    RAISED = "raised"
    # One of the emulator's findings or gaps, with its origin.
    EMULATED = "emulated"
    MENDED = "mended"
    # The program itself imports metalfix.
    METALFIX = "metalfix"
    STEP_TIMES = "step-times"
    REFUSED = "refused"


class Journal:
    """Events of all processes go to one file. Counts go to a mapped file, so steps add no events."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self.process = f"{os.getpid()}-{os.urandom(4).hex()}"
        self._counts: Any = None
        self._slots_used = 0
        self._sent: set[object] = set()

    def send(self, kind: Told, **fields: Any) -> None:
        line = json.dumps({**fields, "event": kind, "process": self.process}) + "\n"
        with open(os.path.join(self.folder, EVENTS_FILE), "ab", buffering=0) as events:
            events.write(line.encode())

    def send_once(self, kind: Told, **fields: Any) -> None:
        if (key := (kind, *fields.values())) not in self._sent:
            self._sent.add(key)
            self.send(kind, **fields)

    def new_slot(self) -> int:
        if self._counts is None:
            with open(os.path.join(self.folder, f"{self.process}.counts"), "w+b") as file:
                file.truncate(8 * _SLOTS)
                self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self._slots_used += 1
        return self._slots_used % _SLOTS

    def count(self, slot: int, amount: float) -> None:
        self._counts[slot] += amount
