"""Each fault's script fails on exactly the releases that its probe's results name, and its remedy works."""

import json
import subprocess
from pathlib import Path

import pytest

from opmatrix.faults.known import FAULTS
from opmatrix.faults.releases import RELEASES
from opmatrix.fix import write_metalfix
from opmatrix.stacks.catalog import default_stack
from opmatrix.stacks.runtime import prepare


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=() if name == "1.2.0" else pytest.mark.exhaustive) for name in RELEASES],
)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def runs(simulation, release, tmp_path_factory):
    runtime = prepare(default_stack(release), emulate=True)
    command = [runtime.python, Path(__file__).parent / "programs/run_faults.py", "--remedies"]
    folder = write_metalfix(tmp_path_factory.mktemp("records")).parent
    variables = {**runtime.variables, "PYTHONPATH": str(folder), "METALFIX": "off"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def is_clean(run):
    return run["error"] is None and not run["events"]


def shows(fault, run):
    if fault.reason == "wrong-result":
        return (run["error"] or "").startswith("AssertionError") and not run["events"]
    return any(
        event["op"] in fault.kernels
        and event.get("reason") == fault.reason
        and (fault.message or "") in event["message"]
        for event in run["events"]
    )


def test_the_scripts_that_show_their_fault_are_those_of_the_listed_faults(release, runs):
    decided = [fault for fault in FAULTS if release in (*fault.releases, *fault.unaffected)]
    shown = {fault.id for fault in decided if shows(fault, runs[fault.id]["plain"])}
    assert shown == {fault.id for fault in FAULTS if fault.affects(release)}


def test_each_remedy_works(release, runs):
    remedied = {fault.id: runs[fault.id].get("remedied") for fault in FAULTS if fault.affects(release)}
    assert {name for name, run in remedied.items() if run is None} <= {
        "lstm-ignores-input-bias",
        "rnn-traps-outside-training",
    }
    assert {name: run for name, run in remedied.items() if run and not is_clean(run)} == {}
