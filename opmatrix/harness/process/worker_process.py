"""The harness's end of the conversation with one worker subprocess."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opmatrix.errors import EnvironmentBroken
from opmatrix.fix import write_metalfix
from opmatrix.harness.process.evidence import FAULTS_VARIABLE, StackBroken
from opmatrix.harness.process.supervised import Ending, Supervised
from opmatrix.paths import PACKAGE
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.runtime import Runtime, prepare
from opmatrix.stacks.uv import BuildFailed

LAUNCHER = PACKAGE / "worker" / "launch.py"
# On a Mac, the first start also has the system check every library of TensorFlow.
START_TIMEOUT = 600.0
_LOG_KEPT = 4000


def ready_runtime(stack: Stack, faults: str = "", *, emulate: bool = False) -> Runtime:
    """The stack, built if need be, with exactly these faults injected."""
    try:
        runtime = prepare(stack, emulate)
    except EnvironmentBroken as error:
        log = error.log[-_LOG_KEPT:] if isinstance(error, BuildFailed) else ""
        raise StackBroken(f"{error}\n{log}".strip()) from error
    return with_faults(runtime, faults)


def with_faults(runtime: Runtime, faults: str) -> Runtime:
    variables = {name: value for name, value in runtime.variables.items() if name != FAULTS_VARIABLE}
    return replace(runtime, variables={**variables, FAULTS_VARIABLE: faults} if faults else variables)


def launch_command(runtime: Runtime, action: str, folders: Sequence[Path]) -> list[str | Path]:
    return [runtime.python, LAUNCHER, action, *(f"--probes={folder}" for folder in folders)]


class WorkerProcess:
    """A started worker that has said hello. `close` ends it."""

    def __init__(self, runtime: Runtime, folders: Sequence[Path], memory: int, metalfix: bool) -> None:
        self._unread = b""
        with contextlib.ExitStack() as resources:
            self.process = resources.enter_context(Supervised(memory))
            with contextlib.ExitStack() as far_ends:
                requests, self._requests = os.pipe()
                far_ends.callback(os.close, requests)
                resources.callback(os.close, self._requests)
                self._replies, replies = os.pipe()
                far_ends.callback(os.close, replies)
                resources.callback(os.close, self._replies)
                channels = [f"--requests={requests}", f"--replies={replies}", f"--log={self.process.log}"]
                command = [*launch_command(runtime, "serve", folders), *channels]
                if metalfix:
                    command.append(f"--metalfix={write_metalfix(self.process.scratch)}")
                self.process.start(command, runtime.variables, pass_fds=(requests, replies))
            hello = self.receive(START_TIMEOUT, since=time.monotonic())
            if isinstance(hello, Ending):
                raise StackBroken(f"TensorFlow did not start: it {hello.description}\n{self.process.tail()}")
            self.hello = hello
            self._resources = resources.pop_all()

    def send(self, request: Mapping[str, Any]) -> None:
        line = json.dumps(request).encode() + b"\n"
        # If it has died, `receive` says how.
        with contextlib.suppress(BrokenPipeError):
            while line:
                line = line[os.write(self._requests, line) :]

    def receive(self, timeout: float, *, since: float) -> dict[str, Any] | Ending:
        """The next reply, or why there will be none."""
        readable: int | None = self._replies
        while b"\n" not in self._unread:
            if ending := self.process.watch(timeout, readable=readable, since=since):
                return ending
            data = os.read(self._replies, 1 << 16)
            self._unread += data
            if not data:
                readable = None
        line, self._unread = self._unread.split(b"\n", 1)
        with contextlib.suppress(ValueError):
            if isinstance(reply := json.loads(line), dict) and "event" in reply:
                return reply
        self.process.stop()
        return Ending("crash", f"garbled its replies with {line[:80]!r}")

    def close(self) -> None:
        self._resources.close()
