"""What metalfix costs, in CPU time on the stand-in GPU, and in wall time on a Mac."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Ratio
from opmatrix.fix import write_metalfix
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import prepare


def metalfix(stack: str, scratch: Path) -> Iterator[Ratio]:
    runtime = prepare(stack_by_id(stack))
    variables = {**runtime.variables, "PYTHONPATH": str(write_metalfix(scratch).parent)}
    command = [runtime.python, Path(__file__).with_name("mends_in_stack.py")]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"timing metalfix failed:\n{done.stderr[-2000:]}")
    for line in done.stdout.splitlines():
        name, mended, plain, target = json.loads(line)
        yield Ratio(name, mended, plain, target, unit="ms")
