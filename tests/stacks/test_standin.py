import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from opmatrix.errors import EnvironmentBroken
from opmatrix.stacks.catalog import all_stacks, stack_by_id
from opmatrix.stacks.runtime import prepare
from opmatrix.standin.compiler import build_standin
from opmatrix.wheels import tables

pytestmark = pytest.mark.usefixtures("simulation")
STACKS = [
    pytest.param(stack, id=stack.id, marks=() if stack.id in ("0.1.2", "1.2.0") else pytest.mark.exhaustive)
    for stack in all_stacks()
]


@pytest.fixture(scope="module", params=STACKS)
def stack(request):
    return request.param


@pytest.fixture(scope="module")
def survey(stack, stack_python):
    done = stack_python(stack.id, Path(__file__).parent / "programs/survey.py")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def signature(op, device, constraints, host_memory):
    allowed = frozenset((attr, frozenset(dtypes)) for attr, dtypes in constraints.items())
    return op, device, allowed, frozenset(host_memory)


def test_the_registry_is_exactly_that_of_a_mac(stack, survey):
    on_a_mac = {signature(*kernel[:4]) for kernel in tables.tensorflow_kernels(stack.tensorflow)}
    for op, constraints, host_memory in tables.plugin_kernels(stack.metal, stack.python):
        on_a_mac.add(
            signature(op, "GPU", {attr: [dtype] for attr, dtype in constraints.items()}, host_memory)
        )
    here = {signature(*kernel) for kernel in survey["kernels"]}
    assert survey["gpus"] == 1
    assert not here - on_a_mac
    # The plugin defines some ops for its own graph pass.
    assert not Counter(op for op, *_ in on_a_mac - here if not op.startswith("_"))


def test_errors_are_those_of_a_mac(survey):
    assert "device='DEFAULT'; T in [DT_INT32]" in survey["assign"]
    assert "platform METAL" in survey["xla"]
    assert "[stand-in]" not in survey["assign"] + survey["xla"]


def test_a_cpu_kernels_refusal_is_marked(survey):
    assert "[stand-in] indices[0] = 5" in survey["refusal"]


def test_programs_hear_a_mac_but_tensorflow_finds_linux_libraries(survey):
    assert survey["platform"] == ["Darwin", "arm", "arm64"]
    assert survey["link_flags"][-1].endswith(".so.2")
    assert survey["child"][0] == "Darwin"
    assert any("stand-ins" in folder for folder in survey["child"])


def test_grapplers_remapper_is_off(survey):
    assert {"MatMul", "BiasAdd", "Relu"} <= set(survey["fused"])


def test_values_and_gradients_are_right_where_no_cpu_kernel_would_do(survey):
    assert survey["channels_first"] < 1e-3
    assert max(survey["recurrent"]) < 1e-4


def test_a_conv_net_trains(survey):
    assert survey["losses"][-1] < survey["losses"][0]


@pytest.mark.exhaustive
def test_tensorflow_probability_imports_without_changing_keras(stack, stack_python):
    program = "import tensorflow_probability as p, tensorflow as t; p.sts; print(t.keras.Model.__module__)"
    assert "keras." in (module := stack_python(stack.id, "-c", program).stdout)
    assert "tf_keras" not in module


def test_a_damaged_table_stops_the_process(tmp_path):
    runtime = prepare(stack_by_id("0.1.2"))
    cut = tmp_path / "cut.txt"
    cut.write_text(Path(runtime.variables["OPMATRIX_STANDIN_TABLE"]).read_text()[:-4])
    variables = {**runtime.variables, "OPMATRIX_STANDIN_TABLE": str(cut)}
    done = subprocess.run([runtime.python, "-c", "import tensorflow"], env=variables, capture_output=True)
    assert done.returncode == 3
    assert b"cannot read the kernel table" in done.stderr


def test_a_failed_compilation_is_one_line_with_its_log(tmp_path):
    (tmp_path / "libtensorflow_framework.so.2").write_text("no headers lie beside this")
    with pytest.raises(EnvironmentBroken, match=r"cannot compile the stand-in GPU: .*grappler\.h") as raised:
        build_standin(tmp_path, (2, 18), tmp_path / "site-packages")
    assert "\n" not in str(raised.value)
    assert "grappler.h" in raised.value.log
