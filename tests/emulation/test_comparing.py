"""A user's program keeps the CPU's values while Apple's kernels are compared with them."""

import subprocess
from pathlib import Path

import pytest

from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.emulation import comparing, read_findings
from opmatrix.stacks.runtime import prepare


@pytest.fixture(scope="module")
def parts(simulation, tmp_path_factory):
    runtime = prepare(stack_by_id("1.2.0"), emulate=True)
    findings = tmp_path_factory.mktemp("compared") / "findings"
    command = [runtime.python, Path(__file__).parent / "programs/compared.py"]
    variables = {**runtime.variables, **comparing(findings)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = {}
    for event in read_findings(findings):
        if event["event"] == "part":
            current = found[event["name"]] = []
        elif event["event"] == "loaded":
            assert event["plugin_sha256"] == runtime.plugin_hash
        elif event["event"] in ("finding", "gap"):
            current.append(event)
    return found


def summary(events):
    return [(event["event"], event["op"], event.get("reason")) for event in events]


def test_each_node_is_named_once_however_often_it_runs(parts):
    assert summary(parts["two layers"]) == [("finding", "_FusedMatMul", "wrong-result")] * 2
    for event, layer in zip(parts["two layers"], ("first", "second")):
        assert layer in event["node"] and event["proof"][0]["node"] == event["node"]


def test_work_that_no_fault_touches_gives_no_finding(parts):
    assert parts["untouched"] == []


def test_a_seeded_op_is_reported_when_it_is_launched_again(parts):
    assert summary(parts["seeded draws"]) == [("finding", "RandomUniform", "wrong-result")]


def test_a_refusal_is_reported_and_the_program_goes_on(parts):
    assert summary(parts["refusal"]) == [("finding", "StatelessRandomUniformIntV2", "rejected")]


def test_a_lost_emulator_is_a_gap_and_another_takes_over(parts):
    assert summary(parts["lost emulator"]) == [
        ("gap", "Tanh", None),
        ("finding", "LeakyRelu", "wrong-result"),
    ]


def test_a_last_line_that_was_cut_short_is_left_out(tmp_path):
    findings = tmp_path / "findings"
    assert read_findings(findings) == []
    findings.write_text('{"event": "loaded"}\n{"event": "fin')
    assert read_findings(findings) == [{"event": "loaded"}]
