"""The words that every part shares: cases, outcomes, hosts and results."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# Strongest first.
EVIDENCE = ("measured", "simulated", "declared", "reported")

# Each status with the reasons that it may carry.
REASONS: Mapping[str, tuple[str, ...]] = {
    "pass": (),
    "fallback": ("no-kernel", "host-kernel", "input-pipeline"),
    "fail": (
        "no-kernel", "colocation", "xla", "rejected", "wrong-result", "crash", "timeout", "memory",
        "exception",
    ),
    "skip": ("absent", "unsupported-on-cpu"),
    "error": ("probe", "stand-in", "environment"),
}  # fmt: skip
STATUSES = tuple(REASONS)
MODES = ("eager", "graph", "dataset", "xla")
FAMILIES = ("augmentation", "optimizers", "layers", "workloads", "ops")


class Case(NamedTuple):
    """A probe at one variant, dtype and mode."""

    probe: str
    variant: str
    dtype: str
    mode: str


# A stack that cannot be built, or that sees no GPU, has one `error` under this case.
STACK_CASE = Case("stack/environment", "default", "", "")


@dataclass(frozen=True)
class Outcome:
    """What happened to one case. A new field with a default is sent, stored and exported as it is."""

    status: str
    reason: str | None = None
    culprit: str | None = None
    culprit_dtype: str | None = None
    # Ops that worked on the case's data, by where they ran; then CPU ops that did not touch it.
    cpu_ops: tuple[str, ...] = ()
    gpu_ops: tuple[str, ...] = ()
    bookkeeping_ops: tuple[str, ...] = ()
    # The error text, or a limit of this verdict.
    message: str = ""
    flaky: bool = False
    # `launches` (ops in one step), and on a Mac `gpu_step_ms` and `cpu_step_ms`.
    metrics: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Outcome:
        """Missing fields keep their defaults, and keys that are not fields are ignored."""
        known = cls.__dataclass_fields__
        values: dict[str, Any] = {
            name: tuple(value) if type(value) is list else value
            for name, value in record.items()
            if name in known
        }
        return cls(**values)

    @property
    def ran(self) -> bool:
        return self.status in ("pass", "fallback")


@dataclass(frozen=True, order=True)
class Host:
    """A kind of machine, never one machine's name. A simulation gives the macOS that it assumes."""

    chip: str
    gpu: str
    macos: str
    arch: str = "arm64"

    def __str__(self) -> str:
        hardware = self.chip if self.gpu in ("", self.chip) else f"{self.chip}, {self.gpu}"
        return f"{hardware}, macOS {self.macos}"


@dataclass(frozen=True)
class Setting:
    """Where results come from: one stack on one kind of host, with one kind of evidence."""

    stack: str
    metal: str
    tensorflow: str
    keras: str
    evidence: str
    host: Host
    # Every installed distribution's version, with Python's under "python".
    packages: Mapping[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Result:
    """One outcome over the span in which it held. Times are UTC, as 2026-01-31T04:05:06Z."""

    case: Case
    setting: Setting
    outcome: Outcome
    probe_hash: str
    first_seen: str
    last_seen: str


@dataclass(frozen=True)
class Workaround:
    """A variant that shows a way round the failures of the variants that it `mends`."""

    variant: str
    advice: str
    mends: tuple[str, ...]


@dataclass(frozen=True)
class ProbeInfo:
    """What a probe is, as one stack's TensorFlow saw it."""

    id: str
    hash: str
    # Public names that lead to it, such as tf.sort for ops/TopKV2.
    apis: tuple[str, ...] = ()
    # Why it has no cases, for an op or layer that is accounted for but not run.
    excuse: str | None = None
    workarounds: tuple[Workaround, ...] = ()
    # A stand-alone script for each variant.
    snippets: Mapping[str, str] = field(default_factory=dict)

    def snippet(self, case: Case) -> str | None:
        """The script that reproduces `case`."""
        script = self.snippets.get(case.variant)
        if script is None:
            return None
        settings = f"DTYPE, MODE = {case.dtype!r}, {case.mode!r}"
        return re.sub(r"^DTYPE, MODE = .*$", lambda _: settings, script, count=1, flags=re.MULTILINE)
