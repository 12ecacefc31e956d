"""The faults that return. The harness's tests use those that crash, hang, flood and eat memory."""

import json
import statistics
import subprocess
from pathlib import Path

import pytest

from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import prepare

pytestmark = pytest.mark.usefixtures("simulation")


def run(faults, stack_id="1.1.0"):
    runtime = prepare(stack_by_id(stack_id))
    command = [runtime.python, Path(__file__).parent / "programs/faults.py"]
    variables = {**runtime.variables, "OPMATRIX_STANDIN_FAULTS": faults}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def results(faults):
    done = run(faults)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout).values()


def test_each_fault_hits_its_own_op_and_dtype_on_the_gpu_only():
    cpu, gpu = results(
        "wrong:Exp:float32,passthrough:Relu,zero-tail:TopKV2,repeat:RandomUniform,unseeded:RandomStandardNormal,"
        "repeat:StatelessRandomUniformV2,unseeded:StatelessRandomNormalV2,wrong:ResourceApplyGradientDescent,"
        "reject:Square,slow:Sign,leak:Floor"
    )
    for name in ("exp", "update"):
        assert all(abs(wrong - right) > 0.2 for wrong, right in zip(gpu[name], cpu[name]))
    assert gpu["exp16"] == cpu["exp16"]
    assert (min(gpu["relu"]), min(cpu["relu"])) == (-1, 0)
    assert gpu["top"] == [*cpu["top"][:16], 0, 0, 0, 0]
    assert gpu["uniform"][0] == gpu["uniform"][1]
    assert cpu["uniform"][0] != cpu["uniform"][1]
    assert gpu["stateless"][0] == gpu["stateless"][2]
    for name in ("normal", "stateless_normal"):
        assert gpu[name][0] != gpu[name][1]
        assert cpu[name][0] == cpu[name][1]
    assert cpu["refusal"] is None
    assert "[stand-in]" not in gpu["refusal"]
    assert gpu["seconds"] >= 0.05
    assert gpu["grown"] > 30 > cpu["grown"]


def test_noise_is_honest():
    cpu, gpu = results("noise")
    for name in ("exp", "update"):
        assert gpu[name] != cpu[name]
        assert gpu[name] == pytest.approx(cpu[name], rel=2.5e-7)
    assert (gpu["relu"], gpu["exact"]) == (cpu["relu"], cpu["exact"])
    for name, mean in (("normal", 0), ("stateless", 0.5)):
        assert gpu[name][0] == gpu[name][1]
        assert gpu[name][0] != pytest.approx(cpu[name][0], abs=0.01)
        assert statistics.mean(gpu[name][0]) == pytest.approx(mean, abs=0.25)
    assert gpu["stateless"][0] != gpu["stateless"][2]


def test_a_misspelt_fault_is_not_ignored():
    done = run("crsh:Exp", "0.1.2")
    assert done.returncode == 3
    assert "unknown fault crsh:Exp" in done.stderr
