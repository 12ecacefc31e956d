"""Made-up results for tests. None of them is evidence about a release."""

from opmatrix.model import PARAVIRTUAL_GPU, Case, Host, Outcome, ProbeInfo, Result, Setting, Workaround
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.store.sqlite.database import Database

SIMULATED = Host("simulated", "stand-in", "13")
MAC = Host("Apple M1", "Apple M1", "15")
VIRTUAL_MAC = Host("Apple M1 (Virtual)", PARAVIRTUAL_GPU, "26")
OLD_MAC = Host("Apple M1", "Apple M1", "12")

PASS = Outcome("pass")
FALLBACK = Outcome("fallback", "no-kernel", cpu_ops=("Sin",))
PIPELINE = Outcome("fallback", "input-pipeline")
WRONG = Outcome("fail", "wrong-result")
CRASH = Outcome("fail", "crash")
XLA = Outcome("fail", "xla")
ERROR = Outcome("error", "stand-in")


def misplaced(culprit, dtype=None, named="ReadVariableOp"):
    message = (
        f"Cannot assign a device for operation net/dense/{named}_1: Could not satisfy [Op:__inference_f_9]"
    )
    return Outcome("fail", "colocation", culprit, dtype, message=message)


FAIL = misplaced("RngReadAndSkip")


def setting(stack_id, host=SIMULATED, evidence=None):
    stack = stack_by_id(stack_id)
    evidence = evidence or ("simulated" if host is SIMULATED else "measured")
    return Setting(stack.id, stack.metal, stack.tensorflow, stack.keras, evidence, host)


def result(stack, outcome, variant="default", dtype="float32", mode="graph", host=SIMULATED, **fields):
    case = Case(fields.get("probe", "layers/Example"), variant, dtype, mode)
    where = setting(stack, host, fields.get("evidence"))
    is_workaround = fields.get("is_workaround", variant.startswith("workaround-"))
    return Result(case, where, outcome, fields.get("hash", "h"), "", "", is_workaround)


def emulated(stack, outcome, **options):
    return result(stack, outcome, evidence="emulated", **options)


def stored(results, folder, workarounds=()):
    """A database of these results alone."""
    groups = {}
    for one in results:
        groups.setdefault((one.setting, one.case.probe, one.probe_hash), {})[one.case] = one.outcome
    with Database(folder / "own.sqlite") as database:
        for (where, probe, version), outcomes in groups.items():
            database.record(where, ProbeInfo(probe, version, workarounds=workarounds), outcomes, "test")
    return folder / "own.sqlite"


def write_database(path):
    """A small catalogue with the shape of the real one."""
    amsgrad = misplaced("ResourceApplyAdamWithAmsgrad", "float32")
    update = Outcome("pass", gpu_ops=("ReadVariableOp", "ResourceApplyAdam"))
    adam = ProbeInfo(
        "optimizers/Adam",
        "h",
        apis=("tf.keras.optimizers.Adam",),
        workarounds=(
            Workaround("workaround-broken", "Advice that never worked.", ("amsgrad",)),
            Workaround("workaround-no-amsgrad", "Leave out amsgrad.", ("amsgrad",)),
            Workaround("workaround-float32", "Use float32.", ("default",), changes_dtype=True),
        ),
    )
    with Database(path) as database:
        for stack in ("0.5.0", "0.6.0", "0.7.0", "1.2.0"):
            xla = XLA if stack == "0.7.0" else None
            probes = {
                adam.id: {
                    ("default", "float32"): xla or update,
                    ("default", "float64"): xla or misplaced("ResourceApplyAdam", "float64"),
                    ("amsgrad", "float32"): xla or (PASS if stack == "1.2.0" else amsgrad),
                    ("workaround-broken", "float32"): amsgrad,
                    ("workaround-no-amsgrad", "float32"): xla or update,
                    ("workaround-float32", "float32"): xla or update,
                },
                "augmentation/RandomFlip": {
                    ("default", "float32"): misplaced("RngReadAndSkip", "int64") if stack == "0.5.0" else PASS
                },
                "ops/ReadVariableOp": {("default", "float32"): PASS},
                "ops/TopKV2": {("default", "float32"): PASS, ("default", "float64"): FALLBACK},
                "ops/Conv2D": {("default", "float32"): PASS},
                "layers/Conv2D": {("default", "float32"): Outcome("pass", gpu_ops=("Conv2D",))},
                "ops/TPUExecute": {},
            }
            infos = {
                adam.id: adam,
                "ops/TopKV2": ProbeInfo("ops/TopKV2", "h", apis=("tf.sort", "tf.math.top_k")),
                "ops/TPUExecute": ProbeInfo("ops/TPUExecute", "h", excuse="TPU only"),
            }
            for probe, cases in probes.items():
                outcomes = {Case(probe, *case, "graph"): outcome for case, outcome in cases.items()}
                database.record(setting(stack), infos.get(probe, ProbeInfo(probe, "h")), outcomes, "test")
    return path
