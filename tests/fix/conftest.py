import subprocess

import pytest

from opmatrix.fix import write_metalfix
from opmatrix.stacks.catalog import stack_by_id
from opmatrix.stacks.emulation import AS_ON_A_MAC
from opmatrix.stacks.runtime import prepare


@pytest.fixture(scope="session")
def metalfix_folder(tmp_path_factory):
    return write_metalfix(tmp_path_factory.mktemp("project")).parent


@pytest.fixture(scope="session")
def with_metalfix(simulation, metalfix_folder):
    """Runs a stack's Python, which can import metalfix, and demands that it succeeds."""

    def run(stack, *arguments, emulate=False, as_on_a_mac=False, **variables):
        runtime = prepare(stack_by_id(stack), emulate=emulate or as_on_a_mac)
        variables.update(AS_ON_A_MAC if as_on_a_mac else {})
        variables = {**runtime.variables, "PYTHONPATH": str(metalfix_folder), **variables}
        command = [runtime.python, *arguments]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr[-4000:]
        assert "Exception ignored" not in done.stderr, done.stderr[-4000:]
        return done

    return run
