"""TensorFlow's device placement log, as text. Needs only the standard library."""

from __future__ import annotations

import os
import re
from pathlib import Path

# A graph node's name, op and device type.
LoggedNode = tuple[str, str, str]

_DEVICE = r"/job:\w+/replica:\d+/task:\d+/device:(\w+):\d+"
_EXECUTED = re.compile(rf"Executing op (\S+) in device {_DEVICE}")
# The placer also prints each line to stdout, late and in pieces. Only the logged copy has "] ".
_PLACED = re.compile(rf"\] (\S+): ?\((\S+)\):? ?{_DEVICE}")
_ANY_PLACEMENT = re.compile(rf"Executing op \S+ in device |PluggableDevice::Compute|: ?\(\S+\):? ?{_DEVICE}$")

# With LAUNCH_LOG, TensorFlow logs each launch on the GPU, and again when the kernel has returned.
LAUNCH_LOG = "pluggable_device=1"
_LAUNCH = re.compile(r"PluggableDevice::Compute\w* (scheduled|failed to schedule)? ?(\S+) op (\w+) on ")


def unfinished_launch(text: str) -> tuple[str, str] | None:
    """The node and the op of the last kernel that was launched and did not return."""
    running: dict[tuple[str, str], None] = {}
    for returned, node, op in _LAUNCH.findall(text):
        running.pop((node, op), None)
        # These wait for another device, and their end is not logged.
        if not returned and not op.startswith("_Host") and op not in ("_Recv", "_Send"):
            running[node, op] = None
    return next(reversed(running), None)


def executed_ops(text: str) -> list[tuple[str, str]]:
    """Each eagerly executed op or function, with its device type."""
    return _EXECUTED.findall(text)


def placed_nodes(text: str) -> list[LoggedNode]:
    return _PLACED.findall(text)


def without_placement(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if not _ANY_PLACEMENT.search(line))


class OutputLog:
    """The file that this process's own output is appended to."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR)
        self._offset = 0

    def read_new(self) -> str:
        """The whole lines written since the last read."""
        size = os.fstat(self._descriptor).st_size
        data = os.pread(self._descriptor, max(size - self._offset, 0), self._offset)
        whole_lines = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole_lines)
        return whole_lines.decode(errors="replace")

    @property
    def bytes_read(self) -> int:
        return self._offset

    def clear(self) -> None:
        os.ftruncate(self._descriptor, 0)
        self._offset = 0
