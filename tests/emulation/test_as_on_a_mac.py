"""`opmatrix stacks python ID --emulate` gives a program Apple's values, and ends it where a Mac would."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.runtime import prepare

pytestmark = pytest.mark.usefixtures("simulation")

MEETS_A_GAP = """
import tensorflow as tf
print(tf.ones_like(tf.constant([2.0])).numpy(), tf.nn.leaky_relu([-1.0], alpha=2.0).numpy(), flush=True)
try:
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="never_assigned")
    tf.raw_ops.AssignAddVariableOp(resource=handle, value=1.0)
except Exception:
    print("caught")
"""


def emulated(stack, *arguments):
    command = [sys.executable, "-m", "opmatrix", "stacks", "python", stack, "--emulate", "--", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def test_an_abort_of_the_graph_pass_ends_the_process():
    ended = emulated("1.1.0", Path(__file__).parent / "programs/thaw.py")
    assert (ended.returncode, ended.stdout) == (-signal.SIGABRT, "")
    assert "graph pass: Apple's code aborted" in ended.stderr and "Mutation::Apply" in ended.stderr


def test_what_is_not_modelled_stops_the_program_with_its_name():
    ended = emulated("1.2.0", "-c", MEETS_A_GAP)
    # The CPU gives -2 for this slope.
    assert (ended.returncode, ended.stdout) == (3, "[1.] [-1.]\n")
    assert "AssignAddVariableOp: [emulator] the emulator does not model the use of a variable" in ended.stderr


@pytest.mark.exhaustive
def test_the_stack_with_tf_keras_gives_it_to_probes_and_programs():
    runtime = prepare(stack_by_id("1.2.0-tf-keras"))
    for variables in (runtime.variables, runtime.program_variables):
        command = [runtime.python, "-c", "import tensorflow as tf; print(tf.keras.Model.__module__)"]
        assert subprocess.check_output(command, env=variables, text=True).startswith("tf_keras.")
