"""Each replacement gives the CPU's values for drawn inputs, and each known fault's program is mended."""

import json
from pathlib import Path

import pytest

from opmatrix.faults.known import FAULTS
from opmatrix.faults.record import Mending
from opmatrix.fix.source.recurrent import _RECURRENT_OPS
from opmatrix.fix.source.replacements import _REPLACEMENTS
from opmatrix.stacks.catalog import all_stacks, newest_stack

PROGRAMS = Path(__file__).parent / "programs"
exhaustive = pytest.mark.exhaustive


def test_the_records_and_the_replacements_name_the_same_faults():
    replaced = {fault for fault in FAULTS if fault.mend is Mending.REPLACED}
    assert {fault.id for fault in replaced if fault.kernel not in _RECURRENT_OPS} == set(_REPLACEMENTS)


@pytest.mark.parametrize(
    ("stack", "calls"),
    [
        ("1.2.0", 10),
        *(
            pytest.param(stack, 60, marks=exhaustive)
            for stack in ("0.3.0", "0.5.0", "1.1.0", newest_stack().id)
        ),
    ],
)
def test_drawn_calls_give_the_cpus_values(with_metalfix, stack, calls):
    done = with_metalfix(stack, PROGRAMS / "generated.py", str(calls), as_on_a_mac=True)
    report = json.loads(done.stdout.splitlines()[-1])
    assert {name: found["failures"] for name, found in report.items() if found["failures"]} == {}
    assert {name for name, found in report.items() if not found["mends"]} <= {"pad"}


@exhaustive
def test_recurrent_calls_give_the_cpus_values_on_the_release_with_another_gru(with_metalfix):
    """Only this family, since TensorFlow 2.8's own CPU refuses one of the calls of batch normalisation."""
    done = with_metalfix("0.4.0", PROGRAMS / "generated.py", "60", "recurrent", as_on_a_mac=True)
    report = json.loads(done.stdout.splitlines()[-1])["recurrent"]
    assert report["failures"] == {} and report["mends"]


@pytest.mark.parametrize(
    "stack",
    [pytest.param(stack.id, marks=() if stack == newest_stack() else exhaustive) for stack in all_stacks()],
)
def test_each_faults_program_is_right_with_metalfix(with_metalfix, stack):
    script = Path(__file__).parents[1] / "emulation/programs/run_faults.py"
    done = with_metalfix(stack, "-m", "metalfix", script, emulate=True)
    runs = json.loads(done.stdout.splitlines()[-1])
    assert set(runs) == {fault.id for fault in FAULTS}
    # Where the emulator has a gap there is no verdict, and the oldest releases have several.
    failed = {
        name: run["plain"] for name, run in runs.items() if run["plain"]["error"] or run["plain"]["events"]
    }
    gaps = {name for name, run in failed.items() if any(event["event"] == "gap" for event in run["events"])}
    assert {name: run for name, run in failed.items() if name not in gaps} == {}
    assert not gaps or stack.startswith("0.1.")
