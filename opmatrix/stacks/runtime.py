"""A stack made ready to run: its Python, and the variables under which that sees one GPU."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from opmatrix.errors import EnvironmentBroken
from opmatrix.stacks.builds import digest
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.environments import build_environment
from opmatrix.stacks.host import this_machine, why_cannot_run
from opmatrix.stacks.locks import LINUX, lock_path


@dataclass(frozen=True)
class Runtime:
    python: Path
    variables: dict[str, str]
    standin_hash: str | None


def fingerprint(stack: Stack) -> str:
    return digest(lock_path(stack, LINUX).read_bytes())


def prepare(stack: Stack) -> Runtime:
    if reason := why_cannot_run(stack):
        raise EnvironmentBroken(reason)
    environment = build_environment(lock_path(stack, LINUX), stack.python, this_machine().arch, simulated=True)
    return Runtime(environment / "bin" / "python", {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "0"}, None)
