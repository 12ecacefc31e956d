"""Names what a process was running when it died."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from opmatrix.faults.blame import fault_behind
from opmatrix.faults.record import GRAPH_PASS
from opmatrix.model import Reason
from opmatrix.worker.observe.logtext import unfinished_launch, without_placement
from opmatrix.worker.program.running import NODES_SUFFIX, RUNNING_SUFFIX

_TAIL_BYTES = 2**16


def running_at_death(folder: Path, pid: int, last_output: str) -> dict[str, Any] | None:
    """An event of the op, with its origin. None if the process was not inside TensorFlow."""
    marks = sorted(folder.glob(f"{pid}-*{RUNNING_SUFFIX}"), key=lambda mark: mark.stat().st_mtime)
    line = marks[-1].read_bytes().partition(b"\n")[0] if marks else b""
    if not line:
        return None
    log = marks[-1].with_suffix(".log").read_bytes()[-_TAIL_BYTES:].decode(errors="replace")
    message = f"{without_placement(log).strip()[-1000:]}\n{last_output}".strip()
    event = {"op": None, "dtype": None, "reason": Reason.CRASH, "message": message, "was_running": True}
    event.update(json.loads(line))
    if not event["op"] and (launch := unfinished_launch(log)):
        node, event["op"] = launch
        described = marks[-1].with_suffix(NODES_SUFFIX)
        for nodes in map(json.loads, described.read_bytes().splitlines() if described.exists() else ()):
            event.update(nodes.get(node, {}))
    elif not event["op"] and fault_behind(GRAPH_PASS, Reason.CRASH, message):
        event["op"] = GRAPH_PASS
    return event
