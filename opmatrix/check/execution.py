"""Runs the user's program once, supervised, and gathers what its processes told."""

from __future__ import annotations

import json
import re
import struct
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opmatrix.check.deaths import running_at_death
from opmatrix.check.environment import arm, shortened
from opmatrix.check.output import echoing
from opmatrix.check.sources import Sources
from opmatrix.check.target import Target
from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.fix import write_metalfix
from opmatrix.harness.process.limits import total_memory
from opmatrix.harness.process.supervised import Ending, Supervised
from opmatrix.logs import log
from opmatrix.stacks.emulation import AS_ON_A_MAC, comparing, read_findings
from opmatrix.stacks.overlay import Overlay
from opmatrix.worker.program.journal import EVENTS_FILE, FINDINGS_FILE, Told

Event = Mapping[str, Any]
# glibc would keep the memory of freed tensors of up to 32 MB, in a separate pool for each thread.
_RETURN_FREED_TENSORS = {"MALLOC_MMAP_THRESHOLD_": str(2**18)}


@dataclass(frozen=True)
class Execution:
    events: Sequence[Event]
    # The emulator's own events.
    emulated: Sequence[Event]
    ending: Ending
    was_interrupted: bool = False
    # What the process was running when it crashed.
    death: Event | None = None

    def told(self, kind: Told) -> list[Event]:
        return [event for event in self.events if event["event"] == kind]

    @property
    def succeeded(self) -> bool:
        return self.ending.returncode == 0


@dataclass(frozen=True)
class Program:
    """A program that is ready to run on one stack."""

    target: Target
    arguments: Sequence[str]
    overlay: Overlay
    metal: str
    sources: Sources
    timeout: float
    # It runs with the whole of metalfix.
    fix: bool
    on_output: Callable[[bytes], object]
    on_progress: Callable[[str], object]

    def execute(self, *, is_aided: bool, only_tests: Sequence[str] = ()) -> Execution:
        """`is_aided`: with the mends that keep a failure from ending the program."""
        folder = Path(tempfile.mkdtemp(dir=self.overlay.folder))
        for name in (EVENTS_FILE, FINDINGS_FILE):
            (folder / name).touch()
        variables = arm(self.overlay, self._task(folder, is_aided, only_tests), self._variables(folder))
        command = [str(self.overlay.runtime.python), *self.target.python_arguments(), *self.arguments]
        with Supervised(memory=total_memory() * 3 // 4, is_users=True) as process:
            process.start(command, variables, cwd=self.target.working_folder())
            with echoing(
                process.log, self.on_output, self.on_progress, lambda: self._compared_so_far(folder)
            ):
                ending, was_interrupted = self._watch(process)
            events, death = self._read_events(folder), None
            logs = sorted(folder.glob("*.log"), key=lambda log: log.stat().st_mtime)
            if ending.kind == "crash" and logs and not was_interrupted:
                # TensorFlow and Metal say there why they abort.
                self.on_output(f"{process.tail(1500, logs[-1])}\n".encode())
                death = running_at_death(folder, process.pid, process.tail(4000))
            execution = Execution(
                events,
                read_findings(folder / FINDINGS_FILE),
                ending,
                was_interrupted,
                death and self._shortened(death),
            )
            if not was_interrupted:
                self._require_a_start(execution, process.tail(300))
        return execution

    @property
    def times_steps(self) -> bool:
        return self.target.kind == "model" and self.sources.twin and self.sources.is_exposed

    def _task(self, folder: Path, is_aided: bool, only_tests: Sequence[str]) -> dict[str, Any]:
        # The emulator reports a refusal with its proof, and lets the program go on.
        skipped = {"METALFIX_SKIP": "refused-input"} if self.sources.kernels else {}
        return {
            "folder": str(folder),
            "metal": self.metal,
            "twin": self.sources.twin,
            "triggers": self.sources.triggers,
            "is_exposed": self.sources.is_exposed,
            "step_times": self.times_steps,
            "cells": self.target.cells(),
            "metalfix": str(write_metalfix(folder)),
            "fix": self.fix,
            "mends": {"METALFIX_ONLY": "stops", **skipped} if is_aided else None,
            "only_tests": list(only_tests),
        }

    def _variables(self, folder: Path) -> dict[str, str]:
        of_emulator = comparing(folder / FINDINGS_FILE) if self.sources.kernels else AS_ON_A_MAC
        # A plot must not open a window and wait.
        of_notebook = {"MPLBACKEND": "Agg"} if self.target.kind == "notebook" else {}
        if not self.overlay.runtime.plugin_hash:
            return of_notebook
        return {**of_emulator, **_RETURN_FREED_TENSORS, **of_notebook}

    def _watch(self, process: Supervised) -> tuple[Ending, bool]:
        """The first Ctrl-C goes to the program, and the second stops it."""
        began = time.monotonic()
        for was_interrupted in (False, True):
            try:
                ending = process.watch(self.timeout, since=began)
            except KeyboardInterrupt:
                if not was_interrupted:
                    process.interrupt()
                    log.info("\nCtrl-C was passed on to the program. A second one stops it.")
            else:
                assert ending is not None
                return ending, was_interrupted
        process.stop()
        return Ending("crash", "was stopped"), True

    def _compared_so_far(self, folder: Path) -> int:
        if self.sources.kernels:
            return (folder / FINDINGS_FILE).read_bytes().count(b'"proof"')
        return sum(map(int, re.findall(rb'"launches": (\d+)', (folder / EVENTS_FILE).read_bytes())))

    def _require_a_start(self, execution: Execution, last_output: str) -> None:
        ending = execution.ending
        if refused := execution.told(Told.REFUSED):
            raise InputError(refused[0]["message"])
        if missing := re.search(r"/bin/python: (No module named .*|Error while finding .*)$", last_output):
            raise InputError(f"cannot run {self.target.name}: {missing[1]}; add its package with --with")
        if execution.told(Told.IMPORTING) and not execution.told(Told.READY):
            if ending.kind == "timeout":
                raise InputError(
                    f"TensorFlow itself did not start within {self.timeout:g} s; raise --timeout"
                )
            raise EnvironmentBroken(
                f"TensorFlow did not start. The program {ending.description}: {last_output}"
            )

    def _read_events(self, folder: Path) -> list[Event]:
        # The last line is whole only if a newline follows it.
        events = [json.loads(line) for line in (folder / EVENTS_FILE).read_bytes().split(b"\n")[:-1]]
        for event in events:
            if event["event"] == Told.WORK:
                event["count"] = _count(folder / f"{event['process']}.counts", event["slot"])
            for record in (event, *event.get("fallbacks", ())):
                self._shortened(record)
        return events

    def _shortened(self, record: dict[str, Any]) -> dict[str, Any]:
        record.update(
            {key: shortened(self.overlay, record[key]) for key in ("where", "function") if record.get(key)}
        )
        return record


def _count(counts: Path, slot: int) -> float:
    with counts.open("rb") as file:
        file.seek(8 * slot)
        return float(struct.unpack("d", file.read(8))[0])
