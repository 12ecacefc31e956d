"""The twin by itself, on GPUs whose values reach the program, as a Mac's do."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from opmatrix.faults.known import FAULTS
from opmatrix.paths import PACKAGE
from opmatrix.stacks.catalog import newest_stack, stack_by_id
from opmatrix.stacks.runtime import prepare
from tests.check.checking import QUICKEST, check, check_json, check_script, flowing, write

PROGRAMS = Path(__file__).parent / "programs"
WORKLOADS = PACKAGE.parent / "probes/workloads"
TWIN_ALONE = {"variables": {"OPMATRIX_CHECK_SOURCES": "twin"}}
SILENT = [fault for fault in FAULTS if fault.reason == "wrong-result" and fault.releases]
# Their triggers turn on what a graph leaves open, and ordinary data does not meet them.
BEYOND_TRIGGERS = ("adam-fusion-keeps-first-graph", "fused-matmul-of-nothing")

# Each op, after the training that runs it.
TRAINED_OPS = {
    "images": "Conv2D Conv2DBackpropFilter BiasAdd BiasAddGrad Relu ReluGrad MaxPool MaxPoolGrad AvgPool "
    "AvgPoolGrad DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput Mean Square Rsqrt RsqrtGrad "
    "SquaredDifference SoftmaxCrossEntropyWithLogits Sqrt RealDiv AssignSubVariableOp",
    "texts": "MatMul Tanh TanhGrad Sigmoid SigmoidGrad CudnnRNNV3 CudnnRNNBackpropV3 GatherV2",
    "by_hand": "Neg Exp Log ResourceApplyAdam",
}
QUICK_OPS = ("Conv2DBackpropFilter",)


def fails_where_the_op_is_wrong(script, stack, op):
    runtime = prepare(stack)

    def run(faults):
        variables = {**runtime.variables, "OPMATRIX_STANDIN_FAULTS": faults}
        return subprocess.run([runtime.python, script], env=variables, capture_output=True, text=True)

    return "AssertionError" in run(f"wrong:{op}").stderr and run("").returncode == 0


@pytest.mark.parametrize(
    ("training", "op"),
    [
        pytest.param(training, op, marks=[] if op in QUICK_OPS else [pytest.mark.exhaustive])
        for training, ops in TRAINED_OPS.items()
        for op in ops.split()
    ],
)
def test_a_wrong_op_is_named_and_no_other(simulation, tmp_path, training, op):
    options = {"metal": None, "faults": f"wrong:{op}", **TWIN_ALONE}
    done, report = check_json(PROGRAMS, "training.py", training, **options)
    assert (done.returncode, {one["op"] for one in report["failures"]}) == (1, {op}), done.stderr
    first = report["failures"][0]
    assert first["where"].startswith("training.py:") and not report["unchecked"]
    assert os.path.getsize(first["script"]) < 6000
    if op == "Conv2DBackpropFilter":
        assert first["owner"] == "layer convolution (Conv2D)"
        assert fails_where_the_op_is_wrong(first["script"], newest_stack(), op)


def test_all_wrong_ops_of_one_program_are_named(simulation):
    ops = {op for names in TRAINED_OPS.values() for op in names.split()}
    # A recurrent gradient is not blamed where its forward pass is wrong already.
    ops.remove("CudnnRNNBackpropV3")
    options = {"metal": None, "faults": ",".join(f"wrong:{op}" for op in ops), **TWIN_ALONE}
    done, report = check_json(PROGRAMS, "training.py", *TRAINED_OPS, **options)
    assert {one["op"] for one in report["failures"]} == ops, done.stderr
    assert {
        one["op"] for one in report["failures"] if not one["script"] or os.path.getsize(one["script"]) > 9000
    } == set()


def silent_faults_by_release():
    """Each on the last release that has it. Only the newest release is quick enough for every run."""
    releases = {}
    for fault in SILENT:
        releases.setdefault(fault.releases[-1], []).append(fault)
    return [
        pytest.param(metal, faults, id=metal, marks=[] if metal == "1.2.0" else [pytest.mark.exhaustive])
        for metal, faults in releases.items()
    ]


@pytest.mark.parametrize("source", ["twin", "triggers"])
@pytest.mark.parametrize(("metal", "faults"), silent_faults_by_release())
def test_every_silent_fault_is_found_on_apples_values(simulation, tmp_path, metal, faults, source):
    for fault in faults:
        write(tmp_path / f"{fault.id}.py", f"import numpy as np\nimport tensorflow as tf\n{fault.steps}")
    options = {"metal": metal, "emulate": True, "variables": {"OPMATRIX_CHECK_SOURCES": source}}
    done, report = check_json(
        tmp_path, str(PROGRAMS / "every_fault.py"), *[one.id for one in faults], **options
    )
    assert report["complete"], done.stderr

    def is_found(fault):
        own = [one for one in report["failures"] if one["where"].startswith(f"{fault.id}.py:")]
        if source == "triggers" and fault.id in BEYOND_TRIGGERS:
            return not own
        if source == "triggers":
            return any(one["fault"] == fault.id and not one["was_seen"] for one in own)
        return any(one["op"] in fault.kernels and one["was_seen"] and not one["proof"] for one in own)

    assert [fault.id for fault in faults if not is_found(fault)] == []


def test_rounding_raises_no_alarm_in_training(simulation):
    arguments = ("training.py", "images", "texts", "by_hand")
    done, report = check_json(PROGRAMS, *arguments, metal=None, faults="noise", **TWIN_ALONE)
    assert (done.returncode, report["failures"], report["unchecked"]) == (0, [], []), done.stderr
    assert report["compared"]["ops"] > 40 and report["compared"]["launches"] > 500
    assert {"Conv2D", "LSTM", "Dense"} <= set(report["used"]["layers"])
    assert report["used"]["optimizers"] == ["Adam", "SGD"] and "MaxPool" in report["used"]["ops"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("file", "metal"),
    [
        (path.name, metal)
        for path in sorted(WORKLOADS.glob("*.py"))
        # The models are probed with Keras 3 only.
        for metal in ([None] if path.name == "applications.py" else ["1.1.0", None])
    ],
)
def test_rounding_raises_no_alarm_on_any_workload_or_model(simulation, file, metal):
    arguments = ("--timeout", "3600", "catalogue.py", str(WORKLOADS.parent), file)
    done, report = check_json(PROGRAMS, *arguments, metal=metal, faults="noise", **TWIN_ALONE)
    assert re.search("^ran (workloads|models)/", done.stderr, re.MULTILINE), done.stderr
    assert report["complete"], done.stderr
    assert [one for one in report["failures"] if one["reason"] == "wrong-result"] == []
    assert [one for one in report["unchecked"] if "more than rounding" in one["message"]] == []


def test_the_twin_leaves_variables_random_streams_and_the_world_alone(simulation, tmp_path):
    source = """
        import numpy as np, tensorflow as tf
        tf.random.set_seed(3)
        calls, total, generator = [], tf.Variable(tf.zeros(4)), tf.random.Generator.from_seed(1)
        batches = iter(tf.data.Dataset.range(40).map(lambda at: tf.fill([4], tf.cast(at, tf.float32))))
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
        key = tf.constant(0, tf.int64)
        @tf.function
        def step():
            for _ in tf.range(3):
                total.assign_add(tf.tanh(next(batches)) * tf.random.normal([4]) + generator.uniform([4]))
            tf.py_function(lambda: calls.append(1), [], [])
            table.insert(key, table.lookup(key) + 1)
            return total * 2
        results = [step().numpy() + tf.random.uniform([4]).numpy() for _ in range(6)]
        print("state:", np.sum(results).round(3), len(calls), int(table.lookup(key)), float(next(batches)[0]))
    """
    write(tmp_path / "state.py", source)
    runtime = prepare(stack_by_id(QUICKEST))
    variables = {**runtime.variables, "OPMATRIX_STANDIN_FAULTS": "wrong:Tanh"}
    plain = subprocess.run(
        [runtime.python, tmp_path / "state.py"], env=variables, capture_output=True, text=True
    )
    _, report = checked = check_json(tmp_path, "state.py", faults="wrong:Tanh", **TWIN_ALONE)
    assert plain.stdout.endswith(" 6 6 18.0\n") and plain.stdout in checked[0].stderr
    assert ([(one["op"], one["where"]) for one in report["failures"]], report["unchecked"]) == (
        [("Tanh", "state.py:10")],
        [],
    )


def test_it_goes_on_to_the_next_wrong_op_and_to_later_calls(simulation, tmp_path):
    source = """
        step = tf.function(lambda x: tf.sigmoid(tf.tanh(x) @ x))
        step(tf.random.normal((4, 4)))
        tail = tf.function(lambda x: tf.nn.relu(x))
        tail(tf.zeros(20)), tail(tf.ones(20))
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            session.run(tf.exp(tf.random.normal((4,))))
    """
    faults = "wrong:Tanh,wrong:Sigmoid,zero-tail:Relu"
    _, report = check_script(tmp_path, source, faults=faults, **TWIN_ALONE)
    assert [one["op"] for one in report["failures"]] == ["Tanh", "Sigmoid", "Relu"]
    assert [(one["op"], one["where"]) for one in report["unchecked"]] == [("Session.run", "my train.py:7")]


@pytest.mark.parametrize("call", ["model.predict(tf.ones((2, 4, 4, 1)))", "model(tf.ones((2, 4, 4, 1)))"])
def test_the_op_that_was_running_is_named_when_the_process_dies(simulation, tmp_path, call):
    layers = (
        "[tf.keras.layers.Conv2D(2, 1), tf.keras.layers.MaxPooling2D(name='pool'), tf.keras.layers.ReLU()]"
    )
    write(tmp_path / "dies.py", f"import tensorflow as tf\nmodel = tf.keras.Sequential({layers})\n{call}")
    done = check(tmp_path, "dies.py", faults="crash:MaxPool")
    assert done.returncode == 1
    assert re.search(
        r"died while MaxPool was running\. layer pool \(MaxPooling2D\) at dies.py:3", flowing(done.stdout)
    )
