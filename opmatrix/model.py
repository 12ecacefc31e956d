"""The vocabulary that every part shares: cases, outcomes, hosts and results.

The worker imports this too, so it uses only the standard library.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple


class Word(str, Enum):
    """A member equals its text, and prints, hashes and serialises as that text."""

    __str__ = str.__str__
    __repr__ = str.__repr__


class Evidence(Word):
    """Where a statement comes from, strongest first."""

    MEASURED = "measured"
    EMULATED = "emulated"
    SIMULATED = "simulated"
    DECLARED = "declared"
    REPORTED = "reported"


class Status(Word):
    PASS = "pass"
    FALLBACK = "fallback"
    FAIL = "fail"
    SKIP = "skip"
    ERROR = "error"


class Reason(Word):
    NO_KERNEL = "no-kernel"
    HOST_KERNEL = "host-kernel"
    INPUT_PIPELINE = "input-pipeline"
    COLOCATION = "colocation"
    XLA = "xla"
    REJECTED = "rejected"
    WRONG_RESULT = "wrong-result"
    CRASH = "crash"
    # Apple's code does something whose outcome only a Mac can tell, such as releasing an object twice.
    UNSOUND = "unsound"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    EXCEPTION = "exception"
    ABSENT = "absent"
    UNSUPPORTED_ON_CPU = "unsupported-on-cpu"
    PROBE = "probe"
    STAND_IN = "stand-in"
    EMULATOR = "emulator"
    ENVIRONMENT = "environment"


class Mode(Word):
    EAGER = "eager"
    GRAPH = "graph"
    DATASET = "dataset"
    XLA = "xla"


EVIDENCE = tuple(Evidence)
STATUSES = tuple(Status)
MODES = tuple(Mode)
# The kinds of evidence that come from running cases, and so are stored.
STORED_EVIDENCE = (Evidence.MEASURED, Evidence.EMULATED, Evidence.SIMULATED)
# TensorFlow could not put the work on a device. These failures follow from the kernel table alone.
PLACEMENT_REASONS = (Reason.NO_KERNEL, Reason.COLOCATION, Reason.XLA)
# Failures that only the plugin's own code can cause, so that a simulation cannot show them.
PLUGIN_REASONS = (
    Reason.REJECTED,
    Reason.WRONG_RESULT,
    Reason.CRASH,
    Reason.UNSOUND,
    Reason.TIMEOUT,
    Reason.MEMORY,
)
# The statuses that say something about the plugin.
VERDICTS = (Status.PASS, Status.FALLBACK, Status.FAIL)
# Each status with the reasons that it may carry.
REASONS: Mapping[Status, tuple[Reason, ...]] = {
    Status.PASS: (),
    Status.FALLBACK: (Reason.NO_KERNEL, Reason.HOST_KERNEL, Reason.INPUT_PIPELINE, Reason.COLOCATION),
    Status.FAIL: (*PLACEMENT_REASONS, *PLUGIN_REASONS, Reason.EXCEPTION),
    Status.SKIP: (Reason.ABSENT, Reason.UNSUPPORTED_ON_CPU),
    Status.ERROR: (Reason.PROBE, Reason.STAND_IN, Reason.EMULATOR, Reason.ENVIRONMENT),
}
FAMILIES = (
    "augmentation",
    "optimizers",
    "layers",
    "workloads",
    "models",
    "losses",
    "metrics",
    "functions",
    "ops",
)


STAND_IN_CHIP, EMULATED_CHIP, STAND_IN_GPU = "simulated", "emulated", "stand-in"
# The macOS that the stand-in assumes, and that the emulator reports to Apple's code.
STAND_IN_MACOS = "15"
PARAVIRTUAL_GPU = "Apple Paravirtual device"


class Case(NamedTuple):
    """A probe at one variant, dtype and mode."""

    probe: str
    variant: str
    dtype: str
    mode: str


# A stack that cannot be built, or that sees no GPU, has one `error` under this case.
STACK_CASE = Case("stack/environment", "default", "", "")


@dataclass(frozen=True)
class KernelTrace:
    """What one of Apple's kernels did in the emulator. It is the proof of an emulated failure."""

    kernel: str
    # Each attribute's value, as text.
    attributes: Mapping[str, str] = field(default_factory=dict)
    # Each input's dtype and shape, such as "float32[2,3]".
    inputs: tuple[str, ...] = ()
    # The MPSGraph operations that the kernel built, one line each.
    operations: tuple[str, ...] = ()
    node: str = ""


@dataclass(frozen=True)
class MetalfixResult:
    """How a failing case ended when it was run again with metalfix."""

    status: Status
    reason: Reason | None = None
    # The kinds of mend that metalfix applied.
    mends: tuple[str, ...] = ()
    message: str = ""

    @property
    def ran(self) -> bool:
        return self.status in (Status.PASS, Status.FALLBACK)


@dataclass(frozen=True)
class Outcome:
    """What happened to one case."""

    status: Status
    reason: Reason | None = None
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
    # Apple's kernels that ran to their end in the emulator, and what the one at fault did.
    emulated_kernels: tuple[str, ...] = ()
    proof: tuple[KernelTrace, ...] = ()
    metalfix: MetalfixResult | None = None

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Outcome:
        """Missing fields keep their defaults, and keys that are not fields are ignored."""
        values = _fields_of(cls, record)
        if "proof" in values:
            values["proof"] = tuple(KernelTrace(**_fields_of(KernelTrace, one)) for one in values["proof"])
        if values.get("metalfix"):
            values["metalfix"] = MetalfixResult(**_fields_of(MetalfixResult, values["metalfix"]))
        return cls(**values)

    @property
    def ran(self) -> bool:
        return self.status in (Status.PASS, Status.FALLBACK)


def _fields_of(kind: Any, record: Mapping[str, Any]) -> dict[str, Any]:
    known = kind.__dataclass_fields__
    values: dict[str, Any] = {
        name: tuple(value) if type(value) is list else value
        for name, value in record.items()
        if name in known
    }
    if "status" in values:
        values["status"] = Status(values["status"])
    if values.get("reason"):
        values["reason"] = Reason(values["reason"])
    return values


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

    @property
    def is_stand_in(self) -> bool:
        return self.chip in (STAND_IN_CHIP, EMULATED_CHIP) or self.gpu == STAND_IN_GPU

    @property
    def is_virtual(self) -> bool:
        """A virtual GPU shows placement, but its values, crashes and times are not a real chip's."""
        return self.gpu == PARAVIRTUAL_GPU


SIMULATED_HOST = Host(STAND_IN_CHIP, STAND_IN_GPU, STAND_IN_MACOS)
EMULATED_HOST = Host(EMULATED_CHIP, STAND_IN_GPU, STAND_IN_MACOS)


@dataclass(frozen=True)
class Setting:
    """Where results come from: one stack on one kind of host, with one kind of evidence."""

    stack: str
    metal: str
    tensorflow: str
    keras: str
    evidence: Evidence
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
    # Its variant shows a way round a failure, and so does not count towards the probe's status.
    is_workaround: bool = False
    # A hash of its variant's own source and parameters. Results in formats 1 and 2 have none.
    test_hash: str = ""
    # The latest attempt, if that ended in an `error`. This earlier verdict then still stands.
    later_error: Outcome | None = None


def same_test(one: Result, other: Result) -> bool:
    """Whether two results of one case come from the same code, as far as their hashes can tell."""
    if one.test_hash and other.test_hash:
        return one.test_hash == other.test_hash
    # A test's hash cannot be compared with an older probe's, so nothing shows that the test has changed.
    return bool(one.test_hash or other.test_hash) or one.probe_hash == other.probe_hash


class SweptCall(NamedTuple):
    """A generated call that is kept as a case of its op's probe, under a variant that begins "sweep-"."""

    case: Case
    outcome: Outcome
    script: str
    # The text from which a later sweep makes the same call again.
    call: str


@dataclass(frozen=True)
class Workaround:
    """A variant that shows a way round the failures of the variants that it `mends`."""

    variant: str
    advice: str
    mends: tuple[str, ...]
    # Its advice is to use another dtype, so it mends the dtypes in which it does not run.
    changes_dtype: bool = False


@dataclass(frozen=True)
class ProbeInfo:
    """What a probe is, as one stack's TensorFlow saw it."""

    id: str
    # It changes with the probe's files and the judging version, and so tells whether to run it again.
    hash: str
    # Public names that lead to it, such as tf.sort for ops/TopKV2.
    apis: tuple[str, ...] = ()
    # Why it has no cases, for an op or layer that is accounted for but not run.
    excuse: str | None = None
    workarounds: tuple[Workaround, ...] = ()
    # A stand-alone script for each variant.
    snippets: Mapping[str, str] = field(default_factory=dict)
    # Those of `apis` whose ordinary call runs this probe's work.
    ordinary_apis: tuple[str, ...] = ()
    # Each variant's `Result.test_hash`.
    tests: Mapping[str, str] = field(default_factory=dict)
    # It came from a user's folder of probes, not from the catalogue.
    is_own: bool = False
    # For each dtype, how many generated calls gave the CPU's values in the largest sweep of this op.
    agreeing_calls: Mapping[str, int] = field(default_factory=dict)

    def snippet(self, case: Case) -> str | None:
        """The script that reproduces `case`."""
        script = self.snippets.get(case.variant)
        if script is None:
            return None
        dtype, mode = f'"{case.dtype}"', f'"{case.mode}"'
        values = {"DTYPE": dtype, "MODE": mode, "DTYPE, MODE": f"{dtype}, {mode}"}
        return re.sub(r"(?m)^(DTYPE, MODE|DTYPE|MODE) = .*$", lambda at: f"{at[1]} = {values[at[1]]}", script)
