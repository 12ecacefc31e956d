"""Bugs that only a Mac shows: each is imitated in the stand-in, and the shipped probe must catch it."""

import re
import subprocess

import pytest

from opmatrix.harness.run import RunOptions, run
from opmatrix.paths import PACKAGE, shipped_probes
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import prepare

STACK = "1.1.0"
WRONG = "fail/wrong-result"
# Faults that can share a process, each with a case, its verdict and words of its message.
BUGS = [
    [
        ("passthrough:Relu", "workloads/fused-dense-relu default float32 graph", WRONG, "differs"),
        ("zero-tail:TopKV2", "ops/TopKV2 k20 float32 eager", WRONG, "the GPU gave 0.0"),
        ("zero-tail:TopKV2", "workloads/sort default float32 eager", WRONG, "At [16]"),
        ("repeat:RandomUniform", "ops/RandomUniform default float32 eager", WRONG, "Successive calls"),
        ("repeat:RandomUniform", "layers/Dropout default float32 graph", WRONG, "Successive calls"),
        ("unseeded:TruncatedNormal", "ops/TruncatedNormal seeded float32 eager", WRONG, "The same seed"),
        ("wrong:RandomStandardNormal", "ops/RandomStandardNormal default float32 graph", WRONG, "has mean"),
        ("wrong:TanhGrad", "ops/Tanh gradient float32 graph", WRONG, "differs"),
        ("wrong:Conv2D", "layers/Conv1D wide float32 eager", WRONG, "differs"),
        ("reject:FusedBatchNormV3", "layers/BatchNormalization 5d float32 eager", "fail/rejected", "4-dim"),
        (
            "reject:StatelessRandomUniformIntV2",
            "workloads/stateless-int-uniform default float32 eager",
            "fail/rejected",
            "4-dim",
        ),
    ],
    [("leak:TopKV2", "workloads/shuffle-leak default float32 graph", "fail/memory", "with every step")],
]


def verdicts(faults, cases, stack=STACK):
    """From one unsupervised process, which spares the restarts that confirm each failure."""
    runtime = prepare(stack_by_id(stack))
    command = [runtime.python, PACKAGE / "worker/launch.py", "try", "--probes", shipped_probes()]
    done = subprocess.run(
        [*command, *(f"-k{case}" for case in cases)],
        env={**runtime.variables, "OPMATRIX_STANDIN_FAULTS": faults},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    lines = re.findall(r"^(\S+ \S+ \S+ \S+): (\S+) .*\n(    .*)?", done.stdout, re.MULTILINE)
    return {case: (verdict, message) for case, verdict, message in lines}


@pytest.mark.parametrize("bugs", BUGS, ids=["values", "memory"])
def test_each_bug_is_caught(simulation, bugs):
    found = verdicts(",".join({bug[0] for bug in bugs}), [bug[1] for bug in bugs])
    for _, case, verdict, words in bugs:
        assert found[case][0] == verdict and words in found[case][1], (case, found[case])


def test_the_same_cases_survive_honest_noise(simulation):
    cases = [bug[1] for bugs in BUGS for bug in bugs]
    found = verdicts("noise", cases)
    assert {found[case][0].partition("/")[0] for case in cases} <= {"pass", "fallback"}, found


@pytest.mark.exhaustive
@pytest.mark.parametrize("stack", ["0.5.1", "1.2.0"])
def test_honest_noise_gives_no_wrong_result_in_the_whole_catalogue(simulation, stack, tmp_path):
    outcomes = run(RunOptions(metal=[stack], faults="noise", db=tmp_path / "db")).stacks[stack].outcomes
    assert len(outcomes) > 5000
    assert {case: o.message for case, o in outcomes.items() if o.reason == "wrong-result"} == {}


def supervised(probe, faults, folder, **options):
    options = RunOptions(
        metal=["0.5.1"], keyword=probe, faults=faults, db=folder / "db", workers=1, **options
    )
    return run(options).stacks["0.5.1"].outcomes[probe, "default", "float32", "graph"]


def test_a_slow_kernel_shows_in_the_step_time(simulation, tmp_path):
    metrics = supervised("workloads/simple-rnn", "slow:ResourceApplyAdam", tmp_path).metrics
    # The injected sleep is a floor, so no load on this machine can break this.
    assert metrics["gpu_step_ms"] >= 50 and metrics["cpu_step_ms"] > 0 and metrics["launches"] > 10


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("probe", "fault", "reason"),
    [
        ("workloads/image-random-training", "abort:RandomUniform", "crash"),
        ("workloads/long-fit", "hang:MatMul", "timeout"),
    ],
)
def test_a_training_that_dies_or_hangs_is_caught(simulation, tmp_path, probe, fault, reason):
    outcome = supervised(probe, fault, tmp_path, timeout=30)
    assert (outcome.status, outcome.reason) == ("fail", reason)
