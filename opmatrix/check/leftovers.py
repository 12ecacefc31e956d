"""Removes a check's temporary environment, once no process that the program left running needs it."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from opmatrix.harness.process.reaper import PSUTIL_ERRORS

# Helpers such as the emulator end by themselves, a moment after the program.
_GRACE = 1.0


def remove_when_unused(folder: Path) -> int:
    """Returns at once, with the number of processes that still use the folder."""
    deadline = time.monotonic() + _GRACE
    while (users := _users_of(folder)) and time.monotonic() < deadline:
        time.sleep(0.05)
    if users:
        nowhere = subprocess.DEVNULL
        # The shell ends at once, so that the waiting process is no child of ours.
        command = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-m", __name__, str(folder)]
        subprocess.run(
            command, cwd="/", stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True
        )
    else:
        shutil.rmtree(folder, ignore_errors=True)
    return users


def _users_of(folder: Path) -> int:
    count = 0
    with contextlib.suppress(*PSUTIL_ERRORS):
        for process in psutil.process_iter():
            with contextlib.suppress(*PSUTIL_ERRORS):
                runs_its_python = "".join(process.cmdline()[:1]).startswith(str(folder))
                count += runs_its_python or process.environ().get("VIRTUAL_ENV") == str(folder)
    return count


if __name__ == "__main__":
    while _users_of(Path(sys.argv[1])):
        time.sleep(2)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
