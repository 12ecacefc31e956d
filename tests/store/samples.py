"""Made-up results. The "measured" ones exist only here."""

from dataclasses import replace
from pathlib import Path

from opmatrix.model import (
    EMULATED_HOST,
    SIMULATED_HOST,
    Case,
    Host,
    KernelTrace,
    MetalfixResult,
    Outcome,
    ProbeInfo,
    Result,
    Setting,
)
from opmatrix.store.bundles import export_results, read_bundles
from opmatrix.store.reader import open_results
from opmatrix.store.sqlite.database import Database

FIXTURES = Path(__file__).with_name("fixtures")
M1 = Host("Apple M1", "Apple M1", "13.6")
M4 = Host("Apple M4", "Apple M4", "15.1")
SIMULATED = SIMULATED_HOST

PASS = Outcome("pass", gpu_ops=("Abs",))
FALLBACK = Outcome("fallback", "no-kernel", cpu_ops=("Abs",))
ERROR = Outcome("error", "environment", message="out of memory")
FAIL = Outcome("fail", "colocation", "RngReadAndSkip", "int64", message="Cannot assign a device")


def setting(stack="1.2.0", host=M1, packages=None):
    evidence = "simulated" if host == SIMULATED else "measured"
    packages = {"python": "3.11.9"} if packages is None else packages
    return Setting(stack, stack.partition("-")[0], "2.18.0", "3.8.0", evidence, host, packages)


EMULATED = replace(setting(host=EMULATED_HOST), evidence="emulated")
TRACE = KernelTrace("_FusedMatMul", {"T": "float32"}, ("float32[2,3]",), ("%2 = addition(%0, %1)",), "dense")
PROVEN = Outcome(
    "fail", "wrong-result", "_FusedMatMul", "float32",
    emulated_kernels=("_FusedMatMul",),
    proof=(TRACE,),
    metalfix=MetalfixResult("pass", mends=("fusion",)),
)  # fmt: skip


def day(number):
    return f"2024-01-{number:02}T01:00:00Z"


def case(probe="ops/Abs", dtype="float32"):
    return Case(probe, "default", dtype, "eager")


def result(outcome, where=None, probe_hash="h1", probe="ops/Abs"):
    return Result(case(probe), where or setting(), outcome, probe_hash, day(1), day(1))


def record(path, number, outcome, probe="ops/Abs", where=None, probe_hash="h1"):
    info = ProbeInfo(probe, probe_hash, snippets={"default": f"import tensorflow\n\n\n# {probe_hash}\n"})
    with Database(path, now=day(number)) as database:
        database.record(where or setting(), info, {case(probe): outcome}, "lock")
    return path


def exported(database):
    return export_results(database.with_suffix(".jsonl.gz"), database)[0]


def current(path):
    with open_results(path) as results:
        return results.current()


def story(path):
    with open_results(path) as results:
        return [(one.outcome.status, one.first_seen, one.last_seen) for one in results.history()]


def bundled(path):
    """The current results of a bundle, or of a folder of them."""
    return read_bundles([path]).current()
