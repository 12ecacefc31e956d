"""What a run is asked to do."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opmatrix.errors import InputError
from opmatrix.harness.process.evidence import FAULTS_VARIABLE
from opmatrix.harness.process.limits import DEFAULT_TIMEOUT, Limits, default_memory
from opmatrix.paths import DEFAULT_DATABASE, shipped_probes

ISOLATIONS = ("batch", "each")
MAX_WORKERS = 256


def _faults_from_environment() -> str:
    return "" if sys.platform == "darwin" else os.environ.get(FAULTS_VARIABLE, "").strip()


@dataclass(frozen=True)
class RunOptions:
    """The options of `opmatrix run`; docs/running.md explains each."""

    metal: Sequence[str] = ()
    stacks: Sequence[str] = ()
    keyword: str = ""
    workers: int | None = None
    isolate: str = "batch"
    db: Path = DEFAULT_DATABASE
    probes: Sequence[Path] = ()
    # False leaves out the shipped probes, so that only the folders in `probes` are read.
    catalogue: bool = True
    # If given, only probes that are declared in or under these paths run.
    within: Sequence[Path] = ()
    force: bool = False
    sample: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    memory: int | None = None
    baseline: Path | None = None
    junit: Path | None = None
    gateways: Sequence[str] = ()
    # Faults for the stand-in to inject. Such a run neither reads nor writes the database.
    faults: str = field(default_factory=_faults_from_environment)
    emulate: bool = False
    quick: bool = False
    # Also run the probes that are too slow for the default run.
    everything: bool = False
    # Minutes after which the run ends, leaving the rest for the next one.
    stop_after: float | None = None
    # Run whatever is selected, show every case, and store nothing.
    trial: bool = False
    # The packages, requirements files and environment that the probes in `probes` get.
    requirements: Sequence[str] = ()
    requirement_files: Sequence[Path] = ()
    python: Path | None = None

    def __post_init__(self) -> None:
        if self.isolate not in ISOLATIONS:
            raise InputError(f"--isolate is batch or each, not {self.isolate!r}")
        if self.workers is not None and not 0 <= self.workers <= MAX_WORKERS:
            raise InputError(f"-n takes up to {MAX_WORKERS} workers, not {self.workers}")
        if self.workers is not None and self.gateways:
            raise InputError("-n and --tx exclude each other; `--tx popen` adds a worker on this machine")
        if self.sample is not None and self.sample < 1:
            raise InputError(f"--sample needs at least one probe, not {self.sample}")
        if not (math.isfinite(self.timeout) and self.timeout > 0):
            raise InputError(f"the timeout must be a positive number of seconds, not {self.timeout:g}")
        if self.stop_after is not None and not (math.isfinite(self.stop_after) and self.stop_after > 0):
            raise InputError(f"--stop-after takes a positive number of minutes, not {self.stop_after:g}")
        if self.emulate and sys.platform == "darwin":
            raise InputError("--emulate is for Linux; a Mac runs Apple's plugin itself")
        if not self.catalogue and not self.probes:
            raise InputError("--no-catalogue leaves nothing to run; add --probes DIR")
        for folder in self.probes:
            if not folder.is_dir():
                raise InputError(f"--probes {folder} is not a folder")
        if self.has_additions and not self.probes:
            raise InputError(
                "--with, --with-requirements and --python are for your own probes; add --probes DIR"
            )
        if self.has_additions and any(spec.rpartition("*")[2] != "popen" for spec in self.gateways):
            raise InputError(
                "--with, --with-requirements and --python hold on this machine only; leave out --tx"
            )
        if self.junit is not None and self.junit.is_dir():
            raise InputError(f"--junit-xml {self.junit} is a folder, not a file")

    @property
    def has_additions(self) -> bool:
        return bool(self.requirements or self.requirement_files or self.python)

    @property
    def stores(self) -> bool:
        return not (self.faults or self.trial)

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.memory or default_memory())

    @property
    def folders(self) -> list[Path]:
        """The folders to read probes from, each once."""
        shipped = [shipped_probes()] if self.catalogue else []
        named = list(dict.fromkeys(folder.resolve() for folder in (*shipped, *self.probes)))
        return [folder for folder in named if not any(parent in named for parent in folder.parents)]
