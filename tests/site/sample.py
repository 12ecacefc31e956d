"""Made-up results that reach every part of the site. None of this was observed."""

from dataclasses import replace

from opmatrix.model import (
    EMULATED_HOST,
    PARAVIRTUAL_GPU,
    SIMULATED_HOST,
    Case,
    Host,
    KernelTrace,
    MetalfixResult,
    Outcome,
    ProbeInfo,
    Setting,
    SweptCall,
    Workaround,
)
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.store.sqlite.database import Database

STACKS = ("0.5.0", "0.5.1", "1.1.0", "1.2.0")
FIRST_RUN, LAST_RUN = "2026-03-01T10:00:00Z", "2026-03-05T10:00:00Z"
M1 = Host("Apple M1", "Apple M1", "14.5")
M3 = Host("Apple M3", "Apple M3", "14.6")
OLD_MACOS = Host("Apple M3", "Apple M3", "12.6")
VIRTUAL = Host("Apple M1 (Virtual)", PARAVIRTUAL_GPU, "15.1")

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!--"
ODD_HOST = Host(f"=1+1 {MARKUP}", "", "15.0")
ODD_IDS = (
    f"layers/{MARKUP}", "../../outside", "=HYPERLINK(1)", "ops/sin", "ops/__proto__", "layers/" + "long" * 45,
    "mine//Users/annak/probe",
)  # fmt: skip
ODD_STACK = "2.0.0/../<b>"

PASS = Outcome("pass")
CRASH = Outcome("fail", "crash", message="Segmentation fault")
MENDED = MetalfixResult("fallback", "no-kernel", ("variable-op",))
TRACE = KernelTrace(
    "_FusedMatMul",
    {"fused_ops": "[BiasAdd, Relu]"},
    ("float32[2,3]", "float32[3,4]", "float32[4]"),
    ("t3 = matrixMultiplication(t0, t1)", f"t4 = addition(t3, t2) {MARKUP}"),
)


def fallback(op):
    return Outcome("fallback", "no-kernel", cpu_ops=(op,))


def colocation(culprit, named):
    message = (
        f"Cannot assign a device for operation model/{named}: Could not satisfy it\n"
        "Colocation Debug Info:\nColocation group had the following types and supported devices: \n"
        f"Root Member(supported_device_types_=[CPU] possible_devices_=[]\n{culprit}: CPU \n_Arg: GPU CPU \n\n"
        "Colocation members, user-requested devices, and framework assigned devices, if any:\n"
        "  \x1b[1mFile /Users/annak/merger-plans/train.py\x1b[0m"
    )
    return Outcome("fail", "colocation", culprit, "float32", message=message)


def setting(stack_id, evidence="simulated", host=None):
    host = host or (EMULATED_HOST if evidence == "emulated" else SIMULATED_HOST)
    stack = stack_by_id(stack_id)
    return Setting(stack.id, stack.metal, stack.tensorflow, stack.keras, evidence, host, {"numpy": "1.26.4"})


def probe(probe_id, outcomes, apis=(), workarounds=(), version="1", ordinary=()):
    """`outcomes` are by "variant dtype mode"."""
    cases = {Case(probe_id, *key.split()): outcome for key, outcome in outcomes.items()}
    script = f"DTYPE = 'x'\nMODE = 'y'\nprint(1 < 2, 'version {version} of {{}}')\n"
    snippets = {case.variant: script.format(case.variant) for case in cases}
    tests = dict.fromkeys(snippets, "test")
    return ProbeInfo(probe_id, version, apis, None, workarounds, snippets, ordinary, tests), cases


def catalogue(stack):
    old = stack < "1"
    flip = colocation("RngReadAndSkip", "MakeIterator") if stack == "0.5.0" else PASS
    amsgrad = colocation("ResourceApplyAdamWithAmsgrad", "ReadVariableOp") if old else PASS
    dense = Outcome("pass", gpu_ops=("MatMul", "ReadVariableOp", "Sigmoid"), metrics={"launches": 7})
    on_cpu = Workaround("workaround-cpu", "Create the variable on the CPU.", ("default",))
    assign = colocation("ResourceStridedSliceAssign", "ReadVariableOp")
    return [
        probe(
            "augmentation/RandomFlip",
            {"default float32 eager": flip, "default float32 dataset": flip},
            apis=("keras.layers.RandomFlip",),
            version="old" if old else "new",
        ),
        probe("optimizers/Adam", {"default float32 graph": dense, "amsgrad float32 graph": amsgrad}),
        probe("layers/Dense", {"default float32 eager": dense, "default float32 graph": dense}),
        probe(
            "workloads/slice-assign",
            {
                "default float32 eager": replace(assign, metalfix=MENDED),
                "default float64 eager": replace(assign, culprit_dtype="float64", metalfix=MENDED),
                "workaround-cpu float32 eager": fallback("AssignVariableOp"),
            },
            workarounds=(on_cpu,),
        ),
        probe("ops/Sigmoid", {"default float32 eager": PASS, "default float16 eager": fallback("Sigmoid")}),
        probe("ops/Sin", {"default float32 eager": fallback("Sin")}, apis=("tf.math.sin",)),
        probe("ops/ScatterNdAdd", {"default float32 graph": fallback("ScatterNdAdd")}),
        probe("ops/TopKV2", {"k20 float32 graph": Outcome("pass", gpu_ops=("TopKV2",))}, apis=("tf.sort",)),
        probe("layers/Odd", {"default float32 graph": Outcome("error", "stand-in", message="[stand-in] no")}),
        probe("layers/New", {"default float32 graph": Outcome("skip", "absent") if old else PASS}),
        (ProbeInfo("ops/TPUCompile", "1", excuse="TPU only"), {}),
        probe("ops/Conv2D", {"default float32 graph": PASS, "groups float32 graph": Outcome("fail", "xla")}),
        probe(
            "ops/Transpose", {"default float32 graph": PASS}, ("tf.transpose",), ordinary=("tf.transpose",)
        ),
        probe("ops/ConjugateTranspose", {"default float32 graph": PASS}, ("tf.transpose",)),
        probe("ops/ReadVariableOp", {"default float32 graph": PASS}),
        probe("ops/Where", {"default float32 graph": PASS}, ("tf.raw_ops.Where",)),
        probe("functions/keras.ops.where", {"default float32 graph": PASS}, ("keras.ops.where",)),
        probe("losses/Huber", {"default float32 graph": PASS}, ("keras.losses.Huber",)),
        probe("metrics/MeanIoU", {"default float32 graph": PASS}, ("keras.metrics.MeanIoU",)),
        probe("models/ResNet50", {"default float32 graph": PASS}, ("keras.applications.ResNet50",)),
        probe("workloads/fused-dense-relu", {"default float32 eager": PASS, "default float32 graph": PASS}),
        probe(
            "layers/Gone", {"default float32 graph": Outcome("skip", "absent") if stack == "1.2.0" else PASS}
        ),
        probe("layers/Moved", {"default float32 graph": fallback("Sin") if old else PASS}),
        *(layer(name, PASS) for name in ("Masking", "Softmax", "Embedding", "Reshape")),
    ]


def layer(name, outcome):
    return probe(f"layers/{name}", {"default float32 graph": outcome})


def emulated():
    wrong = Outcome("fail", "wrong-result", "_FusedMatMul", "float32", message="4 of 8 values differ")
    proven = replace(wrong, proof=(TRACE,), metalfix=MetalfixResult("pass", mends=("fusion",)))
    steep = Outcome("fail", "wrong-result", "LeakyRelu", proof=(KernelTrace("LeakyRelu", {"alpha": "2.0"}),))
    return [
        probe("workloads/fused-dense-relu", {"default float32 eager": PASS, "default float32 graph": proven}),
        probe("workloads/refuted", {"default float32 graph": steep}),
        probe("ops/Sum", {"default float32 graph": PASS}),
        probe(
            "ops/Transpose", {"default float32 graph": PASS}, ("tf.transpose",), ordinary=("tf.transpose",)
        ),
        probe(
            "losses/Huber",
            {"default float32 graph": Outcome("error", "emulator", message="no selector")},
            ("keras.losses.Huber",),
        ),
    ]


# The simulation passes all of these.
MACS = {
    M1: [layer("Masking", CRASH), probe("workloads/refuted", {"default float32 graph": PASS})],
    M3: [layer("Masking", fallback("Sin")), layer("Embedding", PASS), layer("Reshape", PASS)],
    OLD_MACOS: [layer("Masking", PASS), layer("Reshape", CRASH), layer("BatchNormalization", CRASH)],
    VIRTUAL: [layer("Softmax", CRASH), layer("Embedding", fallback("Sin"))],
}


def write_sample(path):
    timed = Outcome("pass", metrics={"gpu_step_ms": 9.0, "cpu_step_ms": 3.0})
    wrong = Outcome("fail", "wrong-result", message="3 of 8 values differ")
    with Database(path, now=FIRST_RUN) as database:
        for stack in STACKS:
            database.record_many(setting(stack), catalogue(stack))
        database.record_many(setting("1.2.0", "emulated"), emulated())
        unsound = Outcome("fail", "unsound", "Sum", message="A buffer is released twice.")
        call = SweptCall(Case("ops/Sum", "sweep-empty", "float32", "eager"), unsound, "print('empty')", "")
        database.record_sweep(setting("1.2.0", "emulated"), "ops/Sum", {"float32": 412, "int64": 88}, [call])
        for host, measured in MACS.items():
            database.record_many(setting("1.2.0", "measured", host), measured)
        dense = probe("layers/Dense", {"default float32 eager": timed, "default float32 graph": PASS})
        database.record(setting("1.2.0", "measured", M1), *dense)
    with Database(path, now=LAST_RUN) as database:
        dense = probe("layers/Dense", {"default float32 eager": timed, "default float32 graph": wrong})
        database.record(setting("1.2.0", "measured", M1), *dense)
        database.record_stack_error(setting("0.1.0", "measured", M1), f"no wheel {MARKUP}")
        failure = {"default float32 eager": Outcome("fail", "exception", message=f"@SUM(1) {MARKUP}")}
        odd = [probe(probe_id, failure, apis=(MARKUP,)) for probe_id in ODD_IDS]
        database.record_many(setting("1.1.0", "measured", ODD_HOST), odd)
        database.record_many(Setting(ODD_STACK, "2.0.0", "2.30.0", "4.0", "measured", M1), odd[:1])
