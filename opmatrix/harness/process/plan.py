"""The frozen plan that the controller sends to every node, and what they send back."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from opmatrix.harness.process.limits import Limits
from opmatrix.model import Case, Outcome
from opmatrix.paths import shipped_probes
from opmatrix.stacks.runtime import Runtime

# Stands for the shipped probes, which lie elsewhere on another machine.
_CATALOGUE = ""


class Item(NamedTuple):
    """One probe on one stack. `file` lies in the plan's folder number `folder`."""

    stack: str
    probe: str
    hash: str
    folder: int
    file: str
    timeout: float | None
    # Each is a variant, a dtype and a mode.
    cases: Sequence[Sequence[str]]
    # Too slow for the default run.
    on_request: bool = False

    @property
    def nodeid(self) -> str:
        return f"{self.stack}::{self.probe}"


@dataclass(frozen=True)
class Plan:
    """Items of one stack are adjacent."""

    items: Sequence[Item]
    folders: Sequence[Path]
    limits: Limits
    isolate: str = "batch"
    faults: str = ""
    # Machines on which several workers share the GPU, so that no timing means anything.
    shared_machines: Sequence[str] = ()
    workers: int = 1
    emulate: bool = False
    # In seconds since the epoch. Items that are not finished by then are left for the next run.
    deadline: float | None = None
    verbose: bool = False
    # By stack id, where the user's own probes run if that is not the stack itself.
    own_runtimes: Mapping[str, Runtime] = field(default_factory=dict)

    def has_own_runtime(self, item: Item) -> bool:
        return item.stack in self.own_runtimes and not is_catalogue(self.folders[item.folder])

    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else self.deadline - time.time()

    def dumps(self) -> str:
        folders = portable_folders(self.folders)
        runtimes = {id: {**vars(each), "python": str(each.python)} for id, each in self.own_runtimes.items()}
        return json.dumps(
            {**vars(self), "folders": folders, "limits": asdict(self.limits), "own_runtimes": runtimes}
        )

    @classmethod
    def loads(cls, text: str) -> Plan:
        fields = json.loads(text)
        fields["items"] = [Item(*item) for item in fields["items"]]
        fields["folders"] = local_folders(fields["folders"])
        fields["limits"] = Limits(**fields["limits"])
        fields["own_runtimes"] = {
            id: Runtime(**{**each, "python": Path(each["python"])})
            for id, each in fields["own_runtimes"].items()
        }
        return cls(**fields)


@dataclass(frozen=True)
class Delivery:
    """What came of one item: outcomes, or why its stack is broken, or why the whole run must stop."""

    outcomes: Mapping[Case, Outcome] = field(default_factory=dict)
    evidence: str = ""
    faults: str = ""
    stack_error: str = ""
    fatal_error: str = ""
    postponed: bool = False

    def dumps(self) -> str:
        return json.dumps({**vars(self), "outcomes": list(self.outcomes.items())}, default=vars)

    @classmethod
    def loads(cls, text: str) -> Delivery:
        fields = json.loads(text)
        fields["outcomes"] = {Case(*case): Outcome.from_json(each) for case, each in fields["outcomes"]}
        return cls(**fields)


def is_catalogue(folder: Path) -> bool:
    return folder.resolve() == shipped_probes().resolve()


def portable_folders(folders: Sequence[Path]) -> list[str]:
    return [_CATALOGUE if is_catalogue(folder) else str(folder) for folder in folders]


def local_folders(names: Sequence[str]) -> list[Path]:
    return [shipped_probes().resolve() if name == _CATALOGUE else Path(name) for name in names]
