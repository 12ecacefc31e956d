"""One subprocess, watched from outside for time, memory and output, and ended with all its children."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from opmatrix.errors import EnvironmentBroken
from opmatrix.harness.process.limits import MB, format_size
from opmatrix.harness.process.reaper import MARK, PSUTIL_ERRORS, Reaper, kill_family, signal_group
from opmatrix.logs import is_verbose, log_output
from opmatrix.stacks.host import free_memory
from opmatrix.worker.footprint import footprint
from opmatrix.worker.observe.logtext import without_placement

MAX_OUTPUT = 256 * MB
HOST_MEMORY_RESERVE = 128 * MB
DISK_RESERVE = 16 * MB
_TICK = 0.1
_CHILD_SEARCH_INTERVAL = 2.0
_GRACE = 1.0
_VERBOSE_TAIL = 50_000


@dataclass(frozen=True)
class Ending:
    """Why a process is over. `host` means that the machine, not the process, is to blame."""

    kind: Literal["exit", "crash", "timeout", "memory", "output", "host"]
    # Continues a sentence that begins "The process".
    description: str
    returncode: int | None = None


class Supervised:
    """A process in a session of its own. Make it, `start` it, `watch` it, and always `close` it.

    Its output goes to `log`, which lies in a `scratch` folder that lasts until `close`.
    A user's program (`is_users`) gets our standard input and keeps its own temporary folder. What it leaves
    running when it exits goes on, and a child that has left its process group is never stopped.
    """

    def __init__(self, memory: int, max_output: int = MAX_OUTPUT, is_users: bool = False) -> None:
        self._is_users = is_users
        self.scratch = Path(tempfile.mkdtemp(prefix="opmatrix-"))
        self.log = self.scratch / "output.log"
        self._memory = memory
        self._max_output = max_output
        self._mark = uuid.uuid4().hex
        self._process: subprocess.Popen[bytes] | None = None
        self._reaper: Reaper | None = None
        self._children: list[psutil.Process] = []
        self._next_check = 0.0
        self._next_child_search = 0.0

    def __enter__(self) -> Supervised:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(
        self,
        command: Sequence[str | Path],
        variables: Mapping[str, str],
        *,
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        """`variables` is the whole environment. The process works in `scratch` unless given a `cwd`."""
        self.require_disk_space()
        ours = {} if self._is_users else {"TMPDIR": str(self.scratch), MARK: self._mark}
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                env={**variables, **ours},
                cwd=cwd or self.scratch,
                stdin=None if self._is_users else subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self._reaper = Reaper(self._process.pid, self._mark, self.scratch)

    def watch(
        self,
        timeout: float,
        *,
        readable: int | None = None,
        since: float | None = None,
        cancelled: threading.Event | None = None,
    ) -> Ending | None:
        """Wait for the process to end, or return None once the descriptor `readable` has data.

        A process that breaks a limit is stopped. `timeout` counts from `since`, a monotonic time, or now.
        Ctrl-C reaches only the main thread, which passes it on to others by setting `cancelled`.
        """
        assert self._process is not None
        deadline = (time.monotonic() if since is None else since) + timeout
        descriptors = [] if readable is None else [readable]
        while True:
            if cancelled is not None and cancelled.is_set():
                raise KeyboardInterrupt
            # Asked first, so that whatever it wrote before it died is still read.
            returncode = self._process.poll()
            if returncode is None and (ending := self._broken_limit()):
                break
            late = time.monotonic() > deadline
            if select.select(descriptors, [], [], 0 if late or returncode is not None else _TICK)[0]:
                return None
            if returncode is not None:
                ending = _natural_ending(returncode)
                break
            if late:
                ending = Ending("timeout", f"did not finish within {timeout:g} s")
                break
        self.stop()
        return ending

    def footprint(self) -> int:
        """Bytes held by the process and the children last seen."""
        assert self._process is not None
        total = 0
        for pid in (self._process.pid, *(child.pid for child in self._children)):
            with contextlib.suppress(OSError):
                total += footprint(pid)
        return total

    def tail(self, limit: int = 4000, file: Path | None = None) -> str:
        """The last `limit` characters of the output or of `file`, without TensorFlow's placement log."""
        with (file or self.log).open("rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - 64 * limit))
            text = log.read(64 * limit).decode(errors="replace").replace("\0", "")
        return without_placement(text).strip()[-limit:]

    def require_disk_space(self) -> None:
        """On a full disk the placement log is silently cut short, and outcomes cannot be trusted."""
        if shutil.disk_usage(self.scratch).free < DISK_RESERVE:
            raise EnvironmentBroken(f"the disk that holds {self.scratch.parent} is full")

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    def interrupt(self) -> None:
        """Pass Ctrl-C on, as a terminal would."""
        assert self._process is not None
        signal_group(self._process.pid, signal.SIGINT)

    def stop(self) -> None:
        """Send SIGTERM and then SIGKILL, to the process and to all that it started."""
        if self._process is None or self._reaper is None:
            return
        returncode = self._process.poll()
        if returncode is None:
            self._find_children()
        if not self._is_users or returncode is None or returncode < 0:
            signal_group(self._process.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE)
            kill_family(self._process.pid, self._mark)
        # macOS hides the environment, and so the mark, of the system's own programs.
        for child in () if self._is_users else self._children:
            with contextlib.suppress(*PSUTIL_ERRORS):
                child.kill()
        # A process that is stuck in the GPU's driver may outlast even SIGKILL.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        self._reaper.dismiss()
        self._reaper = None

    def close(self) -> None:
        self.stop()
        if is_verbose() and self.log.exists():
            log_output("worker", self.tail(_VERBOSE_TAIL))
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _broken_limit(self) -> Ending | None:
        now = time.monotonic()
        if now < self._next_check:
            return None
        self._next_check = now + _TICK
        if now >= self._next_child_search:
            self._next_child_search = now + _CHILD_SEARCH_INTERVAL
            self._find_children()
        if self.footprint() > self._memory:
            return Ending("memory", f"used more than {format_size(self._memory)} of memory")
        if self.log.stat().st_size > self._max_output:
            return Ending("output", f"printed more than {format_size(self._max_output)} without finishing")
        if (free := free_memory()) is not None and free < HOST_MEMORY_RESERVE:
            return Ending("host", "was stopped because this machine ran short of memory")
        return None

    def _find_children(self) -> None:
        assert self._process is not None
        with contextlib.suppress(*PSUTIL_ERRORS):
            self._children = psutil.Process(self._process.pid).children(recursive=True)


def _natural_ending(returncode: int) -> Ending:
    if returncode >= 0:
        return Ending("exit", f"exited with status {returncode}", returncode)
    if returncode == -signal.SIGKILL:
        description = "was killed from outside (SIGKILL), as happens when a machine runs short of memory"
        return Ending("host", description, returncode)
    names = {number.value: number.name for number in signal.Signals}
    return Ending("crash", f"crashed with {names.get(-returncode, f'signal {-returncode}')}", returncode)
